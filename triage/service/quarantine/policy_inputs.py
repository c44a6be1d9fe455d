"""Store and load what the policy decides on: host events, hangs, job counts and cluster state.

triage/policy does no I/O, so this module is its connection to the database.
"""

from collections.abc import Iterable, Sequence

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from triage.model.policy import AttemptRef, Hang, HostEvent
from triage.policy.guards import ClusterState
from triage.policy.strikes import StrikeHistory
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.quarantine.states import HOLDING
from triage.service.store.database import upsert_into
from triage.service.store.tables import (
    AttemptRow,
    AuditRow,
    ClusterRow,
    HostEventRow,
    JobCountRow,
    QuarantineRow,
)

_END_OF_TIME = 1e11
_RELEASES_LOADED_S = 365 * DAY_S  # A job that began before an older release has long ended.


def add_events(session: Session, cluster: str, events: Iterable[HostEvent]) -> None:
    session.add_all(
        HostEventRow(
            cluster=cluster,
            host=event.host,
            kind=event.kind,
            from_host=event.provenance == "host",
            code=event.code,
            text=event.text,
            fingerprint=event.fingerprint,
            stale=event.stale,
            seen_at=event.seen_at,
            # Faults and suspicions are decided at once. Strikes and stalls have to wait.
            evaluated=event.kind in ("fault", "suspect"),
            **event.attempt._asdict(),
        )
        for event in events
    )


def events(session: Session, cluster: str, *conditions: ColumnElement[bool]) -> list[HostEvent]:
    """Load the cluster's host events that meet the conditions, oldest first."""
    rows = (
        select(HostEventRow, AttemptRow.loop_id)
        .outerjoin(AttemptRow, AttemptRow.id == HostEventRow.attempt_id)
        .where(HostEventRow.cluster == cluster, *conditions)
        .order_by(HostEventRow.id)
    )
    return [
        HostEvent(
            host=row.host,
            kind=row.kind,
            provenance="host" if row.from_host else "job",
            code=row.code,
            text=row.text,
            attempt=AttemptRef(row.attempt_id, row.job_id, row.user, row.started_at, row.ended_at),
            seen_at=row.seen_at,
            fingerprint=row.fingerprint,
            stale=row.stale,
            loop_id=loop_id,
        )
        for row, loop_id in session.execute(rows)
    ]


def hangs(session: Session, cluster: str, since: float, until: float = _END_OF_TIME) -> list[Hang]:
    """Load the incidents that ended in this time, and that may be part of a cluster event."""
    rows = select(
        AttemptRow.id, AttemptRow.user, AttemptRow.ended_at, AttemptRow.struck_host
    ).where(
        AttemptRow.cluster == cluster,
        AttemptRow.may_be_shared,
        AttemptRow.ended_at.between(since, until),
    )
    return [Hang(*row) for row in session.execute(rows)]


def count_job(session: Session, cluster: str, hosts: Sequence[str], ended_at: float) -> None:
    """Add one to each host's count of jobs for that day."""
    day = int(ended_at // DAY_S)
    rows = [{"cluster": cluster, "day": day, "host": host, "jobs": 1} for host in set(hosts)]
    if rows:
        one_more = upsert_into(session, JobCountRow).on_conflict_do_update(
            index_elements=["cluster", "day", "host"], set_={"jobs": JobCountRow.jobs + 1}
        )
        session.execute(one_more, rows)


def last_released_at(session: Session, cluster: str, host: str) -> float:
    """Return when a person last released the host, or 0 if nobody has."""
    latest = select(func.max(QuarantineRow.released_at)).filter_by(cluster=cluster, host=host)
    return session.scalar(latest) or 0


def last_listed_at(session: Session, cluster: str, host: str) -> float:
    """Return when the last entry that a person has since released was opened, or 0."""
    latest = select(func.max(QuarantineRow.created_at)).filter_by(cluster=cluster, host=host)
    return session.scalar(latest.where(QuarantineRow.released_at.is_not(None))) or 0


def strike_history(context: Context, session: Session, cluster: str) -> StrikeHistory:
    """Load the cluster's events, hangs and job counts for the policy's strike window."""
    policy = context.settings.policy
    now = context.clock.now()
    since = now - policy.strike_window_s
    job_counts = (
        select(JobCountRow.host, func.sum(JobCountRow.jobs))
        .where(JobCountRow.cluster == cluster, JobCountRow.day >= since // DAY_S)
        .group_by(JobCountRow.host)
    )
    # In this order, each host's last release is the one that stays in the dictionary.
    releases = (
        select(QuarantineRow.host, QuarantineRow.released_at)
        .where(QuarantineRow.cluster == cluster)
        .where(QuarantineRow.released_at > since - _RELEASES_LOADED_S)
        .order_by(QuarantineRow.released_at)
    )
    return StrikeHistory(
        events=events(session, cluster, HostEventRow.seen_at >= since),
        hangs=hangs(session, cluster, since - policy.burst_s),
        jobs=dict(session.execute(job_counts).all()),
        released_at={host: at or 0 for host, at in session.execute(releases)},
        policy=policy,
        now=now,
    )


def partitions(session: Session, cluster: str) -> dict[str, list[str]]:
    """Return the partitions of every host that the cluster's scheduler lists."""
    row = session.get(ClusterRow, cluster)
    return row.partitions if row else {}


def is_paused(session: Session) -> bool:
    """Return whether automatic quarantine is paused. The audit log's last switch says so."""
    switches = select(AuditRow.what).where(AuditRow.host == "").order_by(AuditRow.id.desc())
    return session.scalar(switches.limit(1)) == "pause"


def cluster_state(context: Context, session: Session, cluster: str, host: str) -> ClusterState:
    """Load what the guards need to know before this host is drained."""

    def count_automatic(*conditions: ColumnElement[bool]) -> int:
        automatic = (QuarantineRow.cluster == cluster, QuarantineRow.decided_at.is_not(None))
        return session.scalar(select(func.count()).where(*automatic, *conditions)) or 0

    # In observe mode, the hosts that would have been drained fill the cap as if they had been.
    states = (*HOLDING, "proposed") if context.settings.policy.mode == "observe" else HOLDING
    hosts = partitions(session, cluster)
    return ClusterState(
        size=len(hosts),
        partitions=hosts.get(host),
        paused=is_paused(session),
        unconfirmed=count_automatic(
            QuarantineRow.state.in_(states), QuarantineRow.review.is_(None)
        ),
        drains_last_hour=count_automatic(QuarantineRow.decided_at > context.clock.now() - 3600),
    )
