"""Check who has pressed a button, and do what it says.

The right comes from the site's settings alone. Whoever can see a message can press its buttons,
and a job can name anyone in `notify`.
"""

from typing import NamedTuple

from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.model.actions.jobs import JobVerb
from triage.model.admin_api import AdminCommand
from triage.reports.slack import buttons
from triage.service.context import Context
from triage.service.healing import stalled_jobs
from triage.service.live import messages as stall_messages
from triage.service.live import stalls
from triage.service.notify.slack_bot import SlackBot
from triage.service.quarantine import admin_commands
from triage.service.quarantine import messages as entry_messages
from triage.service.quarantine.views import entry_view
from triage.service.store.tables import QuarantineRow, RunningRow, StallRow
from triage.util.errors import TriageError

_UNKNOWN = "nccl-triage does not know what this button is about."


class Click(NamedTuple):
    member_id: str
    channel: str
    verb: str
    value: str

    @property
    def subject_id(self) -> int:
        """The id of the stall or the entry that the button is about, or 0."""
        number = self.value.partition(" ")[0]
        return int(number) if number.isdecimal() and len(number) < 10 else 0


def carry_out(context: Context, bot: SlackBot, click: Click) -> str:
    """Return why nothing was done, or an empty string. No transaction waits for Slack."""
    if click.verb in buttons.OWNERS:
        return _as_owner(context, bot, click)
    if click.verb in buttons.ADMINS:
        return _as_admin(context, bot, click)
    return _UNKNOWN


def _as_owner(context: Context, bot: SlackBot, click: Click) -> str:
    with context.database.reading() as session:
        stall = session.get(StallRow, click.subject_id)
        if stall is None:
            return _UNKNOWN
        user = session.get_one(RunningRow, stall.running_id).user
    if not bot.is_account_of(user, click.member_id):
        return f"Only the job's owner, {user}, can press this."
    with context.database.transaction() as session:
        return _answer_stall(context, session, session.get_one(StallRow, stall.id), click.verb)


def _answer_stall(context: Context, session: Session, stall: StallRow, verb: str) -> str:
    hang = Hang.model_validate_json(stall.hang)
    if stall.answer:
        return "This message has been answered already."
    if verb not in stall_messages.open_answers(context, session, stall, hang.verdict):
        return "That no longer applies to this attempt of the job."
    stalled_jobs.call_off_waiting(context, session, stall, "Its owner had answered meanwhile.")
    if verb == "not_stuck":
        stall.answer = verb
        running = session.get_one(RunningRow, stall.running_id)
        running.known_pauses = [*running.known_pauses, hang.place]
        stalls.close(context, session, stall, "resumed")
        return ""
    kind: JobVerb = "requeue" if verb == "requeue" else "cancel"
    if withheld := stalled_jobs.on_click(context, session, stall, kind):
        return withheld  # The buttons stay, for when the guard has lifted.
    stall.answer = verb
    stall_messages.tell_owner(context, session, stall)
    return ""


def _as_admin(context: Context, bot: SlackBot, click: Click) -> str:
    admins = context.settings.slack.admins
    admin = next((name for name in admins if bot.is_member(name, click.member_id)), None)
    if admin is None:
        return "Only the admins in slack.admins can press this."
    try:
        with context.database.transaction() as session:
            return _answer_entry(context, session, click, f"{admin} in Slack")
    except TriageError as error:
        return f"{error}."


def _answer_entry(context: Context, session: Session, click: Click, admin: str) -> str:
    row = session.get(QuarantineRow, click.subject_id)
    if row is None:
        return _UNKNOWN
    if row.state in ("releasing", "released"):
        return f"This entry for {row.host} is closed already."
    if click.value != buttons.value_of(entry_view(row)):
        entry_messages.update(context, session, row)
        return f"The entry for {row.host} has changed since you saw it. Look at it again."
    command = {"verb": click.verb, "hosts": [row.host], "cluster": row.cluster}
    admin_commands.carry_out(context, session, AdminCommand.model_validate(command), admin)
    return ""
