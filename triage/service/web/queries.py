"""The read-only queries behind the API and the pages. Most return models of model/admin_api.py."""

from sqlalchemy import String, cast, exists, func, select
from sqlalchemy.orm import Session

from triage.model.admin_api import (
    AuditEntry,
    BurnIn,
    HostEventView,
    HostHistory,
    Incident,
    IncidentSummary,
    JobActionView,
    PolicyStatus,
    PublishedVerdict,
    StallReport,
)
from triage.model.policy import HostEvent
from triage.model.verdict import Details, Verdict
from triage.service import actions
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.healing import views as job_actions
from triage.service.live import views
from triage.service.notify import outbox
from triage.service.quarantine import policy_inputs
from triage.service.quarantine.views import burn_in_view, entry_view
from triage.service.store.tables import (
    ActionRow,
    AlarmRow,
    AttemptRow,
    AuditRow,
    ClusterRow,
    HostEventRow,
    MessageRow,
    QuarantineRow,
    ReportRow,
    RunningRow,
    StallRow,
)

MOST_HOSTS = 100
_PER_HOST = 50


def incidents(
    session: Session,
    limit: int,
    user: str = "",
    host: str = "",
    cause: str = "",
    cluster: str = "",
    before: int | None = None,
) -> list[IncidentSummary]:
    """List the newest incidents that pass the filters. An empty filter passes everything.

    `host` finds every incident that ran on that host, whether or not it was blamed. `before` is an
    incident id, for paging.
    """
    filters = {"user": user, "cause": cause, "cluster": cluster}
    given = {column: value for column, value in filters.items() if value}
    rows = select(AttemptRow).filter_by(is_incident=True, **given)
    if host:
        reported = exists().where(ReportRow.attempt_id == AttemptRow.id, ReportRow.node == host)
        allocated = cast(AttemptRow.nodes, String).contains(f'"{host}"', autoescape=True)
        rows = rows.where(reported | allocated)
    if before:
        rows = rows.where(AttemptRow.id < before)
    newest = rows.order_by(AttemptRow.id.desc()).limit(limit)
    return [_summary(row) for row in session.scalars(newest)]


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


def host_histories(
    context: Context, session: Session, hosts: list[str], cluster: str | None
) -> list[HostHistory]:
    """Return each host's history, in every cluster that lists the host or has quarantined it."""
    clusters = set(session.scalars(select(ClusterRow.name)))
    clusters.update(session.scalars(select(QuarantineRow.cluster)))
    if cluster:
        clusters &= {cluster}
    histories = []
    for name in sorted(clusters):
        listed_hosts = policy_inputs.partitions(session, name)
        strikes = policy_inputs.strike_history(context, session, name)
        for host in hosts:
            rows = select(QuarantineRow).filter_by(cluster=name, host=host)
            newest = session.scalars(rows.order_by(QuarantineRow.id.desc()).limit(_PER_HOST)).all()
            if not newest and host not in listed_hosts:
                continue
            counted = {*strikes.counted(host, "strike"), *strikes.counted(host, "stall")}
            events = policy_inputs.events(session, name, HostEventRow.host == host)[-_PER_HOST:]
            log = audit_log(session, _PER_HOST, cluster=name, host=host)
            history = HostHistory(
                cluster=name,
                host=host,
                jobs=strikes.jobs.get(host, 0),
                quarantines=[entry_view(row) for row in newest],
                signs=[_event_view(event, event in counted) for event in reversed(events)],
                incidents=incidents(session, _PER_HOST, host=host, cluster=name),
                # Clients of release 0.1 know no such line, and `burn_ins` says as much.
                log=[line for line in log if line.what != "test"],
                burn_ins=_burn_ins(session, name, host),
            )
            histories.append(history)
    return histories


def audit_log(session: Session, limit: int, **where: str) -> list[AuditEntry]:
    """Return the newest lines of the audit log whose columns have these values."""
    rows = select(AuditRow).filter_by(**where).order_by(AuditRow.id.desc()).limit(limit)
    return [AuditEntry.model_validate(row, from_attributes=True) for row in session.scalars(rows)]


def policy_status(context: Context, session: Session) -> PolicyStatus:
    automatic_by_review = (
        select(QuarantineRow.review, func.count())
        .where(QuarantineRow.decided_at.is_not(None))
        .group_by(QuarantineRow.review)
    )
    counts = dict(session.execute(automatic_by_review).all())
    return PolicyStatus(
        mode=context.settings.policy.mode,
        paused=policy_inputs.is_paused(session),
        automatic=sum(counts.values()),
        confirmed=counts.get("confirmed", 0),
        false=counts.get("false", 0),
    )


def recent_alarms(context: Context, session: Session) -> list[AlarmRow]:
    """Return the newest few of the last day's alarms."""
    rows = select(AlarmRow).where(AlarmRow.raised_at > context.clock.now() - DAY_S)
    return list(session.scalars(rows.order_by(AlarmRow.id.desc()).limit(10)))


def failing_messages(context: Context, session: Session) -> dict[str, list[MessageRow]]:
    """Return the Slack messages that failed lately or are still retried, by what went wrong."""
    recent = MessageRow.created_at > context.clock.now() - outbox.FAILURES_SHOWN_S
    rows = select(MessageRow).where(MessageRow.failing, recent | MessageRow.due_at.is_not(None))
    by_status: dict[str, list[MessageRow]] = {}
    for row in session.scalars(rows.order_by(MessageRow.created_at.desc()).limit(1000)):
        by_status.setdefault(row.status, []).append(row)
    return by_status


def _actions_on(session: Session, incident: AttemptRow) -> list[JobActionView]:
    """Return what was done to the attempt while it hung and afterwards, oldest first."""
    is_on_it = ActionRow.incident_id == incident.id
    if incident.stall_id is not None:
        is_on_it |= ActionRow.stall_id == incident.stall_id
    return [job_actions.view(row) for row in actions.find(session, is_on_it)]


def _burn_ins(session: Session, cluster: str, host: str) -> list[BurnIn]:
    rows = actions.find(session, cluster=cluster, target=host, kind="burn_in")
    return [burn_in_view(row) for row in reversed(rows[-_PER_HOST:])]


def _event_view(event: HostEvent, counts: bool) -> HostEventView:
    return HostEventView(
        at=event.attempt.ended_at,
        kind=event.kind,
        provenance=event.provenance,
        code=event.code,
        text=event.text,
        job_id=event.attempt.job_id,
        user=event.attempt.user,
        counts=counts,
    )


def _summary(row: AttemptRow) -> IncidentSummary:
    return IncidentSummary.model_validate(row, from_attributes=True)
