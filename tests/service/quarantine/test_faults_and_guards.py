"""When a host's own evidence drains it, and above all when it does not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES
from triage.model.admin_api import PolicyStatus
from triage.model.facts.host import Check
from triage.node.collect import collector
from triage.node.host import kmsg
from triage.service.context import Context
from triage.service.store.tables import HostEventRow
from triage.util.errors import TriageError

XID = SAMPLES / "gpu-off-the-bus"


@on_one_database
@pytest.mark.parametrize("sample", ["stuck-loader", "extra-gather"])
def test_a_culprit_rank_is_not_a_bad_host(site, sample):
    site.run("1", SAMPLES / sample)
    assert site.incidents()[0].verdict.culprit_hosts
    assert site.states() == site.scheduler.reasons == {}


def test_a_fault_drains_on_that_one_report_and_the_node_waits_until_then(site):
    assert site.alert("n2") and site.alert("n2")
    site.settle()
    assert not site.alert("n2")
    assert site.scheduler.reasons == {"n2": "nccl-triage: Xid 79 during job 9 (incident 1)"}
    assert [message["channel"] for message in site.slack.messages] == ["C-ADMINS"]


def test_a_node_that_dies_after_its_alert_still_gets_the_job_a_verdict(site, later):
    site.alert("n2")
    later(61)
    site.settle()
    verdict = site.incidents()[0].verdict
    assert (verdict.cause, verdict.suspect_hosts) == ("hardware_fault", ["n2"])


def test_faults_that_arrive_together_cannot_pass_the_cap(site):
    site.configure("policy", max_quarantined_share=0.5, same_fault_hosts=9)
    site.settle()
    with ThreadPoolExecutor(4) as pool:
        waits = list(pool.map(lambda node: site.alert(node), site.cluster.nodes))
    site.settle()
    assert sorted(site.states().values()) == ["drained", "drained", "proposed", "proposed"]
    assert sum(waits) == len(site.scheduler.reasons) == 2


@on_one_database
def test_the_same_kernel_record_cannot_drain_a_released_host_again_but_a_new_one_can(site):
    site.alert("n2")
    site.settle()
    site.order("release", "n2")
    assert not site.alert("n2", job_id="10")  # another job that shared the node
    assert site.states() == site.scheduler.reasons == {}
    assert site.alert("n2", job_id="11", position=2)


@on_one_database
@pytest.mark.parametrize("why", ["rebooted", "hours late", "released after", "observe"])
def test_stale_evidence_and_observe_mode_only_propose(site, why, later, monkeypatch):
    site.cluster.run_job("1", "job", XID)
    if why == "rebooted":
        monkeypatch.setattr(kmsg, "boot_id", lambda: "another boot")
    elif why == "hours late":
        later(7200, everywhere=True)
    elif why == "observe":
        site.configure("policy", mode="observe")
    else:
        site.alert("n4")
        later(60)
        site.order("release", "n4")
    site.cluster.upload()
    site.settle()
    [listed] = site.quarantines()
    assert (listed.state, site.scheduler.reasons) == ("proposed", {}) and why in listed.note


def test_ours_waits_behind_another_drain_and_applies_when_that_is_lifted(site):
    site.scheduler.reasons["n2"] = "NHC: disk full"
    site.alert("n2")
    site.settle()
    assert (site.states(), site.scheduler.reasons) == (
        {"n2": "held_by_other"},
        {"n2": "NHC: disk full"},
    )
    site.scheduler.release("n2")
    site.settle()
    assert site.scheduler.reasons["n2"].startswith("nccl-triage:")


def test_a_release_leaves_a_drain_that_an_admin_has_taken_over(site):
    site.alert("n2")
    site.settle()
    site.scheduler.reasons["n2"] = "GPU on order"
    site.order("release", "n2")
    assert (site.states(), site.scheduler.reasons) == ({}, {"n2": "GPU on order"})


def test_a_drain_that_the_scheduler_refuses_is_retried(site, later):
    def refuse(*_):
        raise TriageError("scontrol failed: Invalid user id")

    site.scheduler.drain = refuse
    site.alert("n2")
    site.settle()
    assert "Invalid user id" in site.quarantines()[0].note
    del site.scheduler.drain
    later(6)
    site.settle()
    assert site.states() == {"n2": "drained"}


def test_a_host_that_the_scheduler_does_not_list_never_reaches_a_command(site):
    site.scheduler.hosts.remove("n2")
    site.alert("n2")
    site.settle()
    assert (site.states(), site.scheduler.reasons) == ({"n2": "proposed"}, {})


@on_one_database
def test_faults_that_applications_cause_count_for_nothing(site, jobs):
    lines = (f"NVRM: Xid (PCI:0000:1b:00): {xid}, pid=7, name=python\n" for xid in (13, 31, 43, 45))
    (jobs["healthy"] / "dmesg-n2.log").write_text("".join(lines))
    for job in range(4):
        site.run(str(job), jobs["healthy"], user=f"user{job}")
    assert site.quarantines() == site.history("n2").signs == site.slack.messages == []


@on_one_database
@pytest.mark.parametrize(("timed_out", "state"), [(False, "drained"), (True, "proposed")])
def test_a_failed_gpu_check_drains_unless_it_only_timed_out(site, monkeypatch, timed_out, state):
    failed = Check("gpu-count", "fail", "no GPU 3", points_at="hardware", timed_out=timed_out)
    monkeypatch.setattr(
        collector, "_checks", lambda record, *_, **__: [failed] if record.job.node == "n2" else []
    )
    site.run("1", SAMPLES / "extra-gather")
    assert site.states() == {"n2": state}
    site.order("release", "n2")
    site.run("2", SAMPLES / "extra-gather")
    assert site.scheduler.reasons == {}


def test_confirming_makes_room_under_the_cap_but_drains_nothing_that_it_held_back(site):
    site.alert("n1")
    site.alert("n2", code="Xid 48")
    site.alert("n3", code="Xid 95")
    site.settle()
    assert site.told_admins() == [
        "n1 is quarantined",
        "Not drained: the cap is reached (simulated)",
    ]
    assert (
        "n2: Xid 48" in site.slack.messages[1]["text"]
        and "n3: Xid 95" in site.slack.messages[1]["text"]
    )
    site.order("confirm", "n1")
    assert list(site.scheduler.reasons) == ["n1"]
    site.alert("n4", code="Xid 119")
    site.settle()
    assert list(site.scheduler.reasons) == ["n1", "n4"]


def test_the_rate_limit_holds_for_an_hour_and_never_blocks_a_release(site, later):
    site.configure("policy", max_drains_per_hour=1)
    site.alert("n1")
    site.settle()
    site.order("release", "n1")
    assert not site.alert("n2") and site.quarantines()[0].guard == "rate"
    later(3601)
    assert site.alert("n3")


@on_one_database
@pytest.mark.parametrize("exempt", [{"exempt_hosts": ["n[1-2]"]}, {"exempt_partitions": ["debug"]}])
def test_an_exempt_host_is_proposed_and_the_admins_are_told(site, exempt):
    site.configure("policy", **exempt)
    site.scheduler.partitions["n2"] = ["main", "debug"]
    site.settle()
    assert not site.alert("n2") and site.alert("n3")
    site.settle()
    assert site.states() == {"n2": "proposed", "n3": "drained"}
    assert site.told_admins()[0].startswith("Not drained: exempt")


def test_a_pause_stops_even_a_waiting_drain_and_its_end_replays_nothing(site):
    site.configure("policy", max_quarantined_share=1)
    site.alert("n1")
    site.settle()
    site.alert("n2")
    assert site.admin.post("/pause", {"paused": True}, PolicyStatus).paused
    assert not site.alert("n3")
    site.order("release", "n1")
    site.admin.post("/pause", {"paused": False}, PolicyStatus)
    site.settle()
    assert (site.states(), site.scheduler.reasons) == ({"n2": "proposed", "n3": "proposed"}, {})


def test_many_hosts_with_one_fault_make_one_alarm(site):
    site.configure("policy", max_quarantined_share=1, same_fault_hosts=2)
    for node in site.cluster.nodes:
        site.alert(node)
    site.settle()
    assert list(site.scheduler.reasons) == ["n1"]
    assert [title.partition(" (")[0] for title in site.told_admins()] == [
        "n1 is quarantined",
        "Not drained: many hosts show the same fault",
    ]


def test_observing_marks_just_what_would_be_drained_and_touches_nothing(site):
    site.configure("policy", mode="observe")
    site.alert("n1")
    site.alert("n2")
    assert [q.guard for q in site.quarantines()] == ["observe", "cap"]
    site.order("confirm", "n1")
    with pytest.raises(TriageError, match="observe"):
        site.order("add", "n3", note="fan")
    site.configure("policy", mode="enforce")
    site.settle()
    assert site.scheduler.reasons == {}
    assert site.admin.get("/standing", PolicyStatus).confirmed == 1


def test_a_drain_that_waited_for_hours_is_not_carried_out(site, later):
    site.alert("n2")
    later(7200)
    site.settle()
    assert (site.quarantines()[0].guard, site.scheduler.reasons) == ("stale", {})


@on_one_database
def test_a_resume_by_hand_wins_is_told_and_leaves_room_under_the_cap(site):
    site.alert("n2")
    site.settle()
    site.scheduler.release("n2")
    site.settle()
    # A long job shared the node, and reports that record with the one that followed it.
    assert not site.alert("n2", job_id="10", position=2, earlier=[1], lasted_s=600)
    assert site.alert("n3")
    site.settle()
    assert list(site.scheduler.reasons) == ["n3"]
    assert site.told_admins()[1].startswith("Quarantined hosts were resumed by hand")


def test_a_new_fault_right_after_a_resume_is_not_lost(site):
    site.alert("n2")
    site.settle()
    site.scheduler.release("n2")
    assert site.alert("n2", job_id="10", position=2)
    site.settle()
    assert "job 10" in site.scheduler.reasons["n2"]


def test_a_container_that_restarts_on_a_cordoned_node_shows_no_resume(site):
    site.alert("n2")
    site.settle()
    site.order("confirm", "n2")
    site.alert("n2", job_id="10", position=2, running=True)
    site.settle()
    [entry] = site.history("n2").quarantines
    assert (entry.state, entry.review, len(entry.evidence)) == ("drained", "confirmed", 2)
    assert len(site.told_admins()) == 1


@on_one_database
@pytest.mark.parametrize(("noticed_after_s", "states"), [(30, {"n2": "drained"}), (900, {})])
def test_a_containers_fault_is_judged_when_the_uncordon_before_it_is_noticed_unless_long_after(
    site, later, noticed_after_s, states
):
    site.alert("n2")
    site.settle()
    site.scheduler.release("n2")
    site.alert("n2", job_id="10", position=2, running=True)
    later(noticed_after_s)
    site.settle()
    assert site.states() == states
    assert site.told_admins()[1].startswith("Quarantined hosts were resumed by hand")


@on_one_database
def test_a_drain_whose_outcome_was_lost_does_not_undo_a_resume(site, monkeypatch):
    site.alert("n2")
    real = site.controller.client.post

    def lose_outcomes(path, *rest):
        if path == "/outcomes":
            raise TriageError("cannot reach the service")
        return real(path, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(site.controller.client, "post", lose_outcomes)
        with pytest.raises(TriageError, match="cannot reach the service"):
            site.controller.step()
    site.scheduler.release("n2")
    site.settle()
    assert site.states() == site.scheduler.reasons == {}


def test_a_restart_or_a_repeated_report_replays_no_fault(site):
    site.alert("n2")
    site.settle()
    site.order("dismiss", "n2")
    site.context = Context(site.cluster.settings, site.clock)
    for _ in range(20):
        assert not site.alert("n2")
    site.settle()
    with site.context.database.transaction() as session:
        assert session.query(HostEventRow).filter_by(kind="fault").count() == 1
    assert site.scheduler.reasons == {} and len(site.told_admins()) == 1


def test_a_fault_from_a_job_that_outlasted_a_quarantine_only_proposes(site):
    site.alert("n2")
    site.settle()
    site.order("release", "n2")
    assert not site.alert("n2", job_id="10", position=2, code="Xid 48", lasted_s=600)
    assert [entry.guard for entry in site.quarantines()] == ["stale"]


@on_one_database
@pytest.mark.parametrize(
    ("days", "state", "told"), [(1, "drained", "drained again"), (30, "proposed", "is stale")]
)
def test_the_admins_hear_what_follows_when_anothers_drain_is_lifted(site, later, days, state, told):
    site.scheduler.reasons["n2"] = "sent for repair"
    site.alert("n2")
    site.settle()
    later(days * 86400)
    site.scheduler.release("n2")
    site.settle()
    later(days * 86400 + 5)
    site.settle()
    assert site.states() == {"n2": state} and told in site.told_admins()[-1]


def test_a_widespread_fault_is_held_back_also_on_hosts_that_were_proposed_long_ago(site, later):
    site.configure("policy", mode="observe", max_quarantined_share=1, same_fault_hosts=3)
    site.settle()
    for host in site.cluster.nodes:
        site.alert(host)
    later(7200)
    site.configure("policy", mode="enforce")
    for host in site.cluster.nodes:
        site.alert(host, job_id="10", position=2)
    site.settle()
    assert site.states() == {"n1": "drained", "n2": "drained", "n3": "proposed", "n4": "proposed"}


@on_one_database
def test_a_confirmation_in_observe_mode_does_not_exempt_a_later_drain_from_the_cap(site):
    site.configure("policy", mode="observe")
    site.settle()
    site.alert("n1")
    site.order("confirm", "n1")
    site.configure("policy", mode="enforce")
    for host in ("n1", "n2"):
        site.alert(host, job_id="10", position=2)
    site.settle()
    found = {entry.host: (entry.state, entry.review, entry.guard) for entry in site.quarantines()}
    assert found == {"n1": ("drained", None, None), "n2": ("proposed", None, "cap")}
