"""Add the action that a confirmed stall, an owner's click or a job's death calls for.

An action that a guard stops is stored too, as `withheld`, to show what would have been done.
"""

from typing import Any

from sqlalchemy import exists, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.model.actions.consent import Consent
from triage.model.actions.jobs import HAS_ENDED, JobVerb
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.verdict import Verdict
from triage.policy import healing
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import inputs, progress, views
from triage.service.live import identity
from triage.service.store.tables import ActionRow, AttemptRow, RunningRow, StallRow
from triage.util.text import printable

# By then the job's owner may have submitted it again, and Slurm has forgotten it.
REQUEUED_WITHIN_S = 600
_CONSENT = "its owner's consent"
_CRASH_LOOP = f"{healing.CRASH_LOOP_LENGTH} attempts in a row have failed in the same way."
_WOULD_COME_BACK = "What it left shows a fault that would only come back."


def on_confirmed_stalls(context: Context) -> None:
    """Decide once on each stall that has been confirmed."""
    if not context.settings.healing.enabled:
        return
    undecided = select(StallRow).where(
        StallRow.state == "hanging",
        StallRow.confirmed_at.is_not(None),
        StallRow.answer.is_(None),
        ~exists().where(ActionRow.stall_id == StallRow.id),
    )
    with context.database.transaction() as session:
        for stall in session.scalars(undecided.order_by(StallRow.id)).all():
            running = session.get_one(RunningRow, stall.running_id)
            if running.has_ended or _actions_on(session, running):
                continue  # Another of its worlds may have been confirmed first.
            hang = Hang.model_validate_json(stall.hang)
            if kind := healing.remedy(hang.verdict, Consent.parse(running.allows)):
                action = _add_for_stall(context, session, kind, stall, hang, by_click=False)
                _apply_guards(context, session, action)


def on_click(context: Context, session: Session, stall: StallRow, kind: JobVerb) -> None:
    """Add what the owner has asked for. No cap applies to it, and it needs no confirming."""
    hang = Hang.model_validate_json(stall.hang)
    action = _add_for_stall(context, session, kind, stall, hang, by_click=True)
    if why := healing.stopped_by(inputs.switches(context, session, action)):
        progress.close(context, session, action, "withheld", why)


def call_off_waiting(context: Context, session: Session, stall: StallRow, why: str) -> None:
    for action in actions.find(session, stall_id=stall.id, state="waiting"):
        progress.close(context, session, action, "left_alone", why)


def on_incident(
    context: Context, session: Session, row: AttemptRow, verdict: Verdict, said: SchedulerFacts
) -> None:
    """Follow up on an action that ended this attempt, or requeue a job that a machine killed."""
    if stall := session.get(StallRow, row.stall_id) if row.stall_id else None:
        call_off_waiting(context, session, stall, HAS_ENDED.detail)
    if ours := _actions_on(session, row):
        _follow_up(ours[-1], row, verdict)
        return
    key = f"incident {row.id}"
    was_ended_on_purpose = any(event.kind in ("cancelled", "completed") for event in said.events)
    is_recent = context.clock.now() - row.ended_at < REQUEUED_WITHIN_S
    is_allowed = context.settings.healing.enabled and Consent.parse(row.allows).requeue
    is_wanted = healing.died_of_the_machine(verdict) and is_recent and not was_ended_on_purpose
    if is_allowed and is_wanted and not actions.find(session, key=key):
        fields = {"incident_id": row.id, "hosts": row.nodes or [], "who": _CONSENT}
        action = _add(context, session, key, "requeue", row, verdict, **fields)
        _apply_guards(context, session, action)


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
    context: Context, session: Session, kind: JobVerb, stall: StallRow, hang: Hang, by_click: bool
) -> ActionRow:
    running = session.get_one(RunningRow, stall.running_id)
    return _add(
        context,
        session,
        f"click on stall {stall.id}" if by_click else f"stall {stall.id}",
        kind,
        running,
        hang.verdict,
        stall_id=stall.id,
        by_click=by_click,
        who=f"{running.user} in Slack" if by_click else _CONSENT,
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


def _apply_guards(context: Context, session: Session, action: ActionRow) -> None:
    decision = healing.decide(
        views.verb_of(action),
        inputs.switches(context, session, action),
        inputs.history(context, session, action),
        context.settings.healing,
    )
    if decision.kind == "hold":
        action.kind = "hold"
        action.reason = printable(f"{_CRASH_LOOP} {action.reason}", 1000)
    if decision.withheld:
        progress.close(context, session, action, "withheld", decision.withheld)
