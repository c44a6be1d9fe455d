"""Tell triage/node/agent/watching which of this node's pods need a watcher process.

A pod needs one once its ranks have a pulse, or once a timeout or a dump calls for stacks.
One watcher serves all of a pod's containers, and a new one takes over when any of them restarts.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from k8s_operator import names
from k8s_operator.agent import pod_processes
from k8s_operator.agent.pod_processes import RankUser
from k8s_operator.agent.run_tracker import RunTracker
from k8s_operator.agent.running_attempts import RunningAttempts
from k8s_operator.job_attempt import JobAttempt
from k8s_operator.pods import Pod
from triage.model.snapshot import RunningAttempt
from triage.node.agent.timeout_stacks.stack_files import EPISODE_S
from triage.node.agent.watching.needs import has_pulses
from triage.node.local_jobs import JobToWatch
from triage.settings.schema import Settings
from triage.util.sandbox import User

# A watcher that is there only for stacks stays until it has seen which ranks went on.
STACKS_WANTED_S = EPISODE_S + 30
USER_CHECKED_EVERY_S = 10


class _CheckedUser(NamedTuple):
    ranks: RankUser | None
    at: float


class PodsToWatch:
    def __init__(
        self,
        settings: Settings,
        pods: Callable[[], list[Pod]],
        runs: RunTracker,
        attempts: RunningAttempts,
    ) -> None:
        self._settings = settings
        self._pods = pods
        self._runs = runs
        self._attempts = attempts
        # These two are by the ids of a pod's running containers.
        self._with_pulses: dict[str, Pod] = {}
        self._users: dict[str, _CheckedUser] = {}
        self._timed_out: set[str] = set()  # The groups of the jobs that show a timeout now.

    def note_timeouts(self, attempts: Iterable[JobAttempt]) -> None:
        """Call for stacks in each pod of a job, once, when it shows a timeout on any node."""
        alarms = (attempt for attempt in attempts if attempt.phase == "alarm")
        timed_out = {alarm.group for alarm in alarms if not alarm.only_lost_a_peer}
        for state in self._runs.states():
            if state.first_timeout_at and not state.only_lost_a_peer and not state.closed:
                timed_out.add(state.pod.group)
        for run in self._runs.by_id.values():
            if run.state.pod.group in timed_out - self._timed_out:
                run.timeout_seen_at = time.time()
        self._timed_out = timed_out

    def look_up_attempts(self) -> None:
        """This waits for the API server, so it runs in a thread of its own."""
        self._attempts.look_up({pod.group for pod in self._with_pulses.values()})

    def jobs_to_watch(self) -> list[JobToWatch]:
        pods = {
            " ".join(run_ids): pod
            for pod in self._pods()
            if (run_ids := _running_ids(pod)) and not pod.refuses_watching
        }
        self._users = {key: user for key, user in self._users.items() if key in pods}
        # A watcher removes the pulses of ranks that are gone, and stays for the next ones.
        self._with_pulses = {
            key: pod
            for key, pod in pods.items()
            if key in self._with_pulses or has_pulses(self._pulse_folder(pod))
        }
        return [job for key, pod in pods.items() if (job := self._job_for(key, pod))]

    def _job_for(self, key: str, pod: Pod) -> JobToWatch | None:
        runs = [run for run in map(self._runs.by_id.get, _running_ids(pod)) if run]
        timeout_seen_at = self._if_recent(run.timeout_seen_at for run in runs)
        dump_seen_at = self._if_recent(run.dump_seen_at for run in runs)
        has_pulse = key in self._with_pulses
        if not runs or not (has_pulse or timeout_seen_at or dump_seen_at):
            return None
        attempt = self._attempts.of(pod) if has_pulse else _unnamed_attempt(pod)
        ranks = self._rank_user(key, pod)
        if attempt is None or ranks is None:
            return None
        return JobToWatch(
            id=repr((key, has_pulse, attempt.key, attempt.restart, ranks)),
            attempt=attempt,
            node=pod.node,
            pod=pod.name,
            user=ranks.user,
            processes=pod_processes.processes_of(pod.uid),
            needs_ptrace=ranks.needs_ptrace,
            pulse_folder=self._pulse_folder(pod) if has_pulse else None,
            pulse_folder_is_out_of_reach=True,  # Only root may enter the kubelet's folders.
            stack_folder=_made_for(ranks.user, runs[0].stack_folder),
            timeout_seen_at=timeout_seen_at,
            dump_seen_at=dump_seen_at,
        )

    def _if_recent(self, signs_at: Iterable[float]) -> float | None:
        """Return the time of the last of these signs, if it still calls for stacks."""
        last_at = max(signs_at, default=0)
        is_recent = time.time() - last_at < STACKS_WANTED_S
        return last_at if is_recent and self._settings.stacks_at_timeout else None

    def _rank_user(self, key: str, pod: Pod) -> RankUser | None:
        """Return the user of the pod's ranks. While it has none, the last one known stands."""
        last = self._users.get(key, _CheckedUser(None, 0))
        if time.time() - last.at >= USER_CHECKED_EVERY_S:
            last = _CheckedUser(pod_processes.rank_user(pod.uid) or last.ranks, time.time())
            self._users[key] = last
        return last.ranks

    def _pulse_folder(self, pod: Pod) -> Path | None:
        if not self._settings.watch_jobs:
            return None
        return pod.empty_dir(self._settings.kubernetes.kubelet_dir, names.PULSE_VOLUME)


def _running_ids(pod: Pod) -> list[str]:
    return sorted(pod.run_id(run) for run in pod.runs if run.ended_at is None)


def _made_for(user: User, folder: Path) -> Path:
    with contextlib.suppress(OSError):  # On a full disk, the pulse's snapshots still work.
        folder.mkdir(mode=0o700, exist_ok=True)
        if folder.stat().st_uid != user.uid:
            os.chown(folder, user.uid, user.gid)
    return folder


def _unnamed_attempt(pod: Pod) -> RunningAttempt:
    """A pod with no pulse sends no snapshots, so its attempt is not worth looking up."""
    return RunningAttempt(job_id=pod.job_id, restart=0, user=pod.namespace, started_at=time.time())
