"""The words that the terminal, the page and Slack all use for a verdict's fields."""

from triage.model.admin_api import BurnInState, BurnInSummary
from triage.model.verdict import Advice, Blame, Cause, JobState, Role, Verdict

CAUSES: dict[Cause, str] = {
    "none": "No hang",
    "rank_stalled": "Stalled rank",
    "rank_died": "Dead rank",
    "collective_mismatch": "Mismatched collectives",
    "argument_mismatch": "Mismatched arguments",
    "deadlock": "Deadlock",
    "gpu_hang": "Hung GPU",
    "network_fault": "Network fault",
    "hardware_fault": "Hardware fault",
    "misconfiguration": "Misconfiguration",
    "undetermined": "Undetermined",
}
ROLES: dict[Role, str] = {
    "culprit": "culprit",
    "candidate": "candidate",
    "waiting": "waiting",
    "running": "running",
    "finished": "finished",
    "no_dump": "no dump",
}
BURN_IN_STATES: dict[BurnInState, str] = {
    "waiting": "waiting",
    "running": "running",
    "passed": "passed",
    "failed": "failed",
    "could_not_test": "could not test",
}
CLUSTER_EVENT = (
    "Other users' jobs hung within minutes of this one, as in a storage or network outage. The "
    "admins have been told."
)
_RESUBMIT_LATER = Advice(
    kind="do", text="Resubmit from your last checkpoint once the cluster is well again."
)
_DO_NOT_CHASE = Advice(
    kind="avoid",
    text="Do not change your code or exclude hosts because of this hang. The ranks that are named "
    "may only have been the first that the outage hit.",
)
_BLAME: dict[Blame, str] = {
    "code": "your code",
    "machine": "the machine",
    "unknown": "not sure if it is your code or the machine",
}


# What the terminal and the page say of a verdict that was made while its job ran.
STATES: dict[JobState, str] = {
    "hanging": "The job was still running when this was written.",
    "resumed": "The job went on after this, so it was only a pause.",
}


def title(verdict: Verdict, cluster_event: bool = False) -> str:
    """Word a verdict's headline with its job's state, where the job had not ended."""
    if verdict.state == "ended":
        return headline(verdict, cluster_event)
    if verdict.state == "resumed":
        return "Resumed after a pause"
    return f"Seems stuck. {headline(verdict, cluster_event)}"


def headline(verdict: Verdict, cluster_event: bool = False) -> str:
    """Word a verdict's title, such as `Stalled rank: probably your code`."""
    cause = CAUSES[verdict.cause]
    if verdict.blame is None:
        return "No sign of a hang" if verdict.confidence == "low" else cause
    if cluster_event:
        return f"{cause}: probably not your code"
    if verdict.cause == "rank_stalled" and verdict.blame == "code":
        # The rank may be stuck reading a file, which would be the storage's fault.
        return f"{cause}: probably {_BLAME['code']}"
    return f"{cause}: {_BLAME[verdict.blame]}"


def advice_on(
    verdict: Verdict, cluster_event: bool = False, is_requeued: bool = False
) -> list[Advice]:
    """Return the advice to show.

    A verdict's own advice rests on one job's evidence, so a cluster event replaces all of it.
    """
    if not cluster_event:
        return verdict.advice
    return [_DO_NOT_CHASE] if is_requeued else [_RESUBMIT_LATER, _DO_NOT_CHASE]


def role_names(cluster_event: bool = False) -> dict[Role, str]:
    """Return the word for each role. In a cluster event no rank is called a culprit."""
    return {**ROLES, "culprit": "affected"} if cluster_event else ROLES


def burn_in_line(burn_in: BurnInSummary) -> str:
    """Word a burn-in, such as `Burn-in failed: dcgmi diag: memory failed on GPU 3`."""
    state = f"Burn-in {BURN_IN_STATES[burn_in.state]}"
    return f"{state}: {burn_in.summary}" if burn_in.summary else state


def age(seconds: float) -> str:
    """Word a length of time in its largest unit that gives at least 2, such as `36 h`."""
    for unit, length_s in (("d", 86400), ("h", 3600)):
        if seconds >= 2 * length_s:
            return f"{seconds // length_s:.0f} {unit}"
    return f"{max(seconds, 0) // 60:.0f} min"
