"""Tell which jobs are worth a watcher process.

The agent itself does this, as root. So it looks at no more than the names of files and threads.
"""

import contextlib
import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path

from triage.node.local_jobs import JobToWatch
from triage.node.watch.process_facts import has_group_threads

_MAX_LISTED = 2048
# Each search takes at most this share of a core, however many jobs and threads there are.
_SHARE_OF_A_CORE = 0.0007
_MOST_APART_S = 120


class Needs:
    def __init__(self) -> None:
        self._with_pulses = _Paced(_with_pulses)
        self._with_ranks = _Paced(_with_ranks)

    def worth_a_watcher(self, jobs: list[JobToWatch]) -> list[JobToWatch]:
        """Return the jobs with pulses, a timeout or a dump, or ranks whose logs are to be read."""
        found = self._with_pulses.search(jobs) | self._with_ranks.search(jobs)
        return [job for job in jobs if job.id in found or job.timeout_seen_at or job.dump_seen_at]


class _Paced:
    """A search that finds nothing until it has rested in proportion to its last cost."""

    def __init__(self, search: Callable[[list[JobToWatch]], set[str]]) -> None:
        self._search = search
        self._next_at = 0.0

    def search(self, jobs: list[JobToWatch]) -> set[str]:
        if not jobs or time.monotonic() < self._next_at:
            return set()
        cpu_before_s = time.thread_time()
        found = self._search(jobs)
        apart_s = (time.thread_time() - cpu_before_s) / _SHARE_OF_A_CORE
        self._next_at = time.monotonic() + min(apart_s, _MOST_APART_S)
        return found


def _with_pulses(jobs: list[JobToWatch]) -> set[str]:
    return {job.id for job in jobs if has_pulses(job.pulse_folder)}


def _with_ranks(jobs: list[JobToWatch]) -> set[str]:
    """Return the ids of those whose logs we follow, and which have a process group here."""
    jobs = [job for job in jobs if job.stack_folder and job.stack_folder_has_steps]
    ranks = _ranks_of({job.user.uid for job in jobs}) if jobs else []
    return {
        job.id
        for job in jobs
        if any(job.processes.include(pid, uid) for pid, uid in ranks if uid == job.user.uid)
    }


def _ranks_of(uids: set[int]) -> list[tuple[int, int]]:
    """Return the pid and the uid of each process of these users that has a process group."""
    ranks = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            threads = os.stat(f"/proc/{name}/task")
            has_several = threads.st_nlink > 3  # A folder has two links, and one for each in it.
            if threads.st_uid in uids and has_several and has_group_threads(int(name)):
                ranks.append((int(name), threads.st_uid))
    return ranks


def has_pulses(folder: Path | None) -> bool:
    if folder is None:
        return False
    with contextlib.suppress(OSError):
        # A link could lead to a dead file server.
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            with os.scandir(handle) as listing:
                entries = itertools.islice(listing, _MAX_LISTED)
                return any(entry.name.endswith(".pulse") for entry in entries)
        finally:
            os.close(handle)
    return False
