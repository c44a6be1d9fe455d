"""A live rank was busy outside any operation, while others waited for it."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

from triage.diagnosis.causes import collective_mismatch, gpu_hang
from triage.diagnosis.finding import Finding, Ranks, excused
from triage.diagnosis.is_hung import lasted_long
from triage.diagnosis.state import baseline, frames
from triage.diagnosis.state.blockers import Blocker, find_blocker
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.rank_state import RankState
from triage.diagnosis.state.wait_graph import Wait
from triage.model.facts.dump import Stack
from triage.model.verdict import Cause, Confidence


@dataclass(frozen=True, kw_only=True)
class Stalled(Finding):
    """Its `stack` is where the first culprit was stuck, or else the call that it never reached."""

    cause: Cause = "rank_stalled"
    state: RankState  # Of the first culprit.
    wait: Wait | None  # The operation that it would have reached first.
    others_were_in: Stack
    by_elimination: bool = False
    blocker: Blocker | None = None  # If there is one, `stack` is the blocker's.


@dataclass(frozen=True, kw_only=True)
class MostWereBusy(Finding):
    """Either a few ranks made one call too many, or all the others stalled together."""

    cause: Cause = "undetermined"
    busy: Ranks
    wait: Wait


def find(case: Case, found: Sequence[Finding]) -> Iterator[Finding]:
    if case.fell_at_once:
        return
    busy = frozenset(r for r in case.ranks_that_were("busy") if case.states[r].is_sure)
    busy -= excused(found)
    if not busy:
        return
    # What a rank behind a hung GPU seems to wait for does not count.
    unreliable = gpu_hang.stuck_ranks(case)
    waits = [wait for wait in case.graph.waits if not unreliable.issuperset(wait.ranks)]
    awaited = busy & {rank for wait in waits for rank in wait.laggards}
    if case.is_minority(awaited):
        if out_of_step := collective_mismatch.out_of_step(case, awaited):
            yield out_of_step
        else:
            yield from stalled(case, awaited, "high")
    elif awaited:
        waiting = frozenset(case.graph.wait_of)
        wait = case.graph.wait_of[min(waiting)]
        yield collective_mismatch.out_of_step(case, waiting) or MostWereBusy(
            confidence="low",
            candidates=awaited | waiting,
            operation=wait.op.name,
            stack=wait.op.stack,
            busy=awaited,
            wait=wait,
        )


def find_by_stack(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the ranks that a stack shows to be stuck, where no entry shows who waits for them."""
    if case.fell_at_once:
        return
    busy = [case.states[rank] for rank in case.ranks_that_were("busy")]
    stuck = frozenset(state.rank for state in busy if state.is_sure and state.stack)
    # Unless the job stood still for long, a rank that left nothing may have died and ended it.
    stood_still = case.logs.counts["timeout"] or any(
        lasted_long(case, state) for state in case.states.values()
    )
    may_be_just_a_few = case.has_only_stacks and len(case.ranks_that_were("waiting")) < 2
    all_are_known = not case.ranks_that_were("unknown") and not may_be_just_a_few
    if case.is_minority(stuck) and (stood_still or all_are_known):
        yield from stalled(case, stuck, "medium")


def stalled(
    case: Case, ranks: Ranks, confidence: Confidence, by_elimination: bool = False
) -> Iterator[Finding]:
    """Yield one finding for each place in the code at which these ranks were stuck."""
    by_place: dict[Hashable, list[RankState]] = defaultdict(list)
    for rank in sorted(ranks):
        by_place[_place(case.states[rank])].append(case.states[rank])
    for states in by_place.values():
        first = states[0]
        wait = _next_due(case, first)
        others_were_in = (wait.op.stack if wait else ()) or case.where_ranks_waited
        where = first.stack if frames.call_site(first.stack) else others_were_in
        if blocker := _blocker(first):
            where = blocker.stack
        yield Stalled(
            confidence=confidence,
            culprits=frozenset(state.rank for state in states),
            operation=wait.op.name if wait else frames.operation_name(others_were_in) or None,
            stack=where,
            origin="storage" if frames.handles_files(where) else None,
            state=first,
            wait=wait,
            others_were_in=others_were_in,
            by_elimination=by_elimination,
            blocker=blocker,
        )


def _place(state: RankState) -> Hashable:
    """Return what ranks must share to be described together."""
    blocker, live = _blocker(state), state.live
    stack = blocker.stack if blocker else state.stack
    line = frames.call_site(frames.portable(frames.user_frames(stack)))
    return line, live and (live.conduct, live.grace, live.seen.holds_gil)


def _blocker(state: RankState) -> Blocker | None:
    is_blocked = state.live is None or state.live.conduct == "still"
    return find_blocker(state.captured) if state.stack and is_blocked else None


def _next_due(case: Case, state: RankState) -> Wait | None:
    """Of the operations that wait for a rank, return the one that it would have reached first."""
    usual = baseline.expected_next_op(state.trace) if state.trace else None

    def distance(wait: Wait) -> tuple[bool, bool, int]:
        is_in_another_group = usual is None or usual.group is not wait.op.group
        return is_in_another_group, wait.op.call.p2p, len(wait.laggards)

    return min(case.graph.awaited.get(state.rank, []), key=distance, default=None)
