"""The read-only queries behind the API and the pages. Most return models of model/admin_api.py."""

from typing import Any

from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import Session

from triage.model.admin_api import (
    Incident,
    IncidentSummary,
    JobActionView,
    PolicyStatus,
    PublishedVerdict,
    Review,
    StallReport,
)
from triage.model.verdict import Details, Verdict
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import views as job_actions
from triage.service.live import views
from triage.service.notify import outbox
from triage.service.quarantine import policy_inputs
from triage.service.store.tables import (
    ActionRow,
    AttemptRow,
    MessageRow,
    QuarantineRow,
    ReportRow,
    RunningRow,
    StallRow,
)


def incident(context: Context, session: Session, incident_id: int) -> Incident | None:
    """Return one incident with its verdict, or None if that attempt is no incident."""
    row = session.get(AttemptRow, incident_id)
    if row is None or not row.is_incident or row.verdict is None:
        return None
    reports = session.scalars(select(ReportRow).where(ReportRow.attempt_id == row.id))
    return Incident(
        **_summary(row).model_dump(),
        verdict=Verdict.model_validate_json(row.verdict),
        report_url=context.report_url(row.id),
        nodes_with_dumps=sorted(r.node for r in reports if context.bundle_path(r.id).exists()),
        message_status=outbox.status_of(session, outbox.incident_key(row)),
        actions=_actions_on(session, row),
        evidence_pruned=row.sealed,
    )


def stall(context: Context, session: Session, stall_id: int) -> StallReport | None:
    """Return one stall with its verdict."""
    row = session.get(StallRow, stall_id)
    if row is None:
        return None
    running = session.get_one(RunningRow, row.running_id)
    return StallReport(
        **views.view(context, row, running).model_dump(),
        verdict=views.verdict_of(row),
        incident_id=row.incident_id,
        message_status=outbox.status_of(session, outbox.stall_key(row.id)),
    )


def published_verdicts(session: Session, cluster: str, since: float) -> list[PublishedVerdict]:
    """Return the next few verdicts that were stored after `since`, without their details."""
    rows = select(AttemptRow).filter_by(cluster=cluster, is_incident=True)
    rows = rows.where(AttemptRow.analysed_at > since).order_by(AttemptRow.analysed_at)
    return [
        PublishedVerdict(
            id=row.id,
            job_id=row.job_id,
            key=row.key,
            restart=row.restart,
            analysed_at=row.analysed_at or 0,
            verdict=Verdict.model_validate_json(row.verdict or "").model_copy(
                update={"details": Details()}
            ),
        )
        for row in session.scalars(rows.limit(20))
    ]


def policy_status(context: Context, session: Session) -> PolicyStatus:
    def by_review(*conditions: ColumnElement[bool]) -> dict[Review | None, int]:
        counts = select(QuarantineRow.review, func.count()).group_by(QuarantineRow.review)
        return dict(session.execute(counts.where(*conditions)).all())

    automatic = by_review(QuarantineRow.decided_at.is_not(None))
    proposals = by_review(QuarantineRow.decided_at.is_(None), QuarantineRow.rule != "admin")
    return PolicyStatus(
        mode=context.settings.policy.mode,
        paused=policy_inputs.is_paused(session),
        automatic=sum(automatic.values()),
        confirmed=automatic.get("confirmed", 0),
        false=automatic.get("false", 0),
        proposals=sum(proposals.values()),
        proposals_confirmed=proposals.get("confirmed", 0),
        proposals_false=proposals.get("false", 0),
    )


def failing_messages(context: Context) -> Select[MessageRow]:
    """Return the query for the Slack messages that failed lately, or are still retried."""
    recent = MessageRow.created_at > context.clock.now() - outbox.FAILURES_SHOWN_S
    rows = select(MessageRow).where(MessageRow.failing, recent | MessageRow.due_at.is_not(None))
    return rows.order_by(MessageRow.created_at.desc())


def count(session: Session, query: Select[Any]) -> int:
    return session.scalar(select(func.count()).select_from(query.order_by(None).subquery())) or 0


def _actions_on(session: Session, incident: AttemptRow) -> list[JobActionView]:
    """Return what was done to the attempt while it hung and afterwards, oldest first."""
    is_on_it = ActionRow.incident_id == incident.id
    if incident.stall_id is not None:
        is_on_it |= ActionRow.stall_id == incident.stall_id
    return [job_actions.view(row) for row in actions.find(session, is_on_it)]


def _summary(row: AttemptRow) -> IncidentSummary:
    return IncidentSummary.model_validate(row, from_attributes=True)
