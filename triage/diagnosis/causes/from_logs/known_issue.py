"""A log line matches an entry of the catalogue of known issues, and that entry names a cause."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triage.diagnosis.finding import NOBODY, Finding, Ranks
from triage.diagnosis.state.case import Case
from triage.model.facts.log import LogLine
from triage.model.known_issue import KnownIssue
from triage.model.verdict import Confidence


@dataclass(frozen=True, kw_only=True)
class MatchedIssue(Finding):
    issue: KnownIssue
    line: LogLine


def find_hardware_fault(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    matches = [match for match in case.known_issues if match[0].cause == "hardware_fault"]
    if not matches:
        return
    lines = [line for _, line in matches]
    ranks = frozenset(line.rank for line in lines if line.rank is not None)
    hosts = set(map(case.placement.host_of, lines))
    dead = case.ranks_that_were("dead")
    hosts_of_dead = case.placement.hosts_of(dead)
    # The only dead rank is taken for the fault's victim, unless it surely ran on another host.
    all_hosts_are_known = None not in (hosts | hosts_of_dead)
    died_elsewhere = all_hosts_are_known and hosts.isdisjoint(hosts_of_dead)
    if not ranks and len(dead) == 1 and not died_elsewhere:
        ranks = dead
    hosts |= case.placement.hosts_of(ranks)
    # An NVLink error reaches every GPU of a host, so several ranks' lines single none out.
    yield MatchedIssue(
        cause="hardware_fault",
        confidence="high" if len(ranks) == 1 else "low",
        culprits=ranks if len(ranks) == 1 else NOBODY,
        candidates=ranks,
        suspect_hosts=frozenset(filter(None, hosts)),
        issue=matches[0][0],
        line=lines[0],
    )


def find_fatal(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    return _first_match(case, only_fatal=True)


def find_any(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    return _first_match(case, only_fatal=False)


def _first_match(case: Case, only_fatal: bool) -> Iterator[Finding]:
    """Yield an issue that names a cause, and that no timeout or exception came before."""
    for issue, line in case.known_issues:
        if issue.cause and case.logs.came_first(line) and (issue.fatal or not only_fatal):
            confidence: Confidence = "high" if issue.fatal else "medium"
            ranks = _ranks_that_died_of(case, issue)
            yield MatchedIssue(
                cause=issue.cause,
                confidence=confidence,
                candidates=ranks,
                involved=ranks,
                issue=issue,
                line=line,
            )
            return


def _ranks_that_died_of(case: Case, issue: KnownIssue) -> Ranks:
    """Their exception is only how the issue showed, and no fault of their own."""
    said = {(line.rank, line.text) for other, line in case.known_issues if other.id == issue.id}
    dead = (case.states[rank] for rank in case.ranks_that_were("dead"))
    return frozenset(
        state.rank
        for state in dead
        if state.died_of and (state.rank, state.died_of.line.text) in said
    )
