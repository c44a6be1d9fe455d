"""Where this host's Slurm is, if it is not where a distribution puts it.

Neither systemd nor slurmd passes on the admin's PATH. So the installer notes the folder of Slurm's
commands, and SLURM_CONF, in what it writes. The units are also its memory of both, for a later run
from a shell that has neither, as Ansible's may be.
"""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from slurm_plugin.install import units

_USUAL_FOLDERS = ("/usr/bin", "/bin", "/usr/sbin", "/sbin")


class SlurmLocation(NamedTuple):
    """Each field is empty if Slurm has the usual one."""

    commands: str
    conf: str

    @property
    def search_path(self) -> str:
        """A PATH that leads to Slurm's commands and to the system's."""
        return ":".join(filter(None, (self.commands, *_USUAL_FOLDERS)))

    @property
    def variables(self) -> dict[str, str]:
        """What a unit needs beyond systemd's defaults."""
        variables = {}
        if self.commands:
            variables["PATH"] = self.search_path
        if self.conf:
            variables["SLURM_CONF"] = self.conf
        return variables


def find() -> SlurmLocation:
    """Return what the environment says, or else what was noted and is still there."""
    noted = units.installed_variables()
    commands = _unusual_folder(os.environ.get("PATH", "")) or _unusual_folder(noted.get("PATH", ""))
    conf = os.environ.get("SLURM_CONF", "")
    if not conf and Path(noted.get("SLURM_CONF", "")).is_file():
        conf = noted["SLURM_CONF"]
    return SlurmLocation(commands, os.path.abspath(conf) if conf else "")


def adopt() -> None:
    """Make this process's own calls of scontrol reach that Slurm."""
    location = find()
    if location.commands:
        os.environ["PATH"] = f"{location.commands}:{os.environ.get('PATH', os.defpath)}"
    if location.conf:
        os.environ["SLURM_CONF"] = location.conf


def _unusual_folder(search_path: str) -> str:
    scontrol = shutil.which("scontrol", path=search_path)
    folder = os.path.dirname(os.path.abspath(scontrol)) if scontrol else ""
    return "" if folder in _USUAL_FOLDERS else folder
