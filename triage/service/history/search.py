"""Find incidents. The list of incidents, and every link from a figure, go through `Search`."""

import re
from collections.abc import Iterator, Sequence
from datetime import date
from typing import Literal

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Select, or_, select
from sqlalchemy.orm import Session, load_only

from triage.model.admin_api import IncidentSummary
from triage.service.history.days import Days, require_order
from triage.service.store.tables import AttemptRow, IncidentHostRow, IncidentRow
from triage.util.errors import TriageError
from triage.util.ranges import unfold_hosts

MOST_HOSTS = 20_000  # A statement takes only so many values.
_LONGEST_SEARCH = 1000

Cost = Literal[
    "hung",
    "restart",
    "saved",
    "gpus_guessed",
    "gpus_unknown",
    "hung_time_unknown",
    "restart_time_unknown",
]
# The incidents behind each sum, and behind each doubt about the sums.
BY_COST: dict[Cost, ColumnElement[bool]] = {
    "hung": IncidentRow.hung_s * IncidentRow.gpus > 0,
    "restart": IncidentRow.restart_s * IncidentRow.gpus > 0,
    "saved": IncidentRow.saved_s * IncidentRow.gpus > 0,
    "gpus_guessed": IncidentRow.gpu_source == "guess",
    "gpus_unknown": IncidentRow.gpu_source == "unknown",
    "hung_time_unknown": IncidentRow.hung_s.is_(None),
    "restart_time_unknown": IncidentRow.was_restarted & IncidentRow.restart_s.is_(None),
}
_LATEST_FIRST = select(IncidentRow.id).order_by(IncidentRow.ended_at.desc(), IncidentRow.id.desc())
_SUMMARY_COLUMNS = load_only(*(getattr(AttemptRow, name) for name in IncidentSummary.model_fields))


class Search(BaseModel, frozen=True, str_strip_whitespace=True):
    """What an incident must match. An empty field matches everything."""

    search: str = ""  # A job's id, a part of its name, or an incident's number.
    user: str = ""
    host: str = ""  # Hosts that the job ran on, such as `n[1-4]`.
    blamed_on: str = ""  # Hosts that its verdict points at.
    cause: str = ""
    blame: str = ""
    call_site: str = ""
    cluster: str = ""
    cost: Cost | None = None
    since: date | None = None
    until: date | None = None


def matching(session: Session, search: Search) -> Select[int]:
    """Return the query for the ids of the incidents that match, with the latest to end first.

    Raises TriageError if the hosts or the dates make no sense.
    """
    return _LATEST_FIRST.where(*_conditions(session, search))


def of_one_host(cluster: str, host: str, blamed_only: bool) -> Select[int]:
    """Like `matching`, for a host's exact name."""
    rows = select(IncidentHostRow.incident_id).filter_by(host_key=host.casefold(), host=host)
    if blamed_only:
        rows = rows.filter_by(is_blamed=True)
    return _LATEST_FIRST.where(IncidentRow.cluster == cluster, IncidentRow.id.in_(rows))


def newest(session: Session, search: Search, limit: int) -> list[IncidentSummary]:
    """List the matching incidents that have the highest numbers."""
    ids = matching(session, search).order_by(None).order_by(IncidentRow.id.desc())
    return summaries(session, session.scalars(ids.limit(limit)).all())


def summaries(session: Session, ids: Sequence[int]) -> list[IncidentSummary]:
    """Load these incidents, in this order."""
    rows = select(AttemptRow).where(AttemptRow.id.in_(ids)).options(_SUMMARY_COLUMNS)
    by_id = {row.id: row for row in session.scalars(rows)}
    return [IncidentSummary.model_validate(by_id[each], from_attributes=True) for each in ids]


def in_period(days: Days, cluster: str) -> list[ColumnElement[bool]]:
    within = [IncidentRow.ended_at >= days.starts_at, IncidentRow.ended_at < days.ends_at]
    if cluster:
        within.append(IncidentRow.cluster == cluster)
    return within


def _conditions(session: Session, search: Search) -> Iterator[ColumnElement[bool]]:
    require_order(search.since, search.until)
    if search.since or search.until:
        yield from in_period(Days(search.since or date.min, search.until or date.max), cluster="")
    exact = [
        (IncidentRow.cluster, search.cluster),
        (IncidentRow.cause, search.cause),
        (IncidentRow.side, search.blame),
        (IncidentRow.call_site, search.call_site),
    ]
    yield from (column == value for column, value in exact if value)
    if search.search:
        yield _names_the_job(search.search.casefold())
    if search.user:
        yield _is_of_user(session, search.user)
    if search.host:
        yield IncidentRow.id.in_(_on_hosts(search.host))
    if search.blamed_on:
        yield IncidentRow.id.in_(_on_hosts(search.blamed_on).filter_by(is_blamed=True))
    if search.cost:
        yield BY_COST[search.cost]


def _names_the_job(text: str) -> ColumnElement[bool]:
    """`12` may be an incident, a job, an array or a part of a name. `#12` is only the incident."""
    if len(text) > _LONGEST_SEARCH:
        raise TriageError(f"a search may have at most {_LONGEST_SEARCH:,} characters")
    ways = [
        IncidentRow.job_key == text,
        IncidentRow.alias_key == text,
        IncidentRow.name_key.contains(text, autoescape=True),
    ]
    number = re.fullmatch(r"(#|incident\s*#?)?([0-9]{1,9})", text)
    if number and number[1]:
        return IncidentRow.id == int(number[2])
    if number:
        ways.append(IncidentRow.id == int(text))
        ways.append(IncidentRow.alias_key.startswith(f"{text}_", autoescape=True))
    return or_(*ways)


def _is_of_user(session: Session, user: str) -> ColumnElement[bool]:
    """Two users' names may differ only in case, so a name that matches exactly wins."""
    exactly = IncidentRow.user == user
    if session.scalar(select(IncidentRow.id).where(exactly).limit(1)) is not None:
        return exactly
    return IncidentRow.user_key == user.casefold()


def _on_hosts(typed: str) -> Select[int]:
    hosts = {host for part in typed.casefold().split() for host in unfold_hosts(part)}
    if len(hosts) > MOST_HOSTS:
        raise TriageError(f"a search may name at most {MOST_HOSTS:,} hosts")
    return select(IncidentHostRow.incident_id).where(IncidentHostRow.host_key.in_(hosts))
