"""The buttons of a message. service/buttons takes the clicks.

A button's `action_id` is its verb. Its value names only what it is about, and gives no right.
"""

from triage.model.admin_api import Quarantine
from triage.reports.slack.message import Block, plain

OWNERS = {"requeue": "Requeue", "cancel": "Cancel", "not_stuck": "It is not stuck"}
ADMINS = {"confirm": "Confirm", "dismiss": "Dismiss", "test": "Test", "release": "Release"}
_LABELS = OWNERS | ADMINS
# Slack asks these before it sends the click.
_QUESTIONS = {
    "requeue": "End this attempt, and start the job again? Work since its last checkpoint is lost.",
    "cancel": "End this job for good?",
    "dismiss": "Call this false, and leave the host in service or return it?",
    "release": "Return this host to service?",
}


def owner_buttons(stall_id: int, verbs: list[str]) -> list[Block]:
    return _row(verbs, str(stall_id))


def admin_buttons(entry: Quarantine) -> list[Block]:
    """Return the buttons that fit the entry's state. They act only on the entry as it is now."""
    if entry.state in ("releasing", "released"):
        return []
    verbs = ["dismiss"] if entry.review == "confirmed" else ["confirm", "dismiss"]
    is_being_tested = entry.burn_in is not None and not entry.burn_in.is_over
    if entry.state in ("draining", "drained") and not is_being_tested:
        verbs.append("test")
    if entry.state != "proposed":
        verbs.append("release")
    return _row(verbs, value_of(entry))


def value_of(entry: Quarantine) -> str:
    """Name an entry as it is now. New evidence and each admin's answer change the name."""
    return f"{entry.id} {entry.version}"


def who_pressed(user: str, verb: str) -> str:
    return f'{user} pressed "{_LABELS[verb]}".'


def _row(verbs: list[str], value: str) -> list[Block]:
    return [{"type": "actions", "elements": [_button(verb, value) for verb in verbs]}]


def _button(verb: str, value: str) -> Block:
    label = plain(_LABELS[verb])
    button: Block = {"type": "button", "action_id": verb, "value": value, "text": label}
    if question := _QUESTIONS.get(verb):
        button["confirm"] = {
            "title": label,
            "text": plain(question),
            "confirm": plain("Yes"),
            "deny": plain("No"),
        }
    return button
