"""Name the place at which a job stands, so that a pause that has resumed is known the next time.

Callers store these names and pass them back. They have no rank in them, since the rank that
evaluates or saves may change.
"""

from collections.abc import Sequence

from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.wording.phrases import source_line
from triage.model.facts.stack import RankStack
from triage.model.verdict import Finding, Verdict

_AND = " + "
_MOST_PARTS = 4
_LONGEST_PART = 100


def of_a_standstill(verdict: Verdict) -> str:
    """Name the lines at which ranks are stuck, such as `train.py:19`."""
    parts = sorted({_of_a_finding(finding)[-_LONGEST_PART:] for finding in verdict.findings})
    return _AND.join(parts[:_MOST_PARTS])


def of_an_overdue_wait(case: Case) -> str:
    """Name the line at which the others wait, since a rank at work is at a new line each time."""
    site = frames.call_site(case.where_ranks_waited)
    return f"overdue at {source_line(site) if site else 'an unknown line'}"[-_LONGEST_PART:]


def lines_in(captured: RankStack) -> set[str]:
    """Name every line that the rank's main thread is in, or one of its children."""
    stacks = (captured.threads[0], *captured.children)
    return {source_line(frame) for stack in stacks for frame in stack}


def is_known(place: str, known_pauses: Sequence[str]) -> bool:
    known = {part for pause in known_pauses for part in pause.split(_AND)}
    return known.issuperset(place.split(_AND))


def _of_a_finding(finding: Finding) -> str:
    site = finding.call_site or finding.operation or "an unknown line"
    # A pause at some line must not silence a mismatch or a death there.
    return site if finding.cause == "rank_stalled" else f"{finding.cause} at {site}"
