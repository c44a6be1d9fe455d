"""Decide on a job that still hangs, once its stall is confirmed or its owner has clicked."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.model.actions.consent import Consent
from triage.model.actions.jobs import JobVerb
from triage.policy import healing
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import decisions, inputs, progress
from triage.service.store.tables import ActionRow, RunningRow, StallRow

_TRIES = 3  # On one stall. Each is a message to the owner.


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
        decisions.apply_guards(
            context, session, _add_for_stall(context, session, key, kind, stall, hang)
        )


def _is_worth_another_try(context: Context, session: Session, so_far: list[ActionRow]) -> bool:
    """Return whether a stall whose actions were not carried out should get another.

    A guard may have lifted, or a controller come back. What the scheduler refused stays so.
    """
    last = so_far[-1]
    if len(so_far) >= _TRIES or last.state == "left_alone":
        return False
    return not decisions.decision_on(context, session, last).withheld


def _is_being_acted_on(session: Session, running: RunningRow) -> bool:
    its_stalls = select(StallRow.id).filter_by(running_id=running.id)
    return bool(actions.find(session, actions.IS_CARRIED_OUT, ActionRow.stall_id.in_(its_stalls)))


def _add_for_stall(
    context: Context, session: Session, key: str, kind: JobVerb, stall: StallRow, hang: Hang
) -> ActionRow:
    running = session.get_one(RunningRow, stall.running_id)
    return decisions.add(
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
