"""Decide on the faults that a node's agent finds in its kernel log, outside any job's report.

They go through the same rule and guards as a report's faults. They are stored with no attempt. If a
job's report shows one of them later, that attempt adopts it.
"""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.model.node_health import KernelFaults
from triage.model.node_report import HostFacts
from triage.model.policy import NO_ATTEMPT, AttemptRef, HostEvent
from triage.policy import guards, host_events
from triage.service.context import Context
from triage.service.quarantine import apply_policy, entries, policy_inputs
from triage.service.store.tables import AttemptRow, HostEventRow, NodeRow, QuarantineRow

# A broken GPU can log faults for days. Past this many in an hour, a listed host adds one a minute.
_MANY_FAULTS = 100
_FLOOD_INTERVAL_S = 60


def decide(context: Context, session: Session, cluster: str, found: KernelFaults) -> None:
    now = context.clock.now()
    job_id, user = (found.job.job_id, found.job.user) if found.job else ("", "")
    window = AttemptRef(NO_ATTEMPT, job_id, user, now - found.max_age_s, now - found.min_age_s)
    events = apply_policy.new_host_events(
        context, session, cluster, found.node, found.host, window, found.rebooted
    )
    undated = guards.undated_for_too_long(found.max_age_s)
    undated = undated or _before_an_unseen_resume(context, session, cluster, found)
    faults = [
        event._replace(stale=event.stale or undated) for event in events if event.kind == "fault"
    ]
    if faults := _without_flood(session, cluster, found.node, faults, now):
        policy_inputs.add_events(session, cluster, faults)
        apply_policy.decide_on_faults(context, session, cluster, faults)


def unadopted(session: Session, cluster: str, node: str, facts: HostFacts) -> list[HostEventRow]:
    """Return those of a report's faults that the agent sent first, and that no attempt has yet."""
    fingerprints = [host_events.fault_fingerprint(facts.boot_id, fault) for fault in facts.faults]
    if not fingerprints:
        return []
    rows = select(HostEventRow).filter_by(cluster=cluster, host=node, attempt_id=NO_ATTEMPT)
    return list(session.scalars(rows.where(HostEventRow.fingerprint.in_(fingerprints))))


def adopt(session: Session, attempt: AttemptRow, node: str, facts: HostFacts) -> None:
    """Tie the faults that the agent sent first, and their host's entry, to this attempt."""
    events = unadopted(session, attempt.cluster, node, facts)
    if not events:
        return
    for event in events:
        event.attempt_id = attempt.id
        event.job_id = attempt.job_id
        event.user = attempt.user
    entry = entries.open_row(session, attempt.cluster, node)
    if entry is not None and entry.incident_id is None and attempt.notable:
        entry.incident_id = attempt.id


def sign_of_repair(context: Context, session: Session, entry: QuarantineRow) -> str:
    """Say why the faults of an entry that waited behind another's drain may be spent, if they may.

    A node that someone has drained to work on logs faults until it is repaired. So faults from
    outside any job count only while they are recent, and the node has not rebooted.
    """
    faults = policy_inputs.events(
        session,
        entry.cluster,
        HostEventRow.host == entry.host,
        HostEventRow.kind == "fault",
        HostEventRow.seen_at >= entry.created_at,
        HostEventRow.stale == "",
    )
    if (
        entry.rule != "hardware_evidence"
        or not faults
        or any(fault.attempt.job_id for fault in faults)
    ):
        return ""
    now = context.clock.now()
    logged_at = max(fault.attempt.ended_at for fault in faults)
    node = session.get(NodeRow, (entry.cluster, entry.host))
    if node and logged_at < (node.booted_at or 0):
        return "it was rebooted while out of service"
    if node and (node.agent_overdue_at or now) < now:  # It may only just have come up.
        return "it was down while out of service"
    if now - logged_at > guards.STALE_AFTER_S:
        return "it has logged no fault for over an hour"
    return ""


def _before_an_unseen_resume(
    context: Context, session: Session, cluster: str, found: KernelFaults
) -> str:
    """Say if the faults may predate a resume that was noticed late, as after our own outage."""
    closed = select(func.max(QuarantineRow.changed_at)).filter_by(
        cluster=cluster, host=found.node, state="released"
    )
    closed_at = session.scalar(closed.where(QuarantineRow.released_at.is_not(None))) or 0
    is_old = found.min_age_s > apply_policy.TOO_SOON_FOR_A_REPAIR_S
    if is_old and closed_at > context.clock.now() - found.min_age_s:
        return "it may be from before the host was released"
    return ""


def _without_flood(
    session: Session, cluster: str, host: str, faults: list[HostEvent], now: float
) -> list[HostEvent]:
    recent = select(func.count(), func.max(HostEventRow.seen_at)).where(
        HostEventRow.cluster == cluster,
        HostEventRow.host == host,
        HostEventRow.kind == "fault",
        HostEventRow.seen_at > now - 3600,
        HostEventRow.stale == "",
    )
    count, last_seen_at = session.execute(recent).one()
    entry = entries.open_row(session, cluster, host)
    if count < _MANY_FAULTS or entry is None or entry.state == "releasing":
        return faults
    return faults[:1] if now - last_seen_at >= _FLOOD_INTERVAL_S else []
