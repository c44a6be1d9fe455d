"""Put evidence before the policy's rules, and record what they decide.

A fault is decided as soon as its node reports it, and a suspect as soon as its verdict is stored.
Strikes and stalls wait for `evaluate_strikes`. Deciding and recording always share one transaction,
so that two drains cannot both take the last place under the cap.
"""

from collections.abc import Collection

from sqlalchemy import delete, distinct, exists, func, or_, select
from sqlalchemy.orm import Session

from triage.model.node_report import Attempt, HostFacts
from triage.model.policy import NO_ATTEMPT, AttemptRef, HostEvent
from triage.model.verdict import Verdict
from triage.policy import guards, host_events, rules
from triage.service.context import Context
from triage.service.notify import alarms
from triage.service.quarantine import entries, messages, policy_inputs
from triage.service.quarantine.states import HOLDING, transition
from triage.service.store.tables import AttemptRow, HostEventRow, QuarantineRow

TOO_SOON_FOR_A_REPAIR_S = 120


def on_service_clock(context: Context, attempt: Attempt, age_s: float = 0) -> AttemptRef:
    """Date a node's attempt by the service's clock, since the node's may be wrong.

    The attempt ended `age_s` ago. `on_host_events` fills in its id.
    """
    ended_at = context.clock.now() - age_s
    lasted_s = max(attempt.ended_at - attempt.started_at, 0)
    return AttemptRef(NO_ATTEMPT, attempt.job_id, attempt.user, ended_at - lasted_s, ended_at)


def new_host_events(
    context: Context,
    session: Session,
    cluster: str,
    node: str,
    facts: HostFacts,
    attempt: AttemptRef,
    rebooted: bool = False,
) -> list[HostEvent]:
    """Return the events in a node's own facts, with stale faults marked as such.

    Faults that are already stored are left out, since every job on the node may report them.
    """
    now = context.clock.now()
    reported = host_events.from_host(node, facts, attempt, now)
    if not reported:
        return []
    stored = select(HostEventRow.fingerprint).filter_by(cluster=cluster, host=node, kind="fault")
    known_faults = set(session.scalars(stored))
    new = [event for event in reported if event.fingerprint not in known_faults]
    repeats_a_fault = len(new) < len(reported)
    began_before_listing = attempt.started_at < policy_inputs.last_listed_at(session, cluster, node)
    released_at = policy_inputs.last_released_at(session, cluster, node)
    may_be_old = repeats_a_fault or began_before_listing
    stale = guards.staleness(attempt, now, rebooted, released_at, may_be_old)
    return [event._replace(stale=stale) if event.kind == "fault" else event for event in new]


def on_host_events(
    context: Context,
    session: Session,
    attempt: AttemptRow,
    events: list[HostEvent],
    job_is_running: bool = False,
) -> None:
    """Store one node's new events under their attempt, and decide on its faults and suspicions."""
    cluster = attempt.cluster
    events = [
        event._replace(attempt=event.attempt._replace(attempt_id=attempt.id)) for event in events
    ]
    policy_inputs.add_events(session, cluster, events)
    if faults := [event for event in events if event.kind == "fault"]:
        # Only Kubernetes gives attempts a key, or reports on running jobs. There a container can
        # restart on a cordoned node, so its start proves no resume.
        if not (attempt.key or job_is_running):
            _notice_resume(context, session, cluster, faults[0])
        decide_on_faults(context, session, cluster, faults)
    propose_suspects(context, session, cluster, events)


def decide_faults_since_resume(context: Context, session: Session, row: QuarantineRow) -> None:
    """Decide again on the faults of jobs that started after this entry's host was resumed.

    They came before the resume was noticed, so they were only added to the old entry's evidence.
    """
    faults = policy_inputs.events(
        session,
        row.cluster,
        HostEventRow.host == row.host,
        HostEventRow.kind == "fault",
        HostEventRow.started_at > row.released_at,
        HostEventRow.ended_at > context.clock.now() - TOO_SOON_FOR_A_REPAIR_S,
    )
    if faults:
        decide_on_faults(context, session, row.cluster, faults)


def store_verdict_events(
    context: Context,
    session: Session,
    row: AttemptRow,
    verdict: Verdict,
    nodes: Collection[str],
    faulty_hosts: Collection[str],
) -> list[HostEvent]:
    """Store what a verdict holds against hosts, in place of what an earlier verdict did.

    Returns the events that are new.
    """
    attempt = AttemptRef(row.id, row.job_id, row.user, row.started_at, row.ended_at)
    now = context.clock.now()
    events = list(host_events.from_verdict(verdict, attempt, nodes, faulty_hosts, now))
    row.may_be_shared = host_events.may_be_shared(verdict, faulty_hosts)
    row.struck_host = next((event.host for event in events if event.kind == "strike"), None)
    stored = session.scalars(select(HostEventRow).filter_by(attempt_id=row.id, from_host=False))
    stored_ids = {(event.host, event.kind): event.id for event in stored}
    for obsolete in stored_ids.keys() - {(event.host, event.kind) for event in events}:
        session.execute(delete(HostEventRow).filter_by(id=stored_ids[obsolete]))
    new = [event for event in events if (event.host, event.kind) not in stored_ids]
    policy_inputs.add_events(session, row.cluster, new)
    return new


def propose_suspects(
    context: Context, session: Session, cluster: str, events: list[HostEvent]
) -> None:
    for event in events:
        if event.kind == "suspect":
            released_at = policy_inputs.last_released_at(session, cluster, event.host)
            if decision := rules.on_suspicion(event, released_at):
                entries.record_decision(context, session, cluster, decision)


def withdraw_unfounded(context: Context, session: Session, cluster: str) -> None:
    """Close the proposals of suspects whom late evidence or a cluster event has cleared."""
    in_cluster_event = exists().where(
        AttemptRow.id == HostEventRow.attempt_id, AttemptRow.cluster_event
    )
    still_suspected = exists().where(
        HostEventRow.cluster == cluster,
        HostEventRow.host == QuarantineRow.host,
        HostEventRow.kind == "suspect",
        HostEventRow.seen_at >= QuarantineRow.created_at,
        HostEventRow.from_host | ~in_cluster_event,
    )
    proposals = select(QuarantineRow).filter_by(
        cluster=cluster, state="proposed", rule="suspect_host", review=None
    )
    for row in session.scalars(proposals.where(~still_suspected)).all():
        transition(session, row, "withdraw", context.clock.now(), "later evidence points elsewhere")
        entries.audit(context, session, entries.POLICY, "withdraw", row, row.note)
        messages.update(context, session, row)


def evaluate_strikes(context: Context) -> None:
    """Decide on the strikes and stalls that have waited long enough for a cluster event to show."""
    policy = context.settings.policy
    # Reports that show such an event may have waited in nodes' spools while the service was down.
    catching_up_s = min(policy.burst_s, context.report_patience_s)
    if context.clock.now() - context.started_at < catching_up_s:
        return
    with context.database.transaction() as session:
        has_waited = HostEventRow.seen_at <= context.clock.now() - policy.burst_s
        is_due = ~HostEventRow.evaluated & has_waited
        due_rows = session.scalars(select(HostEventRow).where(is_due)).all()
        for cluster in {row.cluster for row in due_rows}:
            due = set(policy_inputs.events(session, cluster, is_due))
            _decide_on_strikes(context, session, cluster, due)
        for row in due_rows:
            row.evaluated = True


def _decide_on_strikes(
    context: Context, session: Session, cluster: str, due: set[HostEvent]
) -> None:
    history = policy_inputs.strike_history(context, session, cluster)
    for event in sorted(due & history.widespread, key=lambda event: event.host):
        alarms.flapped_together(context, session, cluster, event)
    for host in sorted({event.host for event in due}):
        state = policy_inputs.cluster_state(context, session, cluster, host)
        if decision := rules.on_history(host, due, history, state, context.settings.policy):
            entries.record_decision(context, session, cluster, decision)


def _notice_resume(context: Context, session: Session, cluster: str, fault: HostEvent) -> None:
    """Close a drained host's entry if this fault's job started after the drain.

    The job could start only because someone resumed the host, which the controller has yet to see.
    """
    row = entries.open_row(session, cluster, fault.host)
    if row and row.state == "drained" and fault.attempt.started_at > row.changed_at:
        entries.resumed_by_hand(context, session, row, fault.attempt.started_at)


def decide_on_faults(
    context: Context, session: Session, cluster: str, faults: list[HostEvent]
) -> None:
    """Decide on one host's new faults, which are already stored."""
    policy = context.settings.policy
    burst_began_at = faults[0].seen_at - policy.burst_s
    # A host that was drained long ago may log its fault until it is repaired. That is no news.
    # An entry may have begun as a proposal, so its age does not say since when it holds its host.
    times_it_held = (QuarantineRow.decided_at, QuarantineRow.drained_at, QuarantineRow.changed_at)
    held_before = select(QuarantineRow.host).where(
        QuarantineRow.cluster == cluster,
        QuarantineRow.state.in_(HOLDING),
        or_(*(at < burst_began_at for at in times_it_held)),
    )
    hosts_with_same_fault = select(func.count(distinct(HostEventRow.host))).where(
        HostEventRow.cluster == cluster,
        HostEventRow.kind == "fault",
        HostEventRow.code.in_({fault.code for fault in faults}),
        HostEventRow.seen_at >= burst_began_at,
        HostEventRow.host.not_in(held_before),
    )
    state = policy_inputs.cluster_state(context, session, cluster, faults[0].host)
    state = state._replace(hosts_alike=session.scalar(hosts_with_same_fault) or 1)
    entries.record_decision(context, session, cluster, rules.on_faults(faults, state, policy))
