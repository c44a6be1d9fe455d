"""Choose the words for a finding by its type."""

from collections.abc import Callable
from typing import Any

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
from triage.diagnosis.causes.hardware_fault import HostFault
from triage.diagnosis.finding import Finding
from triage.diagnosis.state.case import Case
from triage.diagnosis.wording import deaths, from_logs, live, machines, mismatches, stalls
from triage.diagnosis.wording.account import Account

# Each function takes a finding of the type beside it.
DESCRIBERS: dict[type[Finding], Callable[[Case, Any], Account]] = {
    collective_mismatch.DifferentCalls: mismatches.different_calls,
    parted_ways.DifferentPlaces: mismatches.different_places,
    parted_ways.RanAhead: mismatches.ran_ahead,
    parted_ways.LeftEarly: mismatches.left_early,
    argument_mismatch.DifferentArguments: mismatches.different_arguments,
    argument_mismatch.WrongSize: mismatches.wrong_size,
    deadlock.Deadlock: mismatches.deadlock,
    rank_died.RaisedException: deaths.raised_exception,
    rank_died.Ended: deaths.ended,
    rank_died.OutOfHostMemory: deaths.out_of_host_memory,
    rank_died.NodeLost: deaths.node_lost,
    by_elimination.Vanished: deaths.vanished,
    rank_stalled.Stalled: stalls.stalled,
    rank_stalled.MostWereBusy: stalls.most_were_busy,
    rank_late.ArrivedLate: stalls.arrived_late,
    by_elimination.Undetermined: stalls.undetermined,
    gpu_hang.StuckOnGpu: machines.stuck_on_gpu,
    gpu_hang.StuckWatchdog: machines.stuck_watchdog,
    network_fault.FailedLink: machines.failed_link,
    network_fault.NeverFinished: machines.never_finished,
    known_issue.MatchedIssue: machines.matched_issue,
    stated_mismatch.StatedMismatch: from_logs.stated_mismatch,
    start_up.NoUniqueId: from_logs.no_unique_id,
    start_up.FirstCollective: from_logs.first_collective,
    start_up.StoreGone: from_logs.store_gone,
    unclassed.SeenByKernel: from_logs.seen_by_kernel,
    unclassed.Unclassed: from_logs.unclassed,
    live_roots.ProcessGone: live.process_gone,
    live_roots.CalledAlone: live.called_alone,
    live_roots.OneOfTheStill: live.one_of_the_still,
    live_roots.AwaitedUnseen: live.awaited_unseen,
    live_roots.AllInSendOrRecv: live.all_in_send_or_recv,
    HostFault: machines.host_fault,
}


def describe(case: Case, finding: Finding) -> Account:
    account = DESCRIBERS[type(finding)](case, finding)
    if isinstance(finding, HostFault) and finding.explains:
        symptom = describe(case, finding.explains)
        evidence = [*account.evidence, *symptom.evidence]
        return account._replace(evidence=evidence, stacks=symptom.stacks)
    if finding.caught:
        return mismatches.with_caught_exception(account, finding.caught)
    return account
