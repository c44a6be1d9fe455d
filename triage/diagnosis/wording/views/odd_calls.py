"""Pick the calls that the findings single out, so that the report can mark them.

They come from the findings and not from comparing calls, since many differences between ranks are
legal: a gather differs at its root, and an all-to-all may have uneven splits.
"""

from collections.abc import Iterator, Sequence

from triage.diagnosis.causes.argument_mismatch import DifferentArguments, WrongSize
from triage.diagnosis.causes.collective_mismatch import DifferentCalls
from triage.diagnosis.causes.deadlock import Deadlock
from triage.diagnosis.finding import Finding
from triage.diagnosis.state import baseline
from triage.diagnosis.state.job import Op
from triage.diagnosis.wording import phrases

OddCalls = dict[Op, str]  # Each call, with a few words on what is odd about it.


def odd_calls(findings: Sequence[Finding]) -> OddCalls:
    """Return the odd calls. Where no side is to blame, those of every side are odd."""
    return {op: note for finding in findings for op, note in _of(finding)}


def _of(finding: Finding) -> Iterator[tuple[Op, str]]:
    match finding:
        case DifferentCalls():
            yield from ((op, _how_it_differs(op, finding.rest[0])) for op in finding.odd)
            if not finding.culprits:
                yield from ((op, _how_it_differs(op, finding.odd[0])) for op in finding.rest)
            if finding.first_pair:
                yield finding.first_pair[0], "first out of step"
        case DifferentArguments():
            sides = finding.sides[:1] if finding.culprits else finding.sides
            # An all-to-all's sizes may differ, so with nobody to blame only their sum is wrong.
            only_the_sum = finding.totals and not finding.culprits
            note = "sizes do not add up" if only_the_sum else "arguments differ"
            yield from ((op, note) for side in sides for op in side)
        case WrongSize(changed=Op() as op):
            yield op, "arguments differ from earlier steps"
        case Deadlock(out_of_turn=(op, _)) | Deadlock(against_the_rest=(op, _)):
            yield op, "out of order"


def _how_it_differs(op: Op, other: Op) -> str:
    """Word the difference. If both calls have one call site, name the caller that differs."""
    if phrases.call(op) != phrases.call(other):
        return "call differs"
    callers = baseline.diverging_frames(op, other)
    if callers is None:
        return "arguments differ"
    mine, _ = callers
    return f"caller differs: {phrases.frame_name(mine[0])}" if mine else "caller differs"
