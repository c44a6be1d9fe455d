"""The stacks that the agent takes when a job writes a dump, which it may do on request."""

import pytest

from tests.simulator import Fault, Layout, SimulatedJob
from triage.diagnosis.diagnose import diagnose
from triage.model.facts.dump import Frame
from triage.model.facts.scheduler import SchedulerEvent
from triage.model.facts.stack import RankStack


@pytest.mark.parametrize(("why", "cause"), [("running", "none"), ("terminated", "rank_stalled")])
def test_the_stack_of_a_running_rank_does_not_make_an_old_dump_a_long_wait(why, cause):
    evidence = SimulatedJob(Layout(dp=4), Fault("stall", 2)).evidence()
    evidence.collected = True
    evidence.scheduler.events = [SchedulerEvent(kind="cancelled", text="cancelled", source="Slurm")]
    for dump in evidence.dumps:
        dump.written_ns = dump.entries[-1].created_ns + 1_000_000
    assert diagnose(evidence).cause == "none"

    an_hour_later = evidence.dumps[0].written_ns / 1e9 + 3600
    threads = [(Frame("step", "/work/train.py", 30),)]
    evidence.stacks = [
        RankStack(format_version=1, rank=0, host="n1", why=why, at=an_hour_later, threads=threads)
    ]
    assert diagnose(evidence).cause == cause
