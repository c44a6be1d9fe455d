"""Keep one watcher process for each job that needs it, for as long as the job runs.

A watcher takes some 50 MB, so a job gets one only when it shows that it has ranks.
"""

import contextlib
import logging
import math
import os
import time

from triage.model.snapshot import Snapshot, SnapshotReport
from triage.node.agent.watching.needs import Needs
from triage.node.agent.watching.orders import DUMP_SEEN, TIMEOUT_SEEN, Orders
from triage.node.agent.watching.sender import SnapshotSender
from triage.node.agent.watching.watcher_process import WatcherProcess
from triage.node.local_jobs import JobToWatch, WatchableJobs
from triage.settings.schema import Settings
from triage.util.errors import TriageError

FIRST_RESTART_DELAY_S = 1.0
_LONGEST_RESTART_DELAY_S = 300
ASK_AGAIN_S = 30.0  # After the scheduler has failed to describe a job.

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, settings: Settings, jobs: WatchableJobs, sender: SnapshotSender) -> None:
        self._settings = settings
        self._jobs = jobs
        self._sender = sender
        self._needs = Needs()
        self._watches: dict[str, _Watch] = {}
        self._dying: list[WatcherProcess] = []

    def step(self) -> None:
        jobs = {job.id: self._as_allowed(job) for job in self._jobs.jobs_to_watch()}
        for job_id in self._watches.keys() - jobs.keys():
            self._dying += self._watches.pop(job_id).stop()
        self._sender.keep_only(jobs.keys())
        unwatched = [job for job in jobs.values() if job.id not in self._watches]
        for job in self._needs.worth_a_watcher(unwatched):
            orders = Orders(job=job, wait_s=self._settings.watch_wait_s)
            self._watches[job.id] = _Watch(orders, self._jobs, self._sender)
        for job_id, watch in self._watches.items():
            self._dying += watch.keep_running(jobs[job_id])
        self._dying = [process for process in self._dying if not process.is_reaped()]

    def _as_allowed(self, job: JobToWatch) -> JobToWatch:
        """Take away what the site has switched off, which it may have since the job began."""
        if job.pulse_folder and not self._settings.watch_jobs:
            job = job.model_copy(update={"pulse_folder": None})
        if not self._settings.stacks_at_timeout:
            for_stacks = ("stack_folder", "timeout_seen_at", "dump_seen_at")
            job = job.model_copy(update=dict.fromkeys(for_stacks))
        return job


class _Watch:
    """One job's watcher process, which is started again whenever it dies."""

    def __init__(self, orders: Orders, jobs: WatchableJobs, sender: SnapshotSender) -> None:
        self._orders = orders
        self._jobs = jobs
        self._sender = sender
        self._attempt = orders.job.attempt
        self._describe_at = 0.0
        self._process: WatcherProcess | None = None
        self._start_at = 0.0
        self._restart_delay_s = FIRST_RESTART_DELAY_S
        self._told: dict[bytes, float | None] = {}

    def keep_running(self, job: JobToWatch) -> list[WatcherProcess]:
        """Return the process that had to be stopped, if any."""
        now = time.monotonic()
        if self._process and self._process.has_ended():
            return self._stop_for_a_while(now)
        if self._process is None and now >= self._start_at:
            self._start_at = now
            self._process = WatcherProcess(self._orders, self._report)
        for news, seen_at in ((TIMEOUT_SEEN, job.timeout_seen_at), (DUMP_SEEN, job.dump_seen_at)):
            if self._process and seen_at not in (None, self._told.get(news)):
                self._told[news] = seen_at
                self._process.tell(news)
        return []

    def stop(self) -> list[WatcherProcess]:
        process, self._process = self._process, None
        if process is None:
            return []
        process.stop()
        return [process]

    def _stop_for_a_while(self, now: float) -> list[WatcherProcess]:
        if now - self._start_at > _LONGEST_RESTART_DELAY_S:
            self._restart_delay_s = FIRST_RESTART_DELAY_S  # It had long run well.
        delay_s = self._restart_delay_s
        log.warning(
            "the watcher of job %s died, and restarts in %g s", self._attempt.job_id, delay_s
        )
        self._start_at = now + delay_s
        self._restart_delay_s = min(2 * delay_s, _LONGEST_RESTART_DELAY_S)
        return self.stop()

    def _report(self, snapshot: Snapshot) -> None:
        """This runs in the process's own thread, so a slow scheduler holds up no other job."""
        job = self._orders.job
        if job.quiet_mark and snapshot.is_quiet:
            with contextlib.suppress(OSError):  # The job has just ended, or the disk is full.
                job.quiet_mark.touch()
        has_rank_0 = any(seen.rank == 0 for seen in snapshot.ranks)
        id_is_unsure = job.unsure_id_mark and os.path.lexists(job.unsure_id_mark)
        if time.monotonic() >= self._describe_at and (has_rank_0 or id_is_unsure):
            try:
                self._attempt = self._jobs.described(job)
                self._describe_at = math.inf
            except TriageError as error:
                if id_is_unsure:  # Under a wrong id, its ranks would be judged apart from the rest.
                    log.warning("job %s cannot be reported yet: %s", job.attempt.job_id, error)
                    return
                log.warning("job %s is reported without its name: %s", job.attempt.job_id, error)
                self._describe_at = time.monotonic() + ASK_AGAIN_S
        self._sender.offer(job.id, SnapshotReport(attempt=self._attempt, snapshot=snapshot))
