"""Dumps that were read from JSON share their equal parts. That must change no verdict."""

import pytest

from tests.simulator import Fault, Layout, SimulatedJob
from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.state.job import Job
from triage.model.facts.dump import RankDump


@pytest.mark.parametrize("kind", ["straggle", "stall", "late", "gpu_hang", "unreported", "size"])
def test_ranks_that_share_a_pattern_get_the_verdict_that_they_would_apart(kind):
    evidence = SimulatedJob(Layout(tp=2, dp=4), Fault(kind, 3, "accuracy")).evidence()
    apart = diagnose(evidence)
    evidence.dumps = [RankDump.model_validate_json(d.model_dump_json()) for d in evidence.dumps]
    assert len({trace.pattern for trace in Job(evidence.dumps).traces.values()}) < 8
    assert diagnose(evidence) == apart
