"""`quarantine replay`: load the stored history, and compare another policy with what was done.

triage/policy/replay.py runs the other policy. Nothing here changes the database.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.admin_api import AuditAction, ReplayRow
from triage.model.policy import Policy
from triage.policy.replay import Intervention, ReplayInput, replay
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.quarantine import policy_inputs
from triage.service.store.tables import AuditRow, HostEventRow, JobCountRow, QuarantineRow

LONGEST_DAYS = 90
_INTERVENTIONS: dict[AuditAction, Literal["hold", "close", "pause", "unpause"]] = {
    "add": "hold",
    "confirm": "hold",
    "dismiss": "close",
    "release": "close",
    "resume": "close",
    "pause": "pause",
    "unpause": "unpause",
}


class _ClusterHistory(NamedTuple):
    cluster: str
    replay_input: ReplayInput
    entries: list[QuarantineRow]  # What was really done.


def compare(context: Context, policy: Policy, days: int) -> list[ReplayRow]:
    """Return what the policy would have done in the last days, beside what was done."""
    since = context.clock.now() - days * DAY_S
    with context.database.reading() as session:
        clusters = session.scalars(select(HostEventRow.cluster).distinct()).all()
        # A decision on the first day rests on the strikes of the window before it.
        histories = [_load(session, name, since - policy.strike_window_s) for name in clusters]
    rows = [row for history in histories for row in _compare(history, policy, since)]
    return sorted(rows, key=lambda row: (row.at, row.host))


def _load(session: Session, cluster: str, since: float) -> _ClusterHistory:
    jobs_by_day: dict[int, dict[str, int]] = defaultdict(dict)
    counts = select(JobCountRow.day, JobCountRow.host, JobCountRow.jobs).filter_by(cluster=cluster)
    for day, host, count in session.execute(counts.where(JobCountRow.day >= since // DAY_S)):
        jobs_by_day[day][host] = count
    # The pause switch belongs to no cluster, and applies to all.
    audit_rows = select(AuditRow).where(
        AuditRow.cluster.in_([cluster, ""]), AuditRow.what.in_(_INTERVENTIONS)
    )
    interventions = [
        Intervention(row.at, _INTERVENTIONS[row.what], row.host)
        for row in session.scalars(audit_rows.order_by(AuditRow.id))
    ]
    replay_input = ReplayInput(
        policy_inputs.events(session, cluster, HostEventRow.seen_at >= since),
        policy_inputs.hangs(session, cluster, since),
        jobs_by_day,
        policy_inputs.partitions(session, cluster),
        interventions,
    )
    entries = select(QuarantineRow).filter_by(cluster=cluster).order_by(QuarantineRow.id)
    return _ClusterHistory(cluster, replay_input, list(session.scalars(entries)))


def _compare(history: _ClusterHistory, policy: Policy, since: float) -> Iterable[ReplayRow]:
    """Return a row for each time that a host was listed, by the replay or in fact.

    A replayed decision and a real entry share a row if no admin closed the host between them.
    """
    closed_at: dict[str, list[float]] = defaultdict(list)
    for intervention in history.replay_input.interventions:
        if intervention.what == "close":
            closed_at[intervention.host].append(intervention.at)
    rows: dict[tuple[str, int], ReplayRow] = {}

    def row_for(host: str, at: float, reason: str) -> ReplayRow:
        when = datetime.fromtimestamp(at, UTC)
        new = ReplayRow(cluster=history.cluster, host=host, at=when, reason=reason)
        closures_before = bisect_left(closed_at[host], at)
        return rows.setdefault((host, closures_before), new)

    for at, decision in replay(history.replay_input, policy):
        if at < since:
            continue
        row = row_for(decision.host, at, decision.reason)
        # A mere suspicion does not replace an earlier decision.
        if decision.rule != "suspect_host" or row.replayed == "nothing":
            row.replayed = decision.action
            row.reason = decision.reason
            row.note = decision.note
    for entry in history.entries:
        withdrawn = entry.state == "released" and entry.released_at is None and not entry.automatic
        if entry.created_at >= since and entry.evidence and not withdrawn:
            row = row_for(entry.host, entry.created_at, entry.reason)
            row.actual = "drain" if entry.automatic and entry.guard is None else "propose"
            row.review = entry.review
    return rows.values()
