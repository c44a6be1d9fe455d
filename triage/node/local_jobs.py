"""What a node needs to know from its scheduler. slurm_plugin and k8s_operator each provide it."""

from importlib.metadata import entry_points
from typing import Protocol

from triage.model.node_health import RunningJob
from triage.settings.schema import Settings
from triage.util.errors import TriageError


class LocalJobs(Protocol):
    """All that the agent asks of a scheduler."""

    def node_name(self) -> str:
        """Return the scheduler's name for this node. Raises TriageError if it cannot be told."""

    def started_before(self, moment: float) -> list[RunningJob]:
        """List the jobs that are here now, and already were at that moment."""


class JobsWithHooks(LocalJobs, Protocol):
    """A scheduler whose hooks keep the job folders, and which `agent` and `flush` can serve."""

    def allocated_ids(self) -> set[str]:
        """Ask the scheduler itself which jobs hold this node. This is costly, so it is rare."""


def load_local_jobs(settings: Settings) -> JobsWithHooks:
    """Make the one that `controller.scheduler` names. Each is registered as an entry point."""
    scheduler = settings.controller.scheduler
    for point in entry_points(group="nccl_triage.nodes", name=scheduler):
        jobs: JobsWithHooks = point.load()(settings)
        return jobs
    raise TriageError(f"wrong setting controller.scheduler: {scheduler} has no node agent")
