"""Tell whether a process belongs to a job, by signs that the job's user cannot forge.

Only what /proc shows to everyone is read, and nothing that can block on a stuck process of a job.
"""

import os
import re
from collections.abc import Iterator

from pydantic import BaseModel


class JobProcesses(BaseModel, frozen=True):
    """A job's processes are those of its user that fit either pattern. An empty one fits none."""

    cgroup: str = ""  # It is searched for in /proc/PID/cgroup.
    ancestor: str = ""  # It is matched to the command line of each ancestor that root started.

    def include(self, pid: int, uid: int) -> bool:
        try:
            if _status(pid, "Uid") != [uid] * 4:  # A setuid program is not the user's alone.
                return False
            if self.cgroup and re.search(self.cgroup, _read(pid, "cgroup"), re.MULTILINE):
                return True
            if not self.ancestor:
                return False
            return any(re.match(self.ancestor, title) for title in titles_of_roots_above(pid))
        except (OSError, ValueError):
            return False  # It has ended.


def titles_of_roots_above(pid: int) -> Iterator[str]:
    """Yield the command lines of a process's ancestors that root started, the nearest first."""
    while pid := _status(pid, "PPid")[0]:
        if _status(pid, "Uid")[0] == 0:
            yield _read(pid, "cmdline")


def _status(pid: int, field: str) -> list[int]:
    line = re.search(rf"^{field}:(.+)", _read(pid, "status"), re.MULTILINE)
    if line is None:
        raise ValueError(f"process {pid} has no {field}")
    return [int(number) for number in line[1].split()]


def _read(pid: int, name: str) -> str:
    with open(f"/proc/{pid}/{name}", "rb") as file:
        return os.fsdecode(file.read())
