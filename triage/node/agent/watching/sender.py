"""Send the watchers' snapshots to the service.

A snapshot is of use only while its job runs, and the next one replaces it. So none is spooled, and
only the latest of each world is tried again.
"""

import logging
import threading
import time
from collections.abc import Collection
from typing import NamedTuple

from triage.client import NotFound, Refused
from triage.model.snapshot import SnapshotReport
from triage.node.connection import connect
from triage.settings.schema import Settings

MAX_UNSENT_WORLDS = 8  # For one job.
_TIME_LIMIT_S = 15

log = logging.getLogger(__name__)


class _Key(NamedTuple):
    job: str  # JobToWatch.id
    world: str


class SnapshotSender:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._unsent: dict[_Key, SnapshotReport] = {}  # In the order in which they are to be sent.
        self._changed = threading.Condition()
        self._last_warning = ""

    def offer(self, job: str, report: SnapshotReport) -> None:
        """Queue a snapshot, in place of an unsent one of the same world."""
        with self._changed:
            self._unsent[_Key(job, report.snapshot.world)] = report
            of_job = [key for key in self._unsent if key.job == job]
            if len(of_job) > MAX_UNSENT_WORLDS:
                del self._unsent[of_job[0]]
                self._warn_once(
                    f"job {report.attempt.job_id} has unsent snapshots of more than "
                    f"{MAX_UNSENT_WORLDS} worlds, so the oldest are dropped"
                )
            self._changed.notify()

    def keep_only(self, jobs: Collection[str]) -> None:
        """Drop the snapshots of the jobs that have ended."""
        with self._changed:
            self._unsent = {key: report for key, report in self._unsent.items() if key.job in jobs}

    def step(self) -> None:
        """Wait for a snapshot, and send it. If that fails, it goes to the back of the queue."""
        with self._changed:
            self._changed.wait_for(lambda: self._unsent)
            key = next(iter(self._unsent))
            report = self._unsent.pop(key)
        next_was_due_at = report.snapshot.taken_at + report.snapshot.next_in_s
        if report.snapshot.is_quiet and time.time() > next_was_due_at + _TIME_LIMIT_S:
            return  # Its watcher has died since, and the service would take it to be fresh.
        try:
            client = connect(self._settings, report.snapshot.node)
            client.send_snapshot(report, _TIME_LIMIT_S)
        except NotFound:
            self._warn_once("the service is too old to take snapshots, so no hang is announced")
        except Refused as error:
            self._warn_once(f"a snapshot of job {report.attempt.job_id} is dropped: {error}")
        except Exception:
            with self._changed:
                self._unsent.setdefault(key, report)
            raise

    def _warn_once(self, warning: str) -> None:
        if warning != self._last_warning:
            log.warning("%s", warning)
        self._last_warning = warning
