"""Keep the quarantine list and the scheduler in step, through the cluster's controller.

The controller asks for pending actions, reports what came of each, and lists the nodes' states.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.scheduler import REASON_PREFIX, Action, NodeState, Outcome
from triage.policy import guards
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.notify import alarms
from triage.service.quarantine import apply_policy, entries, kernel_faults, messages, policy_inputs
from triage.service.quarantine.states import awaited_action, transition
from triage.service.store.tables import ActionRow, ClusterRow, QuarantineRow

_RETRY_S = 5


def pending_actions(context: Context, session: Session, cluster: str) -> list[Action]:
    """Return the drains and releases that the controller should carry out now.

    This also writes: a waiting drain that a guard now holds is called off first.
    """
    for row in entries.open_rows(session, cluster, ["draining"]):
        _call_off_if_held(context, session, row)
    now = context.clock.now()
    waiting = entries.open_rows(session, cluster, ["draining", "releasing"])
    due = [row for row in waiting if row.not_before <= now]
    return [_for_controller(awaited_action(session, row, now), row) for row in due]


def apply_outcome(context: Context, session: Session, cluster: str, outcome: Outcome) -> None:
    """Update an entry with what came of its action, unless the entry has moved on since."""
    now = context.clock.now()
    is_drain = outcome.action.kind == "drain"
    expected_state = "draining" if is_drain else "releasing"
    row = session.get(QuarantineRow, outcome.action.quarantine_id)
    if row is None or row.cluster != cluster or row.state != expected_state:
        return
    if outcome.result == "failed":
        row.note = f"will retry: {outcome.detail}"
        row.not_before = now + _RETRY_S
    elif is_drain:
        _finish_drain(session, row, outcome, now)
    else:
        _finish_release(session, row, outcome, now)
        if outcome.result == "held_by_other":
            alarms.host_is_still_out(context, session, row, outcome.detail)
    messages.update(context, session, row)


def follow_scheduler(
    context: Context, session: Session, cluster: str, nodes: list[NodeState]
) -> None:
    """Store the cluster's nodes, and react to what others have done to our listed hosts."""
    now = context.clock.now()
    before = session.get(ClusterRow, cluster)
    last_heard_at = before.heard_at if before else 0
    had_jobs = (before.with_jobs if before else None) or {}
    listing = ClusterRow(
        name=cluster,
        partitions={node.name: node.partitions for node in nodes},
        with_jobs={node.name: had_jobs.get(node.name, now) for node in nodes if node.has_jobs},
        out_of_service=[node.name for node in nodes if not node.in_service],
        heard_at=now,
    )
    session.merge(listing)
    by_name = {node.name: node for node in nodes}
    _note_gpus(session, cluster, by_name)
    for row in entries.open_rows(session, cluster):
        node = by_name.get(row.host)
        if node is None:
            continue
        if row.state == "drained" and node.in_service:
            # A waiting job starts at once, and its faults must count as new. So the resume is dated
            # to when the host was last seen drained.
            entries.resumed_by_hand(context, session, row, max(last_heard_at, row.changed_at))
            apply_policy.decide_faults_since_resume(context, session, row)
        elif row.state == "held_by_other" and node.in_service:
            _take_over(context, session, row)
        elif row.state == "proposed" and node.drained_by_us:
            transition(session, row, "drain_done", now)
            row.guard = None
            row.decided_at = now
        elif row.state == "drained" and node.redrained not in ("", row.note):
            row.note = node.redrained
            entries.audit(context, session, entries.POLICY, "drain", row, row.note)
            alarms.host_redrained(context, session, row)


def _note_gpus(session: Session, cluster: str, nodes: dict[str, NodeState]) -> None:
    """Give each entry its host's number of GPUs, once. The host may later leave the cluster."""
    uncounted = select(QuarantineRow.id, QuarantineRow.host).filter_by(cluster=cluster, gpus=None)
    for entry_id, host in session.execute(uncounted).all():
        if host in nodes and nodes[host].gpus:
            session.get_one(QuarantineRow, entry_id).gpus = nodes[host].gpus


def _for_controller(action: ActionRow, row: QuarantineRow) -> Action:
    reason = f"{REASON_PREFIX} {row.reason}"
    if row.incident_id:
        reason += f" (incident {row.incident_id})"
    return Action(
        quarantine_id=row.id,
        kind="drain" if action.kind == "drain" else "release",
        host=action.target,
        reason=reason,
    )


def _finish_drain(session: Session, row: QuarantineRow, outcome: Outcome, now: float) -> None:
    if outcome.result == "unknown_host":
        transition(session, row, "call_off", now, "the scheduler does not know this host")
        row.decided_at = None
    elif outcome.result == "held_by_other":
        transition(
            session, row, "other_drain_found", now, f"already out of service for: {outcome.detail}"
        )
    else:
        transition(session, row, "drain_done", now)


def _finish_release(session: Session, row: QuarantineRow, outcome: Outcome, now: float) -> None:
    if outcome.result == "held_by_other":
        note = f"released, but still out of service for: {outcome.detail}"
    elif row.not_before:  # An earlier try failed, and the note still says so.
        note = ""
    else:
        note = row.note
    transition(session, row, "release_done", now, note)


def _take_over(context: Context, session: Session, row: QuarantineRow) -> None:
    """Apply our drain, now that someone else's is lifted.

    A host that was probably repaired meanwhile is only proposed, unless an admin confirmed ours.
    """
    if row.review != "confirmed" and (sign := _sign_of_repair(context, session, row)):
        hold = guards.Hold("stale", f"{sign}, and may have been repaired")
        _call_off(context, session, row, hold)
        return
    transition(session, row, "drain", context.clock.now())
    why = "someone else's drain was lifted, so ours applies"
    entries.audit(context, session, entries.POLICY, "drain", row, why)
    alarms.host_taken_over(context, session, row)


def _sign_of_repair(context: Context, session: Session, row: QuarantineRow) -> str:
    days = (context.clock.now() - row.changed_at) / DAY_S
    if days > context.settings.policy.strike_days:
        return f"it was out of service for {days:.0f} days"
    return kernel_faults.sign_of_repair(context, session, row)


def _call_off_if_held(context: Context, session: Session, row: QuarantineRow) -> None:
    """Check a waiting drain against the guards again. An admin's own drain passes them."""
    policy = context.settings.policy
    if row.review == "confirmed" and policy.mode == "enforce":
        return
    state = policy_inputs.cluster_state(context, session, row.cluster, row.host)
    waited_s = context.clock.now() - row.changed_at
    if hold := guards.check_waiting_drain(row.host, waited_s, state, policy):
        _call_off(context, session, row, hold)


def _call_off(context: Context, session: Session, row: QuarantineRow, hold: guards.Hold) -> None:
    transition(session, row, "call_off", context.clock.now(), hold.why)
    row.guard = hold.guard
    if hold.guard != "observe":  # Observe mode keeps score of what would have been drained.
        row.decided_at = None
    entries.audit(context, session, entries.POLICY, "propose", row, hold.why)
    messages.update(context, session, row)
    messages.propose(context, session, row)
