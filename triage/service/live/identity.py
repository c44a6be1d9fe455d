"""Tell which running attempt a snapshot is of, and which ended attempt that became.

A key decides, where both sides have one. Slurm gives none and reuses job ids, and Kubernetes gives
none while the operator is away. There the times decide.
"""

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from triage.model.node_report import Attempt
from triage.model.snapshot import RunningAttempt, SnapshotReportOutline
from triage.service.store.tables import AttemptRow, ReportRow, RunningRow

_AnyAttempt = Attempt | AttemptRow | RunningAttempt | RunningRow


def running_rows(session: Session, cluster: str, job_id: str) -> list[RunningRow]:
    """Return every attempt with this job id that has had a snapshot, oldest first."""
    rows = select(RunningRow).filter_by(cluster=cluster, job_id=job_id)
    return list(session.scalars(rows.order_by(RunningRow.id)))


def ended_rows(session: Session, cluster: str, job_id: str) -> list[AttemptRow]:
    """Return the attempts with this job id that have ended.

    A fault on a running job's node makes a row too, but one with no report and no nodes.
    """
    is_reported = exists().where(ReportRow.attempt_id == AttemptRow.id)
    rows = select(AttemptRow).filter_by(cluster=cluster, job_id=job_id)
    return list(session.scalars(rows.where(AttemptRow.nodes.is_not(None) | is_reported)))


def row_of(report: SnapshotReportOutline, rows: list[RunningRow], now: float) -> RunningRow | None:
    """Return the one of its job's rows that a snapshot belongs to, if any."""
    attempt = report.attempt
    for row in rows:
        if attempt.key and row.key == attempt.key:
            return row
    possible = [
        row for row in rows if _may_be_same(row, attempt) and not _began_after(report, row, now)
    ]
    begun = [row for row in possible if row.started_at <= report.snapshot.taken_at]
    if begun:
        return begun[-1]
    return possible[0] if possible else None


def is_end_of(
    ended: Attempt | AttemptRow, running: RunningAttempt | RunningRow, seen_at: float
) -> bool:
    """Return whether an attempt that has ended is the one that a node saw running at that time."""
    if ended.key and running.key:
        return ended.key == running.key
    overlaps = running.started_at < ended.ended_at and ended.started_at <= seen_at
    return overlaps and _may_be_same(ended, running)


def _may_be_same(one: _AnyAttempt, other: _AnyAttempt) -> bool:
    if one.key and other.key:
        return one.key == other.key
    # An agent that has no key from the operator does not know the number of the restart either.
    return bool(one.key or other.key) or one.restart == other.restart


def _began_after(report: SnapshotReportOutline, row: RunningRow, now: float) -> bool:
    """Return whether the snapshot's attempt began after the last word of that row.

    It must be so by the nodes' clocks, which may be wrong, and also by the service's, for which a
    late snapshot makes its attempt seem younger.
    """
    age_s = report.snapshot.taken_at - report.attempt.started_at
    return report.attempt.started_at > row.taken_at and now - age_s > row.heard_at
