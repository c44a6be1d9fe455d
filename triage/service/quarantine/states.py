"""The states of a quarantine entry, and the table of transitions between them.

This module is the only writer of `QuarantineRow.state`. Other code says what happened, and the
table says which state follows. The drain or the release that a state calls for is added to the
table of actions in the same step. docs/quarantine.md draws the transitions as a diagram.
"""

from typing import Literal

from sqlalchemy.orm import Session

from triage.model.admin_api import ActionKind, QuarantineState
from triage.service import actions
from triage.service.store.tables import ActionRow, QuarantineRow

Trigger = Literal[
    "propose",  # The policy has new grounds, but still does not drain.
    "drain",  # The policy or an admin wants the host drained.
    "drain_done",  # The scheduler shows our drain.
    "other_drain_found",  # The controller found someone else's drain on the host.
    "call_off",  # A guard stops a drain that has not happened, or the host is unknown.
    "withdraw",  # Later evidence has taken away the grounds for a proposal.
    "close",  # An admin releases or dismisses the host.
    "release_done",  # The controller has lifted our drain, or found none to lift.
    "resumed_by_hand",  # Someone put the host back in service through the scheduler.
    "replace",  # The host gets a new entry before its release has been carried out.
]

TRANSITIONS: dict[tuple[QuarantineState, Trigger], QuarantineState] = {
    ("proposed", "propose"): "proposed",
    ("proposed", "drain"): "draining",
    # The drain was called off just as the controller carried it out.
    ("proposed", "drain_done"): "drained",
    ("proposed", "withdraw"): "released",
    ("proposed", "close"): "released",
    ("draining", "drain_done"): "drained",
    ("draining", "other_drain_found"): "held_by_other",
    ("draining", "call_off"): "proposed",
    # The controller may be draining the host at this moment, so it must be told to undo that.
    ("draining", "close"): "releasing",
    ("drained", "close"): "releasing",
    ("drained", "resumed_by_hand"): "released",
    # The other drain was lifted, so ours now applies.
    ("held_by_other", "drain"): "draining",
    ("held_by_other", "call_off"): "proposed",
    # The drain on the host is not ours, so the controller has nothing to undo.
    ("held_by_other", "close"): "released",
    ("releasing", "close"): "releasing",
    ("releasing", "release_done"): "released",
    ("releasing", "replace"): "released",
}

# The states in which we keep a host out of service, or are about to.
HOLDING: tuple[QuarantineState, ...] = ("draining", "drained", "held_by_other")
OPEN: tuple[QuarantineState, ...] = ("proposed", *HOLDING, "releasing")
# The states that wait for the controller, and what each waits for.
AWAITED: dict[QuarantineState, ActionKind] = {"draining": "drain", "releasing": "release"}


class IllegalTransition(Exception):
    """The table has no such transition. That is a bug in the caller."""


def new_row(cluster: str, host: str, at: float) -> QuarantineRow:
    """Make an entry in the first state. The caller fills in its rule and its reason."""
    return QuarantineRow(
        cluster=cluster,
        host=host,
        state="proposed",
        rule="admin",
        reason="",
        created_at=at,
        changed_at=at,
    )


def transition(
    session: Session, row: QuarantineRow, trigger: Trigger, now: float, note: str = ""
) -> None:
    """Move the entry to the state that the table gives. `note` replaces the last state's note."""
    if (row.state, trigger) not in TRANSITIONS:
        raise IllegalTransition(f"an entry that is {row.state} cannot take the trigger {trigger}")
    row.state = TRANSITIONS[row.state, trigger]
    row.note = note
    row.changed_at = now
    row.not_before = 0
    if row.state == "drained":
        row.drained_at = now
    for action in actions.find_open(session, ("drain", "release"), quarantine_id=row.id):
        was_done = trigger == f"{action.kind}_done"
        actions.close(action, "done" if was_done else "left_alone", now, note)
    if row.state in AWAITED:
        awaited_action(session, row, now)
    if row.state not in HOLDING:
        for action in actions.find_open(session, ("burn_in",), quarantine_id=row.id):
            actions.close(action, "left_alone", now, "the host was no longer quarantined")


def awaited_action(session: Session, row: QuarantineRow, now: float) -> ActionRow:
    """Return the entry's open drain or release, and add it if it has none.

    An entry that an earlier release stored has none.
    """
    kind = AWAITED[row.state]
    so_far = actions.find(session, quarantine_id=row.id, kind=kind)
    if so_far and so_far[-1].state in actions.OPEN:
        return so_far[-1]
    key = f"{kind} {len(so_far) + 1} of entry {row.id}"
    on_host = {"cluster": row.cluster, "target": row.host, "quarantine_id": row.id}
    return actions.add(session, now, key, kind=kind, **on_host)
