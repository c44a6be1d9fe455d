"""Which account leads once a job has ended after an alarm: the live one, or the post-mortem."""

import pytest

from tests.diagnosis.live.snapshots import LONG_S, simulated, stalled
from tests.simulator import Fault
from tests.support import recorded
from tests.support.log_lines import XID_79, torchrun_table, traceback
from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.live.final_verdict import final_verdict
from triage.model.evidence import Evidence
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.readers.kernel_log.reader import events

HOSTS = {rank: f"gpu{rank // 2:04}" for rank in range(4)}


def stall():
    return stalled(2).judge().verdict


def mismatch():
    return simulated(Fault("branch", 2, "loss")).judge().verdict


def gone():
    return stalled(2).change(2, process="gone", effort=None).judge().verdict


def unseen():
    return stalled(2).hide(2, 3).wait(LONG_S).judge().verdict


def ended(lines=(), **facts):
    evidence = Evidence(hosts=dict(HOSTS), **facts)
    return diagnose(recorded.with_logs(evidence, [list(lines)]))


def raised(rank):
    return ended(traceback("KeyError: 'label'", f"[rank{rank}]: ").splitlines())


def killed(rank):
    return ended(torchrun_table(rank, -9, pid=70).splitlines())


def gpu_fault(host):
    return ended(kernel={host: events([(1, f"[9000.1] {XID_79}")])}, collected=True)


def node_lost(host):
    event = SchedulerEvent(kind="node_lost", text="node failure", source="Slurm", host=host)
    return ended(scheduler=SchedulerFacts(events=[event]), collected=True)


@pytest.mark.parametrize(
    ("live", "post_mortem"),
    [
        (stall, lambda: None),
        (stall, ended),
        (stall, lambda: killed(2)),
        (stall, lambda: killed(0)),
        (stall, lambda: raised(0)),
        (stall, lambda: stalled(1).judge().verdict),
        (stall, lambda: simulated(Fault("network", 2, "gradients")).judge().verdict),
        (gone, lambda: killed(0)),
        (unseen, lambda: killed(0)),
    ],
)
def test_the_snapshot_beats_what_a_dying_job_leaves(live, post_mortem):
    assert final_verdict(live(), post_mortem()) == live().model_copy(update={"state": "ended"})


@pytest.mark.parametrize(
    ("live", "post_mortem", "cause"),
    [
        (stall, lambda: gpu_fault("gpu0001"), "hardware_fault"),
        (stall, lambda: node_lost("gpu0001"), "rank_died"),
        (stall, lambda: raised(2), "rank_died"),
        (mismatch, lambda: raised(2), "rank_died"),
        (gone, lambda: killed(2), "rank_died"),
        (unseen, lambda: node_lost("gpu0001"), "rank_died"),
        (unseen, stall, "rank_stalled"),
    ],
)
def test_what_explains_the_hang_leads(live, post_mortem, cause):
    live, post_mortem = live(), post_mortem()
    final = final_verdict(live, post_mortem)
    assert (final.cause, final.summary, final.state) == (cause, post_mortem.summary, "ended")
    assert final.findings == post_mortem.findings
    assert final.evidence[-1].text == f"While the job still ran: {live.summary}"


@pytest.mark.parametrize(
    ("live", "post_mortem", "host"),
    [
        (mismatch, gpu_fault, "gpu0001"),
        (stall, gpu_fault, "gpu0000"),
        (stall, node_lost, "gpu0000"),
    ],
)
def test_a_fault_that_does_not_explain_the_hang_still_marks_its_host(live, post_mortem, host):
    live = live()
    final = final_verdict(live, post_mortem(host))
    assert (final.summary, final.culprit_ranks, final.suspect_hosts) == (live.summary, [2], [host])
    assert [finding.hosts for finding in final.findings] == [[], [host]]
