"""Assemble all that is stored about an attempt into its Evidence.

analysis.py diagnoses the result, and download.py saves it, so both go by the same facts.
"""

from typing import NamedTuple, Self

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.evidence import Evidence
from triage.model.facts.scheduler import SchedulerFacts
from triage.service.incidents.merge_reports import merge_reports
from triage.service.parsed_reports import ParsedReports
from triage.service.store.tables import AttemptRow, ReportRow


class StoredEvidence(NamedTuple):
    """An attempt's evidence as the database holds it."""

    bodies: list[bytes]  # The nodes' compressed reports.
    nodes: list[str] | None
    pods: dict[str, str]
    scheduler: str | None
    is_notable: bool

    @classmethod
    def of(cls, session: Session, attempt: AttemptRow) -> Self:
        reports = select(ReportRow.body).where(ReportRow.attempt_id == attempt.id)
        bodies = list(session.scalars(reports.order_by(ReportRow.node)))
        return cls(bodies, attempt.nodes, attempt.pods, attempt.scheduler, attempt.notable)

    def assemble(self, report_cache: ParsedReports | None = None) -> Evidence:
        """Merge it. That can take seconds for a large job, so call this outside a transaction."""
        evidence = merge_reports(self.bodies, self.nodes, report_cache)
        evidence.pods = self.pods
        evidence.is_notable = self.is_notable
        if self.scheduler:
            evidence.scheduler.events += SchedulerFacts.model_validate_json(self.scheduler).events
        return evidence
