"""Load what the healing policy decides on: the switches, and the job's history."""

import json

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.model.policy import Hang
from triage.model.verdict import BUGS, Signature, Verdict
from triage.policy import healing
from triage.policy.cluster_events import attempts_in_cluster_events
from triage.service import actions
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.quarantine import policy_inputs
from triage.service.store.tables import ActionRow, AttemptRow, RunningRow, StallRow

_ONE_JOB_WITHIN_S = 90 * DAY_S  # A job of the same id before that is taken to be another one.


def signature_of(verdict: Verdict) -> str:
    return json.dumps(verdict.signature or [verdict.cause, None, None])


def switches(context: Context, session: Session, action: ActionRow) -> healing.Switches:
    """Load the settings and events that could stop this action now.

    A cluster event says nothing of a bug, and does not overrule the owner's click.
    """
    cause = Signature(*json.loads(action.signature)).cause
    heeds_events = not (cause in BUGS or action.by_click)
    return healing.Switches(
        enabled=context.settings.healing.enabled,
        observes=context.settings.policy.mode == "observe",
        paused=policy_inputs.is_paused(session),
        in_cluster_event=heeds_events and _has_cluster_event(context, session, action.cluster),
    )


def history(context: Context, session: Session, action: ActionRow) -> healing.History:
    """Load what came before this action."""
    now = context.clock.now()
    earlier = _on_earlier_attempts(session, action, now)
    requeues_last_hour = select(func.count()).where(
        ActionRow.cluster == action.cluster,
        ActionRow.kind == "requeue",
        actions.IS_CARRIED_OUT,
        ActionRow.created_at > now - 3600,
        ActionRow.id != action.id,
    )
    return healing.History(
        failures_alike=_failures_alike(session, action, earlier, now),
        requeues_of_job=sum(row.kind == "requeue" and row.state == "done" for row in earlier),
        requeues_last_hour=session.scalar(requeues_last_hour) or 0,
    )


def _on_earlier_attempts(session: Session, action: ActionRow, now: float) -> list[ActionRow]:
    """Return the actions on the job's earlier attempts, the newest first.

    Job ids and names are used again. Going back in time, a higher restart shows an older job.
    """
    of_job = actions.find(
        session,
        ActionRow.kind.in_(actions.ON_JOBS),
        ActionRow.created_at > now - _ONE_JOB_WITHIN_S,
        cluster=action.cluster,
        target=action.target,
        user=action.user,
    )
    earlier = []
    restart = action.restart
    for row in reversed(of_job):
        if row.restart > restart:
            break
        restart = row.restart
        if restart < action.restart:
            earlier.append(row)
    return earlier


def _failures_alike(
    session: Session, action: ActionRow, earlier: list[ActionRow], now: float
) -> int:
    """Count the attempts in a row that failed as this one has, whoever requeued them."""
    count = 1
    while count < healing.CRASH_LOOP_LENGTH:
        restart = action.restart - count
        signatures = {row.signature for row in earlier if row.restart == restart}
        # An attempt's final verdict may differ from the one that was made while it hung.
        verdicts = select(AttemptRow.verdict).where(AttemptRow.touched_at > now - _ONE_JOB_WITHIN_S)
        verdicts = verdicts.filter_by(
            cluster=action.cluster, job_id=action.target, user=action.user, restart=restart
        )
        if stored := session.scalar(verdicts.order_by(AttemptRow.id.desc()).limit(1)):
            signatures.add(signature_of(Verdict.model_validate_json(stored)))
        if action.signature not in signatures:
            break
        count += 1
    return count


def _has_cluster_event(context: Context, session: Session, cluster: str) -> bool:
    """Return whether several users' jobs have hung lately. Those that still run count too."""
    policy = context.settings.policy
    since = context.clock.now() - policy.burst_s
    stalls = (
        select(StallRow.id, RunningRow.user, StallRow.raised_at)
        .join(RunningRow)
        .where(RunningRow.cluster == cluster, StallRow.seen_at > since)
        .where(StallRow.state != "resumed", StallRow.cause.not_in(BUGS))
    )
    # A stall's id is negated, so that it cannot be taken for an attempt's.
    hangs = [Hang(-stall_id, user, at, None) for stall_id, user, at in session.execute(stalls)]
    hangs += policy_inputs.hangs(session, cluster, since)
    return bool(attempts_in_cluster_events(hangs, policy))
