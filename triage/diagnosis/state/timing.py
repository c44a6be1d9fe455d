"""Measure how late ranks came to an operation, and how long a rank usually takes between two.

Hosts' clocks disagree, so each rank is measured by intervals on its own clock.
"""

import itertools
from statistics import median
from typing import NamedTuple

from triage.diagnosis.state import baseline
from triage.diagnosis.state.collectives import Collective, collective_at
from triage.diagnosis.state.job import Job, Op, RankTrace
from triage.diagnosis.state.wait_graph import Wait
from triage.model.facts.entries import UNTIMED

# The ranks did not leave the collective before at quite the same moment.
_SHARE_OF_TIMEOUT = 0.9
_STEPS_COMPARED = 12
_NOTICEABLE_MS = 50
_SLACK = 1.5


class LateArrival(NamedTuple):
    """A rank that reached an operation about a whole timeout after its quickest peer."""

    op: Op
    late_ms: float
    peers: frozenset[int]
    # Whether it lost that time waiting in an earlier operation. None if the dumps cannot say.
    was_held_up: bool | None


def late_arrivals(job: Job, collectives: list[Collective], waits: list[Wait]) -> list[LateArrival]:
    measured = [(collective.ops, _lateness(collective)) for collective in collectives]
    measured += [(wait.entered, _p2p_lateness(wait.entered)) for wait in waits if wait.op.call.p2p]
    found = []
    for ops, lateness in measured:
        late = {op: ms for op, ms in lateness if ms >= _SHARE_OF_TIMEOUT * op.timeout_ms}
        peers = frozenset(op.rank for op in ops) if late else frozenset()
        for op, late_ms in late.items():
            held_up = False if op.call.p2p else _was_held_up(job, op, late_ms)
            found.append(LateArrival(op, late_ms, peers, held_up))
    return found


def usual_pause_ms(trace: RankTrace) -> float:
    """Return the longest time between two operations that the rank has taken more than once."""
    times = trace.dump.entries.created_ns[trace.dump.unbroken_from :]
    pauses = sorted(after - before for before, after in itertools.pairwise(times))
    return pauses[-2] / 1e6 if len(pauses) > 1 else 0


def often_waited(wait: Wait) -> bool:
    """Return whether the members came to this call well apart in earlier steps too.

    This compares clocks. If they seem more than a step apart, they are taken to disagree.
    """
    spreads_ms = []
    for visit in baseline.same_point_before(wait.op)[-_STEPS_COMPARED:]:
        times = [op.created_ns for op in collective_at(visit.group, visit.seq).dumped]
        if len(times) > 1:
            spreads_ms.append((max(times) - min(times)) / 1e6)
    if not spreads_ms:
        return False
    return _NOTICEABLE_MS <= median(spreads_ms) <= _SLACK * usual_pause_ms(wait.op.trace)


def _lateness(collective: Collective) -> list[tuple[Op, float]]:
    """Compare the time that each member took from the group's collective before to this one."""
    ops, gaps_ms, waits_ms = [], [], []
    for op in collective.ops:
        before = op.membership.positions.get(op.seq - 1)
        if before is not None:
            entries = op.trace.entries
            ops.append(op)
            gaps_ms.append((entries.created_ns[op.position] - entries.created_ns[before]) / 1e6)
            waits_ms.append(entries.took_ms[before])
    # Time spent waiting in the collective before is not lateness. Not every backend records it.
    if UNTIMED not in waits_ms:
        gaps_ms = [gap_ms - wait_ms for gap_ms, wait_ms in zip(gaps_ms, waits_ms, strict=True)]
    quickest = min(gaps_ms, default=0)
    return [(op, gap_ms - quickest) for op, gap_ms in zip(ops, gaps_ms, strict=True)]


def _p2p_lateness(ops: list[Op]) -> list[tuple[Op, float]]:
    """A send and its recv share no earlier collective, so compare each rank's time spent idle."""
    idle = {}
    for op in ops:
        before = Op(op.trace, op.position - 1)
        if op.position > op.trace.dump.unbroken_from and before.took_ms is not None:
            idle[op] = _gap_ms(before, op) - before.took_ms
    quickest = min(idle.values(), default=0)
    return [(op, idle_ms - quickest) for op, idle_ms in idle.items()]


def _gap_ms(before: Op, after: Op) -> float:
    return (after.created_ns - before.created_ns) / 1e6


def _was_held_up(job: Job, op: Op, late_ms: float) -> bool | None:
    """Look at the operation after which the rank lost most time since the group's last one."""
    start = op.membership.positions[op.seq - 1]
    steps = itertools.pairwise(Op(op.trace, at) for at in range(start, op.position + 1))
    before, _ = max(steps, key=lambda step: _gap_ms(*step), default=(op, op))
    is_groups_last = before.position == start
    if is_groups_last and job.hides_waits:
        return None
    # Its peers got through that one in time. So did this rank, unless they could do so without it.
    if is_groups_last and (before.needs_everyone or before.took_ms is not None):
        return False
    if before.unfinished:
        return True
    if before.took_ms is not None:
        return before.took_ms >= late_ms / 2
    if before.call.p2p:
        return None
    collective = collective_at(before.group, before.seq)
    if collective.cannot_complete(job):
        return True
    if max((ms for _, ms in _lateness(collective)), default=0) >= late_ms / 2:
        return True
    return False if len(collective.ops) == job.size_at_most(collective.group) else None
