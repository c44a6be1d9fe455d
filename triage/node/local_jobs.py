"""What a node needs to know from its scheduler. slurm_plugin and k8s_operator each provide it."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol, runtime_checkable

from pydantic import BaseModel

from triage.model.node_health import RunningJob
from triage.model.snapshot import RunningAttempt
from triage.node.job_processes import JobProcesses
from triage.settings.schema import Settings
from triage.util.errors import TriageError
from triage.util.sandbox import User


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


class JobToWatch(BaseModel, frozen=True):
    """What the agent must know to watch a job's ranks on this node, or those in one container.

    Its paths are as the agent sees them. The job's user must be able to reach them, and to write
    in the folders.
    """

    id: str  # It differs for each attempt and container, and stays the same while that runs.
    attempt: RunningAttempt
    # If this file exists, even the job's id is not sure until `described` has been called.
    unsure_id_mark: Path | None = None
    quiet_mark: Path | None = None  # Root touches this file whenever ranks are seen to be quiet.
    node: str
    pod: str | None = None
    user: User
    processes: JobProcesses
    # This is for processes with more capabilities than their user has, or with another group.
    # The agent itself finds out whether Yama demands CAP_SYS_PTRACE.
    needs_ptrace: bool = False
    pulse_folder: Path | None = None  # The job's NCCL_TRIAGE_PULSE_DIR, if it was given the pulse.
    # The user may not enter the folders above it, though it is theirs. So root opens it for them.
    pulse_folder_is_out_of_reach: bool = False

    # The rest is for the stacks that are taken at a timeout, with or without the pulse.
    stack_folder: Path | None = None  # The files `rank_<N>.agent.stack` go here.
    # The folder is laid out as collect/user_files.py describes. So the job's dumps and logs can be
    # followed from it, and a stack goes in the folder of its rank's step.
    stack_folder_has_steps: bool = False
    # It names logs that other nodes write, as slurm_plugin/output_paths.py describes.
    log_script: Path | None = None
    # A scheduler that follows the job's files itself gives these. Each new value asks for stacks.
    timeout_seen_at: float | None = None
    dump_seen_at: float | None = None


@runtime_checkable
class WatchableJobs(Protocol):
    """The agent watches the jobs of a scheduler whose LocalJobs has these methods too."""

    def jobs_to_watch(self) -> list[JobToWatch]:
        """List the jobs that run here now. This is called each second, so it must cost little."""

    def described(self, job: JobToWatch) -> RunningAttempt:
        """Return the job's attempt, with those names that are costly to find out.

        It is called once, before the first snapshot that has rank 0, or before the first of all if
        the job's id is not sure. It may raise TriageError, and for such a job is then called again.
        """


def load_local_jobs(settings: Settings) -> JobsWithHooks:
    """Make the one that `controller.scheduler` names. Each is registered as an entry point."""
    scheduler = settings.controller.scheduler
    for point in entry_points(group="nccl_triage.nodes", name=scheduler):
        jobs: JobsWithHooks = point.load()(settings)
        return jobs
    raise TriageError(f"wrong setting controller.scheduler: {scheduler} has no node agent")
