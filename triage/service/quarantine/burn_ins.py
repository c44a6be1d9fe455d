"""The burn-ins of quarantined hosts: ask for one, hand it to the controller, and take its report.

A pass releases the host only where the site has chosen so.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.actions.burn_in import BurnInOrder, BurnInReport
from triage.model.policy import NO_ATTEMPT
from triage.policy.host_events import LINK_FLAP
from triage.reports.labels import age
from triage.service import actions
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.notify import alarms
from triage.service.quarantine import entries, messages, policy_inputs
from triage.service.store.tables import ActionRow, HostEventRow, QuarantineRow
from triage.util.errors import TriageError
from triage.util.text import printable

# A burn-in that has begun may yet wait this long for a reboot, or for its pod to start.
START_LIMIT_S = 3600


def ask_for(context: Context, session: Session, row: QuarantineRow, admin: str) -> None:
    """Add a burn-in of the entry's host, unless it has one that is still open.

    Raises TriageError unless the host is ours to test.
    """
    if context.settings.policy.mode != "enforce":
        raise TriageError("policy.mode is observe, so no host is tested")
    if row.state == "held_by_other":
        raise TriageError(f"someone else has taken {row.host} out of service, and may be at work")
    if row.state not in ("draining", "drained"):
        raise TriageError(f"{row.host} is {row.state}, and only a quarantined host is tested")
    if row.last_burn_in and row.last_burn_in.state in actions.OPEN:
        return
    number = len(actions.find(session, quarantine_id=row.id, kind="burn_in")) + 1
    row.last_burn_in = actions.add(
        session,
        context.clock.now(),
        key=f"burn-in {number} of entry {row.id}",
        kind="burn_in",
        cluster=row.cluster,
        target=row.host,
        quarantine_id=row.id,
        who=admin,
    )


def orders(context: Context, session: Session, cluster: str) -> list[BurnInOrder]:
    """List the open burn-ins whose hosts have been drained."""
    return [
        BurnInOrder(
            id=action.id,
            host=action.target,
            has_begun=action.state == "begun",
            reboot_first=context.settings.burn_in.reboot_first,
        )
        for action in actions.find_open(session, ("burn_in",), cluster=cluster)
        if _entry_of(session, action).state == "drained"
    ]


def begin(context: Context, session: Session, action: ActionRow) -> None:
    actions.begin(action, context.clock.now())
    messages.update(context, session, _entry_of(session, action))


def finish(context: Context, session: Session, action: ActionRow, report: BurnInReport) -> None:
    """Store the report, tell the admins, and release the host if that is called for."""
    row = _entry_of(session, action)
    if report.outcome != "failed" and (fault := _fault_during(session, action)):
        report.outcome = "failed"
        report.summary = f"the kernel logged {fault} during the tests"
    summary = printable(report.summary, 500)
    if report.outcome == "passed" and context.settings.burn_in.release_on_pass:
        if why := _why_a_person_must_release(context, session, row):
            summary += f"; it waits for a person, since {why}"
        else:
            row.released_by_burn_in = True
    action.outcome = report.outcome
    action.report = report.model_dump_json()
    actions.close(action, "done", context.clock.now(), summary)
    if row.released_by_burn_in:
        entries.close(context, session, row, "released after it passed a burn-in")
        entries.audit(context, session, entries.BURN_IN, "release", row, summary)
    messages.update(context, session, row)
    alarms.burn_in_ended(context, session, row, action)


def give_up_on_overdue(context: Context) -> None:
    """Close the burn-ins that no controller has brought to an end in time."""
    settings = context.settings.burn_in
    now = context.clock.now()
    with context.database.transaction() as session:
        for action in actions.find_open(session, ("burn_in",)):
            if action.begun_at is None:
                overdue_at = action.created_at + settings.wait_for_jobs_s
                why = "its jobs had not ended, or no controller took it up,"
            else:
                overdue_at = action.begun_at + settings.time_limit_s + START_LIMIT_S
                why = "it had given no report"
            if now > overdue_at:
                why += f" after {age(now - action.created_at)}"
                finish(context, session, action, BurnInReport.could_not_test(why))


def _entry_of(session: Session, action: ActionRow) -> QuarantineRow:
    return session.get_one(QuarantineRow, action.quarantine_id)


def _fault_during(session: Session, action: ActionRow) -> str:
    """Return the code of a fault that the host's agent has reported since the burn-in began."""
    if action.begun_at is None:
        return ""
    faults = policy_inputs.events(
        session,
        action.cluster,
        HostEventRow.host == action.target,
        HostEventRow.kind == "fault",
        HostEventRow.attempt_id == NO_ATTEMPT,  # The last job's report may come late.
        HostEventRow.ended_at >= action.begun_at,
        HostEventRow.stale == "",
    )
    return faults[0].code if faults else ""


def _why_a_person_must_release(context: Context, session: Session, row: QuarantineRow) -> str:
    if policy_inputs.is_paused(session) or context.settings.policy.mode != "enforce":
        return "automatic actions are paused"
    link_trouble = policy_inputs.events(
        session,
        row.cluster,
        HostEventRow.host == row.host,
        HostEventRow.code.in_((LINK_FLAP, "network_fault")),
        HostEventRow.seen_at > row.created_at - context.settings.policy.strike_window_s,
    )
    if link_trouble:
        return "its links have had trouble, and a test on one host does not load those"
    probation_s = context.settings.burn_in.probation_days * DAY_S
    released_lately = select(QuarantineRow.id).where(
        QuarantineRow.cluster == row.cluster,
        QuarantineRow.host == row.host,
        QuarantineRow.released_by_burn_in.is_(True),
        QuarantineRow.released_at > row.created_at - probation_s,
    )
    if session.scalar(released_lately.limit(1)) is not None:
        return "it was quarantined again soon after it last passed"
    return ""
