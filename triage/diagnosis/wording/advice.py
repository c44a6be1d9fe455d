"""What a finding means for the job's owner: whose problem it is, and what to do."""

from collections.abc import Iterator

from triage.diagnosis.causes.from_logs.known_issue import MatchedIssue
from triage.diagnosis.causes.from_logs.stated_mismatch import StatedMismatch
from triage.diagnosis.causes.from_logs.unclassed import Unclassed
from triage.diagnosis.causes.hardware_fault import HostFault
from triage.diagnosis.finding import Finding
from triage.diagnosis.state.case import Case
from triage.diagnosis.wording import live, missing_dumps
from triage.diagnosis.wording.account import Account
from triage.diagnosis.wording.phrases import sentence
from triage.model.known_issue import KnownIssue
from triage.model.verdict import BUGS, Advice, Blame, Cause, NextStep
from triage.util.ranges import fold_hosts, name_ranks

_MEANING: dict[Cause, tuple[Blame | None, NextStep | None]] = {
    "none": (None, None),
    "rank_stalled": ("code", "investigate"),
    "rank_died": ("unknown", "investigate"),
    "collective_mismatch": ("code", "fix_first"),
    "argument_mismatch": ("code", "fix_first"),
    "deadlock": ("code", "fix_first"),
    "gpu_hang": ("unknown", "retry_elsewhere"),
    "network_fault": ("unknown", "retry_elsewhere"),
    "hardware_fault": ("machine", "retry_elsewhere"),
    "misconfiguration": ("unknown", "fix_first"),
    "undetermined": ("unknown", "investigate"),
}
_DO: dict[Cause, str] = {
    "rank_stalled": "Look at what {ranks} did between collectives: data loading, a checkpoint, "
    "evaluation or compilation. If that reads or writes files, the storage may be at fault.",
    "rank_died": "Find what ended {ranks}, in the last lines that it printed and in its host's "
    "kernel log. A clean exit usually means that it ran out of batches first.",
    "collective_mismatch": "Make every rank call the same collectives in the same order. Look for "
    "a branch on the rank or the data, uneven batch counts, or a caught exception.",
    "argument_mismatch": "Make the ranks agree on sizes and dtypes: pad the tensors, or exchange "
    "the sizes first.",
    "deadlock": "Use the groups in the same order on every rank.",
    "gpu_hang": "Run it again{elsewhere}. If it hangs at the same step, suspect a kernel in your "
    "code; if the hang stays with the host, tell the admins.",
    "network_fault": "Run it again, on other hosts if you can. If it comes back, ask the admins to "
    "check the links between these hosts.",
    "hardware_fault": "Resubmit from your last checkpoint{elsewhere}. Your code needs no change.",
}
_AFTER_COMPLETING = (
    "The job completed, so there is nothing to run again. Check its results, since the fault came "
    "while it ran."
)
_UNLESS_COMPLETED = (
    "Nothing shows that the job failed. If it did, resubmit from your last checkpoint{elsewhere}."
)
_LONGER_TIMEOUT = "Raising the timeout will not help: this collective can never finish."
_AVOID: dict[Cause, str] = {
    "rank_stalled": "A longer timeout helps only if that work is slow but does end. Set it with "
    "init_process_group(timeout=...); exporting NCCL_TIMEOUT changes nothing.",
    "rank_died": "The other ranks' errors are after-effects; do not chase them.",
    "collective_mismatch": _LONGER_TIMEOUT + " Nor will adding barriers.",
    "argument_mismatch": _LONGER_TIMEOUT,
    "deadlock": _LONGER_TIMEOUT,
    "gpu_hang": _LONGER_TIMEOUT,
}
_GPU_OR_NETWORK = (
    "TORCH_NCCL_ENABLE_TIMING=1 makes dumps tell a hung GPU from the network, and "
    "NCCL_DEBUG=WARN logs a failing link."
)
_MOST_HOSTS_EXCLUDED = 8
_MOST_ISSUES = 3


def meaning(finding: Finding) -> tuple[Blame | None, NextStep | None]:
    if isinstance(finding, HostFault) and finding.job_completed:
        return "machine", "investigate"
    if finding.origin == "code":
        return "code", "fix_first"
    if finding.origin == "storage":
        return "unknown", "investigate"
    if finding.origin == "machine":
        return "machine", "retry_elsewhere" if finding.suspect_hosts else "retry"
    return _MEANING[finding.cause]


def advise(case: Case, finding: Finding, account: Account) -> list[Advice]:
    if finding.cause == "none":
        return _for_no_hang(case)
    issues = _relevant_issues(case, finding)
    steps = [account.fix] if account.fix else []
    steps += [bug.fix for bug in finding.common_bugs]
    if not account.fix:
        steps += _usual_step(case, finding)
    steps += [fix for issue in issues for fix in issue.fixes]
    if case.is_live:
        return _for_a_running_job(case, finding, steps)
    if finding.confidence == "low" and not isinstance(finding, Unclassed | StatedMismatch):
        steps += _what_would_decide(case, finding)
    steps += missing_dumps.advice(case)
    steps += [f"More on this: {issue.link}" for issue in issues[:1] if issue.link]
    dead_ends = [f"{end.action}: {end.why}" for issue in issues for end in issue.dead_ends]
    if finding.cause in _AVOID and not dead_ends:
        dead_ends.append(_AVOID[finding.cause])
    return [
        *(Advice(kind="do", text=text) for text in dict.fromkeys(steps)),
        *(Advice(kind="avoid", text=sentence(text)) for text in dict.fromkeys(dead_ends)),
    ]


def _for_a_running_job(case: Case, finding: Finding, steps: list[str]) -> list[Advice]:
    """Nothing has timed out yet, and there is no log to add."""
    if finding.cause == "network_fault" and case.job.has_watchdog:
        steps.append(_GPU_OR_NETWORK)
    if finding.cause == "undetermined" or not steps:
        steps.append("While the job runs, `nccl-triage inspect` shows where each rank is.")
    lives = (case.states[rank].live for rank in finding.culprits)
    is_halted = any(rank and rank.conduct == "stopped" for rank in lives)
    if finding.cause in ("rank_stalled", "undetermined") and not is_halted:
        steps.append(live.IF_ON_PURPOSE)
    advice = [Advice(kind="do", text=text) for text in dict.fromkeys(steps)]
    if finding.cause in BUGS:
        advice.append(Advice(kind="avoid", text=_AVOID[finding.cause]))
    return advice


def _for_no_hang(case: Case) -> list[Advice]:
    if not case.stragglers:
        return []
    slow = name_ranks(straggler.op.rank for straggler in case.stragglers)
    text = f"To speed the job up, find what takes {slow} longer in each step, such as its data."
    return [Advice(kind="do", text=text)]


def _usual_step(case: Case, finding: Finding) -> Iterator[str]:
    template = _DO.get(finding.cause)
    if isinstance(finding, HostFault) and finding.explains is None:
        template = _AFTER_COMPLETING if finding.job_completed else _UNLESS_COMPLETED
    elif meaning(finding) == ("machine", "retry_elsewhere"):
        template = _DO["hardware_fault"]
    if template:
        ranks = name_ranks(finding.culprits) if finding.culprits else "the rank that failed"
        yield template.format(ranks=ranks, elsewhere=_elsewhere(case, finding))


def _elsewhere(case: Case, finding: Finding) -> str:
    """Say which hosts to keep the job off, and how, if the scheduler has an option for that."""
    hosts = finding.suspect_hosts or set(filter(None, case.placement.hosts_of(finding.culprits)))
    if not 0 < len(hosts) <= _MOST_HOSTS_EXCLUDED:
        return ", on other hosts"
    option, folded = case.evidence.scheduler.exclude_option, fold_hosts(hosts)
    return f", away from {folded}" + (f" ({option}{folded})" if option else "")


def _relevant_issues(case: Case, finding: Finding) -> list[KnownIssue]:
    """Return the known issues whose advice fits. A named culprit makes its victims' moot."""
    issues = {finding.issue.id: finding.issue} if isinstance(finding, MatchedIssue) else {}
    for issue, line in case.known_issues:
        is_about_a_victim = finding.culprits and line.rank not in finding.culprits
        if not is_about_a_victim and issue.cause in (None, finding.cause):
            issues.setdefault(issue.id, issue)
    fitting = [issue for issue in issues.values() if not issue.fallback]
    if isinstance(finding, HostFault):
        # General advice on a symptom would send the owner looking for a bug.
        fitting = [issue for issue in fitting if issue.cause]
    elif not fitting and finding.cause == "undetermined":
        fitting = list(issues.values())
    return fitting[:_MOST_ISSUES]


def _what_would_decide(case: Case, finding: Finding) -> list[str]:
    job = case.job
    steps: list[str] = []
    if not job.has_history:
        steps += _how_to_get_dumps(case)
    elif job.without_dump:
        ranks = name_ranks(job.without_dump)
        steps.append(f"The dump of {ranks} would narrow it down, if there is one.")
    if not case.evidence.logs_read:
        steps.append("Add the job's log: each rank's own error shows whether it was only waiting.")
    if finding.cause == "network_fault" and job.has_history and job.has_watchdog:
        steps.append(_GPU_OR_NETWORK)
    if not steps and finding.cause in ("undetermined", "rank_stalled", "network_fault"):
        steps.append("If it hangs again, run `py-spy dump` on the candidate ranks before it ends.")
    return steps


def _how_to_get_dumps(case: Case) -> Iterator[str]:
    """Advise dumps only where they could help. torch writes them only at a watchdog's timeout."""
    logs = case.logs
    watchdog_fired = logs.of_kind["status"] or any(line.work for line in logs.of_kind["timeout"])
    # A launcher may pass on a timeout without saying which rank's it was.
    someone_waited = case.ranks_that_were("waiting") or logs.counts["timeout"]
    # A job that the nodes collected had these settings already.
    if watchdog_fired and not case.evidence.collected and not case.evidence.dump_paths:
        yield (
            "To get full dumps next time, set TORCH_FR_BUFFER_SIZE=2000 (before torch 2.8, "
            "TORCH_NCCL_TRACE_BUFFER_SIZE=2000) and TORCH_NCCL_DUMP_ON_TIMEOUT=1."
        )
    elif logs.counts["comm_error"] and not logs.counts["timeout"]:
        yield "If the ranks failed to connect, NCCL_DEBUG=INFO shows how far each of them got."
    elif not watchdog_fired and not case.evidence.stacks and someone_waited:
        yield "With nccl-triage's capture module on, each rank would leave its stack and its calls."
