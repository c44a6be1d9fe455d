"""Add the action that a confirmed stall, an owner's click or a job's death calls for.

An action that a guard stops is stored too, as `withheld`, to show what would have been done.
"""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.model.actions.consent import Consent
from triage.model.actions.jobs import HAS_ENDED, JobVerb
from triage.model.evidence import Evidence
from triage.model.verdict import Verdict
from triage.policy import healing
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import inputs, progress, views
from triage.service.live import identity
from triage.service.notify import owners
from triage.service.store.tables import ActionRow, AttemptRow, RunningRow, StallRow
from triage.util.text import printable

# By then the job's owner may have submitted it again, and Slurm has forgotten it.
REQUEUED_WITHIN_S = 600
_TRIES = 3  # On one stall. Each is a message to the owner.
_CRASH_LOOP = f"{healing.CRASH_LOOP_LENGTH} attempts in a row have failed in the same way."
_WOULD_COME_BACK = "What it left shows a fault that would only come back."


def on_confirmed_stalls(context: Context) -> None:
    """Decide on each stall that a look has confirmed since the last time."""
    if not context.settings.healing.enabled:
        return
    undecided = select(StallRow).where(
        StallRow.state == "hanging",
        StallRow.confirmed_at > func.coalesce(StallRow.decided_at, 0),
        StallRow.answer.is_(None),
    )
    with context.database.transaction() as session:
        for stall in session.scalars(undecided.order_by(StallRow.id)).all():
            stall.decided_at = stall.confirmed_at
            _on_confirmed_stall(context, session, stall)


def _on_confirmed_stall(context: Context, session: Session, stall: StallRow) -> None:
    running = session.get_one(RunningRow, stall.running_id)
    if running.has_ended or _actions_on(session, running):
        return  # Another of its worlds may have been confirmed first.
    so_far = actions.find(session, stall_id=stall.id)
    if so_far and not _is_worth_another_try(context, session, so_far):
        return
    hang = Hang.model_validate_json(stall.hang)
    if kind := healing.remedy(hang.verdict, Consent.parse(running.allows)):
        key = f"try {len(so_far) + 1} on stall {stall.id}"
        _apply_guards(context, session, _add_for_stall(context, session, key, kind, stall, hang))


def _is_worth_another_try(context: Context, session: Session, so_far: list[ActionRow]) -> bool:
    """A guard may have lifted, or a controller come back. What the scheduler refused stays so."""
    last = so_far[-1]
    if len(so_far) >= _TRIES or last.state == "left_alone":
        return False
    return not _decision_on(context, session, last).withheld


def on_click(context: Context, session: Session, stall: StallRow, kind: JobVerb) -> None:
    """Add what the owner has asked for. No cap applies to it, and it needs no confirming."""
    hang = Hang.model_validate_json(stall.hang)
    action = _add_for_stall(context, session, f"click on stall {stall.id}", kind, stall, hang)
    action.by_click = True
    action.who = f"{action.user} in Slack"
    if why := healing.stopped_by(inputs.switches(context, session, action)):
        progress.close(context, session, action, "withheld", why)


def call_off_waiting(context: Context, session: Session, stall: StallRow, why: str) -> None:
    for action in actions.find(session, stall_id=stall.id, state="waiting"):
        progress.close(context, session, action, "left_alone", why)


def on_incident(
    context: Context, session: Session, row: AttemptRow, verdict: Verdict, evidence: Evidence
) -> None:
    """Follow up on an action that ended this attempt, or requeue a job that a machine killed."""
    if stall := session.get(StallRow, row.stall_id) if row.stall_id else None:
        call_off_waiting(context, session, stall, HAS_ENDED.detail)
    if ours := _actions_on(session, row):
        _follow_up(ours[-1], row, verdict)
        owners.tell_owner(context, session, row)
        return
    key = f"incident {row.id}"
    was_ended_on_purpose = _was_not_killed(evidence) or (stall and stall.answer == "cancel")
    is_recent = context.clock.now() - row.ended_at < REQUEUED_WITHIN_S
    is_allowed = context.settings.healing.enabled and Consent.parse(row.allows).requeue
    is_wanted = healing.died_of_the_machine(verdict) and is_recent and not was_ended_on_purpose
    if is_allowed and is_wanted and not actions.find(session, key=key):
        fields = {"incident_id": row.id, "hosts": row.nodes or []}
        action = _add(context, session, key, "requeue", row, verdict, **fields)
        _apply_guards(context, session, action)
        owners.tell_owner(context, session, row)


def _was_not_killed(evidence: Evidence) -> bool:
    """Return whether the job completed, or was cancelled. Slurm says the latter in its log."""
    if any(event.kind in ("cancelled", "completed") for event in evidence.scheduler.events):
        return True
    return any(line.kind == "cancelled" for line in evidence.lines)


def _follow_up(action: ActionRow, row: AttemptRow, verdict: Verdict) -> None:
    """Tell an action that the attempt's evidence is saved, and what that has shown.

    No snapshot holds the log. So only now may a stall turn out to be the job's own exception.
    """
    action.incident_id = row.id
    if action.state != "begun":
        return
    action.suspect_hosts = verdict.suspect_hosts
    if action.kind == "requeue" and healing.would_come_back(verdict):
        wants_cancel = Consent.parse(row.allows).cancel and not action.by_click
        action.kind = "cancel" if wants_cancel else "hold"
        action.reason = printable(f"{_WOULD_COME_BACK} {verdict.summary}", 1000)


def _actions_on(session: Session, attempt: RunningRow | AttemptRow) -> list[ActionRow]:
    """Return the actions on this attempt that are carried out, or about to be."""
    same_id = actions.find(
        session,
        ActionRow.kind.in_(actions.ON_JOBS),
        ActionRow.state.in_(actions.CARRIED_OUT),
        cluster=attempt.cluster,
        target=attempt.job_id,
    )
    return [action for action in same_id if _is_on(session, action, attempt)]


def _is_on(session: Session, action: ActionRow, attempt: RunningRow | AttemptRow) -> bool:
    stall = session.get(StallRow, action.stall_id) if action.stall_id else None
    if isinstance(attempt, RunningRow):
        return stall is not None and stall.running_id == attempt.id
    if action.incident_id is not None or stall is None:
        return action.incident_id == attempt.id
    running = session.get_one(RunningRow, stall.running_id)
    return identity.is_end_of(attempt, running, running.taken_at)


def _add_for_stall(
    context: Context, session: Session, key: str, kind: JobVerb, stall: StallRow, hang: Hang
) -> ActionRow:
    running = session.get_one(RunningRow, stall.running_id)
    return _add(
        context,
        session,
        key,
        kind,
        running,
        hang.verdict,
        stall_id=stall.id,
        watcher_count=len(hang.watchers),
        hosts=sorted({node for node, _ in hang.watchers}),
    )


def _add(
    context: Context,
    session: Session,
    key: str,
    kind: JobVerb,
    attempt: RunningRow | AttemptRow,
    verdict: Verdict,
    **fields: Any,
) -> ActionRow:
    return actions.add(
        session,
        context.clock.now(),
        key,
        kind=kind,
        who="its owner's consent",
        cluster=attempt.cluster,
        target=attempt.job_id,
        restart=attempt.restart,
        attempt_key=attempt.key,
        user=attempt.user,
        job_name=attempt.job_name,
        alias=attempt.alias,
        notify=attempt.notify,
        reason=printable(verdict.summary, 1000),
        signature=inputs.signature_of(verdict),
        suspect_hosts=verdict.suspect_hosts,
        **fields,
    )


def _decision_on(context: Context, session: Session, action: ActionRow) -> healing.Decision:
    return healing.decide(
        views.verb_of(action),
        inputs.switches(context, session, action),
        inputs.history(context, session, action),
        context.settings.healing,
    )


def _apply_guards(context: Context, session: Session, action: ActionRow) -> None:
    decision = _decision_on(context, session, action)
    if decision.kind == "hold":
        action.kind = "hold"
        action.reason = printable(f"{_CRASH_LOOP} {action.reason}", 1000)
    if decision.withheld:
        progress.close(context, session, action, "withheld", decision.withheld)
