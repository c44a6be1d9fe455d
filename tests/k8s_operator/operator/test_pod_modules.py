"""The modules that the webhook brings into a pod, loaded by a real Python as they are there."""

import json
import subprocess
import sys
import sysconfig

import pytest

from k8s_operator.operator.pod_env import PYTHON_MOUNT
from tests.k8s_operator.operator.test_pod_patch import env_of, patched
from tests.k8s_operator.pods import raw

# A launcher starts the program, as torchrun starts a rank.
LAUNCH = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]], check=True)"
SHOW = """
import json, sys
hooks = sorted({type(finder).__name__ for finder in sys.meta_path} & {"_ImportWatcher", "_Watcher"})
import pip, sysconfig, usercustomize
print(json.dumps([hooks, sys.path, sysconfig.get_paths("posix_user"), usercustomize.own]))
"""
PULSE, CAPTURE = "_ImportWatcher", "_Watcher"


def write_volume(patch, folder):
    """Do the kubelet's work."""
    for file in patch["volumes"][-1]["downwardAPI"]["items"]:
        annotation = file["fieldRef"]["fieldPath"].split("'")[1]
        (folder / file["path"]).parent.mkdir(parents=True, exist_ok=True)
        (folder / file["path"]).write_text(patch["annotations"][annotation])


@pytest.mark.parametrize("way", [{}, {"PYTHONPATH": "/code"}], ids=["user base", "path"])
@pytest.mark.parametrize(
    ("capture_stacks", "switches", "loaded"),
    [
        (False, {}, [PULSE]),
        (True, {}, [PULSE, CAPTURE]),
        (True, {"NCCL_TRIAGE_CAPTURE": "0"}, [PULSE]),
        (True, {"NCCL_TRIAGE_WATCH": "0"}, [CAPTURE]),
    ],
)
def test_a_rank_loads_what_is_on_and_finds_its_packages_where_they_were(
    tmp_path, way, capture_stacks, switches, loaded
):
    pod = raw("a", env=way | switches)
    settings = {"watch_jobs": True, "capture_stacks": capture_stacks}
    write_volume(patched(pod, **settings), tmp_path / "volume")
    ours = {
        name: value.replace(PYTHON_MOUNT, str(tmp_path / "volume"))
        for name, value in env_of(pod, **settings).items()
    }
    packages = tmp_path / f".local/lib/python{sysconfig.get_python_version()}/site-packages"
    packages.mkdir(parents=True)
    (packages / "usercustomize.py").write_text("own = 1")
    (packages / "pip.py").touch()

    def seen_with(env):
        command = [sys._base_executable, "-c", LAUNCH, SHOW]  # A venv has no user base.
        done = subprocess.run(command, env={"HOME": tmp_path, **env}, capture_output=True)
        assert done.stderr == b""
        return json.loads(done.stdout)

    assert seen_with(ours) == [loaded, *seen_with(way)[1:]]
