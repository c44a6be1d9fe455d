"""The admins' overview of a period: what fails most, and what it costs.

Each figure links to the search that lists its incidents.
"""

from collections.abc import Callable
from datetime import date
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Response
from fastapi.responses import HTMLResponse
from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.stats import By, CsvTable, Period, Ranking, RankingName
from triage.reports.stats import charts
from triage.service.history import export, rankings, stats
from triage.service.history.days import DEFAULT_DAYS, Days, date_of
from triage.service.store.tables import ClusterRow, QuarantineRow
from triage.service.web.dependencies import AskedCluster, DayCount, ServiceContext
from triage.service.web.pages.admin_page import AdminPage, Page

_ROWS = 50
_BARS_AT_A_TIME = 10
_RANKINGS: dict[RankingName, Callable[[Session, rankings.Part], Ranking[Any]]] = {
    "hosts": rankings.hosts,
    "users": rankings.users,
    "call_sites": rankings.call_sites,
}

router = APIRouter(prefix="/admin", include_in_schema=False)


def _days_on_a_page(
    context: ServiceContext,
    since: date | None = None,
    until: date | None = None,
    days: DayCount = DEFAULT_DAYS,
) -> Days:
    """Two dates that were picked in the wrong order still name a period."""
    now = context.clock.now()
    if since:
        return Days(*sorted([since, until or date_of(now)]))
    return Days.asked_for(now, None, until, days)


PageDays = Annotated[Days, Depends(_days_on_a_page)]


def address(path: str, days: Days | Period, cluster: str = "", **query: object) -> str:
    """Return the address of an admins' page that is about these days."""
    given = {"since": days.since, "until": days.until, "cluster": cluster, **query}
    return f"/admin/{path}?{urlencode({name: value for name, value in given.items() if value})}"


@router.get("/overview")
def overview(page: AdminPage, days: PageDays, cluster: AskedCluster) -> HTMLResponse:
    with page.context.database.reading() as session:
        figures = stats.compute(page.context, session, days, cluster)
        clusters = session.scalars(select(ClusterRow.name).order_by(ClusterRow.name)).all()

    def link_to(period: Period, by: By, name: str) -> str:
        if name == charts.QUARANTINE:
            return address("quarantines", period, cluster)
        return address("incidents", period, cluster, **{by: name})

    pause = page.context.database.pause_for_writers(every=_BARS_AT_A_TIME)
    return page.render(
        "overview.html",
        stats=figures,
        charts=charts.charts(figures, link_to, pause),
        colours=charts.COLOURS,
        labels=charts.LABELS,
        clusters=clusters,
        **_about(days, cluster),
    )


@router.get("/overview/{table}.csv")
def download(table: CsvTable, page: AdminPage, days: PageDays, cluster: AskedCluster) -> Response:
    with page.context.database.reading() as session:
        text = export.as_csv(page.context, session, table, days, cluster)
    name = f"nccl-triage-{table}-{days.since}-{days.until}.csv"
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "Cache-Control": "no-store"}
    # Without a byte order mark, Excel does not read the file as UTF-8.
    return Response(text.encode("utf-8-sig"), media_type="text/csv", headers=headers)


@router.get("/overview/{name}")
def ranking(
    name: RankingName,
    page: AdminPage,
    days: PageDays,
    cluster: AskedCluster,
    order: rankings.Order = "incidents",
) -> HTMLResponse:
    offset = (page.page_number("ranking") - 1) * _ROWS
    part = rankings.Part(days, cluster, _ROWS, offset, order)
    with page.context.database.reading() as session:
        found = _RANKINGS[name](session, part)
        rows = page.page("ranking", _ROWS, found.total)
        if rows.offset != offset:  # The page that was asked for is past the last one.
            found = _RANKINGS[name](session, part._replace(offset=rows.offset))
    rows.items = found.rows
    return page.render("ranking.html", name=name, rows=rows, order=order, **_about(days, cluster))


@router.get("/quarantines")
def quarantines(page: AdminPage, days: PageDays, cluster: AskedCluster) -> HTMLResponse:
    """List the drains behind a period's hours in quarantine."""
    now = page.context.clock.now()
    drained = select(QuarantineRow).where(*stats.drained_in(days, cluster))

    def hours_of(row: QuarantineRow) -> float:
        undrained_at = row.changed_at if row.state == "released" else now
        return stats.hours_drained(days, row.drained_at or now, undrained_at)

    with page.context.database.reading() as session:
        rows: Page[QuarantineRow] = page.page_of(
            session, "drains", _ROWS, drained.order_by(QuarantineRow.id.desc())
        )
        return page.render(
            "quarantines.html", rows=rows, hours_of=hours_of, **_about(days, cluster)
        )


def _about(days: Days, cluster: str) -> dict[str, object]:
    """Return what a template needs to name the period, and to link to other pages about it."""
    return {"days": days, "cluster": cluster, "to": partial(address, days=days, cluster=cluster)}
