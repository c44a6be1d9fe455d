"""Write, enable and remove the systemd units.

A unit is enabled by making its link, as `systemctl enable` would. So that also works in an image,
where systemd is not running.
"""

import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from slurm_plugin.install.file_changes import FileChanges, run
from triage.settings.file import PATH_VARIABLE, settings_path

FOLDER = Path("/etc/systemd/system")

_TEMPLATE = """\
[Unit]
Description=nccl-triage {command}
Wants=network-online.target
After=network-online.target

[Service]
User={user}
Environment={environment}
ExecStart={python} -I -m triage.cli {command}
{more_lines}
RestartSec=5
NoNewPrivileges=yes

[Install]
WantedBy=multi-user.target
"""


class Unit(NamedTuple):
    """A systemd unit, and the subcommand that it runs."""

    name: str
    command: str
    restart_rules: str = "Restart=on-failure"

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name}.service"

    @property
    def link(self) -> Path:
        """The link that has systemd start the unit at boot."""
        return FOLDER / "multi-user.target.wants" / self.path.name


SERVICE = Unit("nccl-triage", "serve")
CONTROLLER = Unit("nccl-triage-controller", "controller")
FLUSH = Unit("nccl-triage-flush", "flush --retry")
# With KillMode=process, a restart ends the agent alone. A flush that it started can finish.
AGENT = Unit("nccl-triage-agent", "agent", "Restart=always\nKillMode=process")


def write(
    changes: FileChanges, unit: Unit, user: str, variables: Mapping[str, str], *more_lines: str
) -> None:
    variables = {PATH_VARIABLE: str(settings_path().absolute()), **variables}
    text = _TEMPLATE.format(
        command=unit.command,
        user=user,
        environment=" ".join(_quoted(f"{name}={value}") for name, value in variables.items()),
        python=_quoted(sys.executable),
        more_lines="\n".join([*more_lines, unit.restart_rules]),
    )
    changes.file(unit.path, text.encode())


def installed_variables() -> dict[str, str]:
    """Return the variables that `write` gave the units that call Slurm's commands."""
    variables = {}
    for unit in (CONTROLLER, AGENT):
        text = unit.path.read_text() if unit.path.is_file() else ""
        for line in re.findall(r"^Environment=(.*)", text, re.MULTILINE):
            for name, value in re.findall(r'"(\w+)=([^"\\]*)"', line):
                variables[name] = value.replace("%%", "%")
    return variables


def enable(changes: FileChanges, unit: Unit) -> None:
    changes.link(unit.link, unit.path)


def start_agent(changes: FileChanges) -> None:
    """Have the agent run as it is now installed. In an image, it starts at the first boot."""
    if changes.dry_run:
        return
    if not _systemd_is_running():
        if changes.count:
            print("# systemd is not running here. If an agent is, restart it yourself.")
        return
    if changes.count:
        run("systemctl", "daemon-reload")
    run("systemctl", "restart" if changes.count else "start", AGENT.name)


def remove(changes: FileChanges, units: Sequence[Unit]) -> None:
    """Stop and remove those of these units that are installed."""
    installed = [unit for unit in units if unit.path.exists()]
    if installed and not changes.dry_run and _systemd_is_running():
        run("systemctl", "disable", "--now", *(unit.name for unit in installed))
    for unit in installed:
        changes.remove(unit.link)
        changes.remove(unit.path)


def is_active(unit: Unit) -> bool:
    """Return False if systemd says that the unit is not running. Without systemd, nobody knows."""
    if not _systemd_is_running():
        return True
    return subprocess.run(["systemctl", "is-active", "--quiet", unit.name]).returncode == 0


def _systemd_is_running() -> bool:
    return Path("/run/systemd/system").is_dir()


def _quoted(text: str) -> str:
    """systemd reads double-quoted strings much as JSON writes them, but expands `%`."""
    return json.dumps(text, ensure_ascii=False).replace("%", "%%")
