"""Find a rank's process, and measure the work that it and its children have done.

Only files in /proc that never block are read. `environ` and `mem` can, if the process is stuck.
"""

import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

# A process may end at any moment, or be another user's.
UNREADABLE = (psutil.Error, OSError, ValueError)
# These threads of torch, NCCL and CUDA poll whether or not the rank gets anything done.
_POLLERS = re.compile(r"gloo_|pt_gloo|pt_nccl|pt_tcpstore|NCCL |cuda-Evt|cuda0000")


class Usage(NamedTuple):
    """Running totals for one rank. snapshot.py's Effort says what each includes."""

    cpu_s: float
    other_threads_cpu_s: float
    io_bytes: int
    main_thread_cpu_s: float = 0
    wake_count: int = 0


class ProcessTree:
    """Every process's children, at one moment."""

    def __init__(self) -> None:
        self._children: dict[int, list[psutil.Process]] = defaultdict(list)
        for process in psutil.process_iter():
            with contextlib.suppress(*UNREADABLE):
                self._children[process.ppid()].append(process)

    def descendants(self, pid: int) -> Iterator[psutil.Process]:
        for child in self._children.get(pid, []):
            yield child
            yield from self.descendants(child.pid)


def find(inner_pid: int, started_tick: int, is_of_job: Callable[[int], bool]) -> int | None:
    """Return our pid for a process of the job that has this pid in its own namespace."""
    for pid in dict.fromkeys((inner_pid, *psutil.pids())):
        with contextlib.suppress(*UNREADABLE):
            # Two containers that start together may each have a process that fits.
            fits = started_tick_of(pid) == started_tick and inner_id(pid) == inner_pid
            if fits and is_of_job(pid):
                return pid
    return None


def state_of(pid: int, started_tick: int) -> str | None:
    """Return the state's letter as `ps` shows it, or None if that process has ended."""
    with contextlib.suppress(*UNREADABLE):
        fields = _stat(pid)
        if int(fields[19]) == started_tick and fields[0] not in "ZX":
            return fields[0]
    return None


def age_s(started_tick: int) -> float:
    since_boot_s = time.clock_gettime(time.CLOCK_BOOTTIME)
    return max(since_boot_s - started_tick / os.sysconf("SC_CLK_TCK"), 0)


def usage(pid: int, tree: ProcessTree, pulse_thread: int | None = None) -> Usage:
    """Measure a rank. What its pulse does is left out. Raises one of UNREADABLE."""
    process = psutil.Process(pid)
    times = process.cpu_times()
    cpu_s = times.children_user + times.children_system
    other_threads_cpu_s = times.user + times.system  # This includes threads that have ended.
    io_bytes = _io_bytes(pid)
    for thread in process.threads():
        folder = f"{pid}/task/{thread.id}"
        thread_s = thread.user_time + thread.system_time
        with contextlib.suppress(*UNREADABLE):
            if thread.id == pid:
                cpu_s += thread_s
                other_threads_cpu_s -= thread_s
            elif _POLLERS.match(_read(folder, "comm")) or inner_id(folder) == pulse_thread:
                other_threads_cpu_s -= thread_s
                io_bytes -= _io_bytes(folder)
    for descendant in tree.descendants(pid):
        with contextlib.suppress(*UNREADABLE):
            cpu_s += sum(descendant.cpu_times()[:4])  # With the children that it has reaped.
            io_bytes += _io_bytes(descendant.pid)
    return Usage(cpu_s, other_threads_cpu_s, io_bytes, _main_thread_cpu_s(pid), _wake_count(pid))


def _main_thread_cpu_s(pid: int) -> float:
    """Read the scheduler's own count. The usual one is in hundredths, which is too coarse."""
    try:
        return int(_read(pid, "schedstat").split()[0]) / 1e9
    except FileNotFoundError:  # Some kernels are built without it.
        return 0


def _wake_count(pid: int) -> int:
    count = re.search(r"^voluntary_ctxt_switches:\s*(\d+)", _read(pid, "status"), re.MULTILINE)
    return int(count[1]) if count else 0


def _io_bytes(process: int | str) -> int:
    """Count the bytes of read and write calls, whether or not they reached a disk."""
    try:
        return sum(map(int, re.findall(r"[rw]char: (\d+)", _read(process, "io"))))
    except FileNotFoundError:  # Some kernels are built without these counters.
        return 0


def inner_id(process: int | str) -> int:
    ids = re.search(r"^NSpid:.*?(\d+)$", _read(process, "status"), re.MULTILINE)
    return int(ids[1] if ids else str(process).rpartition("/")[2])


def started_tick_of(pid: int) -> int:
    return int(_stat(pid)[19])


def _stat(pid: int) -> list[str]:
    # The process's name comes first, in brackets, and may hold anything.
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(process: int | str, name: str) -> str:
    return Path(f"/proc/{process}/{name}").read_text(errors="replace")
