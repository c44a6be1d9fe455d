"""The rules that decide whether a host is drained, proposed for quarantine, or left alone.

There is one function for each kind of evidence. The service calls them as evidence arrives, and
replay.py calls them on stored history.
"""

from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from triage.model.policy import Guard, HostEvent, Policy, Rule
from triage.policy.guards import ClusterState, Hold, check_new_drain
from triage.policy.strikes import StrikeHistory

# The rules from the weakest to the strongest. A proposal keeps the strongest that it has had.
STRENGTH: list[Rule] = ["suspect_host", "repeated_stalls", "repeat_offender", "hardware_evidence"]


class Decision(NamedTuple):
    """What the policy wants done about one host, and on what evidence."""

    host: str
    action: Literal["drain", "propose"]
    rule: Rule
    reason: str  # The scheduler shows this, so it holds no text that a user wrote.
    evidence: Sequence[HostEvent]
    note: str = ""  # Why the host is only proposed.
    guard: Guard | None = None


def on_faults(faults: Sequence[HostEvent], cluster: ClusterState, policy: Policy) -> Decision:
    """Decide on the new faults in one host's report. They drain it, unless a guard holds."""
    first = faults[0]
    job_id = first.attempt.job_id
    reason = f"{first.code} during job {job_id}" if job_id else f"{first.code} in the kernel log"
    drain = Decision(first.host, "drain", "hardware_evidence", reason, faults)
    if first.provenance != "host":
        return _only_propose(drain, "only a job's own files show it")
    if first.stale:
        return _unless_held(drain, Hold("stale", first.stale))
    return _unless_held(drain, check_new_drain(first.host, cluster, policy))


def on_suspicion(event: HostEvent, released_at: float) -> Decision | None:
    """Propose a suspect host, unless it was released after the job ended."""
    if released_at > event.attempt.ended_at:
        return None
    if event.provenance == "host":
        note = "a check that times out proves nothing"
    else:
        note = "one job's word drains no host"
    reason = f"{event.code} during job {event.attempt.job_id}"
    return Decision(event.host, "propose", "suspect_host", reason, [event], note)


def on_history(
    host: str,
    new_events: Collection[HostEvent],
    history: StrikeHistory,
    cluster: ClusterState,
    policy: Policy,
) -> Decision | None:
    """Decide whether a host's strikes or stalls make it a repeat offender.

    One of the strikes must be among the `new_events`. So a drain that a guard once held back does
    not happen by itself when the guard lifts.
    """
    strikes = history.counted(host, "strike")
    if len(strikes) < policy.strikes:
        return _on_stalls(host, history, policy)
    if not any(strike in new_events for strike in strikes):
        return None
    drain = Decision(host, "drain", "repeat_offender", _tally(strikes, "strikes", policy), strikes)
    if not _are_enough(_trusted(strikes), policy):
        return _only_propose(drain, f"a drain needs strikes from {policy.strike_users} users")
    if history.p_value(host, "strike") > policy.strike_luck:
        return _only_propose(drain, "its share of the jobs could explain that many")
    return _unless_held(drain, check_new_drain(host, cluster, policy))


def _on_stalls(host: str, history: StrikeHistory, policy: Policy) -> Decision | None:
    """Propose a host on which ranks keep stalling.

    Stalls never drain a host: rank 0 stalls most often, and keeps landing on the same first node.
    """
    stalls = history.counted(host, "stall")
    if not _are_enough(stalls, policy) or history.p_value(host, "stall") > policy.strike_luck:
        return None
    reason = _tally(stalls, "stalls", policy)
    return Decision(host, "propose", "repeated_stalls", reason, stalls, "stalls never drain a host")


def _only_propose(drain: Decision, note: str) -> Decision:
    return drain._replace(action="propose", note=note)


def _unless_held(drain: Decision, hold: Hold | None) -> Decision:
    if hold is None:
        return drain
    return drain._replace(action="propose", note=hold.why, guard=hold.guard)


def _trusted(strikes: Sequence[HostEvent]) -> Sequence[HostEvent]:
    """Return the strikes that may count towards a drain.

    Strikes from job files count only if two users supplied them. A link flap during someone's job
    does not make that person one of the two.
    """
    from_job_files = [strike for strike in strikes if strike.provenance == "job"]
    if _count_users(from_job_files) > 1:
        return strikes
    return [strike for strike in strikes if strike.provenance == "host"]


def _are_enough(events: Sequence[HostEvent], policy: Policy) -> bool:
    return len(events) >= policy.strikes and _count_users(events) >= policy.strike_users


def _count_users(events: Sequence[HostEvent]) -> int:
    return len({event.attempt.user for event in events})


def _tally(events: Sequence[HostEvent], what: str, policy: Policy) -> str:
    """Word a reason such as `3 strikes from 2 users in 7 days`."""
    count = _count_users(events)
    users = f"{count} users" if count > 1 else "one user"
    return f"{len(events)} {what} from {users} in {policy.strike_days:g} days"
