"""The words that the overview, the terminal and the digest all use for a period's figures."""

from triage.model.stats import HostRank, Side, Stats

SIDES: dict[Side, str] = {
    "code": "Code",
    "machine": "Machine",
    "cluster": "Cluster event",
    "unknown": "Not sure",
}
# The incidents behind each sum or doubt, as a search can ask for them.
COSTS = {
    "hung": "Lost GPU-hours while hung",
    "restart": "Lost GPU-hours restarting",
    "saved": "Ended before the timeout",
    "gpus_guessed": "GPU count is a guess",
    "gpus_unknown": "GPU count is unknown",
    "hung_time_unknown": "Time hung is unknown",
    "restart_time_unknown": "Time to restart is unknown",
}
LOWER_BOUND = (
    "The sum is a lower bound, since the work lost after a job's last checkpoint is unknown."
)
# For each field of Doubts: what it counts, and what is in doubt about those.
_DOUBTS = {
    "gpus_guessed": ("incident", "The GPU count is a guess for {}."),
    "gpus_unknown": ("incident", "The GPU count is unknown for {}, so that is left out."),
    "hung_time_unknown": ("incident", "The time hung is unknown for {}, so that is left out."),
    "restart_time_unknown": (
        "restart",
        "The time is unknown for {}, so that is left out. Only watched jobs show it.",
    ),
    "quarantine_gpus_unknown": (
        "quarantine",
        "The host's GPU count is unknown for {}, so that counts only in host-hours.",
    ),
}


def hours(value: float) -> str:
    """Word a number of hours. A little is never rounded to none."""
    if value == 0 or value >= 10:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 0.05 else "<0.1"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def share(rank: HostRank) -> str:
    return "unknown" if rank.share is None else f"{rank.share:.1%}"


def lost_gpu_hours(stats: Stats) -> float:
    return stats.gpu_hours + stats.quarantine_gpu_hours


def summary_lines(stats: Stats) -> list[str]:
    lines = [
        f"{counted(stats.incidents, 'incident')}, and at least {hours(lost_gpu_hours(stats))} "
        f"GPU-hours lost: {hours(stats.hung_gpu_hours)} hung, {hours(stats.restart_gpu_hours)} "
        f"restarting and {hours(stats.quarantine_gpu_hours)} quarantined "
        f"({hours(stats.quarantine_host_hours)} host-hours)."
    ]
    if stats.ended_early:
        lines.append(saving(stats))
    return lines


def saving(stats: Stats) -> str:
    jobs = counted(stats.ended_early, "hung job")
    return (
        f"Ending {jobs} early saved about {hours(stats.saved_gpu_hours)} GPU-hours. "
        "This is an estimate: the jobs' timeouts, less the time that they did hang."
    )


def doubts(stats: Stats) -> dict[str, str]:
    """Return a sentence for each reason to doubt the sums, by the name of its field."""
    sentences = {
        name: sentence.format(counted(number, noun))
        for name, (noun, sentence) in _DOUBTS.items()
        if (number := getattr(stats.doubts, name))
    }
    if stats.kept_since:
        sentences["kept_since"] = (
            f"Most incidents from before {stats.kept_since} are no longer kept."
        )
    return sentences
