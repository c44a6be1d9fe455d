"""Release 0.1, taken from git's history, for upgrade tests and as the baseline of a benchmark."""

import compileall
import os
import shutil
import subprocess
import tomllib

from tests.support.command import REPOSITORY

RELEASE = "30ab1cd"
PACKAGES = ("triage", "slurm_plugin", "k8s_operator")


def as_installed(source, target):
    """Lay a source tree out as pip would, with its entry points."""
    for package in PACKAGES:
        shutil.copytree(source / package, target / package)
    compileall.compile_dir(target, quiet=1)
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    info = target / "nccl_triage.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: nccl-triage\nVersion: {project['version']}\n")
    with open(info / "entry_points.txt", "w") as file:
        for group, points in project["entry-points"].items():
            print(f"[{group}]", *(" = ".join(pair) for pair in points.items()), sep="\n", file=file)
    return target


def unpack_release(folder):
    """Install the release under a folder, and return the folder that it is imported from."""
    folder.mkdir(exist_ok=True)
    archive = ["git", "-c", "safe.directory=*", "archive", RELEASE, "pyproject.toml", *PACKAGES]
    tar = subprocess.check_output(archive, cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=tar, check=True)
    return as_installed(folder, folder / "installed")


def importing_from(source):
    """Return an environment in which Python imports `triage` from this folder."""
    return os.environ | {"PYTHONPATH": str(source), "PYTHONSAFEPATH": "1"}
