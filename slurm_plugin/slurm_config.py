"""Slurm's settings, as slurmctld shows them or as a copy of slurm.conf has them."""

import re
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

from slurm_plugin.scontrol import scontrol
from triage.util.errors import TriageError

MAX_INCLUDE_DEPTH = 8

# A setting with several lines is shown as Epilog[0], Epilog[1] and so on.
_SHOWN_SETTING = re.compile(r"^(\w+)(?:\[\d+\])? *= (.+)$", re.MULTILINE)
_SHOWN_AS_DOWN = re.compile(r"^Slurmctld\(\w+\) at (\S+) is DOWN", re.MULTILINE)
_SETTING = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|(\S+))')
_INCLUDE = re.compile(r"\s*include\s+(\S+)", re.IGNORECASE)


class SlurmConfig:
    """As in slurm.conf, a setting's name has no case."""

    def __init__(self, settings: Iterable[tuple[str, str]], down: Iterable[str] = ()) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in settings:
            self._values.setdefault(name.lower(), []).append(value)
        self.down_controllers = list(down)

    @classmethod
    def from_slurmctld(cls) -> Self:
        shown = scontrol("show", "config")
        settings = [(name, value.strip()) for name, value in _SHOWN_SETTING.findall(shown)]
        with_value = [(name, value) for name, value in settings if value not in ("", "(null)")]
        return cls(with_value, _SHOWN_AS_DOWN.findall(shown))

    @classmethod
    def from_file(cls, path: Path) -> Self:
        config = cls(_settings_in(path, cluster=[]))
        if not config.get("SlurmctldHost") and not config.get("ControlMachine"):
            raise TriageError(f"{path} is not a slurm.conf: it has no SlurmctldHost")
        return config

    def get(self, name: str, default: str = "") -> str:
        """Return a setting's first value."""
        return next(iter(self.all(name)), default)

    def all(self, name: str) -> list[str]:
        return self._values.get(name.lower(), [])

    @property
    def release(self) -> tuple[int, ...] | None:
        """Slurm's release, such as (24, 5). A file does not say."""
        version = re.match(r"(\d+)\.(\d+)", self.get("SLURM_VERSION"))
        return (int(version[1]), int(version[2])) if version else None

    @property
    def controllers(self) -> list[str]:
        """The slurmctld hosts: the primary, and then its backups."""
        return [host.partition("(")[0] for host in self.all("SlurmctldHost")]

    def controller_index(self) -> int | None:
        """Return this host's place among `controllers`, or None if it is none of them."""
        here = {socket.gethostname().partition(".")[0], "localhost"}
        for index, hosts in enumerate(self.controllers):
            # A line names several hosts where a cluster manager moves slurmctld between them.
            if here & {host.partition(".")[0] for host in hosts.split(",")}:
                return index
        return None


def _settings_in(path: Path, cluster: list[str], depth: int = 0) -> Iterator[tuple[str, str]]:
    """Yield the settings in a file and in those that it includes.

    `cluster` gains the cluster's name once that is read, since an Include may hold it as %c.
    """
    if depth >= MAX_INCLUDE_DEPTH:
        raise TriageError(f"{path} is included over {MAX_INCLUDE_DEPTH} files deep")
    try:
        text = path.read_text(errors="replace")
    except OSError as error:
        raise TriageError(f"cannot read {path}: {error.strerror}") from error
    without_comments = re.sub(r"(?<!\\)#.*", "", text)
    for line in re.sub(r"\\[ \t]*\n", "", without_comments).splitlines():
        if include := _INCLUDE.match(line):
            name = include[1].replace("%c", "".join(cluster[:1]))
            yield from _settings_in(path.parent / name, cluster, depth + 1)
            continue
        for name, quoted, plain in _SETTING.findall(line):
            if name.lower() == "clustername":
                cluster.append((quoted or plain).lower())
            if quoted or plain:
                yield name, quoted or plain
