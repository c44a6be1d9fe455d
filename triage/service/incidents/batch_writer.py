"""Store the node reports that arrive together in one transaction.

A report's faults are put before the policy in the same transaction.
"""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.facts.log import SIGNS_OF_A_HANG
from triage.model.node_report import JobFacts, NodeReport
from triage.service.context import Context
from triage.service.incidents.intake import Intake
from triage.service.quarantine import apply_policy, kernel_faults
from triage.service.store.batches import Batches
from triage.service.store.tables import ReportRow

_NO_FACTS = JobFacts()


class Upload(NamedTuple):
    """A report as it came in, still compressed."""

    cluster: str
    body: bytes
    parse: Callable[[bytes], NodeReport]  # It raises if the report is to be refused.
    age_s: float | None  # How long ago the job ended, by the node's own clock.
    rebooted: bool  # Whether the node has rebooted since the job began.


class BatchWriter(Batches[Upload, NodeReport]):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def _parse(self, upload: Upload) -> NodeReport:
        report = upload.parse(upload.body)
        if self._context.parsed_reports.keep(upload.body, report):
            return report  # The cache holds all of it anyway.
        return _without_bulk(report)

    def _commit(self, parsed: list[tuple[Upload, NodeReport]]) -> None:
        with self._context.database.transaction() as session:
            intake = Intake(self._context, session, {report.node for _, report in parsed})
            ids = [report.id for _, report in parsed]
            stored_ids = set(session.scalars(select(ReportRow.id).where(ReportRow.id.in_(ids))))
            for upload, report in parsed:
                self._context.sightings.report(upload.cluster, report.node)
                # A node sends a report again if it did not hear the first acknowledgement.
                if report.id not in stored_ids:
                    stored_ids.add(report.id)
                    self._add(session, intake, upload, report)
            intake.insert_reports()

    def _add(self, session: Session, intake: Intake, upload: Upload, report: NodeReport) -> None:
        context = self._context
        row = intake.add_report(upload.cluster, report, upload.body, upload.age_s)
        kernel_faults.adopt(session, row, report.node, report.host)
        attempt = apply_policy.on_service_clock(context, report.attempt, upload.age_s or 0)
        events = apply_policy.new_host_events(
            context, session, upload.cluster, report.node, report.host, attempt, upload.rebooted
        )
        if events:
            intake.insert_reports()
            apply_policy.on_host_events(context, session, row, events)


def _without_bulk(report: NodeReport) -> NodeReport:
    """Keep only what shows whether the report is notable, to save memory while a batch is written.

    The body is stored as it came.
    """
    job = report.job
    signs = (line for line in job.lines if line.kind in SIGNS_OF_A_HANG)
    fatal = (issue for issue in job.issues if issue.fatal)
    few = {
        "dumps": job.dumps[:1],
        "lines": list(islice(signs, 1)),
        "issues": list(islice(fatal, 1)),
    }
    return report.model_copy(update={"job": _NO_FACTS.model_copy(update=few)})
