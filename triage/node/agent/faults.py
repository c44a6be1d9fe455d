"""Find the fatal faults in the kernel log as they come, and send each to the service once.

The cursor in memory is the one that counts. It is stored when the disk allows, so a full disk never
keeps a fault from being sent. If a fault is then read again after a restart, the service knows it.
"""

import itertools
import logging
import time
from collections.abc import Iterable

from triage.client import Refused
from triage.model.facts.host import KernelEvent
from triage.model.node_health import KernelFaults
from triage.model.node_report import HostFacts
from triage.node import job_folder
from triage.node.agent import cursor as cursor_file
from triage.node.agent.cursor import Cursor, UnsentFaults
from triage.node.agent.followers import Follower, Line, follower_for
from triage.node.connection import connect
from triage.node.host import kmsg
from triage.node.local_jobs import LocalJobs
from triage.readers.kernel_log.reader import MAX_EVENTS, event_of
from triage.settings.schema import Settings

_SAVE_INTERVAL_S = 60
# While the service is away, this many readings are kept: the first ones, and always the last.
_MAX_UNSENT = 20

log = logging.getLogger(__name__)


class FaultWatch:
    def __init__(self, settings: Settings, jobs: LocalJobs) -> None:
        self._settings = settings
        self._jobs = jobs
        self._source = settings.node.kernel_log
        self._follower: Follower | None = None
        self._save_due_at = 0.0
        self._disk_is_failing = False
        stored = cursor_file.load(settings.node.state_dir)
        self._unsent = stored.unsent if stored else []
        self._cursor = stored if stored and stored.source == self._source else None

    def step(self) -> None:
        """Read what is new, and send what is unsent. A failure of one does not stop the other."""
        try:
            self._read()
        except kmsg.Untrusted:
            self._cursor = None  # Once it is mended, whatever was written meanwhile is old.
            raise
        finally:
            self._send()

    def _read(self) -> None:
        self._follower = self._follower or follower_for(self._source)
        if self._cursor is None:
            self._cursor = self._skip_old_lines(self._follower)
        cursor = self._cursor
        started_at = time.time()
        found = self._faults_among(self._follower.new_lines(cursor), cursor)
        cursor.read_at = started_at
        for faults in found:
            log.warning("the kernel logged a fatal fault: %s", faults.events[0].text)
            del self._unsent[_MAX_UNSENT - 1 :]
            self._unsent.append(faults)
        if found or time.monotonic() >= self._save_due_at:
            self._save()

    def _skip_old_lines(self, follower: Follower) -> Cursor:
        """Return a first cursor, at the log's end. An old fault may long have been repaired."""
        cursor = Cursor(source=self._source, boot_id=kmsg.boot_id(), read_at=time.time())
        for line in follower.new_lines(cursor):
            event_of(line.record, cursor.xids_seen)
        return cursor

    def _faults_among(self, lines: Iterable[Line], cursor: Cursor) -> list[UnsentFaults]:
        """Gather the lines' faults, apart from those of another boot or another hour."""
        classed = ((line, event_of(line.record, cursor.xids_seen)) for line in lines)
        faults = ((line, event) for line, event in classed if event is not None and event.fatal)
        now = time.time()

        def occasion(fault: tuple[Line, KernelEvent]) -> tuple[str, float]:
            line, _ = fault
            return line.boot_id, max(now - line.logged_before, 0) // 3600

        return [self._batch(group) for _, group in itertools.groupby(faults, occasion)]

    def _batch(self, faults: Iterable[tuple[Line, KernelEvent]]) -> UnsentFaults:
        lines: list[Line] = []
        by_text: dict[str, KernelEvent] = {}
        for line, event in faults:
            lines[1:] = [line]  # Only the first and the last are needed.
            if len(by_text) < MAX_EVENTS:
                source = f"{self._source}:{event.position}"
                by_text.setdefault(event.text, event._replace(source=source))
        first, last = lines[0], lines[-1]
        jobs = self._jobs.started_before(last.logged_before)
        return UnsentFaults(
            boot_id=first.boot_id,
            events=list(by_text.values()),
            job=jobs[0] if len(jobs) == 1 and first.boot_id == kmsg.boot_id() else None,
            logged_after=first.logged_after,
            logged_before=last.logged_before,
        )

    def _send(self) -> None:
        while self._unsent:
            node = self._jobs.node_name()
            client = connect(self._settings, node)
            try:
                client.post("/kernel-faults", _message(node, self._unsent[0]), bool, timeout_s=5)
            except Refused as error:
                log.error("a fault cannot be delivered, and is dropped: %s", error)
            del self._unsent[0]
            self._save()

    def _save(self) -> None:
        self._save_due_at = time.monotonic() + _SAVE_INTERVAL_S
        if self._cursor is None:
            return
        self._cursor.unsent = self._unsent
        try:
            cursor_file.save(job_folder.make_passable(self._settings.node.state_dir), self._cursor)
            self._disk_is_failing = False
        except OSError as error:
            if not self._disk_is_failing:
                log.warning("the cursor is not stored, and is kept in memory: %s", error)
            self._disk_is_failing = True


def _message(node: str, faults: UnsentFaults) -> KernelFaults:
    now = time.time()
    return KernelFaults(
        node=node,
        host=HostFacts(boot_id=faults.boot_id, kernel=faults.events),
        job=faults.job,
        min_age_s=max(now - faults.logged_before, 0),
        max_age_s=max(now - faults.logged_after, 0),
        rebooted=faults.boot_id != kmsg.boot_id(),
    )
