"""The table of actions: all that the service wants a controller to do. Its states change only here.

An action is added in the transaction of the decision that calls for it. Its key names that
decision, so no decision gets two.

| state | means | it can become |
|-|-|-|
| waiting | It is decided, and no controller has been cleared to act. | any other |
| begun | A controller was cleared to act, and may have. | any but `waiting` |
| done | It was carried out. For a burn-in, there is a report. | nothing |
| left_alone | Its target had changed, or cannot take it. | nothing |
| withheld | A guard stopped it. It shows what would have been done. | nothing |
| failed | No controller carried it out in time. | nothing |
"""

import logging
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from triage.model.admin_api import ActionKind, ActionState
from triage.service.store.tables import ActionRow

OPEN: tuple[ActionState, ...] = ("waiting", "begun")
IS_CARRIED_OUT = ActionRow.state.in_((*OPEN, "done"))  # Or is about to be.
HAS_BEGUN = ActionRow.state.in_(("begun", "done"))
ON_JOBS: tuple[ActionKind, ...] = ("requeue", "hold", "cancel")

log = logging.getLogger(__name__)


def add(session: Session, now: float, key: str, **fields: Any) -> ActionRow:
    row = ActionRow(key=key, state="waiting", created_at=now, changed_at=now, **fields)
    session.add(row)
    session.flush()
    return row


def find(session: Session, *conditions: ColumnElement[bool], **columns: object) -> list[ActionRow]:
    """Return the actions that meet the conditions and have these values, oldest first."""
    rows = select(ActionRow).where(*conditions).filter_by(**columns)
    return list(session.scalars(rows.order_by(ActionRow.id)))


def find_open(session: Session, kinds: Sequence[ActionKind], **columns: object) -> list[ActionRow]:
    return find(session, ActionRow.state.in_(OPEN), ActionRow.kind.in_(kinds), **columns)


def begin(row: ActionRow, now: float) -> None:
    """Note that a controller is cleared to act. One that got no further may ask again."""
    assert row.state in OPEN
    row.state = "begun"
    row.begun_at = row.begun_at or now
    row.changed_at = now


def close(row: ActionRow, state: ActionState, now: float, detail: str = "") -> None:
    assert row.state in OPEN and state not in OPEN
    row.state = state
    row.detail = detail
    row.changed_at = now
    fields = {"action": row.id, "kind": row.kind, "target": row.target, "state": state}
    log.info("action %(action)d, %(kind)s %(target)s: %(state)s", fields)
