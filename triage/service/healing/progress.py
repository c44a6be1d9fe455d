"""Follow an action on a job from its decision to its end, and then tell the job's owner.

The controller asks to begin just before it acts, and everything is then looked at again. An action
that has begun stays open until a controller says what came of it. So whatever is switched off or
killed meanwhile, a job that we have stopped is let go again.
"""

from typing import NamedTuple

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from triage.model.actions.jobs import HAS_ENDED, JobAction, JobOutcome
from triage.model.admin_api import ActionState, StallState
from triage.policy import healing
from triage.reports.slack.owners import action_message
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import inputs, views
from triage.service.live import messages
from triage.service.notify import alarms, opt_outs, outbox, owners
from triage.service.quarantine import entries
from triage.service.store.tables import (
    ActionRow,
    AttemptRow,
    QuarantineRow,
    RunningRow,
    SnapshotRow,
    StallRow,
    WorldRow,
)

CARRIED_OUT_WITHIN_S = 600
# A hang must have been confirmed this lately. Otherwise its next snapshots are waited for.
CONFIRMED_WITHIN_S = 15
# After the service has started, nodes get this long to say that a job has resumed meanwhile.
CATCHING_UP_S = 10
# A request to the scheduler that timed out may still take effect within this time.
IN_FLIGHT_S = 60
_STALL_IS_OVER: dict[StallState, str] = {
    "resumed": "It had resumed meanwhile.",
    "gone": HAS_ENDED.detail,
}


class _Obstacle(NamedTuple):
    """Why an action will never be carried out, and the state in which that leaves it."""

    state: ActionState
    why: str


def for_controller(session: Session, cluster: str) -> list[JobAction]:
    return [
        _as_job_action(session, row)
        for row in actions.find_open(session, actions.ON_JOBS, cluster=cluster)
    ]


def clear_to_begin(context: Context, session: Session, row: ActionRow) -> bool:
    """Return whether the controller, which has just found the job untouched, may act on it now."""
    now = context.clock.now()
    if obstacle := _obstacle(context, session, row):
        if row.state == "waiting" or now - row.changed_at > IN_FLIGHT_S:
            close(context, session, row, *obstacle)
        return False
    stall = session.get(StallRow, row.stall_id) if row.stall_id else None
    if stall and not _is_seen_to_hang_now(context, session, row, stall):
        return False
    if row.kind != "cancel" and _awaits_a_drain(_listed_hosts(session, row)):
        return False
    actions.begin(row, now)
    if stall:
        messages.tell_owner(context, session, stall)  # Its buttons go.
    return True


def apply_outcome(context: Context, session: Session, row: ActionRow, outcome: JobOutcome) -> None:
    if outcome.result == "retry":
        row.detail = outcome.detail
    else:
        row.kind = outcome.kind
        close(context, session, row, outcome.result, outcome.detail)


def review(context: Context) -> None:
    """Close the waiting actions that have lost their grounds, and warn of any that is stuck."""
    with context.database.transaction() as session:
        for row in actions.find_open(session, actions.ON_JOBS):
            is_overdue = context.clock.now() - row.changed_at > CARRIED_OUT_WITHIN_S
            if row.state == "waiting" and (obstacle := _obstacle(context, session, row)):
                close(context, session, row, *obstacle)
            elif row.state == "begun" and is_overdue and not row.is_overdue:
                row.is_overdue = True
                alarms.job_action_is_stuck(context, session, row)
                _tell_owner(context, session, row)


def close(
    context: Context, session: Session, row: ActionRow, state: ActionState, detail: str
) -> None:
    actions.close(row, state, context.clock.now(), detail)
    _tell_owner(context, session, row)
    if row.incident_id is not None and state != "done":  # Its message has promised a requeue.
        owners.tell_owner(context, session, session.get_one(AttemptRow, row.incident_id))


def _tell_owner(context: Context, session: Session, row: ActionRow) -> None:
    """Write in the thread of the action's stall or incident."""
    if row.stall_id is not None:
        about, url = outbox.stall_key(row.stall_id), context.stall_url(row.stall_id)
    else:
        incident = session.get_one(AttemptRow, row.incident_id)
        about, url = outbox.incident_key(incident), context.report_url(incident.id)
    to = outbox.Recipient(row.user, row.notify)
    is_unwanted = opt_outs.stop(context, session, row.user, row.notify)
    # A job that is held waits for its owner, who must hear of that even after opting out.
    waits_for_owner = row.state == "begun" or (row.kind, row.state) == ("hold", "done")
    if is_unwanted and waits_for_owner:
        to, is_unwanted = outbox.Recipient(row.user), False
    outbox.put(
        session,
        context.clock.now(),
        f"action {row.id}",
        action_message(views.view(row), url),
        to,
        parent=outbox.thread_of(session, about),
        withheld=opt_outs.OPTED_OUT if is_unwanted else None,
        is_urgent=waits_for_owner,
    )


def _as_job_action(session: Session, row: ActionRow) -> JobAction:
    listed = _listed_hosts(session, row)
    # A drain keeps the job off a host for just as long as is needed. An exclusion stays for good.
    out_of_service = {entry.host for entry in listed if entry.state in ("drained", "held_by_other")}
    faulty = {entry.host for entry in listed if entry.rule == "hardware_evidence"}
    return JobAction(
        id=row.id,
        kind=views.verb_of(row),
        job_id=row.target,
        restart=row.restart,
        key=row.attempt_key,
        user=row.user,
        has_begun=row.state == "begun",
        by_click=row.by_click,
        after_failure=row.stall_id is None,
        watcher_count=row.watcher_count,
        avoid_hosts=sorted(
            faulty.union(row.suspect_hosts).intersection(row.hosts) - out_of_service
        ),
        may_start_again=row.incident_id is not None and not _awaits_a_drain(listed),
    )


def _obstacle(context: Context, session: Session, row: ActionRow) -> _Obstacle | None:
    if row.stall_id is not None:
        stall = session.get(StallRow, row.stall_id)
        if stall is None or session.get_one(RunningRow, stall.running_id).has_ended:
            return _Obstacle("left_alone", HAS_ENDED.detail)
        if stall.state in _STALL_IS_OVER:
            return _Obstacle("left_alone", _STALL_IS_OVER[stall.state])
    if why := healing.stopped_by(inputs.switches(context, session, row)):
        return _Obstacle("withheld", why)
    if context.clock.now() - row.created_at > CARRIED_OUT_WITHIN_S:
        too_late = f"It could not be done within {CARRIED_OUT_WITHIN_S // 60} minutes."
        return _Obstacle("failed", f"{too_late} {row.detail}".strip())
    return None


def _is_seen_to_hang_now(
    context: Context, session: Session, row: ActionRow, stall: StallRow
) -> bool:
    now = context.clock.now()
    has_unjudged_change = exists().where(
        WorldRow.running_id == stall.running_id,
        WorldRow.name == stall.world,
        SnapshotRow.world_id == WorldRow.id,
        SnapshotRow.changed_at >= WorldRow.judged_at,
        WorldRow.due_at.is_not(None),
    )
    if now - context.started_at < CATCHING_UP_S or session.scalar(select(has_unjudged_change)):
        return False
    if row.by_click:
        return stall.expires_at > now
    return now - (stall.confirmed_at or 0) < CONFIRMED_WITHIN_S


def _listed_hosts(session: Session, row: ActionRow) -> list[QuarantineRow]:
    """Return the entries of the attempt's hosts that are quarantined, or proposed for it."""
    hosts = set(row.hosts)
    listed = entries.open_rows(session, row.cluster)
    return [entry for entry in listed if entry.host in hosts and entry.state != "releasing"]


def _awaits_a_drain(listed: list[QuarantineRow]) -> bool:
    return any(entry.state == "draining" for entry in listed)
