"""Write the message that tells a job's owner about a stall, and rewrite it as that changes.

Each stall has a message of its own, so that a second one notifies too. Two caps keep a job that
flaps, or a large array, from flooding its owner.
"""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.model.actions.consent import Consent
from triage.model.verdict import Verdict
from triage.policy import healing
from triage.reports.slack.buttons import owner_buttons
from triage.reports.slack.owners import Links, StallNotes, stall_message
from triage.service import actions
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.live import views
from triage.service.notify import opt_outs, outbox
from triage.service.store.tables import RunningRow, StallRow

FOR_A_JOB_IN_A_DAY = 5  # The tasks of an array count as one job.
FOR_A_USER_IN_AN_HOUR = 10


def allowance(context: Context, session: Session, running: RunningRow) -> int:
    """Return how many more stalls of this attempt its owner may be told of now.

    A stall that gets none is not sent, and so does not count towards the caps.
    """
    if opt_outs.stop(context, session, running.user, running.notify):
        return 0
    now = context.clock.now()
    told = (
        select(func.count(StallRow.id))
        .join(RunningRow)
        .where(RunningRow.cluster == running.cluster, RunningRow.user == running.user)
        .where(RunningRow.notify == running.notify)  # Several people may share a namespace.
        .where(StallRow.messages_left > 0)
    )
    same_job = RunningRow.job_id == running.job_id
    array, is_a_task, _ = running.alias.partition("_")
    if is_a_task:
        same_job |= RunningRow.alias.startswith(f"{array}_", autoescape=True)
    of_job = session.scalar(told.where(same_job, StallRow.raised_at > now - DAY_S)) or 0
    of_user = session.scalar(told.where(StallRow.raised_at > now - 3600)) or 0
    return min(FOR_A_JOB_IN_A_DAY - of_job, FOR_A_USER_IN_AN_HOUR - of_user)


def tell_owner(context: Context, session: Session, stall: StallRow) -> None:
    if stall.incident_id is not None:
        return  # The message is the incident's now.
    running = session.get_one(RunningRow, stall.running_id)
    to = outbox.Recipient(running.user, running.notify)
    withheld = None
    if opt_outs.stop(context, session, running.user, running.notify):
        withheld = opt_outs.OPTED_OUT
    elif stall.messages_left <= 0:
        withheld = "not sent: the owner has been told of enough stalls for now"
    verdict = views.verdict_of(stall)
    consent = Consent.parse(running.allows if context.settings.healing.enabled else "")
    notes = StallNotes(
        is_last=stall.messages_left == 1,
        job_has_ended=running.has_ended,
        remedy=healing.remedy(verdict, consent),
        could_consent=context.settings.healing.enabled and not running.allows,
        answer=stall.answer,
    )
    links = Links(context.stall_url(stall.id), context.stall_opt_out_url(stall.id))
    message = stall_message(views.view(context, stall, running), verdict, links, notes)
    if context.has_buttons and (verbs := open_answers(context, session, stall, verdict)):
        message.blocks += owner_buttons(stall.id, verbs)
    key = outbox.stall_key(stall.id)
    outbox.put(session, context.clock.now(), key, message, to, withheld=withheld)


def open_answers(
    context: Context, session: Session, stall: StallRow, verdict: Verdict
) -> list[str]:
    """Return the buttons that the owner may press now."""
    was_acted_on = actions.find(session, actions.HAS_BEGUN, stall_id=stall.id)
    has_ended = session.get_one(RunningRow, stall.running_id).has_ended
    if stall.state != "hanging" or stall.answer or was_acted_on or has_ended:
        return []
    if not context.settings.healing.enabled:
        return ["not_stuck"]
    if healing.would_come_back(verdict):
        return ["cancel", "not_stuck"]
    return ["requeue", "cancel", "not_stuck"]
