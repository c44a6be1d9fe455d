"""A rank enqueued the work, and its GPU never got through it."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triage.diagnosis.causes import network_fault
from triage.diagnosis.finding import Finding, excused
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import Op
from triage.diagnosis.state.wait_graph import Wait
from triage.model.facts.log import LogLine
from triage.model.verdict import Cause


@dataclass(frozen=True, kw_only=True)
class StuckOnGpu(Finding):
    cause: Cause = "gpu_hang"
    ops: Sequence[Op]
    never_started: bool  # Otherwise it never finished what its peers had.


@dataclass(frozen=True, kw_only=True)
class StuckWatchdog(Finding):
    line: LogLine
    held_gil: bool


def find(case: Case, found: Sequence[Finding]) -> Iterator[Finding]:
    # A failed link leaves some ranks behind, and they then look like hung GPUs.
    if not found and any(network_fault.find_failed_link(case, found)):
        return
    left_behind, never_started = _stuck_ops(case)
    stuck = left_behind | never_started
    ops = [stuck[rank] for rank in sorted(stuck.keys() - excused(found))]
    if ops:
        yield StuckOnGpu(
            confidence="high" if ops[0].rank in never_started else "medium",
            culprits=frozenset(op.rank for op in ops),
            operation=ops[0].name,
            stack=ops[0].stack,
            ops=ops,
            never_started=ops[0].rank in never_started,
        )


def find_stuck_watchdog(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    """A waiting rank's watchdog can hang too, so one counts only if it is the only one."""
    lines = case.logs.of_kind["watchdog_stuck"]
    if len(lines) != 1 or lines[0].rank is None or lines[0].rank in case.logs.victims:
        return
    rank = lines[0].rank
    held_gil = any(line.rank == rank for line in case.logs.of_kind["gil_held"])
    yield StuckWatchdog(
        cause="rank_stalled" if held_gil else "gpu_hang",
        confidence="medium",
        culprits=frozenset([rank]),
        stack=case.states[rank].stack if rank in case.states else (),
        line=lines[0],
        held_gil=held_gil,
    )


def stuck_ranks(case: Case) -> set[int]:
    """Return the ranks whose GPUs seem to have stopped, whatever they seem to wait for."""
    left_behind, never_started = _stuck_ops(case)
    return left_behind.keys() | never_started.keys() | _overtaken(case, by_most=False).keys()


def _stuck_ops(case: Case) -> tuple[dict[int, Op], dict[int, Op]]:
    """Return by rank the operations that peers have finished, and those that peers have started."""
    if not case.job.has_watchdog:
        return {}, {}
    left_behind = _overtaken(case, by_most=True)
    never_started: dict[int, Op] = {}
    for wait in case.graph.waits:
        never_started |= {op.rank: op for op in _not_started(wait)}
        if _few_left_behind(wait) and not _finishers_timed_out(case, wait):
            left_behind |= {op.rank: op for op in wait.waiters}
    unexplained = {r: op for r, op in left_behind.items() if not _stranded_by_a_death(case, op)}
    return unexplained, never_started


def _stranded_by_a_death(case: Case, op: Op) -> bool:
    """A rank that dies just after a collective can leave its neighbour short of the last bytes."""
    failure = case.logs.of(op.rank).failure
    if failure and failure.kind == "peer_lost":
        return True
    wait = case.graph.wait_of[op.rank]
    members = (case.states[rank] for rank in (*wait.absent, *wait.finished) if rank in case.states)
    if not any(member.activity in ("unknown", "dead") for member in members):
        return False
    # Unless peers have finished a later collective, which a dead member would have prevented.
    return not any(
        peer.has_finished(later.seq)
        for later in op.trace.ops(op.position + 1)
        if later.needs_everyone
        for peer in itertools.islice(later.group.memberships.values(), 8)
        if peer.trace is not op.trace
    )


def _not_started(wait: Wait) -> list[Op]:
    """Only dumps with TORCH_NCCL_ENABLE_TIMING tell started from queued."""
    started = sum(op.state == "started" for op in wait.entered)
    unknown = len(wait.absent) + sum(op.is_logged for op in wait.entered)
    queued = [op for op in wait.waiters if op.may_not_have_begun]
    return queued if started and started + unknown >= len(queued) else []


def _few_left_behind(wait: Wait) -> bool:
    """A broken link also lets some ranks finish, but it strands most of them."""
    if not wait.finished or wait.laggards:
        return False
    if wait.absent and (wait.op.is_logged or not wait.op.needs_everyone):
        return False
    if wait.op.needs_everyone:
        return len(wait.entered) + len(wait.absent) <= len(wait.finished) or len(wait.entered) == 1
    # The root of a broadcast can finish alone, whatever becomes of the rest.
    return len(wait.entered) <= len(wait.finished)


def _finishers_timed_out(case: Case, wait: Wait) -> bool:
    """Return whether the peers got through only after the timeout, when a late rank had come."""
    for rank in wait.finished:
        overdue, failure = case.job.traces[rank].overdue, case.logs.of(rank).failure
        if overdue and (overdue.group, overdue.seq) == (wait.op.group, wait.op.seq):
            return True
        if failure and failure.work and failure.work.seq == wait.op.seq and wait.op.is_logged:
            return True
    return False


def _overtaken(case: Case, by_most: bool) -> dict[int, Op]:
    """Return the ranks whose peers have finished a collective that is still queued on them.

    That collective could not finish without them. So their GPU or its watchdog has stopped
    reporting, whatever their oldest operation seems to wait for. One such peer casts doubt on a
    rank's dump, but it takes most of the group to name the rank.
    """
    found: dict[int, Op] = {}
    for group, ops in case.queued_collectives.items():
        for seq in sorted({op.seq for op in ops.values() if op.seq <= group.reached_by_all})[:4]:
            finished = group.ranks_that_finished(seq)
            if finished and (2 * len(finished) >= len(group.members) or not by_most):
                found |= {r: op for r, op in ops.items() if op.seq == seq and r not in finished}
    return {rank: case.states[rank].op or op for rank, op in found.items()}
