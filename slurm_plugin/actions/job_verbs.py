"""Requeue, hold and cancel a Slurm job.

Slurm's verbs check little. A requeue revives a job that its owner has cancelled, and none of them
names an attempt. So `look_at` must have found the job as it was judged, a moment before.
"""

from collections.abc import Callable

from slurm_plugin.actions import exclusions, queue
from slurm_plugin.actions.queue import Component, QueuedJob
from slurm_plugin.scontrol import Scontrol
from triage.model.actions.jobs import (
    HAS_ENDED,
    HAS_RESTARTED,
    LACKS_CONSENT,
    JobAction,
    JobStanding,
    out_of_reach,
)
from triage.util.errors import TriageError
from triage.util.ranges import fold_hosts, unfold_hosts

_CHANGING = ("COMPLETING", "STAGE_OUT", "RESIZING", "SIGNALING")
_DIED = ("FAILED", "NODE_FAIL")
_WAS_CANCELLED = out_of_reach("It had been cancelled.")
_HELD_BY_ANOTHER = out_of_reach("Someone else has held it.")
_NO_BATCH_JOB = out_of_reach("Slurm can requeue only a job that sbatch submitted.")
_NO_REQUEUE = out_of_reach("It has Requeue=0. Submit it with `sbatch --requeue`.")


class SlurmJobVerbs:
    def __init__(self, backend: Callable[[], Scontrol]) -> None:
        """`backend` gives the scheduler's present way to reach Slurm."""
        self._backend = backend

    def look_at(self, action: JobAction) -> JobStanding:
        job = queue.read_job(action.job_id)
        if job is None or job.restart < action.restart:
            return HAS_ENDED
        if job.restart > action.restart:
            return _after_a_requeue(job, action) if action.has_begun else HAS_RESTARTED
        if action.user not in job.users:  # Its id has been used again.
            return HAS_ENDED
        if job.state in _CHANGING:
            return JobStanding("unsettled")
        if job.state == "CANCELLED":
            by_us = action.kind == "cancel" and action.has_begun
            return JobStanding("done") if by_us else _WAS_CANCELLED
        if job.state not in (_DIED if action.after_failure else ("RUNNING",)):
            return out_of_reach(f"Its state in Slurm was {job.state}.")
        if not action.is_allowed_by(queue.read_consent(job)):
            return LACKS_CONSENT
        # One allocation may hold separate trainings, as an array's tasks are.
        node_count = sum(component.node_count for component in job.components)
        if action.would_hit_bystanders(node_count):
            return out_of_reach("It has other nodes, which take no part in the hang.")
        return _why_no_requeue(job, action) or JobStanding("untouched")

    def stop(self, action: JobAction) -> None:
        job = _known(action)
        if action.by_click and not job.can_be_requeued:
            self._backend_for(job).allow_requeue(job.name)
        if action.after_failure:
            self._backend_for(job).requeue_ended(job.name)
        else:
            self._backend_for(job).requeue_running(job.name)

    def start_again(self, action: JobAction) -> str:
        job = _known(action)
        note = self._keep_off_suspects(job, action)
        self._backend_for(job).release_job(job.name)
        again = "It starts again from the top of its script, once Slurm's own delay has passed."
        return f"{again} {note}".strip()

    def keep_held(self, action: JobAction) -> str:
        job = _known(action)
        undo = f"`scontrol release {job.name}` starts it again, and `scancel {job.name}` ends it."
        return f"It waits in the queue. {undo} {self._keep_off_suspects(job, action)}".strip()

    def cancel(self, action: JobAction) -> str:
        job = _known(action)
        self._backend_for(job).cancel_job(job.name)
        return ""

    def _backend_for(self, job: QueuedJob) -> Scontrol:
        """pyslurm names a job by its number alone, which for other jobs may mean too much."""
        return self._backend() if job.is_plain else Scontrol()

    def _keep_off_suspects(self, job: QueuedJob, action: JobAction) -> str:
        """Exclude the suspect hosts, and say how that went. A failure must not leave a job held."""
        if not action.avoid_hosts:
            return ""
        suspects = set(action.avoid_hosts)
        try:
            still_allowed = set().union(
                *(self._exclude(job, component, suspects) for component in job.components)
            )
        except TriageError as error:
            return f"{fold_hosts(suspects)} could not be excluded: {error}."
        notes = []
        if excluded := suspects - still_allowed:
            notes.append(f"It now excludes {fold_hosts(excluded)}.")
        if still_allowed:
            notes.append(f"It may need {fold_hosts(still_allowed)}, so it can run there again.")
        return " ".join(notes)

    def _exclude(self, job: QueuedJob, component: Component, suspects: set[str]) -> set[str]:
        """Add to the owner's own exclusions, and return the suspects that the job may need."""
        required, excluded = (
            set(unfold_hosts(folded)) if folded else set()
            for folded in queue.read_node_lists(component)
        )
        wanted = excluded | (suspects - required)
        nodes = self._backend().nodes()
        usable = {node.name for node in nodes if set(node.partitions) & set(component.partitions)}
        given_up = usable & (wanted - excluded)
        if not exclusions.can_spare(component, given_up, usable - wanted):
            return suspects - excluded
        if wanted != excluded:
            self._backend_for(job).exclude(component.name, fold_hosts(wanted))
        return suspects & required


def _known(action: JobAction) -> QueuedJob:
    """Read the job once more, and refuse it if it has moved on since `look_at`."""
    job = queue.read_job(action.job_id)
    is_as_judged = job and job.restart == action.restart and job.state in ("RUNNING", *_DIED)
    is_stopped = job and job.restart == action.restart + 1 and job.is_held_by_requeue
    if job is None or not (is_as_judged or is_stopped):
        raise TriageError("the job has just changed its state")
    return job


def _after_a_requeue(job: QueuedJob, action: JobAction) -> JobStanding:
    """Say how far our own requeue has come. Slurm raises the restart count at its first step."""
    if job.state == "CANCELLED":
        return JobStanding("done") if action.kind == "cancel" else _WAS_CANCELLED
    is_queued = job.state in ("PENDING", "REQUEUE_HOLD", "COMPLETING")
    if job.restart == action.restart + 1 and is_queued and job.is_held:
        if not job.is_held_by_requeue:
            return _HELD_BY_ANOTHER
        return JobStanding("stopping" if job.state == "COMPLETING" else "stopped")
    return JobStanding("done") if action.kind == "requeue" else HAS_RESTARTED


def _why_no_requeue(job: QueuedJob, action: JobAction) -> JobStanding | None:
    if action.kind == "cancel":
        return None
    if not job.is_batch:
        return _NO_BATCH_JOB
    if job.is_held:  # It would stay held after a requeue, and our release would undo that.
        return _HELD_BY_ANOTHER
    return None if job.can_be_requeued or action.by_click else _NO_REQUEUE
