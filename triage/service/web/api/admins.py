"""The routes behind `incidents`, `quarantine` and `nodes`. They need an admin's token."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field
from sqlalchemy import select

from triage.model.admin_api import (
    AdminCommand,
    HostHistory,
    Incident,
    IncidentSummary,
    JobActionView,
    PauseRequest,
    PolicyStatus,
    Quarantine,
    ReplayRow,
    Stall,
    StallReport,
)
from triage.model.node_health import NodeCoverage
from triage.model.policy import Policy
from triage.reports.slack.admins import alarm_message
from triage.service import coverage
from triage.service.healing import views as job_actions
from triage.service.history import search
from triage.service.live import views
from triage.service.notify import outbox
from triage.service.notify.messengers import slack_for
from triage.service.quarantine import admin_commands, entries, replay
from triage.service.quarantine.views import with_notes
from triage.service.store.tables import QuarantineRow
from triage.service.web import host_history, queries
from triage.service.web.dependencies import IncidentId, ServiceContext, StallId, TokenHolder
from triage.service.web.json_bodies import JsonRoute
from triage.util.errors import TriageError

router = APIRouter(prefix="/v1", route_class=JsonRoute)


class IncidentQuery(search.Search, frozen=True):
    limit: Annotated[int, Field(ge=1, le=10_000)] = 50


@router.get("/incidents")
def list_incidents(
    context: ServiceContext, query: Annotated[IncidentQuery, Query()]
) -> list[IncidentSummary]:
    """List the newest incidents that match."""
    try:
        with context.database.reading() as session:
            return search.newest(session, query, query.limit)
    except TriageError as error:
        raise HTTPException(409, str(error)) from error


@router.get("/incidents/{incident_id}")
def show_incident(incident_id: IncidentId, context: ServiceContext) -> Incident:
    """Show one incident with its verdict."""
    with context.database.reading() as session:
        incident = queries.incident(context, session, incident_id)
    if incident is None:
        raise HTTPException(404, f"there is no incident {incident_id}, or it is not analysed yet")
    return incident


@router.get("/stalls")
def list_stalls(context: ServiceContext) -> list[Stall]:
    """List the running jobs that seem stuck now, the one that has hung longest first."""
    with context.database.reading() as session:
        return views.hanging_now(context, session)


@router.get("/stalls/{stall_id}")
def show_stall(stall_id: StallId, context: ServiceContext) -> StallReport:
    """Show one stall with its verdict, also after the job has resumed or ended."""
    with context.database.reading() as session:
        stall = queries.stall(context, session, stall_id)
    if stall is None:
        raise HTTPException(404, f"there is no stall {stall_id}")
    return stall


@router.get("/job-log")
def list_job_actions(
    context: ServiceContext, limit: Annotated[int, Query(ge=1, le=10_000)] = 50
) -> list[JobActionView]:
    """List the newest requeues, holds and cancels, with those that were not carried out."""
    with context.database.reading() as session:
        return job_actions.newest(session, limit)


@router.get("/quarantines")
def list_quarantines(context: ServiceContext, released: bool = False) -> list[Quarantine]:
    """List the open entries of the quarantine list, or with `released` all of them."""
    with context.database.reading() as session:
        if released:
            rows = list(session.scalars(select(QuarantineRow).order_by(QuarantineRow.id)))
        else:
            rows = entries.open_rows(session)
        return with_notes(session, rows)


@router.get("/hosts")
def show_hosts(
    context: ServiceContext,
    host: Annotated[list[str], Query(max_length=host_history.MOST_HOSTS)],
    cluster: str | None = None,
) -> list[HostHistory]:
    """Show each host's entries, evidence, incidents and audit log."""
    with context.database.reading() as session:
        return host_history.of_hosts(context, session, host, cluster)


@router.get("/coverage")
def show_coverage(context: ServiceContext) -> list[NodeCoverage]:
    """Show how well each node that a scheduler lists is watched."""
    return coverage.of_all_nodes(context)


@router.post("/orders")
def give_order(
    caller: TokenHolder, command: AdminCommand, context: ServiceContext
) -> list[Quarantine]:
    """Add, confirm, dismiss, test or release hosts, and answer with their entries."""
    try:
        with context.database.transaction() as session:
            done = admin_commands.carry_out(context, session, command, caller.name)
            listed = with_notes(session, [each.entry for each in done])
    except TriageError as error:
        raise HTTPException(409, str(error)) from error
    for entry, each in zip(listed, done, strict=True):
        entry.outcome = each.outcome
    return listed


@router.get("/standing")
def show_standing(context: ServiceContext) -> PolicyStatus:
    """Show the policy's mode, whether it is paused, and how admins have judged its drains."""
    with context.database.reading() as session:
        return queries.policy_status(context, session)


@router.post("/pause")
def pause(caller: TokenHolder, request: PauseRequest, context: ServiceContext) -> PolicyStatus:
    """Pause or unpause automatic quarantine, and all actions on jobs."""
    with context.database.transaction() as session:
        admin_commands.set_paused(context, session, request.paused, caller.name, request.note)
        return queries.policy_status(context, session)


@router.post("/replay")
def replay_policy(
    policy: Policy,
    context: ServiceContext,
    days: Annotated[int, Query(ge=1, le=replay.LONGEST_DAYS)],
) -> list[ReplayRow]:
    """Compare what this policy would have done in the last days with what was done."""
    return replay.compare(context, policy, days)


@router.post("/slack-test")
def test_slack(caller: TokenHolder, context: ServiceContext) -> str:
    """Post a test message to the admins. It skips the outbox, so that the caller sees a failure."""
    advice = f"{caller.name} ran a check. Quarantines and alarms will come here."
    message = alarm_message(
        "nccl-triage can post here", "default", [], 0, advice, context.review_url()
    )
    # The fallback channel would hide that the admins' own does not work.
    settings = context.settings.slack.model_copy(update={"fallback_channel": None})
    try:
        slack_for(settings, context.clock).post(outbox.ADMINS, message, None)
    except (outbox.TryLater, outbox.Undeliverable, TriageError) as error:
        raise HTTPException(409, str(error)) from error
    return "a message was posted to the admins"
