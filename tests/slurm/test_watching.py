"""Real torch jobs on two nodes, which the agents watch while they run."""

import re
import sys

import pytest

from tests.slurm.agents import watching
from tests.slurm.cluster import TRIAGE
from tests.slurm.jobs import DDP, MEET, OWNER, STUCK_AT, culprit, verdicts
from tests.support.command import REPOSITORY
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

GATED = REPOSITORY / "tests/jobs/gated.py"
TWO_RANKS = f"RANK=$SLURM_PROCID WORLD_SIZE=2 exec {sys.executable}"
WATCHERS = ("pgrep", "--full", "triage.node.agent.watching.watcher_main")


def gate_in(function):
    """The rank sleeps on the second line of that function's body."""
    line = GATED.read_text().splitlines().index(f"def {function}(gate):") + 3
    return f"{function} (gated.py:{line})"


def gated_script(cluster, folder, srun="srun"):
    (cluster.work / folder).mkdir()
    script = cluster.work / f"{folder}.sh"
    script.write_text(f"#!/bin/sh\n{MEET}cd {folder}\n{srun} sh -c '{TWO_RANKS} {GATED}'\n")
    return script


def open_gates(cluster, folder, *gates):
    for gate in gates:
        (cluster.work / folder / gate).touch()


def told(cluster, job, channel, count, words):
    """Wait until there are this many messages and the last has these words, and return that."""

    def last():
        messages = cluster.messages(job, channel)
        return len(messages) == count and words in messages[-1] and messages[-1]

    return eventually(last)


def kill_watcher(cluster, node):
    pid = cluster.run(*WATCHERS, "--oldest", node=node)
    assert cluster.run("ps", "-o", "uid=", pid, node=node) == str(cluster.ids["researcher"][0])
    cluster.run("kill", "-KILL", pid, node=node)


def test_without_the_pulse_and_the_capture_module_the_verdict_names_the_stuck_line(cluster):
    # Rank 1 logs nothing, so n2 learns of the timeout only from the batch script's log on n1.
    options = "--stuck=1 --workers=1 --gate=followed"
    script = (
        f"{MEET}export NCCL_TRIAGE_CAPTURE=0; unset PYTHONPATH\n"
        f"srun sh -c '! printenv PYTHONPATH && {TWO_RANKS} {DDP} {options}'"
    )
    job = cluster.submit(script, "-w", "n[1-2]")
    # The watcher forks the log's follower. The short timeout must not come before that.
    eventually(lambda: len(cluster.run(*WATCHERS, node="n2", check=False).split()) >= 2, 180)
    (cluster.work / "followed").touch()
    saved = cluster.root / f"disk/n2/nccl-triage/jobs/{job}/user/step0/rank_1.agent.stack"
    eventually(lambda: saved.exists() and "load_batch" in saved.read_text())
    assert saved.stat().st_uid == cluster.ids["researcher"][0]

    cluster.run("scancel", job)

    [verdict] = verdicts(cluster, job)
    assert culprit(verdict) == ("rank_stalled", [1], ["n2"])
    assert STUCK_AT in verdict["summary"]
    eventually(lambda: not cluster.run(*WATCHERS, check=False))


@pytest.fixture(scope="class")
def _watching(_running_cluster):
    with watching(_running_cluster, ["n1", "n2"]):
        yield


@pytest.mark.usefixtures("_watching")
class TestWithThePulse:
    def test_a_hang_is_announced_while_it_lasts_and_its_message_follows_the_job(self, cluster):
        options = ["--parsable", "--array=7", "--job-name=llama", "-w", "n[1-2]"]
        job = cluster.run("sbatch", *options, gated_script(cluster, "array"), user="researcher")
        task = f"{job}_7"

        first = told(cluster, task, OWNER, 1, "seems stuck")
        assert f"Job {task} (llama) of researcher: Rank 1 on n2" in first
        assert gate_in("wait_for_data") in first
        assert cluster.job_state(task) == "RUNNING"

        open_gates(cluster, "array", "first")
        told(cluster, task, OWNER, 1, "has resumed")

        kill_watcher(cluster, "n2")
        open_gates(cluster, "array", "again")
        second = told(cluster, task, OWNER, 2, "seems stuck")
        assert "Rank 1 on n2" in second and gate_in("wait_for_lock") in second

        cluster.run("scancel", job)
        [verdict] = verdicts(cluster, job)
        assert (culprit(verdict), verdict["state"]) == (("rank_stalled", [1], ["n2"]), "ended")
        assert "nccl_triage_pulse" not in str(verdict)
        eventually(lambda: "seems stuck" not in cluster.messages(task, OWNER)[1])
        resumed, ended = cluster.messages(task, OWNER)
        assert "has resumed" in resumed and gate_in("wait_for_lock") in ended

    def test_a_heterogeneous_job_tells_whom_it_names_and_outlives_its_watchers(self, cluster):
        script = gated_script(cluster, "het", "srun --het-group=0,1")
        comment = "--comment=nccl-triage-notify=user2@example.org"
        components = [comment, "-w", "n1", ":", "-w", "n2"]
        job = cluster.run("sbatch", "--parsable", *components, script, user="researcher")
        assert "Rank 1 on n2" in told(cluster, job, "D-U2", 1, "seems stuck")
        assert cluster.messages(job, OWNER) == []

        kill_watcher(cluster, "n1")
        cluster.stop_agent("n2")
        eventually(lambda: not cluster.run(*WATCHERS, node="n2", check=False))
        open_gates(cluster, "het", "other", "again", "first")

        eventually(lambda: set(cluster.job_state(job).split()) == {"COMPLETED"})
        printed = (cluster.work / f"slurm-{job}.out").read_text()
        assert re.findall(r"(?m)^at (\w+)", printed) == ["first", "again", "other"]
        eventually(lambda: not cluster.files_on_nodes())
        assert cluster.incidents(job) == []

    def test_check_says_whether_watching_can_work(self, cluster):
        def watching_check(node):
            printed = cluster.run(*TRIAGE, "slurm", "check", node=node, check=False)
            return next(line for line in printed.splitlines() if "watching" in line)

        assert "may seem stuck after 3 s" in watching_check("n1")
        assert "the agent was started with other settings" in watching_check("n3")
