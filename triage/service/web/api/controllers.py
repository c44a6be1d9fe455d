"""The routes that a cluster's controller calls. Its token says which cluster it speaks for.

Controllers of earlier releases call these too, so their paths and bodies must keep working.
"""

from typing import Annotated

from fastapi import APIRouter, Query

from triage.model.actions.burn_in import BurnInOrder, BurnInReport
from triage.model.actions.jobs import JobAction, JobOutcome
from triage.model.admin_api import PublishedVerdict, Quarantine
from triage.model.fields import Items
from triage.model.node_report import AttemptEnded
from triage.model.scheduler import Action, NodeName, NodeState, Outcome
from triage.service import actions
from triage.service.credentials import Caller
from triage.service.healing import progress
from triage.service.incidents.intake import Intake
from triage.service.quarantine import burn_ins, entries, reconcile
from triage.service.quarantine.views import entry_view
from triage.service.store.tables import ClusterRow
from triage.service.web import queries
from triage.service.web.dependencies import ActionId, ServiceContext, TokenHolder
from triage.service.web.json_bodies import JsonRoute

router = APIRouter(prefix="/v1", route_class=JsonRoute)


@router.post("/attempts")
def announce(caller: TokenHolder, ended: AttemptEnded, context: ServiceContext) -> bool:
    """Record that an attempt has ended, and on which nodes it ran."""
    with context.database.transaction() as session:
        Intake(context, session).add_ended(caller.cluster, ended)
    return True


@router.post("/nodes")
def tell_nodes(caller: TokenHolder, nodes: Items[NodeState], context: ServiceContext) -> bool:
    """Record the state of every node of the cluster."""
    with context.database.transaction() as session:
        reconcile.follow_scheduler(context, session, caller.cluster, nodes)
    return True


@router.get("/actions")
def pending_actions(caller: TokenHolder, context: ServiceContext) -> list[Action]:
    """List the drains and releases to carry out. One that a guard now holds is called off."""
    with context.database.transaction() as session:
        return reconcile.pending_actions(context, session, caller.cluster)


@router.post("/outcomes")
def add_outcome(caller: TokenHolder, outcome: Outcome, context: ServiceContext) -> bool:
    """Record what came of an action."""
    with context.database.transaction() as session:
        reconcile.apply_outcome(context, session, caller.cluster, outcome)
    return True


@router.get("/job-actions")
def pending_job_actions(caller: TokenHolder, context: ServiceContext) -> list[JobAction]:
    """List the requeues, holds and cancels that are decided, or begun and not finished."""
    with context.database.reading() as session:
        return progress.for_controller(session, caller.cluster)


@router.post("/job-actions/{action_id}/begin")
def begin_job_action(caller: TokenHolder, action_id: ActionId, context: ServiceContext) -> bool:
    """Look at the job's hang and the guards once more, and answer whether to act now."""
    with context.database.transaction() as session:
        rows = actions.find_open(session, actions.ON_JOBS, cluster=caller.cluster, id=action_id)
        return any(progress.clear_to_begin(context, session, row) for row in rows)


@router.post("/job-actions/{action_id}/outcome")
def add_job_outcome(
    caller: TokenHolder, action_id: ActionId, outcome: JobOutcome, context: ServiceContext
) -> bool:
    """Record what came of an action on a job, unless that is known already."""
    with context.database.transaction() as session:
        rows = actions.find_open(session, actions.ON_JOBS, cluster=caller.cluster, id=action_id)
        for row in rows:
            progress.apply_outcome(context, session, row, outcome)
    return True


@router.get("/burn-ins")
def pending_burn_ins(caller: TokenHolder, context: ServiceContext) -> list[BurnInOrder]:
    """List the burn-ins that are wanted. Any other that still runs is to be ended."""
    with context.database.reading() as session:
        return burn_ins.orders(context, session, caller.cluster)


@router.post("/burn-ins/{action_id}/begin")
def begin_burn_in(caller: TokenHolder, action_id: ActionId, context: ServiceContext) -> bool:
    """Record that a host's jobs have ended, and answer whether its burn-in is still wanted."""
    with context.database.transaction() as session:
        rows = actions.find_open(session, ("burn_in",), cluster=caller.cluster, id=action_id)
        for row in rows:
            burn_ins.begin(context, session, row)
    return bool(rows)


@router.post("/burn-ins/{action_id}/report")
def add_burn_in_report(
    caller: TokenHolder, action_id: ActionId, report: BurnInReport, context: ServiceContext
) -> bool:
    """Record what came of a burn-in, unless that is known already."""
    with context.database.transaction() as session:
        for row in actions.find_open(session, ("burn_in",), cluster=caller.cluster, id=action_id):
            burn_ins.finish(context, session, row, report)
    return True


@router.get("/verdicts")
def list_verdicts(
    caller: TokenHolder, context: ServiceContext, since: Annotated[float, Query(ge=0, lt=1e11)]
) -> list[PublishedVerdict]:
    """List the next few verdicts after a time, for the scheduler to show beside their jobs."""
    with context.database.reading() as session:
        return queries.published_verdicts(session, caller.cluster, since)


@router.get("/listed")
def list_hosts(caller: TokenHolder, context: ServiceContext) -> list[Quarantine]:
    """List the open entries of the cluster's quarantine list."""
    with context.database.reading() as session:
        return [entry_view(row) for row in entries.open_rows(session, caller.cluster)]


@router.post("/node-tokens")
def issue_node_token(caller: TokenHolder, node: NodeName, context: ServiceContext) -> str:
    """Issue a token for one of the cluster's nodes. The controller has checked who is asking."""
    return context.tokens.issue(Caller("node", caller.cluster, node.name))


@router.get("/silence")
def seconds_since_heard(caller: TokenHolder, context: ServiceContext) -> float:
    """Answer how long ago the cluster's nodes were last listed. `slurm check` uses this."""
    with context.database.reading() as session:
        cluster = session.get(ClusterRow, caller.cluster)
        return context.clock.now() - (cluster.heard_at if cluster else 0)
