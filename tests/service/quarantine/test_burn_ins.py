"""A burn-in, from the admin's order to what its outcome does to the host's entry."""

import pytest
import zstandard

from tests.service.conftest import on_one_database
from triage.client import Client, Refused
from triage.model.actions.burn_in import BurnInReport, BurnInTest
from triage.model.facts.host import KernelEvent
from triage.model.node_health import KernelFaults
from triage.model.node_report import Attempt, HostFacts, JobFacts, NodeReport
from triage.service.clock import DAY_S
from triage.service.quarantine import burn_ins


def report(outcome):
    test = BurnInTest(name="dcgmi diag", outcome=outcome, summary="as it is", output="line 1\n")
    return BurnInReport(outcome=outcome, summary="dcgmi diag: as it is", tests=[test])


@pytest.fixture
def runner(site):
    site.add_actions()
    site.slack.burst = 1000
    site.settle()
    site.order("add", "n4", note="slow")
    return site.scheduler.burn_in_runner


def latest(site):
    return site.history("n4").burn_ins[0]


def test_it_waits_for_jobs_reboots_once_and_its_output_stays_with_the_entry(site, runner):
    site.configure("burn_in", reboot_first=True)
    runner.busy.add("n4")
    site.order("test", "n4")
    site.order("test", "n4")
    assert (latest(site).state, runner.running, runner.reboots) == ("waiting", set(), [])

    runner.busy.clear()
    site.settle()
    assert (latest(site).state, runner.running, runner.reboots) == ("running", {"n4"}, ["n4"])

    runner.reports["n4"] = report("passed")
    site.settle()
    site.order("release", "n4")
    [burn_in] = site.history("n4").burn_ins
    assert (burn_in.state, burn_in.who, burn_in.tests) == (
        "passed",
        "admin",
        report("passed").tests,
    )
    assert (site.told_admins(), runner.running) == (["Burn-in passed (simulated)"], set())
    assert [line.what for line in site.history("n4").log] == ["release", "add"]


@on_one_database
@pytest.mark.parametrize(
    ("outcome", "releases", "is_released"),
    [
        ("passed", True, True),
        ("passed", False, False),
        ("failed", True, False),
        ("could_not_test", True, False),
    ],
)
def test_only_a_pass_releases_and_only_if_the_site_says(
    site, runner, outcome, releases, is_released
):
    site.configure("burn_in", release_on_pass=releases)
    runner.reports["n4"] = report(outcome)
    site.order("test", "n4")
    site.settle()
    assert (latest(site).state, "n4" not in site.scheduler.reasons) == (outcome, is_released)


def test_a_host_that_is_back_soon_after_a_pass_waits_for_a_person(site, runner, later):
    site.configure("burn_in", release_on_pass=True)
    runner.reports["n4"] = report("passed")
    outcomes = []
    for days in (0, 6, 8):
        later(days * DAY_S)
        site.order("add", "n4", note="slow again")
        site.order("test", "n4")
        site.settle()
        outcomes.append((site.states(), latest(site).summary.partition("; ")[2]))
        if site.states():
            site.order("release", "n4")
    waits = "it waits for a person, since it was quarantined again soon after it last passed"
    assert outcomes == [({}, ""), ({"n4": "drained"}, waits), ({}, "")]


@on_one_database
def test_a_pause_or_trouble_with_its_links_keeps_a_host_that_passed_out(site, runner):
    site.configure("burn_in", release_on_pass=True)
    runner.reports["n4"] = report("passed")
    site.admin.post("/pause", {"paused": True}, dict)
    site.order("test", "n4")
    assert latest(site).summary.endswith("since automatic actions are paused")

    site.admin.post("/pause", {"paused": False}, dict)
    flap = KernelEvent("link down", False, "mlx5_0: link down", 1)
    attempt = Attempt(job_id="1", restart=0, user="researcher", started_at=1, ended_at=2)
    flapped = NodeReport(node="n4", attempt=attempt, job=JobFacts(), host=HostFacts(kernel=[flap]))
    body = zstandard.compress(flapped.model_dump_json().encode())
    Client(site.cluster.nodes["n4"], "node").send("POST", "/reports", body)
    site.order("test", "n4")
    assert "its links have had trouble" in latest(site).summary
    assert site.states() == {"n4": "drained"}


@on_one_database
def test_a_fault_in_the_kernel_log_during_the_tests_is_a_failure(site, runner, later):
    site.order("test", "n4")
    later(10)
    facts = HostFacts(boot_id="b", kernel=[KernelEvent("Xid 79", True, "NVRM: Xid 79", 1)])
    found = KernelFaults(node="n4", host=facts, min_age_s=0, max_age_s=1)
    Client(site.cluster.nodes["n4"], "node").post("/kernel-faults", found, bool)
    runner.reports["n4"] = report("passed")
    site.settle()
    found = latest(site)
    assert (found.state, found.summary) == ("failed", "the kernel logged Xid 79 during the tests")


@on_one_database
def test_it_is_ended_if_the_host_is_resumed_by_hand(site, runner):
    site.order("test", "n4")
    assert runner.running == {"n4"}
    site.scheduler.release("n4")
    site.settle()
    assert (runner.running, latest(site).state) == (set(), "could_not_test")


@on_one_database
@pytest.mark.parametrize(
    ("is_busy", "limit_s", "why"),
    [(True, DAY_S, "its jobs had not ended"), (False, 5400, "it had given no report")],
)
def test_it_is_given_up_at_its_limit(site, runner, later, is_busy, limit_s, why):
    runner.busy = {"n4"} if is_busy else set()
    site.order("test", "n4")
    for ahead_s, is_over in ((limit_s - 60, False), (limit_s + 1, True)):
        later(ahead_s)
        burn_ins.give_up_on_overdue(site.context)
        assert latest(site).is_over == is_over
    site.settle()
    assert latest(site).summary.startswith(why) and not runner.running


@on_one_database
def test_only_a_host_that_we_hold_is_tested(site, runner):
    site.configure("policy", exempt_hosts=["n1"])
    site.scheduler.reasons["n2"] = "new fans"
    site.alert("n1")
    site.order("add", "n2", note="slow")
    for host, why in [("n1", "n1 is proposed"), ("n2", "someone else"), ("n3", "not on the")]:
        with pytest.raises(Refused, match=why):
            site.order("test", "n4", host)
    assert site.history("n4").burn_ins == []
