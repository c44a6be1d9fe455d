"""Tell which jobs are worth a watcher process.

The agent itself does this, as root. So it looks at no more than the names of files and threads.
"""

import contextlib
import itertools
import os
import time
from pathlib import Path

from triage.node.local_jobs import JobToWatch
from triage.node.watch.process_facts import has_group_threads

_MAX_LISTED = 2048
# The search for ranks takes at most this share of a core, however many threads the jobs have.
_SHARE_OF_A_CORE = 0.001
_LEAST_APART_S, _MOST_APART_S = 1, 120


class Needs:
    def __init__(self) -> None:
        self._next_search_at = 0.0

    def worth_a_watcher(self, jobs: list[JobToWatch]) -> list[JobToWatch]:
        """Return the jobs with pulses, a timeout or a dump, or ranks whose logs are to be read."""
        with_logs = [job for job in jobs if job.stack_folder and job.stack_folder_has_steps]
        with_ranks = self._with_ranks(with_logs)
        return [
            job
            for job in jobs
            if job.id in with_ranks
            or (job.timeout_seen_at or job.dump_seen_at)
            or has_pulses(job.pulse_folder)
        ]

    def _with_ranks(self, jobs: list[JobToWatch]) -> set[str]:
        """Return the ids of those that have a process group here, if it is time to look again."""
        if not jobs or time.monotonic() < self._next_search_at:
            return set()
        cpu_before_s = time.thread_time()
        ranks = _ranks_of({job.user.uid for job in jobs})
        found = {
            job.id
            for job in jobs
            if any(job.processes.include(pid, uid) for pid, uid in ranks if uid == job.user.uid)
        }
        apart_s = (time.thread_time() - cpu_before_s) / _SHARE_OF_A_CORE
        self._next_search_at = time.monotonic() + min(max(apart_s, _LEAST_APART_S), _MOST_APART_S)
        return found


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
