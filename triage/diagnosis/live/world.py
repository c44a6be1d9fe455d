"""Join one world's snapshots into evidence, and into what each of its ranks is doing.

A snapshot is the user's word. So only what it says of its own ranks is kept, and always under the
name of its own node.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from triage.diagnosis.live.conduct import conduct_of
from triage.diagnosis.state.live_rank import LiveJob, LiveRank
from triage.model.common_bug import CommonBug
from triage.model.evidence import Evidence
from triage.model.facts.dump import RankDump
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Snapshot
from triage.model.watch_times import SHORTEST_WAIT_S

_Fact = TypeVar("_Fact", RankDump, RankStack)


class World(NamedTuple):
    evidence: Evidence
    job: LiveJob
    wait_s: float
    next_in_s: float
    taken_at: dict[int, float]  # By rank, and by the clock of its node.


def is_one_world(snapshots: Sequence[Snapshot]) -> bool:
    """Return whether the snapshots agree on the world, and no two claim the same rank."""
    if len({(snapshot.world, snapshot.world_size) for snapshot in snapshots}) != 1:
        return False
    ranks = [seen.rank for snapshot in snapshots for seen in snapshot.ranks]
    return len(set(ranks)) == len(ranks) and max(ranks, default=0) < snapshots[0].world_size


def join(snapshots: Sequence[Snapshot], common_bugs: Sequence[CommonBug] = ()) -> World:
    """Join snapshots that pass `is_one_world`."""
    wait_s = max(SHORTEST_WAIT_S, *(snapshot.wait_s for snapshot in snapshots))
    evidence = Evidence(common_bugs=common_bugs)
    ranks: dict[int, LiveRank] = {}
    taken_at = {}
    for snapshot in snapshots:
        dumps = {dump.rank: dump for dump in snapshot.dumps}
        stacks = {stack.rank: stack for stack in snapshot.stacks}
        evidence.gaps += snapshot.gaps
        for seen in snapshot.ranks:
            dump, stack = dumps.get(seen.rank), stacks.get(seen.rank)
            if seen.process == "gone" or seen.effort is None:
                dump = stack = None
            if dump:
                # Gloo's dump may give a subgroup's size as the world's.
                evidence.dumps.append(_of(snapshot, dump, world_size=snapshot.world_size))
            if stack:
                evidence.stacks.append(_of(snapshot, stack, why="running"))
            evidence.hosts[seen.rank] = snapshot.node
            ranks[seen.rank] = conduct_of(seen, dump, stack, wait_s)
            taken_at[seen.rank] = snapshot.taken_at
    next_in_s = max(snapshot.next_in_s for snapshot in snapshots)
    return World(evidence, LiveJob(snapshots[0].world_size, ranks), wait_s, next_in_s, taken_at)


def _of(snapshot: Snapshot, fact: _Fact, **fields: object) -> _Fact:
    """Return the fact with the snapshot's node and pod, and with these fields."""
    fields |= {"host": snapshot.node, "pod": snapshot.pod}
    is_right = all(getattr(fact, name) == value for name, value in fields.items())
    return fact if is_right else fact.model_copy(update=fields)
