"""One account of each rank, merged from its dump, its log lines and its stack."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from triage.diagnosis.facts.exceptions import Raised
from triage.diagnosis.facts.rank_lines import LogFacts, RankLines
from triage.diagnosis.state import frames
from triage.diagnosis.state.collectives import Collective
from triage.diagnosis.state.job import DEFAULT_GROUP, Job, Op, RankTrace
from triage.diagnosis.state.live_rank import Conduct, LiveRank
from triage.model.facts.dump import Stack
from triage.model.facts.log import LogLine
from triage.model.facts.stack import RankStack
from triage.util.ranges import unfold_ranks

Activity = Literal[
    "waiting",  # In an operation, for other ranks.
    "busy",  # Outside any operation.
    "dead",
    "finished",  # Its program ended with no error.
    "unknown",
]
_LIVE_ACTIVITIES: dict[Conduct, Activity] = {"waiting": "waiting", "gone": "dead"}
# Python exits with 1 after any exception, and the watchdog aborts. So a victim ends with these too.
_VICTIMS_EXIT_CODES = (1, -6, 134, None)


class RankState(NamedTuple):
    """What a rank was doing when the job stopped."""

    rank: int
    activity: Activity
    # Only for a busy rank: nothing that went unrecorded could have been holding it up.
    is_sure: bool
    op: Op | None  # What it waited in, where a dump or a timeout line shows that.
    stack: Stack  # Where it was in the code.
    for_ms: float | None  # For how long it had been so, by its own clock.
    was_alive: bool  # Something shows that it still lived when the job failed.
    died_of: Raised | None  # The exception that ended it, if a log line shows one.

    # The facts that say so.
    trace: RankTrace | None
    lines: RankLines
    captured: RankStack | None
    said_idle: LogLine | None  # torch's word that it had not joined the collective that timed out.
    live: LiveRank | None = None  # What a watcher saw of it, if the job still runs.


@dataclass(slots=True)
class _Facts:
    """All that is known of one rank, before it is weighed."""

    rank: int
    trace: RankTrace | None
    lines: RankLines
    captured: RankStack | None
    said_idle: LogLine | None
    pending: Op | None = field(init=False)
    captured_stack: Stack = field(init=False)

    def __post_init__(self) -> None:
        self.pending = self.trace.first_pending if self.trace else None
        self.captured_stack = self.captured.threads[0] if self.captured else ()

    @property
    def ended_by_exception(self) -> bool:
        return self.captured is not None and self.captured.why == "raised"


def rank_states(
    job: Job,
    logs: LogFacts,
    stacks: list[RankStack],
    dumped: set[int],
    collectives: list[Collective],
) -> dict[int, RankState]:
    """Return the state of every rank of the job. `dumped` are the ranks that wrote any dump."""
    mismatched = (collective for collective in collectives if collective.cannot_complete(job))
    in_a_mismatch = {rank for collective in mismatched for rank in collective.ranks}
    return _Merger(job, logs, stacks, dumped, in_a_mismatch).states()


def live_states(
    job: Job, logs: LogFacts, stacks: list[RankStack], ranks: Mapping[int, LiveRank]
) -> dict[int, RankState]:
    """Return the state of every rank of a job that still runs."""
    captured = {stack.rank: stack for stack in stacks}
    return {
        rank: _live_state(rank, ranks.get(rank), job.traces.get(rank), captured.get(rank), logs)
        for rank in range(job.world_size)
    }


def _live_state(
    rank: int,
    live: LiveRank | None,
    trace: RankTrace | None,
    captured: RankStack | None,
    logs: LogFacts,
) -> RankState:
    activity = _LIVE_ACTIVITIES.get(live.conduct, "busy") if live else "unknown"
    op = Op(trace, live.pending) if trace and live and live.pending is not None else None
    stack = captured.threads[0] if captured and live and live.conduct != "moving" else ()
    cannot_be_waiting = live is not None and (live.conduct != "still" or live.seen.holds_gil)
    return RankState(
        rank=rank,
        activity=activity,
        is_sure=activity == "busy" and (cannot_be_waiting or frames.is_blocked_in_library(stack)),
        op=op,
        # On NCCL a waiting rank's own stack has gone on to some later line.
        stack=(op.stack if op else ()) or stack,
        for_ms=live.idle_s * 1000 if live else None,
        was_alive=activity in ("waiting", "busy"),
        died_of=None,
        trace=trace,
        lines=logs.of(rank),
        captured=captured,
        said_idle=None,
        live=live,
    )


class _Merger:
    def __init__(
        self,
        job: Job,
        logs: LogFacts,
        stacks: list[RankStack],
        dumped: set[int],
        in_a_mismatch: set[int],
    ) -> None:
        self._job = job
        self._logs = logs
        self._dumped = dumped
        self._in_a_mismatch = in_a_mismatch
        self._someone_timed_out = bool(logs.counts["timeout"])
        self._a_peer_vanished = logs.a_peer_vanished
        captured = {stack.rank: stack for stack in stacks}
        idle = _said_idle(job, logs)
        self._facts = [
            _Facts(rank, job.traces.get(rank), logs.of(rank), captured.get(rank), idle.get(rank))
            for rank in range(job.world_size)
        ]
        # With no error in the log, nothing says whether a failed call timed out or failed at once.
        self._failed_unexplained = not logs.failures and any(
            facts.pending and facts.pending.state == "retired" for facts in self._facts
        )

    def states(self) -> dict[int, RankState]:
        fatal = [self._fatal_exception(facts) for facts in self._facts]
        activities = list(map(self._activity, self._facts, fatal))
        busy = activities.count("busy")
        most_logged_errors = 2 * len(self._logs.victims) >= max(self._job.world_size - busy, 1)
        all_are_known = "unknown" not in activities
        states = {}
        for facts, activity, died_of in zip(self._facts, activities, fatal, strict=True):
            is_sure = activity == "busy" and self._is_surely_busy(
                facts, most_logged_errors, all_are_known
            )
            states[facts.rank] = RankState(
                rank=facts.rank,
                activity=activity,
                is_sure=is_sure,
                op=facts.pending if activity == "waiting" else None,
                stack=_whereabouts(facts, activity, died_of),
                for_ms=_duration_ms(facts),
                was_alive=activity != "dead" and self._shows_life(facts),
                died_of=died_of,
                trace=facts.trace,
                lines=facts.lines,
                captured=facts.captured,
                said_idle=facts.said_idle,
            )
        return states

    def _activity(self, facts: _Facts, died_of: Raised | None) -> Activity:
        """Decide by the first fact that tells. The more direct a fact is, the earlier it comes."""
        if died_of or self._ended_by_itself(facts):
            return "dead"
        if facts.pending:
            return "waiting"
        if facts.lines.failure:
            return "busy" if self._woke_too_late(facts) else "waiting"
        stack = facts.captured_stack
        if frames.is_communicating(stack):
            return "waiting"
        if facts.ended_by_exception:
            # No line says which exception. It was the rank's own only if no call can have failed.
            if self._dump_shows_idle(facts):
                return "dead"
            return "waiting" if frames.may_be_communicating(stack) else "unknown"
        if frames.may_be_communicating(stack) and not self._dump_shows_idle(facts):
            return "waiting"
        if facts.rank in self._in_a_mismatch and not stack:
            return "waiting"  # Its call cannot have succeeded, though its entry looks finished.
        if facts.trace or stack or facts.said_idle:
            return "busy"
        counters = facts.lines.status and facts.lines.status.counters
        if counters and counters[0] > counters[1]:
            return "waiting"
        return "finished" if self._exited_cleanly(facts) else "unknown"

    def _fatal_exception(self, facts: _Facts) -> Raised | None:
        """Return the rank's own exception, unless something shows that it lived on after that."""
        lines, raised = facts.lines, facts.lines.raised
        if raised is None:
            return None
        # After a device error nothing on the GPU works, though the process may linger.
        if raised.kind == "device" and raised.fate == "uncaught":
            return raised
        if facts.ended_by_exception:
            return None if lines.failure else raised
        was_seen_at_work = frames.call_site(facts.captured_stack) is not None
        if facts.pending or lines.failure or was_seen_at_work:
            return None
        return raised if raised.fate == "uncaught" or self._exited_after(raised, facts) else None

    def _exited_after(self, raised: Raised, facts: _Facts) -> bool:
        """Return whether a rank ended with an exception that it may have caught and only logged."""
        if ending := facts.lines.ending:
            return ending.kind == "exited"
        if facts.rank in self._dumped or facts.lines.status:
            return False
        return raised.fate == "unknown" or bool(self._logs.failures)

    def _ended_by_itself(self, facts: _Facts) -> bool:
        """Return whether the rank was killed or exited, and not because the job had failed."""
        lines = facts.lines
        ending = lines.ending
        if ending is None or ending.kind == "terminated":
            return False
        if lines.failure or lines.status or facts.captured or facts.pending:
            return False
        if facts.rank in self._dumped and self._someone_timed_out:
            return False
        if ending.kind == "exited" and ending.exit_code in _VICTIMS_EXIT_CODES:
            return False
        # Once ranks have timed out, a kill may only be the cleaning up.
        all_others_waited = len(self._logs.victims) == self._job.world_size - 1
        return all_others_waited or not self._logs.follows_a_timeout(ending)

    def _woke_too_late(self, facts: _Facts) -> bool:
        """Return whether the rank stalled past its dump, went on, and found its peers gone."""
        failure = facts.lines.failure
        others_timed_out = self._someone_timed_out and failure and failure.kind != "timeout"
        return bool(others_timed_out) and not self._a_peer_vanished and self._dump_shows_idle(facts)

    def _dump_shows_idle(self, facts: _Facts) -> bool:
        if facts.trace is None or facts.pending or self._job.hides_waits:
            return False
        return facts.rank not in self._in_a_mismatch and facts.trace.surely_finished_all

    def _is_surely_busy(self, facts: _Facts, most_logged_errors: bool, all_are_known: bool) -> bool:
        if facts.said_idle or frames.is_blocked_in_library(facts.captured_stack):
            return True
        if facts.trace is None:
            return False
        if facts.captured_stack and not facts.ended_by_exception and not self._job.may_hide_waits:
            return True
        if most_logged_errors:
            # Had it been waiting, it would have logged an error as the others did.
            return self._dump_shows_idle(facts) or (all_are_known and not self._job.hides_waits)
        if self._job.may_hide_waits or self._failed_unexplained:
            return False
        return self._dump_shows_idle(facts)

    def _shows_life(self, facts: _Facts) -> bool:
        lines = facts.lines
        was_terminated = lines.ending is not None and lines.ending.kind == "terminated"
        spoke = lines.failure or lines.status or facts.said_idle
        return bool(was_terminated or spoke or facts.captured) or facts.rank in self._dumped

    def _exited_cleanly(self, facts: _Facts) -> bool:
        """Return whether peers lost the rank, and its launcher lists all others as failed."""
        if not self._a_peer_vanished or facts.lines.ending or self._job.world_size < 3:
            return False
        listed = [own.ending for own in self._logs.by_rank.values() if own.ending]
        on_one_host = len({ending.host for ending in listed}) == 1
        return len(listed) == self._job.world_size - 1 and on_one_host


def _said_idle(job: Job, logs: LogFacts) -> dict[int, LogLine]:
    """Return the ranks that torch's own lines show to have nothing unfinished.

    Those lines are about the default group. They tell only if no rank timed out in another.
    """
    timeouts = [line for line in logs.of_kind["timeout"] if line.work]
    ops = [trace.first_pending for trace in job.traces.values() if trace.first_pending]
    in_other_groups = any(line.group not in (None, "default") for line in timeouts) or any(
        op.group.desc != DEFAULT_GROUP for op in ops
    )
    if in_other_groups:
        return {}
    seqs = [line.work.seq or 0 for line in timeouts if line.work] + [op.seq for op in ops]
    uses_p2p = any(op.call.p2p for op in ops) or any(
        line.work and line.work.op in ("SEND", "RECV", "COALESCED") for line in timeouts
    )
    idle = {}
    if not uses_p2p:  # Sends and recvs overwrite the counters with numbers of their own.
        for line in logs.of_kind["status"]:
            if line.rank is not None and line.counters:
                enqueued, completed = line.counters
                if enqueued == completed < min(seqs, default=0):
                    idle[line.rank] = line
    desync = logs.of_kind["desync"]
    not_joined = {rank: line for line in desync for rank in unfold_ranks(line.ranks or "")}
    if max([*not_joined, *(line.size or 0 for line in desync), -1]) + 1 == job.world_size:
        idle |= not_joined
    return idle


def _whereabouts(facts: _Facts, activity: Activity, died_of: Raised | None) -> Stack:
    """Return the stack that best shows where the rank was."""
    if activity == "dead":
        return (died_of.stack if died_of else ()) or facts.captured_stack
    if activity == "waiting":
        op = facts.pending
        if op is None and facts.trace and not facts.lines.failure:
            op = facts.trace.last
        return facts.lines.stack or facts.captured_stack or (op.stack if op else ())
    return () if facts.ended_by_exception else facts.captured_stack


def _duration_ms(facts: _Facts) -> float | None:
    """Return the time from the rank's pending or last operation until it was last seen."""
    trace = facts.trace
    if trace is None or trace.is_logged or trace.last is None:
        return None
    # A rank that was read while its job ran may have done much since its dump.
    if facts.captured and facts.captured.why != "running":
        seen_ms = facts.captured.at * 1000
    elif trace.dump.written_ns is not None:
        seen_ms = trace.dump.written_ns / 1e6
    else:
        return None
    return seen_ms - (facts.pending or trace.last).created_ns / 1e6
