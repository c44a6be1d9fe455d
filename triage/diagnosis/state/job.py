"""Join the dumps of one attempt: its ranks, the groups that they share, and where each stopped."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from triage.diagnosis.state import frames
from triage.diagnosis.state.pattern import Pattern, Patterns
from triage.model.facts.dump import Call, Group, RankDump, Stack
from triage.model.facts.entries import STATES, UNFINISHED, UNTIMED, Entry, State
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


class Op:
    """One entry of one rank. A large job's rules read its fields millions of times."""

    __slots__ = ("call", "group", "membership", "position", "rank", "seq", "state", "trace")

    def __init__(self, trace: RankTrace, position: int) -> None:
        entries = trace.entries
        self.trace = trace
        self.position = position
        self.rank: int = trace.rank
        self.call: Call = trace.calls[entries.calls[position]]
        self.seq: int = entries.seqs[position]
        self.state: State = STATES[entries.states[position]]
        self.membership: Membership = trace.memberships[self.call.group]
        self.group: ProcessGroup = self.membership.group

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Op) and self.trace is other.trace and self.position == other.position
        )

    def __hash__(self) -> int:
        return hash((self.rank, self.position))

    @property
    def entry(self) -> Entry:
        return self.trace.entries[self.position]

    @property
    def created_ns(self) -> int:
        return self.trace.entries.created_ns[self.position]

    @property
    def took_ms(self) -> int | None:
        took_ms = self.trace.entries.took_ms[self.position]
        return None if took_ms == UNTIMED else took_ms

    @property
    def name(self) -> str:
        """The operation's name in torch.distributed."""
        return _PYTHON_NAMES.get(self.call.op, self.call.op)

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


class RankTrace:
    """One rank's operations, from its dump or with `is_logged` from its timeout line."""

    __slots__ = (
        *("calls", "dump", "entries", "first_pending", "is_logged", "last"),
        *("memberships", "overdue", "pattern", "rank"),
    )

    def __init__(self, dump: RankDump, pattern: Pattern, is_logged: bool) -> None:
        self.dump = dump
        self.pattern = pattern
        self.is_logged = is_logged
        self.rank = dump.rank
        self.calls = dump.calls
        self.entries = dump.entries
        self.memberships: list[Membership] = []
        # `find_stops` sets these, once the groups are joined.
        self.last: Op | None = None
        self.first_pending: Op | None = None  # The oldest operation that it has not got through.
        self.overdue: Op | None = None  # A collective that finished only after its timeout.

    def ops(self, start: int = 0) -> Iterator[Op]:
        return (Op(self, position) for position in range(start, len(self.entries.states)))

    def find_stops(self) -> None:
        if count := len(self.entries.states):
            self.last = Op(self, count - 1)
            self.first_pending = self._first_pending()
            self.overdue = self._overdue()

    def _first_pending(self) -> Op | None:
        for position in range(self.pattern.first_not_done, len(self.entries.states)):
            op = Op(self, position)
            if op.state in UNFINISHED:
                return op
            # Gloo retires a failed call too. One that a member never entered cannot have succeeded.
            if op.state == "retired" and op.seq > op.group.reached_by_all and op.needs_everyone:
                return op
        return None

    def _overdue(self) -> Op | None:
        """NCCL lets a collective finish after its timeout, if the last rank beats the abort."""
        took_ms = self.entries.took_ms
        timeouts_ms = [m.status.timeout_ms or DEFAULT_TIMEOUT_MS for m in self.memberships]
        least_ms = max(min(timeouts_ms), _SHORTEST_TIMEOUT_MS)
        if max(took_ms) < least_ms:
            return None
        slow = (Op(self, at) for at, ms in enumerate(took_ms) if ms >= least_ms)
        overdue = (op for op in slow if (op.took_ms or 0) >= op.timeout_ms)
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


@dataclass(eq=False, slots=True)
class Membership:
    """One rank's part in one group."""

    trace: RankTrace
    group: ProcessGroup
    index: int
    status: Group  # The group as the rank's own dump describes it.
    positions: dict[int, int]  # Where each collective is among the rank's entries, by its number.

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
        position = self.positions.get(seq)
        if position is None:
            return self._comparable and (self.status.finished or 0) >= seq
        states = self.trace.entries.states
        state = STATES[states[position]]
        if state != "retired":
            return state == "done" and self.group.joinable
        first_pending = self.trace.first_pending
        is_before_pending = first_pending is None or position < first_pending.position
        return position < len(states) - 1 and is_before_pending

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

    @cached_property
    def alike(self) -> list[list[Membership]]:
        """The memberships, sorted into sets that made the same calls and got equally far."""
        sets: dict[object, list[Membership]] = defaultdict(list)
        for membership in self.memberships.values():
            trace, status = membership.trace, membership.status
            stopped_at = trace.first_pending and trace.first_pending.position
            key = trace.pattern, membership.index, stopped_at, status.finished, status.from_counters
            sets[key, trace.is_logged].append(membership)
        return list(sets.values())

    def ranks_that_finished(self, seq: int) -> set[int]:
        return {m.trace.rank for same in self.alike if same[0].has_finished(seq) for m in same}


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
        patterns = Patterns()
        traces = [RankTrace(dump, patterns.of(dump), is_logged=False) for dump in dumps]
        traces += [RankTrace(dump, patterns.of(dump), is_logged=True) for dump in logged]
        traces.sort(key=lambda trace: trace.rank)
        self.traces = {trace.rank: trace for trace in traces}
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
        for trace in self.traces.values():
            trace.find_stops()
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
        for rank, trace in self.traces.items():
            for index, status in enumerate(trace.dump.groups):
                members = status.members
                if not members and len(self._listed_members[status.name]) == 1:
                    [members] = self._listed_members[status.name]
                key = (status.name, members)  # Groups that were made by splitting can share a name.
                group = groups.get(key)
                if group is None:
                    ranks = unfold_ranks(members or "")
                    group = groups[key] = ProcessGroup(status.name, status.desc, ranks)
                    member_count += len(ranks)
                    if member_count > MAX_MEMBERSHIPS:
                        limit = f"the limit of {MAX_MEMBERSHIPS:,} members in all"
                        raise TriageError(f"the dumps' process groups have more than {limit}")
                group.uses_p2p |= status.uses_p2p
                group.joinable &= status.joinable
                membership = Membership(trace, group, index, status, trace.pattern.positions(index))
                group.memberships[rank] = membership
                trace.memberships.append(membership)
        return list(groups.values())

    @cached_property
    def _listed_members(self) -> dict[str, set[str]]:
        """For each group's name, the sets of members that any dump lists under it."""
        listed: dict[str, set[str]] = defaultdict(set)
        for trace in self.traces.values():
            for status in trace.dump.groups:
                if status.members:
                    listed[status.name].add(status.members)
        return listed

    def _complete(self, group: ProcessGroup) -> None:
        """Infer a group's members if no dump lists them, and note how far they all got."""
        if not group.members:
            group.inferred = group.desc != DEFAULT_GROUP
            everyone = list(range(self.world_size))
            group.members = sorted(group.memberships) if group.inferred else everyone
        enqueued = [membership.enqueued for membership in group.memberships.values()]
        reached = [seq for seq in enqueued if seq is not None]
        strangers = (m for m in group.members if m not in group.memberships and m in self.traces)
        never_used = any(self.traces[member].dump.from_start for member in strangers)
        group.reached_by_all = 0 if never_used else min(reached, default=1 << 63)
