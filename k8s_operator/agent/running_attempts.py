"""Say which attempt a running pod belongs to, so that its snapshots join that attempt's reports.

The operator names attempts. Agents follow only the ended ones, since a large job's running attempt
changes with each pod that starts. So a running one is looked up, once, when a pod needs it.
"""

import time
from collections.abc import Callable, Collection

from k8s_operator import names
from k8s_operator.job_attempt import ADOPTED_AFTER_S, JobAttempt, first_recipient, read_attempt
from k8s_operator.kube.client import Api
from k8s_operator.pods import Pod
from triage.model.snapshot import RunningAttempt

ASK_AGAIN_S = 10


class RunningAttempts:
    def __init__(self, api: Api, path: str, not_running: Callable[[], list[JobAttempt]]) -> None:
        """`not_running` lists the ended attempts that ran on this node, and the alarms."""
        self._api = api
        self._path = path
        self._not_running = not_running
        # Both are by the job's group.
        self._found: dict[str, JobAttempt] = {}
        self._asked_at: dict[str, float] = {}

    def look_up(self, groups: Collection[str]) -> None:
        """Ask for the running attempts of these jobs where none is known, and forget other jobs."""
        self._found = {group: found for group, found in self._found.items() if group in groups}
        self._asked_at = {group: at for group, at in self._asked_at.items() if group in groups}
        for group in groups:
            is_due = time.time() - self._asked_at.get(group, 0) >= ASK_AGAIN_S
            if is_due and self._running(group) is None:
                selector = f"{names.PHASE}=running,{names.JOB_GROUP}={group}"
                try:
                    for item in self._api.items(self._path, labelSelector=selector):
                        self._found[group] = read_attempt(item)
                finally:
                    self._asked_at[group] = time.time()

    def of(self, pod: Pod) -> RunningAttempt | None:
        """Return the pod's attempt, or None until the API server has once been asked."""
        if pod.group not in self._asked_at:
            return None
        if running := self._running(pod.group):
            return running.as_running()
        ended = self._ended(pod.group)
        last = max(ended, key=lambda attempt: attempt.restart, default=None)
        runs = {pod.run_id(run): run for run in pod.runs if run.ended_at is None}
        # Ranks that outlive their attempt may be waiting for the pod whose failure ended it.
        has_outlived_it = last and runs.keys() <= last.members.keys()
        if last and has_outlived_it and time.time() - last.ended_at < ADOPTED_AFTER_S:
            return last.as_running()
        # The operator is down, or has had no cause to begin the next attempt. So there is no key.
        started_at = min(run.started_at for run in runs.values())
        keyless = JobAttempt(
            name="",
            phase="running",
            group=pod.group,
            job_id=pod.job_id,
            restart=last.restart + 1 if last else 0,
            started_at=max(started_at, last.ended_at) if last else started_at,
            notify=last.notify if last else first_recipient([pod.notify]),
        )
        return keyless.as_running()

    def _running(self, group: str) -> JobAttempt | None:
        found = self._found.get(group)
        has_ended = found and any(attempt.name == found.name for attempt in self._ended(group))
        return None if has_ended else found

    def _ended(self, group: str) -> list[JobAttempt]:
        return [a for a in self._not_running() if a.phase == "ended" and a.group == group]
