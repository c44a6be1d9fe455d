"""Decide on an attempt that has ended: one that we have stopped, or one that a machine killed."""

from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.diagnosis.live.own_exception import own_exception
from triage.model.actions.consent import Consent
from triage.model.actions.jobs import HAS_ENDED
from triage.model.evidence import Evidence
from triage.model.verdict import Verdict
from triage.policy import healing
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import decisions
from triage.service.healing.stalled_jobs import call_off_waiting
from triage.service.live import identity
from triage.service.notify import owners
from triage.service.store.tables import ActionRow, AttemptRow, RunningRow, StallRow
from triage.util.text import printable

# By then the job's owner may have submitted it again, and Slurm has forgotten it.
REQUEUED_WITHIN_S = 600
_WOULD_COME_BACK = "What it left shows a fault that would only come back."


def on_incident(
    context: Context, session: Session, row: AttemptRow, verdict: Verdict, evidence: Evidence
) -> None:
    """Follow up on an action that ended this attempt, or requeue a job that a machine killed."""
    if stall := session.get(StallRow, row.stall_id) if row.stall_id else None:
        call_off_waiting(context, session, stall, HAS_ENDED.detail)
    if action := _action_on(session, row):
        _follow_up(session, action, row, verdict, evidence)
        owners.tell_owner(context, session, row)
        return
    key = f"incident {row.id}"
    was_ended_on_purpose = _completed_or_was_cancelled(evidence) or (
        stall and stall.answer == "cancel"
    )
    is_recent = context.clock.now() - row.ended_at < REQUEUED_WITHIN_S
    is_allowed = context.settings.healing.enabled and Consent.parse(row.allows).requeue
    is_wanted = healing.died_of_the_machine(verdict) and is_recent and not was_ended_on_purpose
    if is_allowed and is_wanted and not actions.find(session, key=key):
        fields = {"incident_id": row.id, "hosts": row.nodes or []}
        action = decisions.add(context, session, key, "requeue", row, verdict, **fields)
        decisions.apply_guards(context, session, action)
        owners.tell_owner(context, session, row)


def _completed_or_was_cancelled(evidence: Evidence) -> bool:
    """Ask the scheduler's events, and then the job's log, where alone Slurm tells of a cancel."""
    if any(event.kind in ("cancelled", "completed") for event in evidence.scheduler.events):
        return True
    return any(line.kind == "cancelled" for line in evidence.lines)


def _follow_up(
    session: Session, action: ActionRow, row: AttemptRow, verdict: Verdict, evidence: Evidence
) -> None:
    """Tell an action that the attempt's evidence is saved, and what that has shown."""
    action.incident_id = row.id
    if action.state != "begun" or action.stall_id is None:
        return
    action.suspect_hosts = verdict.suspect_hosts
    live = Hang.model_validate_json(session.get_one(StallRow, action.stall_id).hang).verdict
    if action.kind == "requeue" and (fault := _fault_in_the_job(live, verdict, evidence)):
        wants_cancel = Consent.parse(row.allows).cancel and not action.by_click
        action.kind = "cancel" if wants_cancel else "hold"
        action.reason = printable(f"{_WOULD_COME_BACK} {fault}", 1000)


def _fault_in_the_job(live: Verdict, final: Verdict, evidence: Evidence) -> str:
    """Describe what shows, now that the job is stopped, that running it again would not help."""
    if healing.died_of_the_machine(final):
        return ""
    if line := own_exception(live, evidence.lines):
        return f"Rank {line.rank} had raised {line.text}"
    # Any other death in the final verdict may be the work of our own signal.
    is_not_our_doing = live.cause == "rank_died" or final.cause == "misconfiguration"
    return final.summary if is_not_our_doing and healing.would_come_back(final) else ""


def _action_on(session: Session, ended: AttemptRow) -> ActionRow | None:
    """Return the action that is carried out on an attempt that has ended, if there is one.

    One that was decided while the attempt ran knows only its stall, until `_follow_up` has run.
    """
    on_jobs = ActionRow.kind.in_(actions.ON_JOBS)
    of_job = {"cluster": ended.cluster, "target": ended.job_id}
    for action in actions.find(session, actions.IS_CARRIED_OUT, on_jobs, **of_job):
        if action.incident_id == ended.id:
            return action
        if action.incident_id is None and (stall := session.get(StallRow, action.stall_id)):
            running = session.get_one(RunningRow, stall.running_id)
            if identity.is_end_of(ended, running, running.taken_at):
                return action
    return None
