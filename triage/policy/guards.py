"""The guards, which turn an automatic drain into a proposal. No guard ever blocks a release."""

from collections.abc import Sequence
from typing import NamedTuple

from triage.model.policy import AttemptRef, Guard, Policy

STALE_AFTER_S = 3600


class ClusterState(NamedTuple):
    """What the guards need to know about a cluster before one more of its hosts is drained."""

    size: int
    partitions: Sequence[str] | None  # That host's. None until the scheduler has listed the host.
    paused: bool
    unconfirmed: int  # The automatic quarantines that no admin has confirmed.
    drains_last_hour: int
    hosts_alike: int = 1  # The hosts that showed the same fault within `burst_s`, with this one.


class Hold(NamedTuple):
    """The guard that holds a drain back, and its reason in words for the admins."""

    guard: Guard
    why: str


def staleness(
    attempt: AttemptRef, now: float, rebooted: bool, released_at: float, may_be_old: bool
) -> str:
    """Return why a fault may no longer describe its host, or an empty string if it is current.

    `released_at` is the host's last release. `may_be_old` is true if the report repeats a fault
    that was already judged, or if the job started before the host's last quarantine.
    """
    if rebooted:
        return "the host has rebooted since"
    if released_at > attempt.ended_at:
        return "the host was released after this job ended"
    if released_at > attempt.started_at and may_be_old:
        return "it may be from before the host was released"
    if now - attempt.ended_at > STALE_AFTER_S:
        return f"the report came {(now - attempt.ended_at) / 3600:.1f} hours late"
    return ""


def undated_for_too_long(max_age_s: float) -> str:
    """Return why a fault that may be this old is stale, or an empty string if it is not."""
    if max_age_s > STALE_AFTER_S:
        return f"it may be {max_age_s / 3600:.1f} hours old"
    return ""


def check_new_drain(host: str, cluster: ClusterState, policy: Policy) -> Hold | None:
    """Return the first guard that holds a new drain back, or None if the host may be drained.

    Observe mode is checked last, so that it marks exactly the hosts that would have been drained.
    """
    if hold := _exempt_or_paused(host, cluster, policy):
        return hold
    if cluster.hosts_alike >= policy.same_fault_hosts:
        return Hold("widespread", "many hosts show the same fault, so its cause may lie elsewhere")
    # The small addend keeps a product such as 100 * 0.29 from being rounded down to 28.
    cap = max(int(cluster.size * policy.max_quarantined_share + 1e-9), 1)
    if cluster.unconfirmed >= cap:
        return Hold("cap", f"the cap of {cap} unconfirmed at a time is reached")
    if cluster.drains_last_hour >= policy.max_drains_per_hour:
        return Hold("rate", f"the limit of {policy.max_drains_per_hour} an hour is reached")
    return _observing(policy)


def check_waiting_drain(
    host: str, waited_s: float, cluster: ClusterState, policy: Policy
) -> Hold | None:
    """Return the guard that calls off a drain which the controller has not yet carried out.

    The cap and the rate are not checked again, since the drain already counts against them.
    """
    if waited_s > STALE_AFTER_S:
        return Hold("stale", "the drain could not be carried out within an hour")
    return _exempt_or_paused(host, cluster, policy) or _observing(policy)


def _exempt_or_paused(host: str, cluster: ClusterState, policy: Policy) -> Hold | None:
    if host in policy.exempt_names:
        return Hold("exempt", "it is in policy.exempt_hosts")
    if policy.exempt_partitions and cluster.partitions is None:
        return Hold("exempt", "its partitions are not known, and some are exempt")
    if set(policy.exempt_partitions).intersection(cluster.partitions or ()):
        return Hold("exempt", "it is in one of policy.exempt_partitions")
    if cluster.paused:
        return Hold("paused", "automatic quarantine is paused")
    return None


def _observing(policy: Policy) -> Hold | None:
    if policy.mode == "observe":
        return Hold("observe", "it would be drained, but policy.mode is observe")
    return None
