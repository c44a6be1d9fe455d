"""Find, open and update the entries of the quarantine list, and log who changed them.

A host has at most one open entry. The policy, the admins and the scheduler's news all come here.
"""

import logging
from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.admin_api import AuditAction, QuarantineState
from triage.model.policy import HostEvent
from triage.policy.rules import STRENGTH, Decision
from triage.service.context import Context
from triage.service.notify import alarms
from triage.service.quarantine import messages
from triage.service.quarantine.states import HOLDING, OPEN, new_row, transition
from triage.service.store.tables import AttemptRow, AuditRow, QuarantineRow

# Who acted, where it was no admin. No admin's name can pass for these.
POLICY = "the policy"
BURN_IN = "its burn-in"
SOMEONE = "someone, in the scheduler"
_EVIDENCE_KEPT = 10

log = logging.getLogger(__name__)


def open_rows(
    session: Session, cluster: str | None = None, states: Sequence[QuarantineState] = OPEN
) -> list[QuarantineRow]:
    """Return the entries in these states, oldest first, of one cluster or of all."""
    rows = select(QuarantineRow).where(QuarantineRow.state.in_(states))
    if cluster:
        rows = rows.filter_by(cluster=cluster)
    return list(session.scalars(rows.order_by(QuarantineRow.id)))


def open_row(session: Session, cluster: str, host: str) -> QuarantineRow | None:
    rows = select(QuarantineRow).filter_by(cluster=cluster, host=host)
    return session.scalar(rows.where(QuarantineRow.state.in_(OPEN)))


def start_entry(
    context: Context, session: Session, cluster: str, host: str, created_at: float
) -> QuarantineRow:
    """Open an entry for a host that has none, or whose last one is still being released."""
    if releasing := open_row(session, cluster, host):
        transition(session, releasing, "replace", context.clock.now(), "replaced by a new entry")
    row = new_row(cluster, host, created_at)
    session.add(row)
    session.flush()
    return row


def record_decision(context: Context, session: Session, cluster: str, decision: Decision) -> None:
    """Put the policy's decision on the list, and tell the admins if it changes anything."""
    drains = decision.action == "drain"
    row = open_row(session, cluster, decision.host)
    if row is not None and row.state == "releasing" and not drains:
        return  # A proposal must not keep the release from reaching the scheduler.
    if row is None or row.state == "releasing":
        row = start_entry(context, session, cluster, decision.host, decision.evidence[-1].seen_at)
        changes_entry = True
    else:
        changes_entry = row.state == "proposed" and (drains or _has_new_grounds(decision, row))
    _add_evidence(row, decision)
    if changes_entry:
        _apply_decision(context, session, row, decision)


def resumed_by_hand(context: Context, session: Session, row: QuarantineRow, at: float) -> None:
    """Close the entry of a host that someone resumed. The admins hear, in case it was a slip."""
    transition(session, row, "resumed_by_hand", context.clock.now(), "resumed by hand")
    row.released_at = at
    audit(context, session, SOMEONE, "resume", row, "")
    messages.update(context, session, row)
    alarms.host_resumed(context, session, row)


def close(context: Context, session: Session, row: QuarantineRow, note: str) -> None:
    """Release the entry's host. The evidence against it so far is spent."""
    now = context.clock.now()
    transition(session, row, "close", now, note)
    row.released_at = now


def audit(
    context: Context,
    session: Session,
    who: str,
    what: AuditAction,
    row: QuarantineRow | None,
    note: str,
) -> None:
    """Add a line to the audit log. Without an entry, it is about the pause switch."""
    cluster, host = (row.cluster, row.host) if row else ("", "")
    fields = {"who": who, "what": what, "cluster": cluster, "host": host, "note": note}
    log.info("%(who)s: %(what)s %(host)s", fields)
    session.add(AuditRow(at=context.clock.now(), quarantine_id=row.id if row else None, **fields))


def _apply_decision(
    context: Context, session: Session, row: QuarantineRow, decision: Decision
) -> None:
    now = context.clock.now()
    row.rule = decision.rule
    row.reason = decision.reason
    row.guard = decision.guard
    attempt = session.get(AttemptRow, decision.evidence[-1].attempt.attempt_id)
    row.incident_id = attempt.id if attempt and attempt.notable else None
    is_automatic = decision.action == "drain" or decision.guard == "observe"
    row.decided_at = now if is_automatic else None
    transition(session, row, decision.action, now, decision.note)
    why = "; ".join(filter(None, [f"{row.rule}: {row.reason}", decision.note]))
    audit(context, session, POLICY, decision.action, row, why)
    if decision.action == "drain":
        row.review = None  # A confirmation in observe mode only kept score, and lifts no guard.
        messages.write(context, session, row)
    else:
        messages.propose(context, session, row)


def _has_new_grounds(decision: Decision, row: QuarantineRow) -> bool:
    """Return whether a proposal rests on a stronger rule or a new guard than the entry does."""
    if row.rule == "admin" or row.automatic:
        return False
    if decision.rule == row.rule:
        return decision.guard not in (None, "stale", row.guard)
    return STRENGTH.index(decision.rule) > STRENGTH.index(row.rule)


def _add_evidence(row: QuarantineRow, decision: Decision) -> None:
    """Add the decision's evidence to the entry. What got a host drained stays in front."""
    new = [_evidence_line(event) for event in decision.evidence]
    older = [line for line in row.evidence if line not in new]
    ordered = older + new if row.state in HOLDING else new + older
    row.evidence = ordered[:_EVIDENCE_KEPT]


def _evidence_line(event: HostEvent) -> str:
    attempt = event.attempt
    return f"Job {attempt.job_id} of {attempt.user}: {event.text}" if attempt.job_id else event.text
