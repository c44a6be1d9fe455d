"""Measure the work of the job's own servers that a rank is connected to on its node.

A rank may wait minutes for one answer, as from an inference server that the batch script or another
rank has started. The rank then does nothing, and the server is not its child.
"""

import contextlib
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

import psutil

from triage.node.watch import processes, sockets
from triage.node.watch.process_facts import has_group_threads

_ESTABLISHED = "01"
_IPV4_IN_IPV6 = "0000000000000000FFFF0000"  # As /proc writes it on a little-endian machine.


class LocalServers:
    """The job's processes and their sockets, at one moment. They are read only when needed."""

    def __init__(self, is_of_job: Callable[[int], bool], tree: processes.ProcessTree) -> None:
        self._is_of_job = is_of_job
        self._tree = tree

    def cpu_s_by_pid(self, rank: int, family: Collection[int]) -> dict[int, float]:
        """Return the processor time of the rank's servers, and of their descendants.

        `family` is the rank with its own descendants. Those are measured elsewhere.
        """
        far_ends = _far_ends_of(rank)
        if not far_ends:
            return {}
        # Waiting ranks may spin. So neither they count, nor the launcher whose children they are.
        launchers = {parent.pid for parent in psutil.Process(rank).parents()}
        cpu_s: dict[int, float] = {}
        for server, its_sockets in self._sockets_by_pid.items():
            if server in launchers or server in family or its_sockets.isdisjoint(far_ends):
                continue
            with contextlib.suppress(*processes.UNREADABLE):
                if not has_group_threads(server):
                    cpu_s |= self._cpu_s_with_descendants(server)
        return cpu_s

    def _cpu_s_with_descendants(self, server: int) -> dict[int, float]:
        cpu_s: dict[int, float] = {}
        for process in (psutil.Process(server), *self._tree.descendants(server)):
            with contextlib.suppress(*processes.UNREADABLE):
                cpu_s[process.pid] = sum(process.cpu_times()[:4])  # With its reaped children.
        return cpu_s

    @cached_property
    def _sockets_by_pid(self) -> dict[int, set[str]]:
        found = {}
        for pid in psutil.pids():
            with contextlib.suppress(*processes.UNREADABLE):
                if self._is_of_job(pid):
                    found[pid] = set(sockets.open_files(pid))
        return found


def _far_ends_of(pid: int) -> set[str]:
    """Return the sockets at the other end of a process's connections, where that is local too."""
    by_addresses = {}
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError):  # IPv6 may be switched off.
            text = Path(f"/proc/{pid}/net/{table}").read_text().replace(_IPV4_IN_IPV6, "")
            for row in map(str.split, text.splitlines()[1:]):
                local, remote, state, inode = row[1], row[2], row[3], row[9]
                if state == _ESTABLISHED:
                    by_addresses[local, remote] = f"socket:[{inode}]"
    own = set(sockets.open_files(pid))
    far = ((remote, local) for (local, remote), name in by_addresses.items() if name in own)
    return {by_addresses[addresses] for addresses in far if addresses in by_addresses}
