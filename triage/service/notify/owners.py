"""Write the message that tells a job's owner about an incident.

The incidents of one crash loop or job array share a thread. An owner who opted out gets nothing.
"""

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from triage.model.admin_api import IncidentSummary
from triage.model.verdict import Verdict
from triage.reports.slack.message import Message
from triage.reports.slack.owners import Links, owner_message
from triage.service import actions
from triage.service.context import Context
from triage.service.notify import opt_outs, outbox
from triage.service.store.tables import AttemptRow, MessageRow, StallRow

# After this many replies in a thread, an incident that says nothing new is only counted.
REPLIES_POSTED = 10


def tell_owner(context: Context, session: Session, attempt: AttemptRow) -> None:
    """Write or rewrite an incident's message, and the count in its thread's first message."""
    assert attempt.loop_id is not None
    first = session.get_one(AttemptRow, attempt.loop_id)
    if attempt is not first:
        _write_reply(context, session, attempt, first)
    repeats = _count_replies(session, first.id)
    # An incident that took over a stall's message was posted before its thread was known.
    in_thread = _count_replies(session, first.id, AttemptRow.message_key.is_(None))
    message = _message(context, session, first, repeats, has_thread=in_thread > 0)
    _put(context, session, first, message)


def _write_reply(
    context: Context, session: Session, attempt: AttemptRow, first: AttemptRow
) -> None:
    message = _message(context, session, attempt)
    thread_is_long = _count_replies(session, first.id, AttemptRow.id <= attempt.id) > REPLIES_POSTED
    withheld = None
    if thread_is_long and _thread_has_said(session, first, attempt, message):
        withheld = f"counted in the message about incident {first.id}"
    _put(context, session, attempt, message, outbox.incident_key(first), withheld)


def _message(
    context: Context,
    session: Session,
    attempt: AttemptRow,
    repeats: int = 0,
    has_thread: bool = False,
) -> Message:
    assert attempt.verdict is not None
    stall = session.get(StallRow, attempt.stall_id) if attempt.stall_id else None
    ours = actions.find(session, actions.IS_CARRIED_OUT, incident_id=attempt.id)
    return owner_message(
        IncidentSummary.model_validate(attempt, from_attributes=True),
        Verdict.model_validate_json(attempt.verdict),
        Links(context.report_url(attempt.id), context.opt_out_url(attempt.id)),
        repeats,
        has_thread,
        stall.answer if stall else None,
        is_requeued=any(action.kind == "requeue" for action in ours),
    )


def _put(
    context: Context,
    session: Session,
    attempt: AttemptRow,
    message: Message,
    parent: str | None = None,
    withheld: str | None = None,
) -> None:
    to = outbox.Recipient(attempt.user, attempt.notify)
    if opt_outs.stop(context, session, attempt.user, attempt.notify):
        withheld = opt_outs.OPTED_OUT
    key = outbox.incident_key(attempt)
    outbox.put(session, context.clock.now(), key, message, to, parent, withheld)


def _count_replies(session: Session, first_id: int, *conditions: ColumnElement[bool]) -> int:
    """Count the incidents that followed the first one of a crash loop."""
    replies = select(func.count()).where(AttemptRow.loop_id == first_id, AttemptRow.id != first_id)
    return session.scalar(replies.where(*conditions)) or 0


def _thread_has_said(
    session: Session, first: AttemptRow, attempt: AttemptRow, message: Message
) -> bool:
    """Return whether another message in the thread has the same title and suspect hosts."""
    first_key = outbox.incident_key(first)
    bodies = select(MessageRow.body).where(
        (MessageRow.key == first_key) | (MessageRow.parent == first_key),
        MessageRow.key != outbox.incident_key(attempt),
        MessageRow.due_at.is_not(None) | MessageRow.posted.is_not(None),
    )
    others = map(Message.model_validate, session.scalars(bodies))
    return any(other.dedup_key == message.dedup_key for other in others)
