"""Divide the life of one job's pods into attempts. There is no I/O here.

An attempt is the container runs that ran together. It ends when the first of them fails or is
deleted, or when all have succeeded. It also ends a while after an agent's alarm, since a launcher
may outlive its ranks.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from k8s_operator.job_attempt import ADOPTED_AFTER_S, JobAttempt, RunPlacement
from k8s_operator.pods import OLD_RUN_S, ContainerRun, Pod

AFTER_ALARM_S = 90  # torch's watchdog waits a minute for the dumps before it aborts.
MAX_RUNS = 6000  # A Kubernetes object holds 1.5 MB.


class _PodRun(NamedTuple):
    pod: Pod
    run: ContainerRun

    @property
    def placement(self) -> RunPlacement:
        member = self.pod.member
        return RunPlacement(self.pod.name, self.pod.node, member.order, member.runs_ranks)


_Runs = dict[str, _PodRun]  # By run id.


def advance(
    known: Sequence[JobAttempt], pods: Sequence[Pod], alarmed: bool, now: float
) -> Iterator[JobAttempt]:
    """Yield the job's attempts that are new or have changed, given its pods as they are now.

    `alarmed` says that an agent's alarm has stood for AFTER_ALARM_S. Several attempts may have
    begun and ended since the last call.
    """
    listed = {pod.run_id(run): _PodRun(pod, run) for pod in pods for run in pod.runs}
    current = next((attempt for attempt in known if attempt.phase == "running"), None)
    spent = _spent_runs(known, current, listed, now)
    next_restart = max((attempt.restart + 1 for attempt in known), default=0)
    while True:
        candidates = _candidate_runs(listed, spent, current, now)
        if current is None:
            something_runs = any(found.run.ended_at is None for found in listed.values())
            if not candidates and not (alarmed and something_runs):
                return
            started_at = min((found.run.started_at for found in candidates.values()), default=now)
            updated = _new_attempt(pods[0], next_restart, started_at)
            next_restart += 1
        else:
            updated = current.model_copy()
        _update(updated, candidates, listed, alarmed, now)
        if updated != current:
            yield updated
        if updated.phase == "running":
            return
        spent |= updated.members.keys()
        current = None
        alarmed = False


def _spent_runs(
    known: Sequence[JobAttempt], current: JobAttempt | None, listed: _Runs, now: float
) -> set[str]:
    """Return the runs that belong to ended attempts, and so cannot begin or end another."""
    spent = {run_id for attempt in known if attempt.phase == "ended" for run_id in attempt.members}
    if current:
        spent -= current.runs.keys()
        if now - current.started_at > ADOPTED_AFTER_S:  # Survivors are now part of this attempt.
            spent -= {run_id for run_id, found in listed.items() if found.run.ended_at is None}
    return spent


def _candidate_runs(
    listed: _Runs, spent: set[str], current: JobAttempt | None, now: float
) -> _Runs:
    """Return the runs that the current attempt has, or that it or a new one may take in."""
    already_in = current.runs if current else {}
    return {
        run_id: found
        for run_id, found in listed.items()
        if run_id not in spent and (run_id in already_in or not _is_old(found.run, now))
    }


def _is_old(run: ContainerRun, now: float) -> bool:
    return run.ended_at is not None and now - run.ended_at > OLD_RUN_S


def _new_attempt(pod: Pod, restart: int, started_at: float) -> JobAttempt:
    return JobAttempt(
        name=f"{pod.group}-{os.urandom(5).hex()}",
        phase="running",
        group=pod.group,
        job_id=pod.job_id,
        restart=restart,
        started_at=started_at,
    )


def _update(
    attempt: JobAttempt, candidates: _Runs, listed: _Runs, alarmed: bool, now: float
) -> None:
    """Add the runs that belong to the attempt, and end the attempt if it is over."""
    failed = [found for found in candidates.values() if found.run.failed]
    first_failure = min(failed, key=_order_of_failure, default=None)
    joining = {
        run_id: found
        for run_id, found in candidates.items()
        if _began_before(found, first_failure, candidates)
    }
    attempt.runs = attempt.runs | {run_id: found.placement for run_id, found in joining.items()}
    # A survivor of an earlier attempt still holds its GPUs. A run that starts later is no survivor.
    running = [
        found
        for run_id, found in listed.items()
        if run_id not in candidates and found.run.ended_at is None
    ]
    gpus_by_pod = {found.pod.name: found.pod.gpus for found in (*joining.values(), *running)}
    attempt.gpus = max(attempt.gpus, sum(gpus_by_pod.values()))
    succeeded = {run_id for run_id, (_, run) in joining.items() if run.ended_at and not run.failed}
    attempt.succeeded = sorted({*attempt.succeeded, *succeeded})

    deleted = attempt.runs.keys() - listed.keys() - set(attempt.succeeded)
    none_runs = all(found.run.ended_at is not None for found in joining.values())
    has_completed = bool(attempt.runs) and none_runs
    is_full = len(attempt.runs) >= MAX_RUNS
    if not (first_failure or deleted or has_completed or alarmed or is_full):
        return
    attempt.phase = "ended"
    attempt.ended_at = (first_failure.run.ended_at if first_failure else None) or now
    attempt.cancelled = bool(failed or deleted) and all(found.pod.deleting for found in failed)
    attempt.survivors = {
        run_id: found.placement
        for run_id, found in listed.items()
        if run_id not in candidates and (found.run.ended_at or now) >= attempt.ended_at
    }


def _order_of_failure(found: _PodRun) -> tuple[float | None, bool, int]:
    """Sort failures by time. Within a second, a pod that failed by itself comes first."""
    return found.run.ended_at, found.pod.deleting, found.run.restart


def _began_before(found: _PodRun, first_failure: _PodRun | None, candidates: _Runs) -> bool:
    """Return whether a run began before the attempt's first failure, if there is one.

    Times come in whole seconds, so a restart may seem to begin before the end that it follows.
    """
    if first_failure is None or found is first_failure:
        return True
    is_a_restart = found.pod.run_id_before(found.run) in candidates
    return not is_a_restart and found.run.started_at < (first_failure.run.ended_at or 0)
