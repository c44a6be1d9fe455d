"""Store node reports that arrive together in one transaction, and so with one flush to disk.

When a large job ends, thousands of nodes report at once. Each request waits here until its report
is on disk. A report's faults are put before the policy in the same transaction.
"""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from triage.model.node_report import NodeReport
from triage.service.context import Context
from triage.service.incidents.intake import Intake
from triage.service.quarantine import apply_policy, kernel_faults
from triage.service.store.tables import ReportRow

_BATCH_REPORTS = 256
_BATCH_BYTES = 4 << 20


class Upload(NamedTuple):
    """A report as it came in, still compressed."""

    cluster: str
    body: bytes
    parse: Callable[[bytes], NodeReport]  # It raises if the report is to be refused.
    age_s: float  # How long ago the job ended, by the node's own clock.
    rebooted: bool  # Whether the node has rebooted since the job began.


class _Waiting(NamedTuple):
    upload: Upload
    stored: asyncio.Future[None]


class BatchWriter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue: list[_Waiting] = []
        self._writer: asyncio.Task[None] | None = None

    async def store(self, upload: Upload) -> None:
        """Return once the report is on disk, or raise what kept it from being stored."""
        stored = asyncio.get_running_loop().create_future()
        self._queue.append(_Waiting(upload, stored))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_queue())
        await stored

    async def _write_queue(self) -> None:
        while self._queue:
            batch = self._take_batch()
            errors = await asyncio.to_thread(self._write, [waiting.upload for waiting in batch])
            for waiting, error in zip(batch, errors, strict=True):
                if waiting.stored.done():  # Its request was cancelled.
                    continue
                if error:
                    waiting.stored.set_exception(error)
                else:
                    waiting.stored.set_result(None)

    def _take_batch(self) -> list[_Waiting]:
        batch = []
        size = 0
        for waiting in self._queue[:_BATCH_REPORTS]:
            batch.append(waiting)
            size += len(waiting.upload.body)
            if size >= _BATCH_BYTES:
                break
        del self._queue[: len(batch)]
        return batch

    def _write(self, uploads: list[Upload]) -> list[Exception | None]:
        """Parse and store the uploads. Return each one's error, or None if it was stored."""
        errors: list[Exception | None] = []
        parsed = []
        for upload in uploads:
            try:
                parsed.append((upload, _without_bulk(upload.parse(upload.body))))
                errors.append(None)
            except Exception as error:
                errors.append(error)
        try:
            self._commit(parsed)
        except Exception as commit_error:
            database_is_down = isinstance(commit_error, OperationalError)
            if database_is_down or len(parsed) <= 1:
                return [error or commit_error for error in errors]
            # One report may be to blame, so each is tried on its own.
            return [self._write([upload])[0] for upload in uploads]
        return errors

    def _commit(self, parsed: list[tuple[Upload, NodeReport]]) -> None:
        with self._context.database.transaction() as session:
            intake = Intake(self._context, session)
            ids = [report.id for _, report in parsed]
            stored_ids = set(session.scalars(select(ReportRow.id).where(ReportRow.id.in_(ids))))
            for upload, report in parsed:
                self._context.sightings.report(upload.cluster, report.node)
                # A node sends a report again if it did not hear the first acknowledgement.
                if report.id not in stored_ids:
                    stored_ids.add(report.id)
                    self._add(session, intake, upload, report)

    def _add(self, session: Session, intake: Intake, upload: Upload, report: NodeReport) -> None:
        context = self._context
        row = intake.add_report(upload.cluster, report, upload.body)
        kernel_faults.adopt(session, row, report.node, report.host)
        attempt = apply_policy.on_service_clock(context, report.attempt, upload.age_s)
        events = apply_policy.new_host_events(
            context, session, upload.cluster, report.node, report.host, attempt, upload.rebooted
        )
        if events:
            apply_policy.on_host_events(context, session, row, events)


def _without_bulk(report: NodeReport) -> NodeReport:
    """Drop all dumps but one, to save memory while the batch is written.

    The body is stored as it came. Filing it needs only to know whether there is a dump.
    """
    del report.job.dumps[1:]
    return report
