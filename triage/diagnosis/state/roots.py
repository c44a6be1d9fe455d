"""The roots of a running job's wait-for graph: the ranks that are awaited, and do not wait."""

from typing import NamedTuple

from triage.diagnosis.state.rank_state import RankState
from triage.diagnosis.state.wait_graph import Wait, WaitGraph


class Roots(NamedTuple):
    known: frozenset[int]  # A recorded operation lacks each of these.
    possible: frozenset[int]  # These, and any others that a wait with unknown members may lack.


def find_roots(states: dict[int, RankState], graph: WaitGraph) -> Roots:
    others = frozenset(rank for rank, state in states.items() if state.activity != "waiting")
    known = others.intersection(graph.awaited)
    waiters = (state for state in states.values() if state.activity == "waiting")
    if any(map(_hides_its_peers, waiters)) or any(map(_hides_its_members, graph.waits)):
        return Roots(known, others)
    return Roots(known, known)


def _hides_its_peers(waiter: RankState) -> bool:
    """A stack does not say which group or which peer its call is for."""
    if waiter.op is None:
        return True
    if waiter.op.trace.dump.on_gpu:
        return False
    # Gloo runs each group on its own, so the oldest operation may not be the one that blocks.
    later = waiter.op.trace.ops(waiter.op.position + 1)
    return any(
        op.unfinished and op.group is not waiter.op.group and not op.is_of_a_side_thread
        for op in later
    )


def _hides_its_members(wait: Wait) -> bool:
    """Gloo lists no subgroup's members. If all the known ones are there, it must have others."""
    return wait.op.group.inferred and not wait.laggards and not wait.absent
