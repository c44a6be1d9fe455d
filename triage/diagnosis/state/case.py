"""The Case: all that is known about one attempt, in the form that the rules in causes/ read."""

from collections import Counter, defaultdict
from dataclasses import replace
from functools import cached_property

from triage.diagnosis.facts.log_ranks import attribute, declared_size
from triage.diagnosis.facts.placement import Placement
from triage.diagnosis.facts.rank_lines import LogFacts
from triage.diagnosis.facts.scheduler_events import events_by_kind
from triage.diagnosis.state import frames, stragglers, timing
from triage.diagnosis.state.collectives import open_collectives
from triage.diagnosis.state.job import Job, Op, ProcessGroup
from triage.diagnosis.state.live_rank import LiveJob
from triage.diagnosis.state.logged_ops import one_entry_dumps
from triage.diagnosis.state.rank_state import Activity, live_states, rank_states
from triage.diagnosis.state.roots import Roots, find_roots
from triage.diagnosis.state.stale_dumps import current_stacks, one_attempt
from triage.diagnosis.state.wait_graph import WaitGraph
from triage.model.evidence import Evidence
from triage.model.facts.dump import Stack
from triage.model.facts.log import LogLine
from triage.model.known_issue import KnownIssue


class Case:
    def __init__(self, given: Evidence, live: LiveJob | None = None) -> None:
        """`live` is given for a job that still runs."""
        self.is_live = live is not None
        self.evidence = evidence = _of_one_attempt(given, self.is_live)
        self.declared_size = (
            live.world_size if live else declared_size(replace(evidence, hosts=given.hosts))
        )
        lines = attribute(evidence, self.declared_size)
        self.logs = LogFacts(lines)
        self.scheduler = events_by_kind(evidence.scheduler, self.logs)
        self.job = _join(evidence, self.logs, self.declared_size, lines)
        self.placement = Placement(evidence, lines, self.job.world_size)
        dumped = {dump.rank for dump in evidence.dumps}
        self.collectives = list(open_collectives(self.job))
        stacks = evidence.stacks
        if live:
            self.states = live_states(self.job, self.logs, stacks, live.ranks)
        else:
            self.states = rank_states(self.job, self.logs, stacks, dumped, self.collectives)
        self.graph = WaitGraph(self.states)
        self.late_arrivals = timing.late_arrivals(self.job, self.collectives, self.graph.waits)
        self._by_activity: dict[Activity, set[int]] = {}
        for rank, state in self.states.items():
            self._by_activity.setdefault(state.activity, set()).add(rank)

    def ranks_that_were(self, activity: Activity) -> frozenset[int]:
        return frozenset(self._by_activity.get(activity, ()))

    @cached_property
    def everyone(self) -> frozenset[int]:
        return frozenset(self.states)

    @cached_property
    def roots(self) -> Roots:
        return find_roots(self.states, self.graph)

    @property
    def has_only_stacks(self) -> bool:
        """Whether there is nothing but stacks. They do not show how many more ranks the job had."""
        return not (self.declared_size or self.evidence.dumps or self.evidence.logs_read)

    def is_minority(self, ranks: frozenset[int]) -> bool:
        """Return whether there are some such ranks, and no more than half of the job's."""
        return 0 < 2 * len(ranks) <= self.job.world_size

    def is_majority(self, ranks: frozenset[int]) -> bool:
        return 2 * len(ranks) > self.job.world_size

    def has_own_logs(self, ranks: frozenset[int]) -> bool | None:
        """Return whether these ranks' own logs were all read, or None if ranks have no such logs.

        The ranks that logged an error show how many files each one has.
        """
        counts = self.evidence.logs_of_rank
        victims = self.logs.victims
        failures = (self.logs.of(rank).failure for rank in victims)
        if not counts and all(line and line.task == line.rank for line in failures):
            counts = self.evidence.logs_of_task
        usual = min((counts[rank] for rank in victims), default=0)
        return all(counts[rank] >= usual for rank in ranks) if usual else None

    @cached_property
    def a_peer_vanished(self) -> bool:
        return self.logs.a_peer_vanished

    @cached_property
    def fell_at_once(self) -> bool:
        """Whether a death ended the job before anyone had waited long.

        A rank that was outside any operation may then just have been at its usual work.
        """
        if self.a_peer_vanished:
            return True
        someone_waited_long = self.is_live or self.logs.counts["timeout"]
        return not someone_waited_long and bool(self.ranks_that_were("dead"))

    @cached_property
    def where_ranks_waited(self) -> Stack:
        """The stack at the line where most ranks waited, even if the log does not say whose."""
        stacks = [self.states[rank].stack for rank in sorted(self.ranks_that_were("waiting"))]
        stacks = list(filter(frames.call_site, stacks)) or list(filter(None, stacks))
        stacks = stacks or list(filter(None, map(self.logs.stack_of, self.logs.failures)))
        count_at = Counter(map(frames.call_site, stacks))
        return max(stacks, key=lambda stack: count_at[frames.call_site(stack)], default=())

    @cached_property
    def queued_collectives(self) -> dict[ProcessGroup, dict[int, Op]]:
        """Each waiting rank's next collective in each group, which it has not begun to run."""
        queued: dict[ProcessGroup, dict[int, Op]] = defaultdict(dict)
        positions: dict[object, list[int]] = {}  # Ranks of one pattern have queued the same.
        for rank, state in self.states.items():
            if state.op is None or not state.op.trace.dump.on_gpu:
                continue
            trace = state.op.trace
            place = (trace.pattern, state.op.position)
            if place not in positions:
                positions[place] = _next_queued(state.op)
            for position in positions[place]:
                op = Op(trace, position)
                queued[op.group].setdefault(rank, op)
        return queued

    @cached_property
    def known_issues(self) -> list[tuple[KnownIssue, LogLine]]:
        """Each known issue that a line matches, with that line."""
        issues = {issue.id: issue for issue in self.evidence.issues}
        lines = self.logs.of_kind["known_issue"]
        return [(issues[line.issue], line) for line in lines if line.issue in issues]

    @cached_property
    def stragglers(self) -> list[stragglers.Straggler]:
        return stragglers.find(self.job, self.placement.hosts)


def _next_queued(pending: Op) -> list[int]:
    """Return the position of the first collective in each group that is queued behind this one."""
    first: dict[int, int] = {}
    for op in pending.trace.ops(pending.position + 1):
        if op.may_not_have_begun and op.needs_everyone:
            first.setdefault(op.call.group, op.position)
    return list(first.values())


def _of_one_attempt(evidence: Evidence, is_live: bool) -> Evidence:
    """Set aside what other attempts left, and gather what the rest says of the ranks' hosts."""
    dumps, set_aside = one_attempt(evidence.dumps)
    stacks = evidence.stacks if is_live else current_stacks(evidence.stacks, dumps)
    hosts = {stack.rank: stack.host for stack in stacks} | evidence.hosts
    hosts |= {dump.rank: dump.host for dump in dumps if dump.host}
    gaps = evidence.gaps + set_aside
    return replace(evidence, dumps=dumps, stacks=stacks, hosts=hosts, gaps=gaps)


def _join(evidence: Evidence, logs: LogFacts, size: int, lines: list[LogLine]) -> Job:
    dumps = evidence.dumps
    named = {line.rank for line in lines if line.rank is not None}
    named |= {*evidence.hosts, size - 1}
    if not any(dump.entries for dump in dumps) and (logged := one_entry_dumps(logs, [])):
        return Job([], logged, named)  # Flight Recorder was off, so the dumps show nothing.
    stacks = [saved.threads[0] for saved in evidence.stacks]
    stacks += [line.stack for line in lines if line.stack]
    seen_in_p2p = any(map(frames.is_point_to_point, stacks))
    return Job(dumps, one_entry_dumps(logs, dumps), named, seen_in_p2p)
