"""Record an analysed incident in the tables that searches and statistics read."""

import re
from collections.abc import Collection

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.model.fields import NAME_PATTERN
from triage.model.stats import Side
from triage.model.verdict import Verdict
from triage.service import actions
from triage.service.clock import DAY_S
from triage.service.history import costs
from triage.service.store.tables import (
    AttemptRow,
    IncidentHostRow,
    IncidentRow,
    ReportRow,
    StallRow,
)

_HOST_NAME = re.compile(NAME_PATTERN)


def record(session: Session, attempt: AttemptRow, verdict: Verdict, times: costs.Times) -> None:
    """Record an incident, in place of what an earlier verdict on it gave."""
    reports = select(ReportRow.node, ReportRow.gpus).filter_by(attempt_id=attempt.id)
    gpus_by_node = dict(session.execute(reports).all())
    ran_on = {*gpus_by_node, *(attempt.nodes or ())}
    counted = [gpus for gpus in gpus_by_node.values() if gpus is not None]
    stall = session.get(StallRow, attempt.stall_id) if attempt.stall_id else None

    row = describe(attempt, verdict)
    # A verdict from the kernel log alone knows no ranks, but the job's watchers may have seen them.
    ranks = verdict.details.world_size or (stall.rank_count if stall else 0)
    row.gpus, row.gpu_source = costs.count_gpus(attempt.gpus, counted, len(ran_on), ranks)
    quiet_since = stall.began_at if stall else None
    row.hung_s = costs.hung_s(times, quiet_since, attempt.started_at, attempt.ended_at)
    row.saved_s = _saved_s(session, stall, times, row.hung_s)
    session.merge(row)
    session.execute(delete(IncidentHostRow).filter_by(incident_id=attempt.id))
    if hosts := host_rows(attempt, ran_on):
        session.connection().execute(insert(IncidentHostRow), hosts)


def note_cluster_event(session: Session, attempt: AttemptRow) -> None:
    if row := session.get(IncidentRow, attempt.id):
        row.side = "cluster"


def describe(attempt: AttemptRow, verdict: Verdict) -> IncidentRow:
    """Return an incident's row, without its costs."""
    side: Side = "cluster" if attempt.cluster_event else verdict.blame or "unknown"
    signature = verdict.signature
    return IncidentRow(
        id=attempt.id,
        cluster=attempt.cluster,
        ended_at=attempt.ended_at,
        day=int(attempt.ended_at // DAY_S),
        user=attempt.user,
        cause=verdict.cause,
        side=side,
        call_site=(signature.call_site if signature else None) or "",
        user_key=attempt.user.casefold(),
        job_key=attempt.job_id.casefold(),
        alias_key=attempt.alias.casefold(),
        name_key=attempt.job_name.casefold(),
    )


def host_rows(attempt: AttemptRow, ran_on: Collection[str]) -> list[dict[str, object]]:
    blamed = set(attempt.blamed_hosts)
    return [
        {
            "incident_id": attempt.id,
            "host": host,
            "host_key": host.casefold(),
            "is_blamed": host in blamed,
        }
        for host in blamed.union(ran_on)
        if _HOST_NAME.fullmatch(host)  # A job's log can name anything as a host.
    ]


def _saved_s(
    session: Session, stall: StallRow | None, times: costs.Times, hung_s: float | None
) -> float:
    """Estimate how much sooner than its timeout a job ended because of our alarm.

    A job that would have died anyway saves nothing. So we must have ended it, or it must have been
    cancelled after the alarm.
    """
    if stall is None or hung_s is None:
        return 0
    was_ended_by_us = bool(actions.find(session, actions.HAS_BEGUN, stall_id=stall.id))
    if not (was_ended_by_us or times.was_cancelled):
        return 0
    return max(Hang.model_validate_json(stall.hang).timeout_s - hung_s, 0)
