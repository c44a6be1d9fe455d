"""Decide what is done to a job that hangs, or that has died of a machine's fault.

`remedy` says what the verdict and the owner's consent call for. `decide` then applies the guards.
docs/healing.md explains both to admins and owners.
"""

from typing import NamedTuple

from triage.model.actions.consent import Consent
from triage.model.actions.jobs import HealingSettings, JobVerb
from triage.model.verdict import BUGS, Verdict

CRASH_LOOP_LENGTH = 3


class Switches(NamedTuple):
    """What can stop any action on a job, at any moment before it begins."""

    enabled: bool
    observes: bool
    paused: bool
    in_cluster_event: bool


class History(NamedTuple):
    """What has been done before, to this job and in its cluster."""

    failures_alike: int  # The attempts in a row with this failure's signature, with this one.
    requeues_of_job: int
    requeues_last_hour: int


class Decision(NamedTuple):
    kind: JobVerb
    withheld: str = ""  # Why it is not done. Empty if it is to be done.


def would_come_back(verdict: Verdict) -> bool:
    """Return whether running the job again would only repeat its failure."""
    return verdict.cause in BUGS or verdict.next_step == "fix_first"


def remedy(verdict: Verdict, consent: Consent) -> JobVerb | None:
    """Return what to do with a confirmed hang, or None if the owner allows nothing that fits."""
    if consent.requeue and not would_come_back(verdict):
        return "requeue"
    return "cancel" if consent.cancel else None


def died_of_the_machine(verdict: Verdict) -> bool:
    """A job that completed in spite of a fault has another next step, and is not run again."""
    return verdict.blame == "machine" and verdict.next_step in ("retry", "retry_elsewhere")


def decide(
    kind: JobVerb, switches: Switches, history: History, settings: HealingSettings
) -> Decision:
    """Apply the guards to a remedy. The switches come last, to show what would have been done."""
    if kind == "requeue" and history.failures_alike >= CRASH_LOOP_LENGTH:
        kind = "hold"
    over_a_cap = _over_a_cap(history, settings) if kind == "requeue" else ""
    return Decision(kind, over_a_cap or stopped_by(switches))


def stopped_by(switches: Switches) -> str:
    """Return why nothing may be done to the job now, or an empty string."""
    if not switches.enabled:
        return "This site has not switched on acting on jobs."
    if switches.in_cluster_event:
        return "Several users' jobs hung within minutes, as in a storage or network outage."
    if switches.paused:
        return "The admins have paused nccl-triage's automatic actions."
    if switches.observes:
        return "At this site nccl-triage only observes for now."
    return ""


def _over_a_cap(history: History, settings: HealingSettings) -> str:
    if history.requeues_of_job >= settings.max_requeues_per_job:
        return f"It has reached the limit of {settings.max_requeues_per_job} requeues for one job."
    if history.requeues_last_hour >= settings.max_requeues_per_hour:
        limit = settings.max_requeues_per_hour
        return f"The cluster has reached its limit of {limit} requeues an hour."
    return ""
