"""Sum up a period's incidents and quarantines, for the overview, `stats` and the weekly digest."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence

from sqlalchemy import ColumnElement, Integer, case, func, literal_column, select
from sqlalchemy.orm import Session

from triage.model.stats import Doubts, Losses, Period, Side, Stats
from triage.model.verdict import Cause
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.history import rankings
from triage.service.history.days import Days, date_of, day_number
from triage.service.history.rankings import LOSSES, count_where, gpu_hours, on_days
from triage.service.history.search import BY_COST, in_period
from triage.service.store.tables import IncidentRow, QuarantineRow

# It is null while the drain lasts.
UNDRAINED_AT = case((QuarantineRow.state == "released", QuarantineRow.changed_at))


def compute(
    context: Context, session: Session, days: Days, cluster: str = "", top: int = 10
) -> Stats:
    """Return the period's figures, with the first `top` rows of each ranking."""
    now = context.clock.now()
    kept_s = min(context.settings.service.keep_incidents_days * DAY_S, now)
    kept_since = date_of(now - kept_s)
    counted = [
        count_where(condition).label(cost)
        for cost, condition in BY_COST.items()
        if cost == "saved" or cost in Doubts.model_fields
    ]
    totals = select(gpu_hours(IncidentRow.saved_s).label("saved_gpu_hours"), *counted)
    total = session.execute(totals.where(*in_period(days, cluster))).mappings().one()
    part = rankings.Part(days, cluster, limit=top)
    stats = Stats(
        since=days.since,
        until=days.until,
        cluster=cluster or None,
        kept_since=kept_since if days.since < kept_since else None,
        saved_gpu_hours=total["saved_gpu_hours"],
        ended_early=total["saved"],
        doubts=Doubts.model_validate(total),
        periods=[Period(since=step.since, until=step.until) for step in days.steps()],
        hosts=rankings.hosts(session, part),
        users=rankings.users(session, part),
        call_sites=rankings.call_sites(session, part),
    )
    _add_incidents(session, stats, days, cluster)
    _add_quarantines(session, stats, days, cluster, now)
    return stats


def drained_in(days: Days, cluster: str) -> list[ColumnElement[bool]]:
    """Return the conditions on the entries whose hosts were drained for some of the period."""
    lasted_into_it = (QuarantineRow.state != "released") | (
        QuarantineRow.changed_at > days.starts_at
    )
    conditions = [QuarantineRow.drained_at < days.ends_at, lasted_into_it]
    if cluster:
        conditions.append(QuarantineRow.cluster == cluster)
    return conditions


def hours_drained(days: Days, drained_at: float, undrained_at: float) -> float:
    return _overlap_s(drained_at, undrained_at, days.starts_at, days.ends_at) / 3600


def _overlap_s(start: float, end: float, other_start: float, other_end: float) -> float:
    return max(min(end, other_end) - max(start, other_start), 0)


def _add_incidents(session: Session, stats: Stats, days: Days, cluster: str) -> None:
    # Each day is summed first, since the index `incidents_by_cause` can do that with no sorting.
    daily = (
        select(IncidentRow.cause, IncidentRow.side, IncidentRow.day, *LOSSES)
        .where(*on_days(days, cluster))
        .group_by(IncidentRow.cause, IncidentRow.side, IncidentRow.day)
        .subquery()
    )
    step = ((daily.c.day - day_number(days.since)) // days.step).label("step")
    sums = [func.sum(daily.c[loss.name]).label(loss.name) for loss in LOSSES]
    groups = select(step, daily.c.cause, daily.c.side, *sums).group_by(
        literal_column("step", Integer), daily.c.cause, daily.c.side
    )
    for group in session.execute(groups).mappings():
        for period in (stats, stats.periods[group["step"]]):
            _add(period, group["cause"], group["side"], Losses.model_validate(group))
    stats.by_cause = dict(sorted(stats.by_cause.items(), key=_most_first))
    stats.by_blame = dict(sorted(stats.by_blame.items(), key=_most_first))


def _add(period: Period, cause: Cause, side: Side, losses: Losses) -> None:
    period.add(losses)
    period.by_cause.setdefault(cause, Losses()).add(losses)
    period.by_blame.setdefault(side, Losses()).add(losses)


def _most_first(item: tuple[str, Losses]) -> tuple[int, str]:
    name, losses = item
    return -losses.incidents, name


def _add_quarantines(session: Session, stats: Stats, days: Days, cluster: str, now: float) -> None:
    """Share out each drain's time among the steps that it lasted through."""
    entries = select(QuarantineRow.drained_at, UNDRAINED_AT, QuarantineRow.gpus)
    drains = session.execute(entries.where(*drained_in(days, cluster))).all()
    steps = days.steps()
    edges = [*(step.starts_at for step in steps), days.ends_at]
    host_s = [0.0] * len(steps)
    gpu_s = [0.0] * len(steps)
    for drained_at, undrained_at, gpus in drains:
        assert drained_at is not None
        for index, seconds in _share_out(drained_at, undrained_at or now, edges):
            host_s[index] += seconds
            gpu_s[index] += seconds * (gpus or 0)

    stats.doubts.quarantine_gpus_unknown = sum(gpus is None for *_, gpus in drains)
    totals = (stats, sum(host_s), sum(gpu_s))
    for period, of_hosts_s, of_gpus_s in (totals, *zip(stats.periods, host_s, gpu_s, strict=True)):
        period.quarantine_host_hours = of_hosts_s / 3600
        period.quarantine_gpu_hours = of_gpus_s / 3600


def _share_out(start: float, end: float, edges: Sequence[float]) -> Iterator[tuple[int, float]]:
    """Yield the index of each step that a drain overlaps, with the seconds that they share.

    A step is one bar of a chart. `edges` has the start of each step, and then the last one's end.
    """
    first = max(bisect_right(edges, start) - 1, 0)
    past_last = min(bisect_left(edges, end), len(edges) - 1)
    for index in range(first, past_last):
        yield index, _overlap_s(start, end, edges[index], edges[index + 1])
