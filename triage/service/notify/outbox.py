"""The outbox: Slack messages that are stored first, and sent afterwards with retries.

A message is written in the same transaction as the decision that it tells of, so a crash cannot
lose one. Its back-off is stored with it too, and survives a restart.
"""

import logging
from collections.abc import Callable
from typing import NamedTuple, Protocol

from sqlalchemy import func, select, update
from sqlalchemy.orm import Session

from triage.reports.slack.message import Message
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.notify import opt_outs
from triage.service.store.tables import AttemptRow, MessageRow

FAILURES_SHOWN_S = 7 * DAY_S
RETRIED_FOR_DAYS = 3
_LONGEST_PAUSE_S = 300

log = logging.getLogger(__name__)


class Recipient(NamedTuple):
    user: str | None  # None for the admins.
    notify: str = ""  # Whom the job asked us to tell, in place of its user.
    opted_out: frozenset[str] = frozenset()  # The users whom it must not reach.


class Posted(NamedTuple):
    """Where a message is in Slack.

    The table `messages` stores it as a JSON array, so the order of its fields must never change.
    """

    channel: str
    ts: str
    private: bool = False  # Only the job's own user can see it.


class TryLater(Exception):
    """The message was not sent, but may be later. `after_s` is the pause that Slack asked for."""

    def __init__(self, why: str, after_s: float = 0) -> None:
        super().__init__(why)
        self.after_s = after_s


class Undeliverable(Exception):
    """Trying again would not help, until someone mends the cause."""


class Unwanted(Exception):
    """Everyone whom the message could go to has opted out. That is no failure."""


class Messenger(Protocol):
    """A way to reach Slack. Its methods raise TryLater, Undeliverable or Unwanted."""

    has_threads: bool  # Whether it can make threads and edit messages.

    def post(self, to: Recipient, message: Message, thread: Posted | None) -> Posted: ...

    def edit(self, posted: Posted, message: Message) -> None: ...


ADMINS = Recipient(None)
_Result = Posted | TryLater | Undeliverable | Unwanted


def incident_key(attempt: AttemptRow) -> str:
    """Return the key of an incident's message. One that ended in a stall takes over the stall's."""
    return attempt.message_key or f"incident {attempt.id}"


def stall_key(stall_id: int) -> str:
    return f"stall {stall_id}"


def put(
    session: Session,
    now: float,
    key: str,
    message: Message,
    to: Recipient = ADMINS,
    parent: str | None = None,
    withheld: str | None = None,
    is_urgent: bool = False,
) -> None:
    """Queue a message. A later message under the same key edits it.

    `parent` is the key of the message whose thread it joins. With `withheld`, the message is stored
    but not sent, and that text says why. One that `is_urgent` reaches its job's user even after
    an opt-out.
    """
    body = message.model_dump(by_alias=True)
    row = session.get(MessageRow, key)
    if row is None:
        row = MessageRow(key=key, parent=parent, created_at=now, body={})
        session.add(row)
    elif _was_withheld(row):
        return  # It would be old news by now.
    if withheld and row.posted is None:
        row.status = withheld
        row.due_at = None
        row.failing = False
    elif row.body != body:
        row.due_at = row.due_at or now
    row.user = to.user
    row.notify = to.notify
    row.is_urgent = is_urgent
    row.body = body


def thread_of(session: Session, key: str) -> str:
    """Return the key of the first message of the thread that this message is in, or would start."""
    row = session.get(MessageRow, key)
    return row.parent if row and row.parent else key


def is_withheld(session: Session, key: str) -> bool:
    row = session.get(MessageRow, key)
    return row is None or _was_withheld(row)


def status_of(session: Session, key: str) -> str:
    row = session.get(MessageRow, key)
    return row.status if row else "no longer recorded"


def count_waiting(session: Session) -> int:
    return session.scalar(select(func.count()).where(MessageRow.due_at.is_not(None))) or 0


def send_again(session: Session, now: float) -> None:
    """Make the recent messages that failed due again. An admin asks for this once it is mended."""
    is_recent = MessageRow.created_at > now - FAILURES_SHOWN_S
    session.execute(update(MessageRow).where(MessageRow.failing, is_recent).values(due_at=now))


def send_due(
    context: Context, messenger: Messenger, is_leader: Callable[[], bool] = lambda: True
) -> None:
    """Send the messages that are due, oldest first, for as long as this replica is the leader.

    No transaction is open while Slack is being called.
    """
    with context.database.reading() as session:
        due = select(MessageRow.key).where(MessageRow.due_at <= context.clock.now())
        keys = session.scalars(due.order_by(MessageRow.created_at)).all()
    for key in keys:
        if not is_leader():
            return
        with context.database.reading() as session:
            row = session.get_one(MessageRow, key)
            parent = session.get(MessageRow, row.parent) if row.parent else None
            to = _recipient(context, session, row)
        waits_for_thread = parent and parent.posted is None and parent.due_at is not None
        if row.due_at is None or waits_for_thread:
            continue
        result: _Result
        try:
            result = _send(messenger, to, row, parent)
        except Unwanted as error:
            result = error
        except (TryLater, Undeliverable) as error:
            log.warning("the message about %s was not sent: %s", key, error)
            result = error
        with context.database.transaction() as session:
            _record_result(session.get_one(MessageRow, key), row, result, context.clock.now())
        if isinstance(result, TryLater):
            return  # The rest would meet the same outage or rate limit.


def _recipient(context: Context, session: Session, row: MessageRow) -> Recipient:
    if row.user is None:
        return ADMINS
    opted_out = opt_outs.users(context, session)
    if row.is_urgent:
        opted_out.discard(row.user)
    return Recipient(row.user, row.notify, frozenset(opted_out))


def _send(
    messenger: Messenger, to: Recipient, row: MessageRow, parent: MessageRow | None
) -> Posted:
    """Post the message, or edit it if it has been posted before. Return where it is."""
    message = Message.model_validate(row.body)
    if not messenger.has_threads:
        # With no edits and no threads, a message that says nothing new would only be noise.
        earlier = row if row.posted else parent
        if earlier and earlier.posted and earlier.posted_dedup_key == message.dedup_key:
            return Posted(*earlier.posted)
        return messenger.post(to, message, None)
    if row.posted:
        messenger.edit(Posted(*row.posted), message)
        return Posted(*row.posted)
    thread = None
    if parent and parent.posted and parent.notify == row.notify:
        thread = Posted(*parent.posted)
    return messenger.post(to, message, thread)


def _was_withheld(row: MessageRow) -> bool:
    return row.due_at is None and row.posted is None and not row.failing


def _record_result(row: MessageRow, sent: MessageRow, result: _Result, now: float) -> None:
    """Store what came of sending. `sent` is the row as it was then, and may have changed since."""
    row.failing = not isinstance(result, Posted | Unwanted)
    row.retried_since = row.retried_since or now
    if isinstance(result, TryLater) and now - row.retried_since < RETRIED_FOR_DAYS * DAY_S:
        backoff_s = min(2 ** min(row.tries, 10), _LONGEST_PAUSE_S)
        row.status = f"will retry: {result}"
        row.due_at = now + max(result.after_s, backoff_s)
        row.tries += 1
        return
    row.tries = 0
    row.retried_since = None
    if isinstance(result, Posted):
        row.status = "sent"
        row.posted = list(result)
        row.posted_dedup_key = Message.model_validate(sent.body).dedup_key
    elif isinstance(result, Unwanted):
        row.status = opt_outs.OPTED_OUT
    elif isinstance(result, TryLater):
        row.status = f"not sent in {RETRIED_FOR_DAYS} days: {result}"
    else:
        row.status = f"not sent: {result}"
    if row.body == sent.body:  # An edit that was made meanwhile stays due.
        row.due_at = None
