"""A job queue and burn-ins that exist only in memory. The demo and the service's tests use them."""

from dataclasses import dataclass, field
from typing import Literal

from triage.model.actions.burn_in import BurnInOrder, BurnInReport
from triage.model.actions.consent import Consent
from triage.model.actions.jobs import (
    HAS_ENDED,
    HAS_RESTARTED,
    LACKS_CONSENT,
    JobAction,
    JobStanding,
)
from triage.util.ranges import fold_hosts


@dataclass
class QueuedJob:
    allows: str = ""
    restart: int = 0
    state: Literal["running", "failed", "held", "pending", "cancelled"] = "running"
    excluded: list[str] = field(default_factory=list)


class SimulatedQueue:
    """Its verbs check nothing, as Slurm's do not."""

    def __init__(self) -> None:
        self.jobs: dict[str, QueuedJob] = {}  # By id.

    def look_at(self, action: JobAction) -> JobStanding:
        job = self.jobs.get(action.job_id)
        if job is None:
            return HAS_ENDED
        if job.state == "cancelled":
            return (
                JobStanding("done") if action.has_begun and action.kind == "cancel" else HAS_ENDED
            )
        if job.restart > action.restart and action.has_begun:
            return JobStanding("stopped" if job.state == "held" else "done")
        if job.restart != action.restart:
            return HAS_RESTARTED
        if job.state != ("failed" if action.after_failure else "running"):
            return HAS_ENDED
        is_allowed = action.is_allowed_by(Consent.parse(job.allows))
        return JobStanding("untouched") if is_allowed else LACKS_CONSENT

    def stop(self, action: JobAction) -> None:
        job = self.jobs[action.job_id]
        job.restart += 1
        job.state = "held"

    def start_again(self, action: JobAction) -> str:
        job = self.jobs[action.job_id]
        job.state = "pending"
        job.excluded += action.avoid_hosts
        return f"It now excludes {fold_hosts(job.excluded)}." if job.excluded else ""

    def keep_held(self, action: JobAction) -> str:
        return "It waits in the queue until its owner releases it."

    def cancel(self, action: JobAction) -> str:
        self.jobs[action.job_id].state = "cancelled"
        return ""


class SimulatedBurnIns:
    def __init__(self) -> None:
        # These are by host. A burn-in runs until its host has a report here.
        self.reports: dict[str, BurnInReport] = {}
        self.busy: set[str] = set()
        self.running: set[str] = set()
        self.reboots: list[str] = []

    def is_busy(self, host: str) -> bool:
        return host in self.busy

    def reboot(self, host: str) -> BurnInReport | None:
        self.reboots.append(host)
        return None

    def run(self, order: BurnInOrder) -> BurnInReport | None:
        self.running.add(order.host)
        return self.reports.get(order.host)

    def stop_all_but(self, wanted: list[BurnInOrder]) -> None:
        self.running &= {order.host for order in wanted}
