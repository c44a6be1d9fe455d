"""`run` under a real srun, as a researcher uses it with no help from the site."""

import json
import shlex

import pytest

from tests.slurm.cluster import TRIAGE
from tests.slurm.jobs import DDP, MEET, STUCK_AT, TORCHRUN, culprit
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


def test_two_nodes_give_one_verdict_on_a_hang_and_another_after_torchrun_restarts(cluster):
    run = f"{shlex.join(TRIAGE)} run --out=watched --wait=3 --"
    launch = f"{TORCHRUN} --nnodes=2 --node-rank=$SLURM_NODEID --max-restarts=1"
    launch += " --master-addr=n1 --master-port=$MASTER_PORT"
    train = f"{DDP} --timeout=600 --stuck 1 0"
    job = cluster.submit(f"{MEET}srun sh -c 'exec {run} {launch} {train}'", "-w", "n[1-2]")
    path = cluster.work / "watched/verdict.json"

    def verdict_once(state, expected):
        def has_come():
            verdict = path.exists() and json.loads(path.read_text())
            return verdict and (verdict["state"], culprit(verdict)) == (state, expected) and verdict

        return eventually(has_come, 180)

    assert STUCK_AT in verdict_once("hanging", ("rank_stalled", [1], ["n2"]))["summary"]

    for node in ("n1", "n2"):  # As a watchdog would.
        cluster.run("pkill", "-KILL", "--full", rf"^\S+ -u {DDP}", node=node, check=False)
    # The restarted ranks have the same size and port, and stand at the same line.
    assert STUCK_AT in verdict_once("hanging", ("rank_stalled", [0], ["n1"]))["summary"]

    cluster.run("scancel", "--signal=TERM", f"{job}.0")
    cluster.wait_for_end(job)
    verdict_once("ended", ("rank_stalled", [0], ["n1"]))
    printed = (cluster.work / f"slurm-{job}.out").read_text()
    assert printed.count("nccl-triage: the job seems stuck") == 2
    assert "nccl-triage: the job has resumed" not in printed
