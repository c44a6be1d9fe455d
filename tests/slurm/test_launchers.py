"""Jobs as people launch them: where their output and their dumps go, and what they print."""

import pytest

from tests.slurm.jobs import RANK_2_STALLED, culprit, replay, verdicts
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


def sources(verdict):
    """Return the names of the files that a verdict quotes."""
    return {item["source"].partition(":")[0] for item in verdict["evidence"]}


def test_a_job_that_was_submitted_from_inside_a_step_keeps_its_log(cluster):
    job = cluster.submit(replay(), "--nodes=4", "--export=ALL,SLURM_STEP_ID=3,SLURM_STEPID=3")
    [verdict] = verdicts(cluster, job)
    assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])
    assert f"slurm-{job}.out" in sources(verdict)
    eventually((cluster.work / f"nccl-triage-{job}.json").exists)


def test_an_output_pattern_with_the_symbols_of_later_releases_is_followed(cluster):
    job = cluster.submit(replay(), "--nodes=4", "--output=late-%j-%b-%r-%S.out")
    [verdict] = verdicts(cluster, job)
    [output] = cluster.work.glob(f"late-{job}-*")
    assert culprit(verdict) == RANK_2_STALLED and output.name in sources(verdict)
