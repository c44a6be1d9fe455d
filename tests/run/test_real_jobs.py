"""`run` around real torch jobs that hang."""

import re
import shutil
import signal
import socket
import sys
import time
from pathlib import Path

import pytest

from tests.support.manual import shown_in
from tests.support.waiting import eventually

pytestmark = pytest.mark.torch

JOB = Path(__file__).parents[1] / "jobs/gated.py"
WAIT_S = 3


def named(verdict):
    return verdict["cause"], verdict["culprit_ranks"], verdict["findings"][0]["call_site"]


def test_a_stall_is_told_while_it_lasts_and_so_are_its_end_and_a_second_one(start, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    run = start("--wait", WAIT_S, "--", *torchrun, JOB)
    assert named(run.verdict_once("hanging")) == ("rank_stalled", [1], "gated.py:12")
    assert "wait_for_data (gated.py:12)" in (run.out / "report.html").read_text()

    (tmp_path / "first").touch()
    assert named(run.verdict_once("resumed")) == ("rank_stalled", [1], "gated.py:12")
    time.sleep(2.5 * WAIT_S)  # It now pauses at the same line.
    assert (run.stdout, run.verdict()["state"]) == (b"at first\nat again\n", "resumed")

    (tmp_path / "again").touch()
    assert named(run.verdict_once("hanging")) == ("rank_stalled", [1], "gated.py:17")
    run.process.send_signal(signal.SIGTERM)
    assert run.wait() == 1  # As torchrun exits.
    assert named(run.verdict()) == ("rank_stalled", [1], "gated.py:17")
    assert run.verdict()["state"] == "ended"
    assert run.stderr.count("nccl-triage: the job seems stuck") == 2
    assert run.stderr.count("nccl-triage: the job has resumed") == 1


def test_the_tasks_of_a_step_give_one_verdict_and_all_end_once_it_is_confirmed(start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        step = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    step |= {"WORLD_SIZE": "2", "SLURM_JOB_ID": "7", "SLURM_STEP_NUM_TASKS": "2"}
    tasks = [
        start(
            *("--wait", 2, "--on-hang", "end", "--", sys.executable, JOB),
            env=step | {"RANK": rank, "SLURM_PROCID": rank, "SLURMD_NODENAME": f"n{rank}"},
        )
        for rank in "01"
    ]
    eventually(tasks[0].verdict)
    assert [task.wait() for task in tasks] == [-signal.SIGTERM] * 2
    verdict = tasks[0].verdict()
    assert named(verdict) == ("rank_stalled", [1], "gated.py:12")
    assert (verdict["state"], verdict["culprit_hosts"]) == ("ended", ["n1"])
    said = "".join(task.stderr for task in tasks)
    for words in ("the job seems stuck", "the hang is confirmed", "the job has ended"):
        assert said.count(f"nccl-triage: {words}") == 1


def test_the_readmes_example_is_what_run_prints(start, tmp_path):
    def without_times(text):
        return re.sub(r"[\d.]+ s\b", "N s", " ".join(text.split()))

    command, (ellipsis, *lines) = shown_in("README.md")
    assert (command[:4], ellipsis) == (["nccl-triage", "run", "--", "torchrun"], "...")
    shutil.copy(JOB.parent / "readme/train.py", tmp_path)
    torchrun = Path(sys.executable).with_name("torchrun")
    run = start("--wait", WAIT_S, "--", torchrun, *command[4:], env={"SLURMD_NODENAME": "n1"})
    eventually(lambda: "\nRanks\n" in run.stderr)
    printed = run.stderr[run.stderr.index("nccl-triage: ") : run.stderr.index("\nRanks\n")]
    assert without_times(printed) == without_times("\n".join(lines))
