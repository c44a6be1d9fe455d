"""The admins' pages about incidents: the search, and one incident's or stall's report."""

from functools import partial

from fastapi import APIRouter, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError
from sqlalchemy import select

from triage.reports import html
from triage.service.history import search
from triage.service.store.tables import IncidentHostRow, IncidentRow
from triage.service.web import queries
from triage.service.web.dependencies import IncidentId, StallId
from triage.service.web.pages.admin_page import AdminPage
from triage.util.errors import TriageError

_ROWS = 50
_HOSTS = 32

router = APIRouter(prefix="/admin", include_in_schema=False)


@router.get("/incidents")
def incidents(page: AdminPage) -> HTMLResponse:
    typed = {name: page.query.get(name, "").strip() for name in search.Search.model_fields}
    try:
        wanted = search.Search.model_validate({name: text for name, text in typed.items() if text})
        with page.context.database.reading() as session:
            ids = search.matching(session, wanted)
            found = page.page_of(session, "found", _ROWS, ids, partial(search.summaries, session))
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        expected = (
            "a cost that can be searched for" if name == "cost" else "a day such as 2026-12-31"
        )
        problem = f"{typed[name]} is not {expected}."
    except TriageError as error:
        problem = f"Nothing was searched for: {error}."
    else:
        return page.render("incidents.html", typed=typed, found=found)
    return page.render("incidents.html", 422, typed=typed, found=None, problem=problem)


@router.get("/incidents/{incident_id}")
def incident(incident_id: IncidentId, page: AdminPage) -> HTMLResponse:
    hosts = (
        select(IncidentHostRow)
        .filter_by(incident_id=incident_id)
        .order_by(IncidentHostRow.is_blamed.desc(), IncidentHostRow.host)
    )
    with page.context.database.reading() as session:
        found = queries.incident(page.context, session, incident_id)
        if found is None:
            problem = f"Job attempt {incident_id} is not analysed yet, or showed no hang."
            return page.render("layout.html", 404, problem=problem)
        return page.render(
            "incident.html",
            incident=found,
            report=html.fragment(found),
            cost=session.get(IncidentRow, incident_id),
            hosts=page.page_of(session, "hosts", _HOSTS, hosts),
        )


@router.get("/stalls/{stall_id}")
def stall(stall_id: StallId, page: AdminPage) -> Response:
    """Show a running job's verdict. Once the job has ended in it, that is its incident's."""
    with page.context.database.reading() as session:
        found = queries.stall(page.context, session, stall_id)
    if found is None:
        return page.render("layout.html", 404, problem=f"There is no stall {stall_id}.")
    if found.incident_id is not None:
        return RedirectResponse(f"/admin/incidents/{found.incident_id}")
    hosts = page.page_of_list("hosts", _HOSTS, sorted(found.verdict.details.placement))
    return page.render("stall.html", stall=found, report=html.fragment(found), hosts=hosts)
