"""The table of rules, in the order in which they are tried, with the reason for each place."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal, NamedTuple

from triage.diagnosis.causes import (
    argument_mismatch,
    by_elimination,
    collective_mismatch,
    deadlock,
    gpu_hang,
    live_roots,
    network_fault,
    parted_ways,
    rank_died,
    rank_late,
    rank_stalled,
)
from triage.diagnosis.causes.from_logs import known_issue, start_up, stated_mismatch, unclassed
from triage.diagnosis.finding import Finding
from triage.diagnosis.state.case import Case


class Rule(NamedTuple):
    # A `root` is something that the evidence shows directly. Every one is tried, since a job can
    # have two faults. A `sole` rule is tried only if nothing has been found, and stands alone.
    # A `tiebreak` is a sole rule that is also tried after a finding with no culprit.
    kind: Literal["root", "sole", "tiebreak"]
    find: Callable[[Case, Sequence[Finding]], Iterable[Finding]]


RULES = [
    # The GPU has reported its own failure, and all else follows from that.
    Rule("sole", known_issue.find_hardware_fault),
    # The job could not have run, whatever its ranks were doing at the time.
    Rule("sole", known_issue.find_fatal),
    # Calls that disagree can crash a rank or make it late, so they go before both.
    Rule("root", collective_mismatch.find),
    Rule("root", stated_mismatch.find),
    # A lost node explains its own ranks' deaths, if they left nothing.
    Rule("root", rank_died.find_lost_node),
    Rule("root", rank_died.find),
    # A rank that came late leaves its peers looking stuck or idle, so it goes before those.
    Rule("root", rank_late.find),
    Rule("root", rank_stalled.find),
    Rule("root", gpu_hang.find),
    # Any root can make a false cycle. A true one needs no link to fail.
    Rule("sole", deadlock.find),
    # A node can also be lost in the middle of a hang that has another cause.
    Rule("sole", rank_died.find_any_lost_node),
    # A dead peer fails transfers too, so a link is blamed only where no rank is.
    Rule("sole", network_fault.find_failed_link),
    Rule("sole", gpu_hang.find_stuck_watchdog),
    # The next four infer a fault from where the ranks were, and still point at a rank.
    Rule("sole", rank_stalled.find_by_stack),
    Rule("sole", parted_ways.find_ran_ahead),
    Rule("sole", collective_mismatch.find_by_call_site),
    Rule("sole", argument_mismatch.find_by_the_log),
    Rule("tiebreak", deadlock.find_behind_a_missing_dump),
    # The others' errors name the rank that they waited for.
    Rule("sole", start_up.find_rank_0_late),
    # A rank's silence is weaker than all of those, but still names it.
    Rule("sole", by_elimination.find),
    # An exception that its rank survived matters only if nothing else explains the hang.
    Rule("sole", rank_died.find_raised_first),
    # Stacks do not show groups, so they are compared only after all that do.
    Rule("tiebreak", parted_ways.find_different_places),
    # The rest name nobody. A line with a known cure is the most use.
    Rule("sole", known_issue.find_any),
    # A link that has never carried data is likelier to be set up wrongly than to have broken.
    Rule("sole", start_up.find_first_collective),
    Rule("sole", network_fault.find_never_finished),
    Rule("sole", rank_died.find_anonymous),
    # A death in the log explains these two as well, and says more.
    Rule("sole", start_up.find_any_unique_id),
    Rule("sole", start_up.find_store_gone),
    Rule("sole", by_elimination.find_nothing),
]
# Where nothing hung, a rank that is behind means nothing. So these read only the signs of failure.
RULES_WITHOUT_A_HANG = [
    Rule("sole", unclassed.find_known_issue),
    Rule("sole", unclassed.find_death),
    # A kernel log may be older than the job, so it comes after what the job's own log can class.
    Rule("sole", unclassed.find_in_kernel_logs),
    Rule("sole", start_up.find_store_gone),
    Rule("sole", unclassed.find),
]
# A running job has no log, and its ranks show directly whether they wait, work or are gone.
RULES_FOR_A_RUNNING_JOB = [
    Rule("root", collective_mismatch.find),
    Rule("root", live_roots.find_gone),
    Rule("root", live_roots.find_stalled),
    Rule("root", gpu_hang.find),
    Rule("sole", deadlock.find),
    Rule("sole", collective_mismatch.find_by_call_site),
    Rule("sole", live_roots.find_all_in_send_or_recv),
    Rule("tiebreak", parted_ways.find_different_places),
    # A rank that cannot be seen is a likelier cause than the network.
    Rule("sole", live_roots.find_unseen),
    Rule("sole", network_fault.find_never_finished),
    Rule("sole", by_elimination.find_nothing),
]


def findings(case: Case, hung: bool) -> list[Finding]:
    """Return what went wrong, with the leading finding first."""
    found: list[Finding] = []
    rules = RULES_FOR_A_RUNNING_JOB if case.is_live else RULES
    for rule in rules if hung else RULES_WITHOUT_A_HANG:
        if rule.kind == "root" or not found:
            found += list(rule.find(case, found))
        elif rule.kind == "tiebreak" and all(map(_is_a_tie, found)):
            found = [finding for finding in rule.find(case, found) if finding.culprits] or found
    return _those_that_name_ranks(found) or found


def _is_a_tie(finding: Finding) -> bool:
    # After calls with different sizes some ranks get through, so where they wait shows nothing.
    may_be_settled = finding.cause in ("collective_mismatch", "deadlock", "rank_stalled")
    return may_be_settled and not finding.culprits


def _those_that_name_ranks(found: list[Finding]) -> list[Finding]:
    """Keep each finding that adds a culprit or a suspect host to those before it."""
    kept = []
    named: set[int | str] = set()
    for finding in found:
        if {*finding.culprits, *finding.suspect_hosts} - named:
            named |= {*finding.culprits, *finding.suspect_hosts}
            kept.append(finding)
    return kept
