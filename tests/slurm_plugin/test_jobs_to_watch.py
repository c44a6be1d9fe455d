"""From the Prolog to the task's variables, and to what the agent knows of the job."""

import re
import subprocess

import pytest

from slurm_plugin import jobs_to_watch, node_hook
from slurm_plugin.install.hook_scripts import script
from slurm_plugin.local_jobs import SlurmJobs
from triage.settings.schema import Settings


@pytest.fixture
def prolog(tmp_path, monkeypatch):
    def run(capture="no", *pulse, **variables):
        job = {"SLURMD_NODENAME": "n1", "SLURM_JOB_ID": "7", "SLURM_JOB_USER": "alice"}
        job |= {"SLURM_JOB_UID": "61001", "SLURM_JOB_GID": "61001"}
        for name, value in (job | variables).items():
            monkeypatch.setenv(name, value)
        node_hook.main("prolog", str(tmp_path), str(tmp_path / "none"), "/", capture, *pulse)

    return run


@pytest.fixture
def jobs(tmp_path):
    return SlurmJobs(Settings(node={"state_dir": tmp_path}))


def exported(tmp_path, **own):
    """Return the pulse's folder and PYTHONPATH as the task gets them, from the job's folder on."""
    task_prolog = script("TaskProlog", Settings(node={"state_dir": tmp_path}))
    env = {name: value.format(jobs=tmp_path / "jobs") for name, value in own.items()}
    env |= {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_TASKS_PER_NODE": "99"}
    printed = subprocess.check_output(["/bin/sh", "-c", task_prolog], env=env, text=True)
    env |= dict(re.findall(r"export (\w+)=(.*)", printed))
    values = (env.get(name, "") for name in ("NCCL_TRIAGE_PULSE_DIR", "PYTHONPATH"))
    return tuple(value.replace(f"{tmp_path}/jobs/7/", "") for value in values)


@pytest.mark.parametrize(
    ("site", "own", "expected"),
    [
        (["no"], {}, ("", "")),  # An earlier release's hook has no argument for the pulse.
        (["yes", "no"], {}, ("", "python")),
        (["no", "yes"], {"PYTHONPATH": "/mine"}, ("pulse", "pulse_python:/mine")),
        (["yes", "yes"], {}, ("pulse", "python:pulse_python")),
        (["no", "yes"], {"PYTHONPATH": "{jobs}/7/pulse_python"}, ("pulse", "pulse_python")),
        (["no", "yes"], {"NCCL_TRIAGE_PULSE_DIR": "{jobs}/6/pulse"}, ("pulse", "pulse_python")),
        (["no", "yes"], {"NCCL_TRIAGE_PULSE_DIR": "/runs"}, ("/runs", "")),
        (["yes", "yes"], {"NCCL_TRIAGE_WATCH": "0"}, ("", "python")),
    ],
)
def test_a_task_gets_what_the_site_and_its_owner_want(tmp_path, prolog, site, own, expected):
    prolog(*site)
    assert exported(tmp_path, **own) == expected


def test_a_requeued_job_is_a_new_one_with_no_pulses(prolog, jobs):
    assert jobs.jobs_to_watch() == []
    prolog("no", "yes")
    [first] = jobs.jobs_to_watch()
    (first.pulse_folder / "1.pulse").touch()
    assert not first.pulse_folder.is_relative_to(first.stack_folder)  # Only that is collected.

    prolog("no", "yes", SLURM_JOB_RESTART_COUNT="1")

    [second] = jobs.jobs_to_watch()
    assert second.id != first.id and second.attempt.restart == 1
    assert list(second.pulse_folder.iterdir()) == []


def test_every_node_knows_an_opt_out_without_asking_slurmctld(prolog, jobs, monkeypatch):
    monkeypatch.delattr(jobs_to_watch, "squeue")
    prolog("no", "yes", SLURM_JOB_COMMENT="sweep 3, nccl-triage-notify=none")
    [job] = jobs.jobs_to_watch()
    assert (job.attempt.user, job.attempt.notify) == ("alice", "none")


@pytest.mark.parametrize(
    ("cgroup", "is_of_job"),
    [
        ("0::/system.slice/slurmstepd.scope/job_7/step_0/user/task_0", True),
        ("3:freezer:/slurm/uid_61001/job_7/step_batch", True),
        ("0::/system.slice/slurmstepd.scope/sEKNKTV3WPV500/step_0/user/task_0", True),
        ("0::/system.slice/slurmstepd.scope/job_77/step_0/user/task_7", False),
        ("0::/user.slice/user-61001.slice/session-7.scope", False),
    ],
)
def test_a_job_is_known_by_each_of_slurms_names_for_its_cgroup(prolog, jobs, cgroup, is_of_job):
    prolog(SLURM_JOB_SLUID="sEKNKTV3WPV500")
    [job] = jobs.jobs_to_watch()
    assert bool(re.search(job.processes.cgroup, cgroup)) == is_of_job
