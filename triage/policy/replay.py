"""Work out what a policy would have decided, had it seen a cluster's history as it happened.

`quarantine replay` uses this to try new settings. It calls the same rules as the service does, in
the same order as service/quarantine/apply_policy.py.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from triage.model.policy import Hang, HostEvent, Policy
from triage.policy import cluster_events
from triage.policy.guards import ClusterState
from triage.policy.rules import Decision, on_faults, on_history, on_suspicion
from triage.policy.strikes import StrikeHistory

_DAY_S = 86400


class Intervention(NamedTuple):
    """Something that a person did. The replay assumes that they would do it under any policy."""

    at: float
    # To `hold` a host is to add or confirm it. To `close` is to release, dismiss or resume it.
    what: Literal["hold", "close", "pause", "unpause"]
    host: str = ""


@dataclass(frozen=True)
class ReplayInput:
    """The stored history of one cluster."""

    events: Sequence[HostEvent]
    hangs: Sequence[Hang]
    jobs: Mapping[int, Mapping[str, int]]  # Job counts by day since 1970, and then by host.
    partitions: Mapping[str, Sequence[str]]  # By host, for every host of the cluster.
    interventions: Sequence[Intervention]


class _Step(NamedTuple):
    at: float
    run: Callable[[], Decision | None]


def replay(stored: ReplayInput, policy: Policy) -> Iterator[tuple[float, Decision]]:
    """Yield each decision with its time. The policy is run in enforce mode, whatever it says."""
    simulation = _Simulation(stored, policy.model_copy(update={"mode": "enforce"}))
    for step in simulation.timeline():
        decision = step.run()
        if decision is None or decision.host in simulation.quarantined:
            continue
        if decision.action == "drain":
            simulation.drain(decision.host, step.at)
        yield step.at, decision


class _Simulation:
    """The quarantine list as it would have been, from moment to moment."""

    def __init__(self, stored: ReplayInput, policy: Policy) -> None:
        self.stored = stored
        self.policy = policy
        self.events = sorted(stored.events, key=lambda event: event.seen_at)
        self.excused_attempts = cluster_events.attempts_in_cluster_events(stored.hangs, policy)
        self.quarantined: dict[str, Literal["confirmed", "unconfirmed"]] = {}
        self.held_since: dict[str, float] = {}
        self.released_at: dict[str, float] = {}
        self.drain_times: list[float] = []
        self.paused = False

    def timeline(self) -> list[_Step]:
        """Return everything that happened, in order. At equal times, faults come first."""
        faults_by_report: dict[tuple[float, str], list[HostEvent]] = defaultdict(list)
        steps = [_Step(act.at, partial(self._intervene, act)) for act in self.stored.interventions]
        for event in self.events:
            if event.kind == "fault":
                faults_by_report[event.seen_at, event.host].append(event)
            elif event.kind == "suspect":
                steps.append(_Step(event.seen_at, partial(self._on_suspicion, event)))
            else:  # A strike or a stall waits until a cluster event has had time to show.
                due_at = event.seen_at + self.policy.burst_s + 0.001
                steps.append(_Step(due_at, partial(self._on_history, event, due_at)))
        fault_steps = [
            _Step(seen_at, partial(self._on_faults, faults))
            for (seen_at, _), faults in faults_by_report.items()
        ]
        return sorted(fault_steps + steps, key=lambda step: step.at)

    def drain(self, host: str, now: float) -> None:
        self.quarantined[host] = "unconfirmed"
        self.held_since[host] = now
        self.drain_times.append(now)

    def _intervene(self, act: Intervention) -> None:
        if act.what == "hold":
            self.quarantined[act.host] = "confirmed"
            self.held_since.setdefault(act.host, act.at)
        elif act.what == "close":
            self.quarantined.pop(act.host, None)
            self.held_since.pop(act.host, None)
            self.released_at[act.host] = act.at
        else:
            self.paused = act.what == "pause"

    def _on_faults(self, faults: list[HostEvent]) -> Decision:
        now = faults[0].seen_at
        codes = {fault.code for fault in faults}
        recent = self._seen_between(now - self.policy.burst_s, now)
        alike = {event.host for event in recent if event.kind == "fault" and event.code in codes}
        alike -= {host for host, at in self.held_since.items() if at < now - self.policy.burst_s}
        cluster = self._cluster_state(faults[0].host, now)._replace(hosts_alike=len(alike))
        return on_faults(faults, cluster, self.policy)

    def _on_suspicion(self, event: HostEvent) -> Decision | None:
        if event.provenance == "job" and event.attempt.attempt_id in self.excused_attempts:
            return None
        return on_suspicion(event, self.released_at.get(event.host, 0))

    def _on_history(self, new: HostEvent, now: float) -> Decision | None:
        since = now - self.policy.strike_window_s
        events = self._seen_between(since, now)
        if sum(event.host == new.host for event in events) < self.policy.strikes:
            return None  # No rule can apply, so the costly StrikeHistory is not built.
        jobs: Counter[str] = Counter()
        for day in range(int(since // _DAY_S), int(now // _DAY_S) + 1):
            jobs.update(self.stored.jobs.get(day, {}))
        hangs_since = since - self.policy.burst_s
        hangs = [hang for hang in self.stored.hangs if hangs_since <= hang.ended_at <= now]
        history = StrikeHistory(events, hangs, jobs, self.released_at, self.policy, now)
        cluster = self._cluster_state(new.host, now)
        return on_history(new.host, [new], history, cluster, self.policy)

    def _seen_between(self, since: float, until: float) -> list[HostEvent]:
        first = bisect_left(self.events, since, key=lambda event: event.seen_at)
        end = bisect_right(self.events, until, key=lambda event: event.seen_at)
        return self.events[first:end]

    def _cluster_state(self, host: str, now: float) -> ClusterState:
        older_drains = bisect_left(self.drain_times, now - 3600)
        return ClusterState(
            size=len(self.stored.partitions),
            partitions=self.stored.partitions.get(host),
            paused=self.paused,
            unconfirmed=list(self.quarantined.values()).count("unconfirmed"),
            drains_last_hour=len(self.drain_times) - older_drains,
        )
