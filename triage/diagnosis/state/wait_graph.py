"""The wait-for graph, built on the ranks' states.

Ranks point at the operation that they wait in, and operations at the ranks that they lack. An edge
for each pair of ranks would be quadratic.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from triage.diagnosis.state.job import Op
from triage.diagnosis.state.rank_state import RankState


@dataclass(eq=False)
class Wait:
    """An operation that is the oldest unfinished one of some ranks, and where its members are."""

    waiters: list[Op]
    laggards: list[int] = field(default_factory=list)  # They are known not to have reached it.
    absent: list[int] = field(default_factory=list)  # Nothing shows whether they have.
    finished: list[int] = field(default_factory=list)
    entered: list[Op] = field(default_factory=list)  # They are in it. The waiters are too.

    @cached_property
    def op(self) -> Op:
        """What most of the waiters called, from a dump if possible. In a mismatch they differ."""
        counts = Counter(op.call.op for op in self.waiters)
        return max(self.waiters, key=lambda op: (counts[op.call.op], not op.is_logged))

    @cached_property
    def ranks(self) -> list[int]:
        return [op.rank for op in self.waiters]

    @property
    def partly_done(self) -> bool:
        """A batch that something else holds up may be through with the peers that seem to lag."""
        return self.op.call.p2p and (bool(self.absent) or len(self.entered) > 1)


class WaitGraph:
    def __init__(self, states: dict[int, RankState]) -> None:
        self._states = states
        together: dict[object, list[Op]] = defaultdict(list)
        for rank, state in states.items():
            if op := state.op:
                seq = op.seq if op.group.joinable else op.call.op
                together[rank if op.call.p2p else (op.group, seq)].append(op)
        self.waits = [self._place_members(Wait(ops)) for ops in together.values()]
        self.wait_of = {rank: wait for wait in self.waits for rank in wait.ranks}
        # For each rank, the operations that lack it, or may.
        self.awaited: dict[int, list[Wait]] = {}
        for wait in self.waits:
            for lacking in wait.laggards + wait.absent:
                self.awaited.setdefault(lacking, []).append(wait)

    def cycles(self) -> list[Wait]:
        """Return the waits that are left once all with no edge in, or none out, are removed."""
        onward = {
            w: {self.wait_of[r] for r in w.laggards if r in self.wait_of and not w.partly_done}
            for w in self.waits
        }
        backward: dict[Wait, set[Wait]] = {wait: set() for wait in self.waits}
        for wait, targets in onward.items():
            for target in targets:
                backward[target].add(wait)
        left = set(self.waits)
        for edges, reverse in ((onward, backward), (backward, onward)):
            degree = Counter({wait: len(edges[wait] & left) for wait in left})
            loose = [wait for wait in left if not degree[wait]]
            while loose:
                wait = loose.pop()
                left.discard(wait)
                for neighbour in reverse[wait] & left:
                    degree[neighbour] -= 1
                    if not degree[neighbour]:
                        loose.append(neighbour)
        return [wait for wait in self.waits if wait in left]

    def _place_members(self, wait: Wait) -> Wait:
        wait.entered += wait.waiters
        waiting = set(wait.ranks)
        call = wait.op.call
        peers = sorted({*call.sends_to, *call.receives_from}) if call.p2p else wait.op.group.members
        for peer in peers:
            if peer in waiting:
                continue
            state = self._states.get(peer)
            if state is None or state.trace is None:
                is_elsewhere = state is not None and state.activity in ("busy", "finished")
                (wait.laggards if is_elsewhere else wait.absent).append(peer)
            elif state.trace.is_logged and (call.p2p or peer not in wait.op.group.memberships):
                wait.absent.append(peer)  # Its line is about another of its operations.
            elif call.p2p:
                self._place_peer(wait, state)
            else:
                self._place_member(wait, peer)
        return wait

    def _place_member(self, wait: Wait, member: int) -> None:
        group, seq = wait.op.group, wait.op.seq
        membership = group.memberships.get(member)
        same = membership.at(seq) if membership and group.joinable else None
        if membership and membership.has_finished(seq):
            wait.finished.append(member)
        # On a GPU, work that is queued behind an older unfinished operation has not begun.
        elif same and not same.may_not_have_begun:
            wait.entered.append(same)
        else:
            wait.laggards.append(member)

    def _place_peer(self, wait: Wait, peer: RankState) -> None:
        mine, theirs = wait.op, peer.op
        membership = mine.group.memberships.get(peer.rank)
        # p2p numbers count a rank's own calls, so they compare only in a group of two.
        comparable = len(mine.group.members) == 2 and mine.call.op != "batch_isend_irecv"
        if comparable and membership and (membership.status.p2p_finished or 0) >= mine.seq:
            wait.finished.append(peer.rank)
        elif theirs and theirs.group is mine.group and _pair_up(mine, theirs):
            wait.entered.append(theirs)
        else:
            wait.laggards.append(peer.rank)


def _pair_up(mine: Op, theirs: Op) -> bool:
    """Return whether the peer's call answers every transfer that this rank has with it."""
    if theirs.rank in mine.call.sends_to and mine.rank not in theirs.call.receives_from:
        return False
    return theirs.rank not in mine.call.receives_from or mine.rank in theirs.call.sends_to
