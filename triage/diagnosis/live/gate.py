"""The rule that tells a hang from a pause, on the wait-for graph.

A job hangs if ranks have waited for the whole wait, and nobody who could end that is doing
anything. Otherwise it is given until the longer limit.
"""

from collections.abc import Iterator

from triage.diagnosis.live import effort
from triage.diagnosis.live.world import World
from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import DEFAULT_GROUP, DEFAULT_TIMEOUT_MS, ROOTED
from triage.diagnosis.state.live_rank import LiveRank
from triage.diagnosis.state.rank_state import RankState
from triage.model.facts.dump import RankDump
from triage.util.ranges import unfold_ranks

_SHARE_OF_TIMEOUT = 0.5


def is_overdue(world: World) -> bool:
    """Return whether a rank has waited for half of its timeout, and at least for the wait."""
    # Nodes go quiet together, but do not report at the same moment.
    has_every_rank = len(world.job.ranks) == world.job.world_size
    least_s = 0 if has_every_rank else world.wait_s + world.next_in_s
    return any(
        waiter.idle_s >= max(_SHARE_OF_TIMEOUT * _timeout_ms(waiter, dump) / 1000, least_s)
        for waiter, dump in _waiters(world)
    )


def first_timeout_s(world: World) -> float:
    """Return the shortest timeout of the operations that the ranks wait in."""
    timeouts_ms = (_timeout_ms(waiter, dump) for waiter, dump in _waiters(world))
    return min(timeouts_ms, default=DEFAULT_TIMEOUT_MS) / 1000


def is_plainly_a_pause(world: World) -> bool:
    """Give the common answer without the graph: some wait is for a rank that may go on.

    A job's nodes report one by one, so this is also the answer until the last of them has.
    """
    ranks, everyone = world.job.ranks, range(world.job.world_size)
    may_go_on = {rank for rank in everyone if rank not in ranks or ranks[rank].may_go_on}
    if not may_go_on:
        return False
    # A rank that has left an operation pending may have entered the awaited one.
    may_go_on -= {d.rank for d in world.evidence.dumps if d.rank in may_go_on and _has_pending(d)}
    checked: set[str] = set()
    for waiter, dump in _waiters(world):
        if dump is None or waiter.pending is None:
            return True  # Its stack does not say whom it waits for.
        call = dump.calls[dump.entries.calls[waiter.pending]]
        group = dump.groups[call.group]
        if call.p2p or call.op in ROOTED:
            continue
        if group.desc == DEFAULT_GROUP and may_go_on:
            return True
        if group.members and group.members not in checked:
            checked.add(group.members)
            if not may_go_on.isdisjoint(unfold_ranks(group.members)):
                return True
    return False


def nobody_can_end_the_wait(case: Case) -> bool:
    """Return whether every root of the graph is still, or there is none.

    One root at work is enough to hold the alarm back, since the still ones may be polling for it.
    """
    roots = [case.states[rank].live for rank in case.roots.possible]
    if any(root is None or root.may_go_on for root in roots):
        return False
    waiters = [case.states[rank] for rank in case.ranks_that_were("waiting")]
    if any(collective.cannot_complete(case.job) for collective in case.collectives):
        return True
    if any(_may_be_under_way(case, waiter, bool(roots)) for waiter in waiters):
        return False
    return bool(roots) or not _may_be_connecting(waiters)


def _may_be_under_way(case: Case, waiter: RankState, has_roots: bool) -> bool:
    """Return whether an operation that lacks nobody is only long, as a large transfer is."""
    did = waiter.live.seen.effort if waiter.live else None
    wait = case.graph.wait_of.get(waiter.rank)
    if did is None or (wait and (wait.laggards or wait.absent)):
        return False
    # Before a call records its entry, it may pickle a large object or set up a communicator.
    may_be_preparing = wait is None and not has_roots and effort.computes(did)
    return effort.moves_data(did) or may_be_preparing


def _may_be_connecting(waiters: list[RankState]) -> bool:
    """Return whether all are in a group's first NCCL call, which takes minutes in a large job."""
    if not all(waiter.trace and waiter.trace.dump.on_gpu for waiter in waiters):
        return False
    calls = {frames.operation_name(waiter.stack) for waiter in waiters if waiter.op is None}
    ops = [waiter.op for waiter in waiters if waiter.op]
    return len(calls) <= 1 and all(op.seq <= 1 for op in ops)


def _waiters(world: World) -> Iterator[tuple[LiveRank, RankDump | None]]:
    dumps = {dump.rank: dump for dump in world.evidence.dumps}
    for rank, live in world.job.ranks.items():
        if live.conduct == "waiting":
            yield live, dumps.get(rank)


def _has_pending(dump: RankDump) -> bool:
    return dump.entries.first_unfinished is not None


def _timeout_ms(waiter: LiveRank, dump: RankDump | None) -> int:
    """Return the timeout of the rank's operation. For an unrecorded one, take the longest."""
    groups = dump.groups if dump else []
    if dump and waiter.pending is not None:
        groups = [groups[dump.calls[dump.entries.calls[waiter.pending]].group]]
    return max((group.timeout_ms or 0 for group in groups), default=0) or DEFAULT_TIMEOUT_MS
