"""What the service makes of an agent's faults around repairs, resumes and other hosts' faults."""

import pytest

from triage.client import Client
from triage.model.facts.host import KernelEvent
from triage.model.node_health import Heartbeat, KernelFaults
from triage.model.node_report import HostFacts
from triage.model.policy import Policy
from triage.service.quarantine import replay
from triage.util.errors import TriageError


def fault(site, host, position=1, age_s=0, sender=None, **more):
    facts = HostFacts(boot_id="b", kernel=[KernelEvent("Xid 79", True, "NVRM: Xid 79", position)])
    found = KernelFaults(node=host, host=facts, min_age_s=age_s, max_age_s=age_s, **more)
    Client(site.cluster.nodes[sender or host], "node").post("/kernel-faults", found, bool)
    site.settle()


def beat(site, uptime_s):
    heartbeat = Heartbeat(node="n1", version="1", interval_s=60, uptime_s=uptime_s)
    Client(site.cluster.nodes["n1"], "node").post("/heartbeats", heartbeat, bool)
    site.context.sightings.store()


def entries(site):
    return [(entry.state, entry.note) for entry in site.quarantines()]


def test_a_fault_drains_once_and_only_its_own_node(site):
    with pytest.raises(TriageError, match="the token of n1 cannot report on n2"):
        fault(site, "n2", sender="n1")
    fault(site, "n1")
    fault(site, "n1")
    assert (site.states(), len(site.history("n1").signs)) == ({"n1": "drained"}, 1)


@pytest.mark.parametrize(
    ("resumed_after_s", "uptime_s", "sign"),
    [
        (1800, 9000, None),
        (1800, 60, "it was rebooted while out of service"),
        (1800, None, "it was down while out of service"),
        (7200, 90000, "it has logged no fault for over an hour"),
    ],
)
def test_a_fault_under_an_admins_own_drain_does_not_undo_the_repair(
    site, later, resumed_after_s, uptime_s, sign
):
    site.scheduler.drain("n1", "swapping a GPU")
    beat(site, 5000)
    fault(site, "n1")
    later(resumed_after_s)
    if uptime_s:
        beat(site, uptime_s)
    fault(site, "n1", 2, age_s=30, rebooted=True)  # It comes late, and changes nothing.
    site.scheduler.release("n1")
    site.settle()
    proposed = ("proposed", f"{sign}, and may have been repaired")
    assert entries(site) == [proposed if sign else ("drained", "")]


@pytest.mark.parametrize(("age_s", "state"), [(1400, "proposed"), (5, "drained")])
def test_a_fault_from_before_a_resume_that_was_noticed_late_does_not_undo_it(
    site, later, age_s, state
):
    fault(site, "n1")
    later(1500)
    site.scheduler.release("n1")
    site.settle()
    fault(site, "n1", 2, age_s)
    assert site.states() == {"n1": state}


def test_hosts_that_were_drained_long_ago_make_no_fault_widespread(site, later):
    site.configure("policy", max_quarantined_share=1)
    for day, host in enumerate(["n2", "n3", "n4"]):
        later(day * 86400)
        fault(site, host)
    later(5 * 86400)
    for host in ("n2", "n3", "n4", "n1"):
        fault(site, host, 2)
    assert site.states() == dict.fromkeys(["n1", "n2", "n3", "n4"], "drained")
    replayed = replay.compare(site.context, Policy(max_quarantined_share=1), 30)
    assert [row.replayed for row in replayed] == ["drain"] * 4
