"""Release 0.1, taken from git's history, as the baseline of a benchmark."""

import os
import subprocess
from pathlib import Path

from tests.slurm.test_upgrade import PACKAGES, RELEASE, as_installed
from tests.support.command import REPOSITORY


def unpack_release(folder: Path) -> Path:
    """Install the release under a new folder, and return the folder that it is imported from."""
    folder.mkdir()
    archive = ["git", "-c", "safe.directory=*", "archive", RELEASE, "pyproject.toml", *PACKAGES]
    tar = subprocess.check_output(archive, cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", folder], input=tar, check=True)
    return as_installed(folder, folder / "installed")


def importing_from(source: Path) -> dict[str, str]:
    """Return an environment in which Python imports `triage` from this folder."""
    return os.environ | {"PYTHONPATH": str(source), "PYTHONSAFEPATH": "1"}
