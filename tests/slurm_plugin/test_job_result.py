"""What the Epilog makes of the exit codes that Slurm gives it."""

import pytest

from slurm_plugin.job_result import has_failed
from slurm_plugin.scontrol import node_state


@pytest.mark.parametrize(
    ("conf", "worst_step", "failed"),
    [
        ("PrologFlags=Alloc", "0", False),
        ("PrologFlags=Alloc", "6", True),
        ("PrologFlags=Alloc  # not RunInJob", "0", False),
        ("prologflags = Contain,RunInJob", "0", None),
        ("Include\tflags.conf", "0", None),
        ("include slurm.conf", "0", False),
    ],
)
def test_codes_of_zero_prove_nothing_under_run_in_job(
    tmp_path, monkeypatch, conf, worst_step, failed
):
    (tmp_path / "slurm.conf").write_text(f"ClusterName=c\n{conf}\n")
    (tmp_path / "flags.conf").write_text("PrologFlags=RunInJob\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    monkeypatch.setenv("SLURM_JOB_EXIT_CODE", "0")
    monkeypatch.setenv("SLURM_JOB_DERIVED_EC", worst_step)
    assert has_failed() is failed


@pytest.mark.parametrize(
    ("state", "has_jobs"),
    [
        ("MIXED", True),
        ("ALLOCATED+DRAIN", True),
        ("IDLE+COMPLETING", False),
        ("ALLOCATED+CLOUD+POWERING_UP", False),
        ("MIXED+NOT_RESPONDING", False),
    ],
)
def test_a_node_has_jobs_only_while_it_can_run_them(state, has_jobs):
    assert node_state("n1", state, "", []).has_jobs is has_jobs
