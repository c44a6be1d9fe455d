"""The parts of `slurm inspect` that need no cluster."""

import itertools
import os
import random

import pytest

from slurm_plugin.inspection import steps
from slurm_plugin.inspection.answers import Answer, pack, unpack
from slurm_plugin.inspection.on_node import job_cgroup
from slurm_plugin.inspection.running_job import Allocation, chosen, find_job
from slurm_plugin.inspection.steps import gathered, shared_out
from tests.diagnosis.live.inspection.made_up import FORWARD, node, staying
from triage.model.rank_samples import NodeSamples
from triage.util.errors import TriageError


def listed(*jobs):
    return "".join(f"{job}|1000|100|researcher|n[1-2]\n" for job in jobs)


@pytest.mark.parametrize(
    ("jobs", "caller", "message"),
    [
        ([], 1000, "Slurm knows no job 7"),
        (["7|7|RUNNING"], 1001, "only its owner and root"),
        (["7|7|PENDING"], 1000, "has not started"),
        (["7|7|SUSPENDED"], 1000, "once it runs again"),
        (["7|7|FAILED"], 0, "no longer runs: it is FAILED"),
        (["7|7_[2-9]|PENDING", "8|7_1|RUNNING"], 1000, "one of its tasks, such as 7_1"),
    ],
)
def test_a_job_that_cannot_be_inspected_is_refused_with_the_reason(jobs, caller, message):
    with pytest.raises(TriageError, match=message):
        chosen("7", listed(*jobs), caller)


@pytest.mark.parametrize("given", ["", "0", "--help", "7,8", "7.0", "7_"])
def test_what_is_no_job_id_never_reaches_slurm(given):
    with pytest.raises(TriageError, match="is not a job's id"):
        find_job(given)


def test_srun_is_given_an_array_tasks_own_id_and_a_heterogeneous_jobs_first():
    [task] = chosen("7_1", listed("8|7_1|RUNNING"), 1000)
    assert task.srun_options == ["--jobid=8"]
    components = chosen("7", listed("7|7+0|RUNNING", "8|7+1|RUNNING"), 0)
    assert [component.srun_options for component in components] == [
        ["--jobid=7", "--het-group=0"],
        ["--jobid=7", "--het-group=1"],
    ]


@pytest.mark.parametrize(
    ("job", "rest"),
    [
        ("0::/system.slice/slurmstepd.scope/job_7/", "step_3/user/task_0\n"),
        ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/", "step_3/user/task_0\n"),
        ("7:freezer:/slurm/uid_1000/job_7/", "step_3\n0::/system.slice/slurmd.service\n"),
    ],
)
def test_the_jobs_cgroup_follows_from_that_of_our_step(job, rest):
    assert job_cgroup(f"9:pids:/\n{job}{rest}") == job


def test_a_cgroup_that_jobs_share_is_not_taken_for_the_jobs():
    assert job_cgroup("0::/system.slice/slurmd.service\n") is None


def test_answers_survive_being_mixed_and_one_that_is_cut_short_is_a_gap():
    ranks = [staying(FORWARD, world=random.Random(n).randbytes(400).hex()) for n in range(4)]
    whole = {name: node(name, ranks) for name in ("n1", "n2", "n3")}
    lines = [pack(name, Answer(samples=samples)) for name, samples in whole.items()]
    lines[2].pop()
    mixed = itertools.chain(*itertools.zip_longest(*lines, fillvalue="a site's hook says hello"))
    answers = unpack("\n".join(mixed)) | {"n4": Answer(error="it did not answer in time")}
    sampled, gaps = gathered(answers, "7")
    assert sampled == [whole["n1"], whole["n2"]]
    assert [gap.what for gap in gaps] == ["n3", "n4"]


def test_a_job_of_which_nothing_was_sampled_is_refused_with_the_reason():
    with pytest.raises(TriageError, match=r"cannot be read. n\[1-2\]: forbidden"):
        gathered(dict.fromkeys(["n1", "n2"], Answer(error="forbidden")), "7")
    with pytest.raises(TriageError, match="has no Python process"):
        gathered({"n1": Answer(samples=NodeSamples(node="n1", are_ranks=False))}, "7")


@pytest.mark.parametrize("count", [0, 1, 8, 9, 2048])
def test_every_node_is_in_one_of_a_few_steps(count):
    shares = shared_out(list(range(count)))
    assert list(itertools.chain(*shares)) == list(range(count)) and len(shares) <= 8


def test_a_node_that_is_down_gets_no_step_and_one_that_never_answers_is_given_up(
    tmp_path, monkeypatch
):
    answer = "\n".join(pack("n1", Answer(samples=node("n1", [staying(FORWARD)]))))
    states = ["ALLOCATED", "MIXED", "MIXED+NOT_RESPONDING"]
    shown = "\n".join(f"NodeName=n{n} Boards=1 State={s} Weight=1" for n, s in enumerate(states, 1))
    scripts = {
        "scontrol": f"echo '{shown}'",
        "srun": f"case $2 in *=n1) echo '{answer}' ;; *=n2) exec sleep 600 ;; esac",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    monkeypatch.setattr(steps, "EXTRA_TIME_S", 0)
    monkeypatch.setattr(steps, "_START_TIME_S", 0)
    job = Allocation("7", "7", "RUNNING", os.geteuid(), os.getegid(), "researcher", "n[1-3]")
    sampled, gaps = steps.sample_job([job], seconds=3)
    assert [samples.node for samples in sampled] == ["n1"]
    assert {gap.what: gap.why for gap in gaps} == {
        "n2": "it did not answer in time",
        "n3": "Slurm says that it does not respond",
    }
