"""In a job that still runs, blame the roots of the wait-for graph by what each is seen to do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triage.diagnosis.causes import collective_mismatch, rank_stalled
from triage.diagnosis.finding import NOBODY, Finding, Ranks, excused
from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import Op
from triage.diagnosis.state.live_rank import Conduct
from triage.diagnosis.state.rank_state import RankState
from triage.model.facts.dump import Stack
from triage.model.verdict import Cause


@dataclass(frozen=True, kw_only=True)
class ProcessGone(Finding):
    cause: Cause = "rank_died"


@dataclass(frozen=True, kw_only=True)
class CalledAlone(Finding):
    """A few ranks entered a collective that is new to the job, and the rest are elsewhere."""

    cause: Cause = "collective_mismatch"
    op: Op
    elsewhere: Ranks


@dataclass(frozen=True, kw_only=True)
class OneOfTheStill(Finding):
    """Ranks are still at different lines, and nothing shows which of them the others need."""

    cause: Cause = "rank_stalled"


@dataclass(frozen=True, kw_only=True)
class AwaitedUnseen(Finding):
    """The wait is for ranks that no snapshot shows, or may be for any of those that move."""

    cause: Cause = "undetermined"


@dataclass(frozen=True, kw_only=True)
class AllInSendOrRecv(Finding):
    cause: Cause = "deadlock"


def find_gone(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the awaited ranks that have no process. One that nobody needs may just be done."""
    dead = case.ranks_that_were("dead")
    needed = dead & case.roots.known
    if gone := needed or dead & _suspects(case):
        yield ProcessGone(
            confidence="high" if needed else "medium",
            culprits=gone,
            operation=_awaited_operation(case),
            stack=case.where_ranks_waited,
        )


def find_stalled(case: Case, found: Sequence[Finding]) -> Iterator[Finding]:
    suspects = _suspects(case) - excused(found) - case.ranks_that_were("dead")
    if stopped := _that_are(case, suspects, "stopped"):
        yield from rank_stalled.stalled(case, stopped, "high")
    elif not found:  # Beside a mismatch or a death, a rank that is outside any call means little.
        yield from _late_ranks(case, suspects)


def find_all_in_send_or_recv(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    """Gloo records neither call, so only the stacks show that such ranks wait for each other."""
    waiting = case.ranks_that_were("waiting")
    in_p2p = (frames.is_point_to_point(case.states[rank].stack) for rank in waiting)
    if not case.graph.waits and not case.roots.possible and all(in_p2p):
        stack = case.where_ranks_waited
        yield AllInSendOrRecv(
            confidence="low", candidates=waiting, operation=stack[0].function, stack=stack
        )


def find_unseen(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    if suspects := _suspects(case):
        yield AwaitedUnseen(
            confidence="low",
            candidates=suspects,
            operation=_awaited_operation(case),
            stack=case.where_ranks_waited,
        )


def _suspects(case: Case) -> Ranks:
    return case.roots.known or case.roots.possible


def _late_ranks(case: Case, suspects: Ranks) -> Iterator[Finding]:
    # A still rank beside one at work may only be polling for that one's result.
    at_work = frozenset(rank for rank in suspects if _is_at_work(case.states[rank]))
    late = at_work or _not_waiting_unseen(case, _that_are(case, suspects, "still"))
    late = late or _that_are(case, suspects & case.roots.known, "moving")
    if not late:
        return
    if mismatch := collective_mismatch.out_of_step(case, late) or _called_alone(case, suspects):
        yield mismatch
    elif not at_work and _may_hide_a_bystander(case, late):
        yield OneOfTheStill(
            confidence="low",
            candidates=late,
            operation=_awaited_operation(case),
            stack=case.where_ranks_waited,
        )
    else:
        # A rank that works, or a rank whose peers cannot be seen, has a second possible reading.
        is_plain = not at_work and late == _that_are(case, case.roots.known, "still") == suspects
        yield from rank_stalled.stalled(case, late, "high" if is_plain else "medium")


def _is_at_work(state: RankState) -> bool:
    return state.live is not None and state.live.may_go_on and state.live.conduct != "moving"


def _not_waiting_unseen(case: Case, still: Ranks) -> Ranks:
    """On Gloo, `irecv(...).wait()` shows only as a still line. Prefer ranks that are not in one."""
    if not case.job.hides_waits:
        return still
    return frozenset(rank for rank in still if case.states[rank].is_sure) or still


def _may_hide_a_bystander(case: Case, late: Ranks) -> bool:
    """Return whether ranks at different lines include some that only wait, or are not needed."""
    states = [case.states[rank] for rank in late]
    may_be_waiting = case.job.hides_waits and not all(state.is_sure for state in states)
    lines = {frames.call_site(frames.portable(frames.user_frames(s.stack))) for s in states}
    return len(lines) > 1 and (may_be_waiting or not case.roots.known)


def _called_alone(case: Case, late: Ranks) -> Finding | None:
    """Tell a call that most ranks never make from a stall of most ranks, as on a storage outage."""
    waiting = case.ranks_that_were("waiting")
    if len(case.graph.waits) != 1 or len(late) <= len(waiting):
        return None
    [wait] = case.graph.waits
    stacks = {case.states[rank].stack for rank in late}
    if not late.isdisjoint(case.ranks_that_were("unknown")) or any(map(_is_held_up, stacks)):
        return None
    if any(_is_at_work(case.states[rank]) for rank in late) or not _is_new(wait.op):
        return None
    return CalledAlone(
        confidence="medium",
        culprits=frozenset(wait.ranks),
        involved=late,
        operation=wait.op.name,
        stack=wait.op.stack,
        op=wait.op,
        elsewhere=late,
    )


def _is_held_up(stack: Stack) -> bool:
    return frames.waits_for_data_loader(stack) or frames.handles_files(stack)


def _is_new(op: Op) -> bool:
    """Return whether the rank has made other calls, and none from this line."""
    earlier = {frames.call_site(Op(op.trace, at).stack) for at in range(op.position)}
    return bool(earlier) and frames.call_site(op.stack) not in earlier | {None}


def _that_are(case: Case, ranks: Ranks, conduct: Conduct) -> Ranks:
    lives = ((rank, case.states[rank].live) for rank in ranks)
    return NOBODY.union(rank for rank, live in lives if live and live.conduct == conduct)


def _awaited_operation(case: Case) -> str | None:
    stack = case.where_ranks_waited
    named = (wait.op.name for wait in case.graph.waits if wait.op.stack == stack)
    return next(named, None) or frames.operation_name(stack) or None
