"""Add the action that a confirmed stall, an owner's click or a job's death calls for.

An action that a guard stops is stored too, as `withheld`, to show what would have been done.
"""

from typing import Any

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.diagnosis.live.own_exception import own_exception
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
_CARRIED_OUT = ActionRow.state.in_(actions.CARRIED_OUT)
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
    if running.has_ended or _is_being_acted_on(session, running):
        return  # Another of its worlds may have been confirmed first.
    so_far = actions.find(session, stall_id=stall.id, by_click=False)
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


def on_click(context: Context, session: Session, stall: StallRow, kind: JobVerb) -> str:
    """Add what the owner has asked for, and return why it is withheld, if it is.

    No cap applies to it, and it needs no confirming.
    """
    clicks = actions.find(session, stall_id=stall.id, by_click=True)
    if clicks and (why := healing.stopped_by(inputs.switches(context, session, clicks[-1]))):
        return why  # The owner's thread says so already.
    key = f"click {len(clicks) + 1} on stall {stall.id}"
    action = _add_for_stall(
        context, session, key, kind, stall, Hang.model_validate_json(stall.hang)
    )
    action.by_click = True
    action.who = f"{action.user} in Slack"
    if why := healing.stopped_by(inputs.switches(context, session, action)):
        progress.close(context, session, action, "withheld", why)
    return why


def call_off_waiting(context: Context, session: Session, stall: StallRow, why: str) -> None:
    for action in actions.find(session, stall_id=stall.id, state="waiting"):
        progress.close(context, session, action, "left_alone", why)


def on_incident(
    context: Context, session: Session, row: AttemptRow, verdict: Verdict, evidence: Evidence
) -> None:
    """Follow up on an action that ended this attempt, or requeue a job that a machine killed."""
    if stall := session.get(StallRow, row.stall_id) if row.stall_id else None:
        call_off_waiting(context, session, stall, HAS_ENDED.detail)
    if action := _action_on(session, row):
        _follow_up(session, action, row, verdict, evidence)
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


def _follow_up(
    session: Session, action: ActionRow, row: AttemptRow, verdict: Verdict, evidence: Evidence
) -> None:
    """Tell an action that the attempt's evidence is saved, and what that has shown."""
    action.incident_id = row.id
    if action.state != "begun" or action.stall_id is None:
        return
    action.suspect_hosts = verdict.suspect_hosts
    live = Hang.model_validate_json(session.get_one(StallRow, action.stall_id).hang).verdict
    if action.kind == "requeue" and (fault := _fault_in_the_job(live, verdict, evidence)):
        wants_cancel = Consent.parse(row.allows).cancel and not action.by_click
        action.kind = "cancel" if wants_cancel else "hold"
        action.reason = printable(f"{_WOULD_COME_BACK} {fault}", 1000)


def _fault_in_the_job(live: Verdict, final: Verdict, evidence: Evidence) -> str:
    """Describe what shows, now that the job is stopped, that running it again would not help."""
    if healing.died_of_the_machine(final):
        return ""
    if line := own_exception(live, evidence.lines):
        return f"Rank {line.rank} had raised {line.text}"
    # Any other death in the final verdict may be the work of our own signal.
    is_not_our_doing = live.cause == "rank_died" or final.cause == "misconfiguration"
    return final.summary if is_not_our_doing and healing.would_come_back(final) else ""


def _is_being_acted_on(session: Session, running: RunningRow) -> bool:
    its_stalls = select(StallRow.id).filter_by(running_id=running.id)
    return bool(actions.find(session, _CARRIED_OUT, ActionRow.stall_id.in_(its_stalls)))


def _action_on(session: Session, ended: AttemptRow) -> ActionRow | None:
    """Return the action that is carried out on an attempt that has ended, if there is one.

    One that was decided while the attempt ran knows only its stall, until `_follow_up` has run.
    """
    on_jobs = ActionRow.kind.in_(actions.ON_JOBS)
    of_job = {"cluster": ended.cluster, "target": ended.job_id}
    for action in actions.find(session, _CARRIED_OUT, on_jobs, **of_job):
        if action.incident_id == ended.id:
            return action
        if action.incident_id is None and (stall := session.get(StallRow, action.stall_id)):
            running = session.get_one(RunningRow, stall.running_id)
            if identity.is_end_of(ended, running, running.taken_at):
                return action
    return None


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
