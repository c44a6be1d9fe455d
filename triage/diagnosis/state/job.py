"""Join the dumps of one attempt: its ranks, the groups that they share, and where each stopped."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from triage.diagnosis.state import frames
from triage.model.facts.dump import Call, Group, RankDump, Stack
from triage.model.facts.entries import STATES, UNFINISHED, Entry, State
from triage.util.errors import TriageError
from triage.util.ranges import unfold_ranks

DEFAULT_GROUP = "default_pg"
MAX_MEMBERSHIPS = 1 << 22
DEFAULT_TIMEOUT_MS = 600_000  # Dumps record the real one from torch 2.5 on.
_SHORTEST_TIMEOUT_MS = 1000
# A member can finish these without every other member having entered.
ROOTED = {"broadcast", "reduce", "gather", "scatter", "_broadcast_oop", "_reduce_oop", "coalesced"}
_PYTHON_NAMES = {
    "_all_gather_base": "all_gather_into_tensor",
    "_reduce_scatter_base": "reduce_scatter_tensor",
    "all_reduce_barrier": "barrier",
}


@lru_cache(maxsize=1024)  # Most ranks have made the same calls, and so share the answer.
def _positions(own: tuple[int, ...], calls: bytes, seqs: bytes) -> dict[int, int]:
    pairs = zip(array("q", calls), array("q", seqs), strict=True)
    wanted = set(own)
    return {seq: position for position, (call, seq) in enumerate(pairs) if call in wanted}


class Op(NamedTuple):
    """One entry of one rank."""

    trace: RankTrace
    position: int

    @property
    def entry(self) -> Entry:
        return self.trace.dump.entries[self.position]

    @property
    def call(self) -> Call:
        return self.trace.dump.calls[self.trace.dump.entries.calls[self.position]]

    @property
    def name(self) -> str:
        """The operation's name in torch.distributed."""
        return _PYTHON_NAMES.get(self.call.op, self.call.op)

    @property
    def rank(self) -> int:
        return self.trace.dump.rank

    @property
    def seq(self) -> int:
        return self.trace.dump.entries.seqs[self.position]

    @property
    def state(self) -> State:
        return STATES[self.trace.dump.entries.states[self.position]]

    @property
    def unfinished(self) -> bool:
        return self.state in UNFINISHED

    @property
    def has_failed(self) -> bool:
        """For a rank's first pending operation: whether it had ended in an error."""
        return self.state in ("failed", "retired")

    @property
    def may_not_have_begun(self) -> bool:
        """Whether it may still be waiting for its turn on a GPU. Only timing can show otherwise."""
        return self.state == "queued" and self.trace.dump.on_gpu

    @property
    def is_logged(self) -> bool:
        """Whether it is known only from a timeout line."""
        return self.trace.is_logged

    @property
    def membership(self) -> Membership:
        return self.trace.memberships[self.call.group]

    @property
    def group(self) -> ProcessGroup:
        return self.membership.group

    @property
    def stack(self) -> Stack:
        return self.trace.dump.stacks[self.call.stack]

    @property
    def is_of_a_side_thread(self) -> bool:
        return frames.is_of_a_side_thread(self.stack)

    @property
    def timeout_ms(self) -> int:
        return self.membership.status.timeout_ms or DEFAULT_TIMEOUT_MS

    @property
    def needs_everyone(self) -> bool:
        return not self.call.p2p and self.call.op not in ROOTED


@dataclass(eq=False)
class RankTrace:
    """One rank's operations, from its dump or with `is_logged` from its timeout line."""

    dump: RankDump
    is_logged: bool = False
    memberships: list[Membership] = field(default_factory=list)

    def ops(self, start: int = 0) -> Iterator[Op]:
        return (Op(self, position) for position in range(start, len(self.dump.entries)))

    @property
    def last(self) -> Op | None:
        return Op(self, len(self.dump.entries) - 1) if self.dump.entries else None

    @cached_property
    def first_pending(self) -> Op | None:
        """The oldest operation that this rank has not got through."""
        for op in self.ops(self.dump.entries.first_not_done):
            if op.unfinished:
                return op
            # Gloo retires a failed call too. One that a member never entered cannot have succeeded.
            if op.state == "retired" and op.seq > op.group.reached_by_all and op.needs_everyone:
                return op
        return None

    @cached_property
    def overdue(self) -> Op | None:
        """A collective that finished only after its timeout.

        NCCL lets that happen if the last rank comes before the abort.
        """
        took_ms = self.dump.entries.took_ms
        if max(took_ms, default=0) < _SHORTEST_TIMEOUT_MS:
            return None
        slow = (Op(self, at) for at, ms in enumerate(took_ms) if ms >= _SHORTEST_TIMEOUT_MS)
        overdue = (op for op in slow if (op.entry.took_ms or 0) >= op.timeout_ms)
        return next((op for op in overdue if not op.call.p2p and op.group.joinable), None)

    @property
    def surely_finished_all(self) -> bool:
        """With nothing pending: whether its last operation really succeeded.

        Gloo retires a failed call too, so there a peer must have gone past the operation.
        """
        last = self.last
        if last is None or last.state == "done":
            return True
        peers = (peer for peer in last.group.memberships.values() if peer.trace is not self)
        return last.needs_everyone and any(peer.has_finished(last.seq) for peer in peers)


@dataclass(eq=False)
class Membership:
    """One rank's part in one group."""

    trace: RankTrace
    group: ProcessGroup
    index: int
    status: Group  # The group as the rank's own dump describes it.

    @cached_property
    def positions(self) -> dict[int, int]:
        """Where each collective is among the rank's entries, by sequence number."""
        calls, entries = self.trace.dump.calls, self.trace.dump.entries
        own = tuple(i for i, call in enumerate(calls) if call.group == self.index and not call.p2p)
        return _positions(own, entries.calls.tobytes(), entries.seqs.tobytes())

    def at(self, seq: int) -> Op | None:
        position = self.positions.get(seq)
        return None if position is None else Op(self.trace, position)

    def ops(self) -> list[Op]:
        return [Op(self.trace, position) for position in self.positions.values()]

    @property
    def enqueued(self) -> int | None:
        return self.status.enqueued if self._comparable else None

    def has_finished(self, seq: int) -> bool:
        """Return whether the dump shows that this rank got through that collective."""
        op = self.at(seq)
        if op is None:
            return self._comparable and (self.status.finished or 0) >= seq
        if op.state != "retired":
            return op.state == "done" and self.group.joinable
        first_pending = self.trace.first_pending
        is_before_pending = first_pending is None or op.position < first_pending.position
        return op != self.trace.last and is_before_pending

    @property
    def _comparable(self) -> bool:
        return self.group.joinable and not (self.status.from_counters and self.group.uses_p2p)


@dataclass(eq=False)
class ProcessGroup:
    """A process group, across ranks."""

    name: str
    desc: str
    members: list[int] = field(default_factory=list)
    inferred: bool = False  # The members are only those seen to use it, so there may be more.
    memberships: dict[int, Membership] = field(default_factory=dict)
    uses_p2p: bool = False
    joinable: bool = True
    reached_by_all: int = 0  # The lowest last collective among the members with a dump.

    @cached_property
    def with_dumps(self) -> dict[int, Membership]:
        """The memberships that have a history, and not only a timeout line."""
        return {rank: m for rank, m in self.memberships.items() if not m.trace.is_logged}


class Job:
    def __init__(
        self,
        dumps: Sequence[RankDump],
        logged: Sequence[RankDump] = (),
        ranks_named_elsewhere: Collection[int] = (),
        seen_in_p2p: bool = False,
    ) -> None:
        """`logged` are the one-entry dumps of ranks that have no real one.

        `seen_in_p2p` says that some rank's stack shows it in a send or a recv.
        """
        traces = [RankTrace(dump) for dump in dumps] + [RankTrace(dump, True) for dump in logged]
        traces.sort(key=lambda trace: trace.dump.rank)
        self.traces = {trace.dump.rank: trace for trace in traces}
        groups = self._join()
        declared = max((dump.world_size or 0 for dump in dumps), default=0)
        listed = (group.members[-1] for group in groups if group.members)
        highest = max([*self.traces, *listed, *([] if declared else ranks_named_elsewhere), -1])
        self.world_size = max(declared, highest + 1)
        self.without_dump = frozenset(range(self.world_size)) - {dump.rank for dump in dumps}
        self.has_history = any(dump.entries for dump in dumps)
        # Whether a watchdog makes each live rank dump, and a dump tells failed from finished.
        self.has_watchdog = all(dump.on_gpu for dump in dumps)
        # Whether ranks do, or may, wait in sends and recvs that leave no entry.
        self.hides_waits = any(dump.hides_p2p for dump in dumps)
        self.hides_waits |= seen_in_p2p and not self.has_watchdog
        self.may_hide_waits = self.hides_waits or any(dump.has_silent_groups for dump in dumps)
        for group in groups:
            self._complete(group)
        self.groups = sorted(groups, key=lambda group: (group.desc, group.name, group.members[:1]))

    def size_at_most(self, group: ProcessGroup) -> int:
        if not group.inferred:
            return len(group.members)
        most = len(group.members) + len(self.without_dump.difference(group.members))
        alike = [len(g.members) for g in self.groups if g.desc == group.desc and g is not group]
        if alike and group.desc not in ("", "undefined"):  # Groups named alike are sized alike.
            return min(most, max(len(group.members), *alike))
        return most

    def _join(self) -> list[ProcessGroup]:
        groups: dict[tuple[str, str | None], ProcessGroup] = {}
        member_count = 0
        listed: dict[str, set[str]] = defaultdict(set)
        for trace in self.traces.values():
            for status in trace.dump.groups:
                if status.members:
                    listed[status.name].add(status.members)
        for rank, trace in self.traces.items():
            for index, status in enumerate(trace.dump.groups):
                members = status.members
                if not members and len(listed[status.name]) == 1:
                    [members] = listed[status.name]
                key = (status.name, members)  # Groups that were made by splitting can share a name.
                if key not in groups:
                    ranks = unfold_ranks(members or "")
                    groups[key] = ProcessGroup(status.name, status.desc, ranks)
                    member_count += len(ranks)
                    if member_count > MAX_MEMBERSHIPS:
                        limit = f"the limit of {MAX_MEMBERSHIPS:,} members in all"
                        raise TriageError(f"the dumps' process groups have more than {limit}")
                group = groups[key]
                group.uses_p2p |= status.uses_p2p
                group.joinable &= status.joinable
                group.memberships[rank] = Membership(trace, group, index, status)
                trace.memberships.append(group.memberships[rank])
        return list(groups.values())

    def _complete(self, group: ProcessGroup) -> None:
        """Infer a group's members if no dump lists them, and note how far they all got."""
        if not group.members:
            group.inferred = group.desc != DEFAULT_GROUP
            everyone = list(range(self.world_size))
            group.members = sorted(group.memberships) if group.inferred else everyone
        reached = [m.enqueued for m in group.memberships.values() if m.enqueued is not None]
        strangers = (m for m in group.members if m not in group.memberships and m in self.traces)
        never_used = any(self.traces[member].dump.from_start for member in strangers)
        group.reached_by_all = 0 if never_used else min(reached, default=1 << 63)
