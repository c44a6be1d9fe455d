"""Rank the hosts, the users and the call sites of a period by their incidents."""

from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, ScalarSelect, Select, case, distinct, func, select
from sqlalchemy.orm import Mapped, Session

from triage.model.stats import CallSiteRank, HostRank, Ranking, UserRank
from triage.service.history.days import Days, day_number
from triage.service.history.search import in_period
from triage.service.store.tables import IncidentHostRow, IncidentRow, JobCountRow

Order = Literal["incidents", "gpu_hours", "share"]  # Only hosts have a share, of their jobs.
_MOST_HOSTS_NAMED = 1000  # A query about more hosts than this does not filter by their names.


def gpu_hours(seconds: Any) -> ColumnElement[Any]:
    """Sum one of the incidents' times over their GPUs. Those with either unknown add nothing."""
    return func.coalesce(func.sum(seconds * IncidentRow.gpus), 0) / 3600.0


def count_where(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count().filter(condition)


# The columns that make a Losses.
LOSSES = (
    func.count().label("incidents"),
    gpu_hours(IncidentRow.hung_s).label("hung_gpu_hours"),
    gpu_hours(IncidentRow.restart_s).label("restart_gpu_hours"),
)
_USERS = func.count(distinct(IncidentRow.user)).label("users")


class Part(NamedTuple):
    """Which rows of which ranking are wanted."""

    days: Days
    cluster: str = ""
    limit: int | None = None
    offset: int = 0
    order: Order = "incidents"


def hosts(session: Session, part: Part) -> Ranking[HostRank]:
    machine_incidents = count_where(IncidentRow.side == "machine").label("machine_incidents")
    total, rows = _ranked(session, _by_blamed_host(part, *LOSSES, machine_incidents), part)
    user_counts = _count_users(session, part, [row["host"] for row in rows])
    ranked = [
        HostRank(**row, users=user_counts[row["host"], row["cluster"]], jobs=None) for row in rows
    ]
    for cluster in {rank.cluster for rank in ranked}:
        _add_jobs(session, part.days, [rank for rank in ranked if rank.cluster == cluster])
    return Ranking(total=total, rows=ranked)


def users(session: Session, part: Part) -> Ranking[UserRank]:
    code_incidents = count_where(IncidentRow.side == "code").label("code_incidents")
    grouped = (
        select(IncidentRow.user, *LOSSES, code_incidents)
        .where(*on_days(part.days, part.cluster))
        .group_by(IncidentRow.user)
    )
    total, rows = _ranked(session, grouped, part)
    return Ranking(total=total, rows=[UserRank(**row) for row in rows])


def call_sites(session: Session, part: Part) -> Ranking[CallSiteRank]:
    grouped = (
        select(IncidentRow.call_site, *LOSSES, _USERS)
        .where(IncidentRow.call_site != "", *on_days(part.days, part.cluster))
        .group_by(IncidentRow.call_site)
    )
    total, rows = _ranked(session, grouped, part)
    return Ranking(total=total, rows=[CallSiteRank(**row) for row in rows])


def on_days(days: Days, cluster: str) -> list[ColumnElement[bool]]:
    """Return the conditions for the incidents of the period, by their `day`.

    `in_period` selects the same incidents by `ended_at`, so SQLite uses that column's index. Use
    this function to group incidents by cause, user or call site, which have quicker indexes.
    """
    within: list[ColumnElement[bool]] = [_is_one_of(days, IncidentRow.day)]
    if cluster:
        within.append(IncidentRow.cluster == cluster)
    return within


def _by_blamed_host(part: Part, *sums: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    return (
        select(IncidentHostRow.host, IncidentRow.cluster, *sums)
        .join(IncidentRow)
        .where(IncidentHostRow.is_blamed.is_(True), *in_period(part.days, part.cluster))
        .group_by(IncidentHostRow.host, IncidentRow.cluster)
    )


def _count_users(session: Session, part: Part, shown: list[str]) -> dict[tuple[str, str], int]:
    """Count the users whose incidents blame each shown host. The keys are (host, cluster).

    Counting users in the ranking's own query would make PostgreSQL sort all the incidents.
    """
    counts = _by_blamed_host(part, _USERS)
    if len(shown) <= _MOST_HOSTS_NAMED:
        counts = counts.where(IncidentHostRow.host_key.in_([host.casefold() for host in shown]))
    return {(host, cluster): number for host, cluster, number in session.execute(counts)}


def _ranked(
    session: Session, grouped: Select[*tuple[Any, ...]], part: Part
) -> tuple[int, list[Any]]:
    """Return how many groups there are, and the wanted ones. A group's name is its first column."""
    groups = grouped.subquery()
    hours = groups.c.hung_gpu_hours + groups.c.restart_gpu_hours
    order: list[ColumnElement[Any]] = [groups.c.incidents.desc(), hours.desc(), groups.c[0]]
    if part.order == "gpu_hours":
        order.insert(0, hours.desc())
    if part.order == "share" and "host" in groups.c:
        jobs = _jobs_of(part.days, groups.c.cluster, groups.c.host)
        share = groups.c.incidents * 1.0 / jobs
        order.insert(0, case((jobs >= groups.c.incidents, share), else_=0).desc())
    wanted = select(groups, func.count().over().label("total")).order_by(*order)
    rows = session.execute(wanted.limit(part.limit).offset(part.offset)).mappings().all()
    if rows:
        return rows[0]["total"], list(rows)
    return session.scalar(select(func.count()).select_from(groups)) or 0, []


def _jobs_of(days: Days, cluster: Any, host: Any) -> ScalarSelect[int]:
    of_host = (JobCountRow.cluster == cluster, JobCountRow.host == host)
    return (
        select(func.sum(JobCountRow.jobs))
        .where(*of_host, _is_one_of(days, JobCountRow.day))
        .scalar_subquery()
    )


def _add_jobs(session: Session, days: Days, of_one_cluster: list[HostRank]) -> None:
    """Fill in how many jobs each host ran.

    Jobs are counted as the controller announces them. Fewer jobs than incidents show that it missed
    some, and would give a share of over 100%.
    """
    by_host = {rank.host: rank for rank in of_one_cluster}
    counts = (
        select(JobCountRow.host, func.sum(JobCountRow.jobs))
        .where(JobCountRow.cluster == of_one_cluster[0].cluster, _is_one_of(days, JobCountRow.day))
        .group_by(JobCountRow.host)
    )
    if len(by_host) <= _MOST_HOSTS_NAMED:
        counts = counts.where(JobCountRow.host.in_(by_host))
    for host, jobs in session.execute(counts):
        if host in by_host and jobs >= by_host[host].incidents:
            by_host[host].jobs = jobs


def _is_one_of(days: Days, day: Mapped[int]) -> ColumnElement[bool]:
    return day.between(day_number(days.since), day_number(days.until))
