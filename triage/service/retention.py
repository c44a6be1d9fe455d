"""Delete healthy jobs, old evidence and old incidents, but nothing behind an open quarantine.

A worker in workers.py calls `prune`. docs/service.md says how long each thing is kept. Ages are
measured by trusted_time.py, so that a wrong clock cannot make everything look old.
"""

import contextlib

from sqlalchemy import ColumnElement, delete, exists, select
from sqlalchemy.orm import Session

from triage.service import actions
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.store.tables import (
    ActionRow,
    AlarmRow,
    AttemptRow,
    FormResultRow,
    HostEventRow,
    JobCountRow,
    MessageRow,
    QuarantineRow,
    ReportRow,
    RunningRow,
    SignInRow,
    SnapshotRow,
    StallRow,
    WorldRow,
)
from triage.settings.schema import ServiceSettings

KEEP_HEALTHY_S = DAY_S  # A node that was down may yet report that the job hung.
KEEP_SNAPSHOTS_S = 300  # Until then, a late copy of an earlier snapshot is known as such.
_AT_A_TIME = 200  # Small transactions keep no node's report waiting for long.
_DRAFT_ABANDONED_S = 3600

_IS_OPEN = QuarantineRow.state != "released"
_IS_CITED = exists().where(QuarantineRow.incident_id == AttemptRow.id, _IS_OPEN)
_HAS_STRUCK = exists().where(
    HostEventRow.attempt_id == AttemptRow.id,
    HostEventRow.host == QuarantineRow.host,
    HostEventRow.cluster == QuarantineRow.cluster,
    _IS_OPEN,
)
_IS_GROUNDS = _IS_CITED | _HAS_STRUCK  # An open entry of the quarantine list rests on the attempt.


def prune(context: Context) -> None:
    now = context.trusted_time.now()
    settings = context.settings.service
    with context.database.transaction() as session:
        _delete_old_rows(session, now, settings)
        _delete_old_snapshots(session, now, settings)
    with context.database.reading() as session:
        unwanted = session.scalars(select(AttemptRow.id).where(_is_unwanted(now, settings))).all()
        past_keeping = _evidence_past_keeping(session, now, settings)
    for start in range(0, len(unwanted), _AT_A_TIME):
        with context.database.transaction() as session:
            batch = AttemptRow.id.in_(unwanted[start : start + _AT_A_TIME])
            # An attempt may have had a report since it was chosen, or have been cited.
            session.execute(delete(AttemptRow).where(batch, _is_unwanted(now, settings)))
    for attempt_id in past_keeping:
        with context.database.transaction() as session:
            row = session.scalar(select(AttemptRow).filter_by(id=attempt_id).where(~_IS_GROUNDS))
            if row and row.due_at is None:
                row.sealed = True
                row.evidence_bytes = 0
                session.execute(delete(ReportRow).filter_by(attempt_id=attempt_id))
    _remove_orphans(context)


def _delete_old_rows(session: Session, now: float, settings: ServiceSettings) -> None:
    """Delete expired job counts, sign-ins, alarms, messages, actions and host events."""
    old = now - settings.keep_incidents_days * DAY_S
    listed = select(QuarantineRow.host).where(QuarantineRow.state != "released")
    session.execute(delete(JobCountRow).where(JobCountRow.day < old // DAY_S))
    session.execute(delete(FormResultRow).where(FormResultRow.at < now - DAY_S))
    session.execute(delete(SignInRow).where(SignInRow.expires_at < now))
    session.execute(delete(AlarmRow).where(AlarmRow.raised_at < old))
    session.execute(delete(MessageRow).where(MessageRow.created_at < old))
    is_over = ActionRow.state.not_in(actions.OPEN) & (ActionRow.changed_at < old)
    session.execute(delete(ActionRow).where(is_over, ActionRow.target.not_in(listed)))
    session.execute(
        delete(HostEventRow).where(HostEventRow.seen_at < old, HostEventRow.host.not_in(listed))
    )


def _delete_old_snapshots(session: Session, now: float, settings: ServiceSettings) -> None:
    """Delete the worlds that have no fresh snapshot, and the running attempts long unheard of.

    An attempt that had a stall is kept as long as an incident, for its report and its known pauses.
    """
    is_fresh = exists().where(SnapshotRow.world_id == WorldRow.id, SnapshotRow.fresh_until > now)
    session.execute(delete(WorldRow).where(WorldRow.heard_at < now - KEEP_SNAPSHOTS_S, ~is_fresh))
    had_a_stall = exists().where(StallRow.running_id == RunningRow.id)
    healthy = ~had_a_stall & (RunningRow.heard_at < now - KEEP_HEALTHY_S)
    old = RunningRow.heard_at < now - settings.keep_incidents_days * DAY_S
    session.execute(delete(RunningRow).where(healthy | old))


def _is_unwanted(now: float, settings: ServiceSettings) -> ColumnElement[bool]:
    """Return the condition for the healthy and the old attempts that no quarantine cites."""
    healthy = ~AttemptRow.is_incident & (AttemptRow.touched_at < now - KEEP_HEALTHY_S)
    old = AttemptRow.touched_at < now - settings.keep_incidents_days * DAY_S
    cited = exists().where(QuarantineRow.incident_id == AttemptRow.id)
    return (healthy | old) & AttemptRow.due_at.is_(None) & ~cited


def _evidence_past_keeping(session: Session, now: float, settings: ServiceSettings) -> list[int]:
    """Return the ids of the incidents whose evidence is too old, or no longer fits."""
    stored = select(AttemptRow.id, AttemptRow.touched_at, AttemptRow.evidence_bytes).where(
        AttemptRow.is_incident, AttemptRow.evidence_bytes > 0, ~_IS_GROUNDS
    )
    past = []
    room = settings.keep_evidence_gb * 1e9
    for attempt_id, touched_at, size in session.execute(stored.order_by(AttemptRow.id.desc())):
        room -= size
        if room < 0 or now - touched_at > settings.keep_evidence_days * DAY_S:
            past.append(attempt_id)
    return past


def _remove_orphans(context: Context) -> None:
    """Delete the raw dumps of reports that are gone, and the drafts that a crash left behind."""
    paths = list(context.dumps_dir.iterdir())
    for start in range(0, len(paths), _AT_A_TIME):
        by_report_id = {path.stem: path for path in paths[start : start + _AT_A_TIME]}
        with context.database.reading() as session:
            stored = select(ReportRow.id).where(ReportRow.id.in_(by_report_id))
            orphans = by_report_id.keys() - set(session.scalars(stored))
        for report_id in orphans:
            path = by_report_id[report_id]
            with contextlib.suppress(FileNotFoundError):
                is_abandoned = context.clock.now() - path.stat().st_mtime > _DRAFT_ABANDONED_S
                if path.suffix == ".tar" or is_abandoned:
                    path.unlink()
