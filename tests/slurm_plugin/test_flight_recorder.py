"""The TaskProlog and the webhook give a job the same variables, under the names that torch reads.

tests/slurm/test_launchers.py checks the SPANK plugin, which needs a real Slurm.
"""

import subprocess

import pytest

from k8s_operator import names
from k8s_operator.operator.pod_patch import patch_for
from slurm_plugin.install.hook_scripts import script
from tests.k8s_operator.pods import raw
from triage.settings.schema import Settings

SIZE, OLD_SIZE = "TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"
PREFIX, OLD_PREFIX = "TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE"
ON_TIMEOUT = "TORCH_NCCL_DUMP_ON_TIMEOUT"


def on_slurm(own, tmp_path, old_torch=False):
    """Return the job's variables, and the dump prefix that it gets by default."""
    (tmp_path / "jobs/7/user").mkdir(parents=True)
    task_prolog = script("TaskProlog", Settings(node={"state_dir": tmp_path}, old_torch=old_torch))
    env = own | {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "PATH": "/nowhere"}
    env["NCCL_TRIAGE_FIND_OUTPUT"] = "0"
    lines = subprocess.check_output(["/bin/sh", "-c", task_prolog], env=env, text=True).splitlines()
    exported = dict(line.removeprefix("export ").split("=", 1) for line in lines)
    return exported, f"{tmp_path}/jobs/7/user/step0/rank_"


def on_kubernetes(own, _, old_torch=False):
    pod = raw("a")
    pod["metadata"]["annotations"] = {names.DUMP_PIPE: "true"}
    [container] = pod["spec"]["containers"]
    container["env"] = [{"name": name, "value": value} for name, value in own.items()]
    patch = patch_for(pod, Settings(old_torch=old_torch))
    [env] = [step["value"] for step in patch if step["path"].endswith("/env")]
    variables = {variable["name"]: variable["value"] for variable in env}
    folder = "/var/run/nccl-triage"
    assert variables.pop("TORCH_NCCL_DEBUG_INFO_PIPE_FILE") == f"{folder}/{container['name']}_pipe_"
    return variables, f"{folder}/{container['name']}_rank_"


@pytest.mark.parametrize("scheduler", [on_slurm, on_kubernetes])
@pytest.mark.parametrize(
    ("own", "size", "prefix", "on_timeout"),
    [
        ({SIZE: "50", OLD_PREFIX: "/mine_"}, "50", "/mine_", "1"),
        ({OLD_SIZE: "50", PREFIX: "/mine_", ON_TIMEOUT: "0"}, "50", "/mine_", "0"),
    ],
)
def test_a_job_that_uses_an_old_name_keeps_its_own_values_under_both_names(
    tmp_path, scheduler, own, size, prefix, on_timeout
):
    variables, _ = scheduler(own, tmp_path)
    assert variables == {
        SIZE: size,
        OLD_SIZE: size,
        PREFIX: prefix,
        OLD_PREFIX: prefix,
        ON_TIMEOUT: on_timeout,
    }


@pytest.mark.parametrize("scheduler", [on_slurm, on_kubernetes])
@pytest.mark.parametrize("old_torch", [False, True])
@pytest.mark.parametrize(("own", "size"), [({}, "2000"), ({SIZE: "50"}, "50")])
def test_any_other_job_gets_the_old_names_only_if_the_site_asks(
    tmp_path, scheduler, old_torch, own, size
):
    variables, prefix = scheduler(own, tmp_path, old_torch)
    old = {OLD_SIZE: size, OLD_PREFIX: prefix, ON_TIMEOUT: "1"} if old_torch else {}
    assert variables == {SIZE: size, PREFIX: prefix, **old}
