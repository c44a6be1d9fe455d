"""The admins' review pages: the quarantine list, hosts, coverage, incidents and the audit log."""

from collections import Counter
from typing import Annotated, get_args

from fastapi import APIRouter, Query, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import ValidationError
from sqlalchemy.orm import Session

from triage.model.admin_api import AdminCommand
from triage.model.fields import first_problem
from triage.model.node_health import STATUSES
from triage.model.verdict import Cause
from triage.service import coverage
from triage.service.context import Context
from triage.service.healing import views as job_actions
from triage.service.live import views
from triage.service.notify import outbox
from triage.service.quarantine import admin_commands, entries
from triage.service.quarantine.views import entry_view
from triage.service.web import queries
from triage.service.web.dependencies import IncidentId, ServiceContext, StallId
from triage.service.web.pages.forms import FormField, go_back
from triage.service.web.pages.render import render
from triage.service.web.pages.sign_in import FormSender, SignedIn, Visitor
from triage.util.errors import TriageError
from triage.util.ranges import unfold_hosts

_PAGE_LENGTH = 100
_NODES_PER_PAGE = 1000
router = APIRouter(include_in_schema=False)


@router.get("/")
def home() -> RedirectResponse:
    return RedirectResponse("/admin")


@router.get("/admin")
def overview(visitor: SignedIn, context: ServiceContext) -> HTMLResponse:
    return _overview(context, visitor)


@router.get("/admin/incidents")
def incidents(
    visitor: SignedIn,
    context: ServiceContext,
    user: str = "",
    host: str = "",
    cause: str = "",
    before: Annotated[int | None, Query(ge=0, lt=1 << 31)] = None,
) -> HTMLResponse:
    with context.database.reading() as session:
        found = queries.incidents(
            session, _PAGE_LENGTH, user.strip(), host.strip(), cause, before=before
        )
    return render(
        context,
        "incidents.html",
        visitor=visitor,
        incidents=found,
        filters={"user": user, "host": host, "cause": cause},
        causes=get_args(Cause),
        more=len(found) == _PAGE_LENGTH,
    )


@router.get("/admin/incidents/{incident_id}")
def incident(incident_id: IncidentId, visitor: SignedIn, context: ServiceContext) -> Response:
    """Send the admin on to the incident's report link."""
    with context.database.reading() as session:
        if queries.incident(context, session, incident_id) is None:
            problem = f"Job attempt {incident_id} is not analysed yet, or showed no hang."
            return render(context, "layout.html", 404, visitor=visitor, problem=problem)
    return RedirectResponse(f"/report/{incident_id}/{context.credentials.report_key(incident_id)}")


@router.get("/admin/stalls/{stall_id}")
def stall(stall_id: StallId, _: SignedIn, context: ServiceContext) -> RedirectResponse:
    """Send the admin on to the stall's report link."""
    return RedirectResponse(f"/report/stall/{stall_id}/{context.credentials.stall_key(stall_id)}")


@router.get("/admin/hosts/{cluster}/{host}")
def host(cluster: str, host: str, visitor: SignedIn, context: ServiceContext) -> HTMLResponse:
    with context.database.reading() as session:
        found = queries.host_histories(context, session, [host], cluster)
    if not found:
        return render(
            context, "layout.html", 404, visitor=visitor, problem=f"There is no host {host}."
        )
    days = context.settings.policy.strike_days
    return render(context, "host.html", visitor=visitor, history=found[0], days=days)


@router.get("/admin/nodes")
def nodes(
    visitor: SignedIn, context: ServiceContext, page: Annotated[int, Query(ge=0)] = 0
) -> HTMLResponse:
    """List the nodes' coverage, with the worst first."""
    every = sorted(coverage.of_all_nodes(context), key=lambda node: STATUSES.index(node.status))
    start = page * _NODES_PER_PAGE
    return render(
        context,
        "nodes.html",
        visitor=visitor,
        counts=Counter(node.status for node in every),
        nodes=every[start : start + _NODES_PER_PAGE],
        next_page=page + 1 if start + _NODES_PER_PAGE < len(every) else None,
    )


@router.get("/admin/log")
def log(visitor: SignedIn, context: ServiceContext) -> HTMLResponse:
    with context.database.reading() as session:
        return render(
            context,
            "log.html",
            visitor=visitor,
            audit_log=queries.audit_log(session, 10 * _PAGE_LENGTH),
            job_actions=job_actions.newest(session, 10 * _PAGE_LENGTH),
        )


@router.post("/admin/orders")
def give_order(
    visitor: FormSender,
    context: ServiceContext,
    verb: FormField = "",
    hosts: FormField = "",
    cluster: FormField = "",
    note: FormField = "",
    seen: FormField = "",
    back: FormField = "",
) -> Response:
    """Carry out an admin's command. `seen` is the grounds hash of the entry on the page."""
    try:
        names = [host for given in hosts.split() for host in unfold_hosts(given)]
        fields = {"verb": verb, "hosts": names, "cluster": cluster or None, "note": note}
        command = AdminCommand.model_validate(fields)
        with context.database.transaction() as session:
            if seen:
                _require_unchanged(session, command, seen)
            admin_commands.carry_out(context, session, command, visitor.name)
    except ValidationError as error:
        return _overview(context, visitor, 422, first_problem(error))
    except TriageError as error:
        return _overview(context, visitor, 409, str(error))
    return go_back(back)


def _require_unchanged(session: Session, command: AdminCommand, seen: str) -> None:
    """Refuse a command from a page that was left open, so that it dismisses no newer fault."""
    host = command.hosts[0]
    row = entries.open_row(session, command.cluster or "", host)
    if row is None or seen != entry_view(row).grounds_hash:
        raise TriageError(f"the entry for {host} has changed; nothing was done")


@router.post("/admin/pause")
def pause(
    visitor: FormSender, context: ServiceContext, paused: FormField = "", back: FormField = ""
) -> Response:
    with context.database.transaction() as session:
        admin_commands.set_paused(context, session, paused == "yes", visitor.name, note="")
    return go_back(back)


@router.post("/admin/send-again")
def send_again(_: FormSender, context: ServiceContext, back: FormField = "") -> Response:
    """Try the Slack messages that failed once more."""
    with context.database.transaction() as session:
        outbox.send_again(session, context.clock.now())
    return go_back(back)


def _overview(
    context: Context, visitor: Visitor, status: int = 200, problem: str = ""
) -> HTMLResponse:
    blind_spots = [node.name for node in coverage.of_all_nodes(context) if node.is_blind_spot]
    with context.database.reading() as session:
        listed = [entry_view(row) for row in entries.open_rows(session)]
        values = {
            "stalls": views.hanging_now(context, session),
            "quarantined": [entry for entry in listed if entry.state != "proposed"],
            "proposed": [entry for entry in listed if entry.state == "proposed"],
            "blind_spots": blind_spots,
            "policy_status": queries.policy_status(context, session),
            "alarms": queries.recent_alarms(context, session),
            "failures": queries.failing_messages(context, session),
            "audit_log": queries.audit_log(session, 10),
            "job_actions": job_actions.newest(session, 10),
        }
    return render(context, "overview.html", status, visitor=visitor, problem=problem, **values)
