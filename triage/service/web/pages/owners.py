"""The pages behind the links in an owner's message: the report, its evidence, and the opt-out.

They need no sign-in. The key in each link opens that one incident or stall.
"""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse, StreamingResponse
from sqlalchemy import delete

from triage.model.admin_api import Incident, StallReport
from triage.reports.html import CONTENT_POLICY, incident_page, stall_page
from triage.service.context import Context
from triage.service.credentials import same_secret
from triage.service.incidents import download
from triage.service.notify import opt_outs
from triage.service.store.tables import OptOutRow
from triage.service.web import queries
from triage.service.web.dependencies import IncidentId, ServiceContext, StallId
from triage.service.web.pages.forms import SAME_ORIGIN, FormField
from triage.service.web.pages.render import render

_REPORT_HEADERS = {"Content-Security-Policy": CONTENT_POLICY, "Cache-Control": "private, no-cache"}

router = APIRouter(include_in_schema=False)


@router.get("/report/{incident_id}/{key}")
def report(incident_id: IncidentId, key: str, context: ServiceContext) -> HTMLResponse:
    right_key = context.credentials.report_key(incident_id)
    incident = _incident_for_key(context, incident_id, key, right_key)
    return HTMLResponse(incident_page(incident), headers=_REPORT_HEADERS)


@router.get("/report/stall/{stall_id}/{key}")
def stall_report(stall_id: StallId, key: str, context: ServiceContext) -> Response:
    """Show a running job's verdict. Once the job has ended in it, the link opens the incident."""
    stall = _stall_for_key(context, stall_id, key, context.credentials.stall_key(stall_id))
    if stall.incident_id is not None:
        incident_key = context.credentials.report_key(stall.incident_id)
        return RedirectResponse(f"/report/{stall.incident_id}/{incident_key}")
    return HTMLResponse(stall_page(stall), headers=_REPORT_HEADERS)


@router.get("/report/{incident_id}/{key}/dumps.tar")
def dumps(incident_id: IncidentId, key: str, context: ServiceContext) -> Response:
    """Download the incident's evidence and its raw dumps, as `analyze` reads them."""
    right_key = context.credentials.report_key(incident_id)
    incident = _incident_for_key(context, incident_id, key, right_key)
    try:
        tar = download.as_tar(context, incident_id, incident.verdict)
    except download.EvidencePruned as error:
        return PlainTextResponse(f"Sorry, {error}.", 410)
    return StreamingResponse(tar, media_type="application/x-tar", headers=_REPORT_HEADERS)


@router.get("/messages/{incident_id}/{key}")
def show_choice(incident_id: IncidentId, key: str, context: ServiceContext) -> HTMLResponse:
    """Ask whether to stop the owner's messages.

    Slack and mail filters follow links, so merely opening this one must change nothing.
    """
    right_key = context.credentials.opt_out_key(incident_id)
    return _choice_page(context, _incident_for_key(context, incident_id, key, right_key).user)


@router.post("/messages/{incident_id}/{key}", dependencies=[SAME_ORIGIN])
def choose(
    incident_id: IncidentId, key: str, context: ServiceContext, messages: FormField = ""
) -> HTMLResponse:
    """Turn the owner's messages off, or on again."""
    right_key = context.credentials.opt_out_key(incident_id)
    user = _incident_for_key(context, incident_id, key, right_key).user
    return _store_choice(context, user, opted_out=messages == "off")


@router.get("/messages/stall/{stall_id}/{key}")
def show_choice_from_stall(stall_id: StallId, key: str, context: ServiceContext) -> HTMLResponse:
    right_key = context.credentials.stall_opt_out_key(stall_id)
    return _choice_page(context, _stall_for_key(context, stall_id, key, right_key).user)


@router.post("/messages/stall/{stall_id}/{key}", dependencies=[SAME_ORIGIN])
def choose_from_stall(
    stall_id: StallId, key: str, context: ServiceContext, messages: FormField = ""
) -> HTMLResponse:
    right_key = context.credentials.stall_opt_out_key(stall_id)
    user = _stall_for_key(context, stall_id, key, right_key).user
    return _store_choice(context, user, opted_out=messages == "off")


def _choice_page(context: Context, user: str) -> HTMLResponse:
    with context.database.reading() as session:
        opted_out = user in opt_outs.users(context, session)
    by_an_admin = context.settings.slack.users.get(user) == opt_outs.NOBODY
    return render(context, "messages.html", user=user, opted_out=opted_out, by_an_admin=by_an_admin)


def _store_choice(context: Context, user: str, opted_out: bool) -> HTMLResponse:
    with context.database.transaction() as session:
        session.execute(delete(OptOutRow).filter_by(user=user))
        if opted_out:
            session.add(OptOutRow(user=user))
    return _choice_page(context, user)


def _incident_for_key(context: Context, incident_id: int, key: str, right_key: str) -> Incident:
    """Return the incident if the link's key is right. A wrong key looks like no incident."""
    if same_secret(key, right_key):
        with context.database.reading() as session:
            if incident := queries.incident(context, session, incident_id):
                return incident
    raise HTTPException(404, "this link opens nothing")


def _stall_for_key(context: Context, stall_id: int, key: str, right_key: str) -> StallReport:
    if same_secret(key, right_key):
        with context.database.reading() as session:
            if stall := queries.stall(context, session, stall_id):
                return stall
    raise HTTPException(404, "this link opens nothing")
