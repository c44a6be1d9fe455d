"""Ranks wait on each other in a cycle across groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from triage.diagnosis.causes import collective_mismatch
from triage.diagnosis.finding import Finding
from triage.diagnosis.state import baseline
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import Op
from triage.diagnosis.state.wait_graph import Wait
from triage.model.verdict import Cause

_LOOK_BACK = 4


@dataclass(frozen=True, kw_only=True)
class Deadlock(Finding):
    cause: Cause = "deadlock"
    cycle: Sequence[Wait] = ()
    # The call that a culprit made out of turn, and the one that it usually makes first.
    out_of_turn: tuple[Op, Op] | None = None
    # With no history to go by: a culprit's call, and the one that most ranks made.
    against_the_rest: tuple[Op, Op] | None = None


def find(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    cycle = case.graph.cycles()
    if not cycle:
        return
    # These wait in one operation of the cycle, and are awaited in another.
    awaited = {rank for wait in cycle for rank in wait.laggards}
    ops = [op for wait in cycle for op in wait.waiters if op.rank in awaited]
    smallest_sides = sorted((wait.ranks for wait in cycle), key=len)[:4]
    strayed = (collective_mismatch.out_of_step(case, side) for side in smallest_sides)
    finding = _blame_order(case, ops) or next(filter(None, strayed), None)
    finding = finding or _blame_minority(case, cycle)
    if finding is None:
        finding = Deadlock(
            confidence="low",
            candidates=frozenset(op.rank for op in ops),
            operation=cycle[0].op.name,
            stack=cycle[0].op.stack,
        )
    yield replace(finding, cycle=cycle) if isinstance(finding, Deadlock) else finding


def find_behind_a_missing_dump(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    """The cycle may run through a rank with no dump. Who changed the order still shows."""
    if case.job.without_dump and not case.a_peer_vanished:
        waiting = [op for wait in case.graph.waits for op in wait.waiters]
        if finding := _blame_order(case, waiting):
            yield replace(finding, confidence="medium")


def _blame_order(case: Case, ops: list[Op]) -> Finding | None:
    """Name the ranks that broke their usual order of calls, if they are a minority."""
    broke = {op.rank: jump for op in ops if (jump := _jump(case, op))}
    if not broke or 2 * len(broke) > len(case.graph.wait_of):
        return None
    op, usual = broke[min(broke)]
    return collective_mismatch.out_of_step(case, broke) or Deadlock(
        confidence="high",
        culprits=frozenset(broke),
        operation=op.name,
        stack=op.stack,
        out_of_turn=(op, usual),
    )


def _blame_minority(case: Case, cycle: Sequence[Wait]) -> Finding | None:
    """Name the few ranks that differ, where two groups with the same members wait on each other.

    Those members must all make their calls in one order, so this is as in a mismatch.
    """
    if len(cycle) != 2 or any(wait.op.call.p2p or wait.op.group.inferred for wait in cycle):
        return None
    few, most = sorted(cycle, key=lambda wait: len(wait.ranks))
    members = few.op.group.members
    if members != most.op.group.members or 2 * len(most.ranks) <= len(members):
        return None
    # If the groups have been used before, their history decides, and that has named nobody.
    if any(wait.op.seq > 1 for wait in cycle):
        return None
    return Deadlock(
        confidence="medium",
        culprits=frozenset(few.ranks),
        operation=few.op.name,
        stack=few.op.stack,
        against_the_rest=(few.op, most.op),
    )


def _jump(case: Case, pending: Op) -> tuple[Op, Op] | None:
    """Return the call that a rank made out of turn, and the one it left out.

    It may have got a little further before it was stuck.
    """
    if usual := _jumped_over(pending):
        return pending, usual
    owed = {wait.op.group for wait in case.graph.awaited.get(pending.rank, [])}
    for position in reversed(range(max(pending.position - _LOOK_BACK, 0), pending.position)):
        op = Op(pending.trace, position)
        if op.group in owed and not op.call.p2p:
            break
        usual = _jumped_over(op)
        if usual and usual.group in owed:
            return op, usual
    return None


def _jumped_over(op: Op) -> Op | None:
    """Return the call that the rank usually makes here, if it made a familiar later one first."""
    usual = baseline.expected_op(op)
    if usual is None or _channel(usual) == _channel(op):
        return None
    earlier = (Op(op.trace, position) for position in range(usual.position + 1, op.position))
    return usual if _inner_signature(op) in map(_inner_signature, earlier) else None


def _inner_signature(op: Op) -> object:
    """A call that is made out of turn has other callers, but ends in the same line."""
    return _channel(op), op.call.op, baseline.call_stack(op)[:1] or op.call.input_numel


def _channel(op: Op) -> object:
    return op.call.group, op.call.sends_to, op.call.receives_from
