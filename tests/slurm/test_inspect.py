"""`nccl-triage slurm inspect` on a real job."""

import json
import sys

import pytest

from tests.slurm.cluster import TRIAGE
from tests.slurm.jobs import MEET
from tests.support.inspected_job import SCRIPT, Orders, line
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


def test_the_owner_and_root_see_a_job_across_its_nodes_and_nobody_else_does(cluster):
    folder = cluster.work / "inspected"
    folder.mkdir()
    folder.chmod(0o777)
    orders = Orders(folder, "slow")
    train = f"NCCL_TRIAGE_WATCH=0 WORLD_SIZE=2 srun {sys.executable} {SCRIPT} {orders.path}"
    array = cluster.submit(MEET + train, "--nodes=2", "--nodelist=n[1-2]", "--array=2")
    job = f"{array}_2"
    neighbour = cluster.submit(
        f"RANK=5 {sys.executable} -c 'import signal; signal.pause()'", "-wn1"
    )
    orders.wait_until_taken("slow")
    eventually(lambda: cluster.job_state(neighbour) == "RUNNING")

    def inspect(user, *options, check=True):
        as_in_another_job = ["env", f"SLURM_JOB_ID={neighbour}", "SLURM_NTASKS=9", "SLURM_GPUS=8"]
        command = [*as_in_another_job, *TRIAGE, "slurm", "inspect", job, *options]
        return cluster.run(*command, user=user, check=check)

    found = json.loads(inspect("researcher", "--json"))
    assert [(rank["rank"], rank["host"]) for rank in found["ranks"]] == [(0, "n1"), (1, "n2")]
    assert (found["outcome"], found["straggler_ranks"], found["gaps"]) == ("slow", [1], [])
    assert found["stragglers"][0]["profile"][0]["call_site"] == line("slow")

    orders.give("stuck")
    orders.wait_until_taken("stuck")
    found = json.loads(inspect("root", "--json", "--seconds=2"))
    assert (found["cause"], found["culprit_ranks"]) == ("rank_stalled", [1])
    assert found["culprit_hosts"] == ["n2"]
    assert found["groups"][0]["worker_call_site"] == line("stuck")

    assert "only its owner and root" in inspect("user2", check=None)

    orders.end()
    cluster.wait_for_end(job)
    shown = cluster.run("scontrol", "--details", "show", "job", job).split()
    assert {"JobState=COMPLETED", "ExitCode=0:0", "DerivedExitCode=0:0"} <= set(shown)
    assert "no longer runs: it is COMPLETED" in inspect("researcher", check=None)
    cluster.run("scancel", neighbour)
    eventually(lambda: not cluster.files_on_nodes())
    assert cluster.incidents(array) == []
