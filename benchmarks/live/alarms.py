"""Whether `run` names each hang rightly and in time, and stays quiet through healthy pauses.

The table gets the totals, and standard error gets a line for each case.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.live.harness import Outcome, run_cases
from benchmarks.measure import Row, duration

TARGET_S = 60
EARLY_SLACK_S = 1  # The other ranks may start to wait a moment before the culprit notes the time.


def hangs(root: Path) -> Iterator[Row]:
    outcomes = []
    for outcome in run_cases({"hang", "longer limit"}, root):
        _print_case(outcome, _seconds_to_verdict(outcome), _hang_fault(outcome))
        outcomes.append(outcome)
    if usual := [outcome for outcome in outcomes if outcome.case.kind == "hang"]:
        yield _hangs_row(usual)
    for outcome in outcomes:
        if outcome.case.kind == "longer limit":
            yield _longer_limit_row(outcome)


def pauses(root: Path) -> Iterator[Row]:
    outcomes = []
    for outcome in run_cases({"pause"}, root):
        _print_case(outcome, _pause_length(outcome), _pause_fault(outcome))
        outcomes.append(outcome)
    if not outcomes:
        return
    right = sum(_pause_fault(outcome) is None for outcome in outcomes)
    shortest_s = min(_pause_length(outcome) or 0 for outcome in outcomes)
    yield Row(
        f"{len(outcomes)} kinds of healthy pause, the shortest of {duration(shortest_s)}",
        f"{right} of {len(outcomes)} finished with no alarm",
        "",
        f"no alarm, in pauses of over {TARGET_S} s",
        right == len(outcomes) and shortest_s > TARGET_S,
    )


def _hangs_row(outcomes: list[Outcome]) -> Row:
    right = [_seconds_to_verdict(outcome) for outcome in outcomes if not _hang_fault(outcome)]
    figure = f"{len(right)} of {len(outcomes)} right"
    if right:
        figure += f"; worst {duration(max(right))}, median {duration(median(right))}"
    return Row(
        f"{len(outcomes)} kinds of hang, until the verdict",
        figure,
        "",
        f"within {TARGET_S} s, with the right rank and line",
        len(right) == len(outcomes) and max(right) <= TARGET_S,
    )


def _longer_limit_row(outcome: Outcome) -> Row:
    seconds, fault = _seconds_to_verdict(outcome), _hang_fault(outcome)
    timeout_s = outcome.case.timeout_s
    return Row(
        f"the case `{outcome.case.name}`, until the verdict",
        fault or duration(seconds),
        "",
        f"after half of the {timeout_s} s timeout, with the right rank and line",
        fault is None,
    )


def _hang_fault(outcome: Outcome) -> str | None:
    """What is wrong with the first verdict, if anything is."""
    case, verdict, seconds = outcome.case, outcome.verdict, _seconds_to_verdict(outcome)
    if outcome.began_at is None:
        return "the job never reached its hang"
    if verdict is None:
        return "no verdict"
    if verdict["state"] != "hanging":
        return f"the state is {verdict['state']}"
    if sorted(verdict["culprit_ranks"]) != list(case.culprits):
        return f"the culprits are {verdict['culprit_ranks']}, not {list(case.culprits)}"
    if not re.search(rf"\b{re.escape(case.stuck_line)}\b", verdict["summary"]):
        return f"the summary does not name {case.stuck_line}"
    earliest_s = case.timeout_s / 2 - EARLY_SLACK_S if case.kind == "longer limit" else 0
    if seconds < earliest_s:
        return "reported too early"
    return None


def _pause_fault(outcome: Outcome) -> str | None:
    if outcome.verdict is not None:
        return f"an alarm after {_seconds_to_verdict(outcome) or 0:.0f} s"
    if outcome.exit_code != 0:
        return f"the job did not finish well: its exit code is {outcome.exit_code}"
    return None


def _seconds_to_verdict(outcome: Outcome) -> float | None:
    if outcome.began_at is None or outcome.verdict_at is None:
        return None
    return outcome.verdict_at - outcome.began_at


def _pause_length(outcome: Outcome) -> float | None:
    if outcome.began_at is None or outcome.ended_at is None:
        return None
    return outcome.ended_at - outcome.began_at


def _print_case(outcome: Outcome, seconds: float | None, fault: str | None) -> None:
    took = "" if seconds is None else f"{seconds:.1f} s"
    result = f"WRONG, {fault}." if fault else "right."
    summary = outcome.verdict["summary"] if outcome.verdict else ""
    print(f"{outcome.case.name:40} {took:>8}  {result} {summary}", file=sys.stderr, flush=True)
