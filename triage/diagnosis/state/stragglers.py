"""Ranks that are steadily the last to arrive. That slows a job, but is never why it hung."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter, sub
from statistics import median, median_low
from typing import NamedTuple

from triage.diagnosis.state import baseline
from triage.diagnosis.state.job import Job, Membership, Op, ProcessGroup
from triage.model.facts.entries import STATES, UNFINISHED, UNTIMED

# A call site is judged by the last few collectives there, if it has had enough of them.
_VISITS = 5
_VISITS_USED = 12
_STEADY = 0.8  # A straggler is late on at least this share of its visits.
# To count as late, a rank must be behind by this much, and by this share of a step.
_LEAST_MS = 20
_SHARE_OF_STEP = 0.2
_WATCHDOG_POLL_MS = 100  # Completion is noticed no more finely than this.
_SAMPLED = 32  # The usual time of arrival is taken from about this many members.

_Getter = Callable[[Sequence[int]], tuple[int, ...]]


class Straggler(NamedTuple):
    op: Op
    late_ms: float


class _Sites:
    """The collectives by which a group's members are compared. Sibling groups share them."""

    def __init__(self, sample: list[Membership]) -> None:
        self.by_site = _sites(sample)
        self.seqs = [seq for site in self.by_site for seq in site]
        self._getters: dict[int, _Getter | None] = {}

    def took_ms(self, membership: Membership) -> tuple[int, ...] | None:
        """Return how long each collective took the rank, or None if its dump lacks some."""
        positions = membership.positions
        if id(positions) not in self._getters:
            has_all = all(seq in positions for seq in self.seqs)
            wanted = (positions[seq] for seq in self.seqs)
            self._getters[id(positions)] = itemgetter(*wanted) if has_all else None
        getter = self._getters[id(positions)]
        return getter(membership.trace.entries.took_ms) if getter else None


def find(job: Job, hosts: dict[int, str]) -> list[Straggler]:
    found: dict[int, Straggler] = {}
    known_sites: dict[Hashable, _Sites] = {}
    for group in job.groups:
        if group.joinable and len(group.with_dumps) > 1:
            for straggler in _in_group(group, hosts, known_sites):
                found.setdefault(straggler.op.rank, straggler)
    # A rank that waits for a straggler in one group is late in the next, through no fault.
    return [found[rank] for rank in sorted(found) if not _kept_waiting(found[rank].op, found)]


def _kept_waiting(op: Op, found: dict[int, Straggler]) -> bool:
    groups = (
        membership.group for membership in op.trace.memberships if membership.group is not op.group
    )
    return any(
        other.op.group is group and other.op.rank != op.rank
        for group in groups
        for other in found.values()
    )


def _in_group(
    group: ProcessGroup, hosts: dict[int, str], known_sites: dict[Hashable, _Sites]
) -> list[Straggler]:
    """Find one group's stragglers. This reads the entries' columns directly, to be quick."""
    memberships = list(group.with_dumps.values())
    sample = memberships[:: max(len(memberships) // _SAMPLED, 1)]
    kind = (group.reached_by_all, *dict.fromkeys([(m.trace.pattern, m.index) for m in sample]))
    if kind not in known_sites:
        known_sites[kind] = _Sites(sample)
    compared = known_sites[kind]
    sites, seqs = compared.by_site, compared.seqs
    if not sites:
        return []
    took_ms = [compared.took_ms(membership) or () for membership in sample]
    timed = not any(UNTIMED in own for own in took_ms)
    step_ms = max([_step_ms(sample[0], site) for site in sites])
    least_ms = max(_LEAST_MS + (_WATCHDOG_POLL_MS if timed else 0), _SHARE_OF_STEP * step_ms)
    if not timed and (len(sites) < 2 or len(memberships) < 3):
        return _by_shared_clocks(group, sites, hosts, least_ms)

    origin = sites[0][-1]
    if timed and len(sample) == len(memberships) and _spread_ms(took_ms) < least_ms:
        return []  # As in most small groups, nobody waited long enough for anyone to be late.
    suspects = _ever_late(memberships, compared, took_ms, least_ms) if timed else memberships
    if not suspects:
        return []
    arrivals = {t: _arrivals_ms(t, seqs, timed, origin) for t in suspects if origin in t.positions}
    sampled = [_arrivals_ms(membership, seqs, timed, origin) for membership in sample]
    usual = {seq: median_low([own[seq] for own in sampled]) for seq in seqs}
    found = []
    for membership, own in arrivals.items():
        behind = [ms - usual[seq] for seq, ms in own.items()] or [0]
        if max(behind) - (0 if timed else min(behind)) < least_ms:
            continue  # No offset could make it late even once, as with most ranks.
        delays = [{seq: own[seq] - usual[seq] for seq in site if seq in own} for site in sites]
        if straggler := _steadily_late(membership, delays, timed, least_ms):
            found.append(straggler)
    is_a_majority = 2 * len(found) > len(memberships)
    return [] if is_a_majority else found


def _steadily_late(
    membership: Membership, delays: list[dict[int, float]], timed: bool, least_ms: float
) -> Straggler | None:
    """Return the rank as a straggler if it is late on most of its visits to some call site.

    For each call site, `delays` has how many ms later than usual the rank came to each collective.
    """
    sites = [site for site in delays if len(site) >= _VISITS]
    # A clock's offset shifts every call site alike; lateness shifts only some.
    offset = 0 if timed or not sites else median_low(median(site.values()) for site in sites)
    for site in sites:
        late_visits = [ms for ms in site.values() if ms - offset >= least_ms]
        if len(late_visits) >= _STEADY * len(site):
            op = Op(membership.trace, membership.positions[max(site)])
            return Straggler(op, median(site.values()) - offset)
    return None


def _spread_ms(took_ms: list[tuple[int, ...]]) -> float:
    """Return how far the times are apart at most, or infinity if some rank lacks them."""
    if not all(took_ms):
        return math.inf
    distinct = set().union(*took_ms)
    return max(distinct) - min(distinct)


def _ever_late(
    memberships: list[Membership], sites: _Sites, sampled_ms: list[tuple[int, ...]], least_ms: float
) -> list[Membership]:
    """Return the members that may have come late even once, which spares the rest a closer look."""
    middle = len(sampled_ms) // 2
    usual_ms = [sorted(of_one)[middle] for of_one in zip(*sampled_ms, strict=True)]
    return [
        membership
        for membership in memberships
        if (own_ms := sites.took_ms(membership)) is None
        or max(map(sub, usual_ms, own_ms)) >= least_ms
    ]


def _by_shared_clocks(
    group: ProcessGroup, sites: list[list[int]], hosts: dict[int, str], least_ms: float
) -> list[Straggler]:
    """Compare the ranks of each host. Where no offset can be measured, only they share a clock."""
    on_host: dict[str, list[Membership]] = defaultdict(list)
    for rank, membership in group.with_dumps.items():
        if rank in hosts:
            on_host[hosts[rank]].append(membership)
    found = {}
    for mates, site in itertools.product(on_host.values(), sites):
        delays: dict[Membership, list[float]] = defaultdict(list)
        for seq in site:
            arrived = {m: op.entry.created_ns / 1e6 for m in mates if (op := m.at(seq))}
            usual_ms = median_low(arrived.values()) if arrived else 0
            for membership, at_ms in arrived.items():
                delays[membership].append(at_ms - usual_ms)
        for membership, late in delays.items():
            is_steady = sum(ms >= least_ms for ms in late) >= _STEADY * len(late)
            if len(late) >= _VISITS and is_steady and (op := membership.at(site[-1])):
                found[membership] = Straggler(op, median(late))
    return list(found.values())


def _sites(sample: list[Membership]) -> list[list[int]]:
    """For each call site, the last few collectives there that all of the sample got through."""
    lead, states = sample[0], [membership.trace.entries.states for membership in sample]
    through = set(lead.positions).intersection(*(membership.positions for membership in sample))
    for membership, own in zip(sample, states, strict=True):
        if (first := membership.trace.entries.first_not_done) < len(own):
            through -= {
                s
                for s, at in membership.positions.items()
                if at >= first and STATES[own[at]] in UNFINISHED
            }
    # One line may make several calls in turn, and a rank is late only for the first of them.
    calls = lead.trace.entries.calls
    by_call: dict[tuple[int, int], list[int]] = defaultdict(list)
    for seq, at in lead.positions.items():
        if seq in through and seq < lead.group.reached_by_all and at > 0:
            by_call[calls[at - 1], calls[at]].append(seq)
    visits: dict[Hashable, list[int]] = defaultdict(list)
    for seqs in by_call.values():
        op = Op(lead.trace, lead.positions[seqs[0]])
        if op.needs_everyone:
            before = Op(lead.trace, op.position - 1)
            visits[baseline.signature(before), baseline.signature(op)] += seqs
    return [sorted(seqs)[-_VISITS_USED:] for seqs in visits.values() if len(seqs) >= _VISITS]


def _arrivals_ms(
    membership: Membership, seqs: list[int], timed: bool, origin: int
) -> dict[int, float]:
    """On the rank's own clock: before the collective ended, or else since collective `origin`."""
    at, entries = membership.positions, membership.trace.entries
    if timed:  # all members leave together, so the one that spent least time inside came last
        return {s: -ms for s in seqs if s in at and (ms := entries.took_ms[at[s]]) != UNTIMED}
    start = entries.created_ns[at[origin]]
    return {seq: (entries.created_ns[at[seq]] - start) / 1e6 for seq in seqs if seq in at}


def _step_ms(membership: Membership, seqs: list[int]) -> float:
    created_ns, positions = membership.trace.entries.created_ns, membership.positions
    times = [created_ns[positions[seq]] for seq in seqs]
    steps_ns: list[int] = list(map(sub, times[1:], times))
    return median(steps_ns) / 1e6
