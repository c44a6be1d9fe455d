"""Say why the ranks' calls disagree: a common bug, or an exception that one rank swallowed.

This names no rank. It only adds to a mismatch that a rule has found.
"""

from dataclasses import replace
from typing import NamedTuple

from triage.diagnosis.causes.argument_mismatch import DifferentArguments, WrongSize
from triage.diagnosis.causes.collective_mismatch import DifferentCalls
from triage.diagnosis.causes.parted_ways import DifferentPlaces, LeftEarly, RanAhead
from triage.diagnosis.facts.exceptions import Raised
from triage.diagnosis.finding import Finding
from triage.diagnosis.state import baseline, frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import Op
from triage.model.common_bug import CommonBug
from triage.model.facts.dump import Frame, Stack

_MOST_BUGS = 3
# No source code is at hand, so a `try` block is taken to end this many lines after the failed one.
_LINES_OF_A_TRY = 10
# On a GPU the backward pass runs on a thread with no Python frames, so its entries have no stack.
_BACKWARD = (Frame("backward", "torch/autograd/__init__.py", 0),)


class Side(NamedTuple):
    """One of the two calls that disagree."""

    stack: Stack
    is_usual: bool | None = None  # Whether its rank had made it before. None if nothing shows that.


def add_reasons(case: Case, finding: Finding) -> Finding:
    sides = _sides(finding)
    if sides is None:
        return finding
    if caught := _caught_exception(case, finding, sides):
        # A skipped call pairs the later ones wrongly, which may show only as a wrong size.
        cause = "collective_mismatch" if isinstance(finding, WrongSize) else finding.cause
        return replace(finding, cause=cause, caught=caught)
    if any(frames.is_point_to_point(side.stack) for side in sides):
        return finding  # The common bugs are all about collectives.
    bugs = [bug for bug in case.evidence.common_bugs if finding.cause in bug.causes]
    return replace(finding, common_bugs=recognise(bugs, *sides))


def recognise(bugs: list[CommonBug], odd: Side, other: Side) -> list[CommonBug]:
    """Return the bugs that fit, the likeliest first. Only that one may name a framework's call."""
    fitting = [
        bug for bug in bugs if _fits(bug, odd, other) or (bug.either_way and _fits(bug, other, odd))
    ]
    fitting.sort(key=lambda bug: bug.order)
    also_possible = [bug for bug in fitting[1:] if not bug.framework_call]
    return [*fitting[:1], *also_possible][:_MOST_BUGS]


def _fits(bug: CommonBug, odd: Side, other: Side) -> bool:
    if (
        bug.odd_call_is
        and odd.is_usual is not None
        and odd.is_usual != (bug.odd_call_is == "usual")
    ):
        return False
    if bug.odd_call and not _only_first_has(bug.odd_call, odd, other):
        return False
    return not bug.other_call or _only_first_has(bug.other_call, other, odd)


def _only_first_has(pattern: str, first: Side, second: Side) -> bool:
    return frames.has_frame(first.stack, pattern) and not frames.has_frame(second.stack, pattern)


def _sides(finding: Finding) -> tuple[Side, Side] | None:
    """Return the odd call and the other ranks' call, or None if the finding is no mismatch."""
    match finding:
        case DifferentCalls() | RanAhead():
            return _side(finding.odd[0]), _side(finding.rest[0])
        case DifferentArguments():
            return _side(finding.sides[0][0]), _side(finding.sides[-1][0])
        case DifferentPlaces():
            return Side(finding.odd[0].stack), Side(finding.rest[0].stack)
        case LeftEarly():
            return Side((), is_usual=False), Side(finding.others_were_in)
        case WrongSize():
            odd = _side(finding.changed) if finding.changed else Side(())
            return odd, Side(finding.others_were_in)
    return None


def _side(op: Op) -> Side:
    is_in_backward = not op.stack and op.call.op == "all_reduce" and any(op.trace.dump.stacks)
    return Side(_BACKWARD if is_in_backward else op.stack, baseline.is_usual(op))


def _caught_exception(case: Case, finding: Finding, sides: tuple[Side, Side]) -> Raised | None:
    """Return the last logged exception that would have made its rank skip one of the two calls."""
    suspects = sorted(finding.culprits or finding.candidates)
    survivors = (case.states.get(rank) for rank in suspects)
    by_survivors = (s.lines.raised for s in survivors if s and s.activity == "waiting")
    stacks = {side.stack for side in sides}
    if () in stacks:  # The call that is not known may be any of those in which a rank failed.
        stacks.update(map(case.logs.stack_of, case.logs.failures))
    calls = [frames.portable(frames.user_frames(stack)) for stack in stacks]
    for raised in [*filter(None, by_survivors), *reversed(case.logs.anonymous)]:
        raised_at = frames.portable(frames.user_frames(raised.stack))
        skipped_one = any(_skips(raised_at, call) for call in calls)
        if skipped_one and raised.line.local_rank is None:  # A launcher passed that one on.
            return raised
    return None


def _skips(raised_at: Stack, call: Stack) -> bool:
    """Return whether an exception cut short the code that goes on to make this call."""
    if not raised_at:
        return False
    *abandoned, catcher = raised_at
    functions = {(frame.file, frame.function) for frame in abandoned}
    for frame in call:
        if (frame.file, frame.function) in functions:
            return True
        is_in_catcher = (frame.file, frame.function) == (catcher.file, catcher.function)
        if is_in_catcher and 0 <= frame.line - catcher.line <= _LINES_OF_A_TRY:
            return True
    return False
