"""Decide what one watched rank is doing, from its process, its effort, its dump and its stack."""

import math
from functools import lru_cache

from triage.diagnosis.live import effort
from triage.diagnosis.live.grace import grace_of
from triage.diagnosis.state import frames
from triage.diagnosis.state.live_rank import LiveRank
from triage.model.facts.dump import RankDump, Stack
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Effort, WatchedRank

# The pulse and the dump are read at slightly different moments, and by different clocks.
SHARE_OF_WAIT = 0.9


def conduct_of(
    seen: WatchedRank, dump: RankDump | None, captured: RankStack | None, wait_s: float
) -> LiveRank:
    if seen.process == "gone":
        return LiveRank(seen, "gone", seen.quiet_s)
    idle_s = min(seen.quiet_s, _idle_s(dump)) if dump else seen.quiet_s
    if seen.effort is None or not _is_long(idle_s, wait_s):
        return LiveRank(seen, "moving", idle_s)
    if seen.process == "stopped":
        return LiveRank(seen, "stopped", idle_s)
    # torch lets go of the GIL while it waits. So a rank that keeps it is not waiting for others.
    if not seen.holds_gil:
        stack = captured.threads[0] if captured else ()
        pending = _long_pending(dump, wait_s) if dump else None
        if dump and pending is not None and _waits_for_its_entry(seen, seen.effort, dump, stack):
            return LiveRank(seen, "waiting", min(idle_s, _age_s(dump, pending)), pending)
        if _waits_by_its_stack(seen.effort, dump, stack):
            idle_s = min(idle_s, _unrecorded_operation_s(seen, dump, wait_s))
            return LiveRank(seen, "waiting" if _is_long(idle_s, wait_s) else "moving", idle_s)
    grace = grace_of(captured) if captured else None
    return LiveRank(seen, "working" if effort.is_working(seen) else "still", idle_s, grace=grace)


def _waits_for_its_entry(seen: WatchedRank, did: Effort, dump: RankDump, stack: Stack) -> bool:
    """Tell a rank that waits from one that has left an async operation pending, and works on."""
    if effort.goes_through_code(did):
        return False
    # NCCL's calls return at once. The rank blocks at a later `.item()`, and spins there.
    if dump.on_gpu or _is_communicating(stack):
        return True
    if frames.may_be_communicating(stack):
        return not effort.computes(did)
    return not effort.is_working(seen)  # `work.wait()` shows only as a line of the user's own.


def _waits_by_its_stack(did: Effort, dump: RankDump | None, stack: Stack) -> bool:
    """Find the waits that leave no entry, such as Gloo's recv, or its groups in an NCCL job."""
    is_on_gpu = dump is not None and dump.on_gpu
    if did.stack_count > 1 or (effort.computes(did) and not is_on_gpu):
        return False
    if _is_communicating(stack):
        return True
    # A dump with entries would show the collective that a backward pass waits for.
    return not (dump and dump.entries) and frames.may_be_communicating(stack)


_is_communicating = lru_cache(maxsize=4096)(frames.is_communicating)


def _idle_s(dump: RankDump) -> float:
    """Return the age of the last operation, leaving out those of heartbeats and loggers.

    NCCL's sends and recvs raise no sequence number, so only this shows that a pipeline moves.
    """
    for position in reversed(range(len(dump.entries))):
        stack = dump.calls[dump.entries.calls[position]].stack
        if not frames.is_of_a_side_thread(dump.stacks[stack]):
            return _age_s(dump, position)
    return math.inf


def _unrecorded_operation_s(seen: WatchedRank, dump: RankDump | None, wait_s: float) -> float:
    """Return how long ago the pulse saw an operation that no side thread's entry accounts for.

    A stage of a healthy Gloo pipeline can be in the same recv at every sample.
    """
    has_side_thread = dump and dump.entries and not _is_long(_age_s(dump, -1), wait_s)
    return math.inf if has_side_thread or seen.any_operation_s is None else seen.any_operation_s


def _is_long(seconds: float, wait_s: float) -> bool:
    return seconds >= SHARE_OF_WAIT * wait_s


def _long_pending(dump: RankDump, wait_s: float) -> int | None:
    """Return the position of the oldest unfinished entry, if it is about as old as the wait."""
    position = dump.entries.first_unfinished
    if position is not None and _is_long(_age_s(dump, position), wait_s):
        return position
    return None


def _age_s(dump: RankDump, position: int) -> float:
    """Return an entry's age. It is infinite where the clocks cannot tell, so the pulse decides."""
    if dump.written_ns is None:
        return math.inf
    age_s = (dump.written_ns - dump.entries.created_ns[position]) / 1e9
    # A file's time lags the true time by a few milliseconds.
    return max(age_s, 0) if age_s > -1 else math.inf
