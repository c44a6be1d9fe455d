"""Keep the JobAttempt objects in step with the jobs' pods. Only the leader does this.

attempts.py decides where an attempt begins and ends. This module stores the result, finds whom to
tell about it, and hands ended attempts to the controller.
"""

import time
from collections import defaultdict
from collections.abc import Iterator

from k8s_operator import names
from k8s_operator.job_attempt import PLURAL, JobAttempt, first_recipient, read_attempt
from k8s_operator.kube.client import Api, Json
from k8s_operator.kube.informer import Informer
from k8s_operator.operator import attempts, lost_nodes, owners
from k8s_operator.pods import Pod, WatchedPods
from triage.model.node_report import AttemptEnded

KEPT_S = 3600  # An ended attempt is kept this long, for an agent that was down.
_CLOCK_SLACK_S = 5


class JobWatcher:
    def __init__(
        self,
        api: Api,
        namespace: str,
        pods: WatchedPods,
        alarms: Informer[JobAttempt],
        nodes: Informer[lost_nodes.Node],
    ) -> None:
        self._api = api
        self._pods = pods
        self._alarms = alarms
        self._nodes = nodes
        self._path = names.custom_resources(PLURAL, namespace)
        stored = map(read_attempt, api.items(self._path, labelSelector=f"{names.PHASE}!=alarm"))
        self.known = {attempt.name: attempt for attempt in stored}
        self._unsaved: dict[str, JobAttempt] = {}
        self._seen_running: set[str] = set()  # The attempts that were running at the last look.
        self._alarm_seen_at: dict[str, float] = {}  # By job, on this process's own clock.
        self._follow_moved_pods()

    def follow(self) -> None:
        """Bring every job's attempts up to date, and save those that changed."""
        now = time.time()
        pods: dict[str, list[Pod]] = defaultdict(list)
        known: dict[str, list[JobAttempt]] = defaultdict(list)
        for pod in self._pods.values():
            pods[pod.group].append(pod)
        for attempt in list(self.known.values()):
            known[attempt.group].append(attempt)
        alarms = {alarm.group: alarm for alarm in self._alarms.values()}
        self._alarm_seen_at = {group: self._alarm_seen_at.get(group, now) for group in alarms}
        for group in {*pods, *known, *alarms}:
            self._follow_job(known[group], pods[group], alarms.get(group), now)
        self._look_for_lost_nodes(pods, now)
        self._seen_running = {name for name, a in self.known.items() if a.phase == "running"}
        for name, attempt in list(self._unsaved.items()):
            self._api.put(self._path, attempt.as_object())
            del self._unsaved[name]

    def ended_attempts(self) -> Iterator[AttemptEnded]:
        """Yield the saved attempts that have ended, and mark each as announced afterwards.

        The controller's thread calls this. That is safe, since the other thread never changes an
        ended attempt. If a node turns out to be lost, it puts a new one in its place.
        """
        for attempt in list(self.known.values()):
            is_saved = attempt.name not in self._unsaved
            if attempt.phase == "ended" and is_saved and not attempt.announced:
                yield attempt.as_ended()
                patch = {"spec": {"announced": True}}
                self._api.try_call("PATCH", f"{self._path}/{attempt.name}", patch)
                attempt.announced = True

    def _follow_moved_pods(self) -> None:
        """Deal with the stored attempts whose pods an earlier release counted to another job.

        Left alone, a running one would end as if its pods had been deleted. It holds no evidence,
        so it is dropped, and `follow` begins it anew. An ended one moves with its pods, since it
        says which of their runs are spent.
        """
        group_of = {pod.run_id(run): pod.group for pod in self._pods.values() for run in pod.runs}
        for name, attempt in list(self.known.items()):
            groups = {group_of[run_id] for run_id in attempt.members if run_id in group_of}
            if not groups or attempt.group in groups:
                continue
            if attempt.phase == "running":
                self._api.try_call("DELETE", f"{self._path}/{name}")
                del self.known[name]
            else:
                attempt.group = min(groups)
                self._unsaved[name] = attempt

    def _follow_job(
        self, known: list[JobAttempt], pods: list[Pod], alarm: JobAttempt | None, now: float
    ) -> None:
        # An alarm is answered by an attempt that has ended since. Otherwise it ends one itself.
        is_answered = False
        is_overdue = False
        if alarm:
            is_answered = any(a.ended_at > alarm.started_at - _CLOCK_SLACK_S for a in known)
            waited_s = now - self._alarm_seen_at[alarm.group]
            is_overdue = not is_answered and waited_s > attempts.AFTER_ALARM_S
        for attempt in list(attempts.advance(known, pods, is_overdue, now)):
            if attempt.name not in self.known:
                self._find_owner(attempt, pods[0])
            self._unsaved[attempt.name] = attempt
            self.known[attempt.name] = attempt
        if alarm and (is_answered or is_overdue):
            self._alarm_seen_at[alarm.group] = now  # The informer may show it a moment longer.
            self._api.try_call("DELETE", f"{self._path}/{alarm.name}")
        self._forget_old(known, pods, now)

    def _look_for_lost_nodes(self, pods: dict[str, list[Pod]], now: float) -> None:
        if not self._nodes.synced.is_set():
            return
        is_ready = dict(self._nodes.values())
        for name, attempt in list(self.known.items()):
            just_ended = name in self._seen_running
            is_recent = now - attempt.ended_at < lost_nodes.NOTICED_WITHIN_S
            if attempt.phase == "ended" and is_recent:
                updated = lost_nodes.with_lost_nodes(
                    attempt, pods[attempt.group], is_ready, just_ended
                )
                if updated is not attempt:
                    self._unsaved[name] = updated
                    self.known[name] = updated

    def _forget_old(self, known: list[JobAttempt], pods: list[Pod], now: float) -> None:
        """Delete a job's old attempts.

        While the job runs, its last ended attempt stays: it says which runs are spent, and which
        restart number is next.
        """
        running = any(pod.is_running for pod in pods)
        last = max((attempt.restart for attempt in known if attempt.phase == "ended"), default=0)
        for attempt in known:
            needed = running and attempt.restart >= last
            if attempt.announced and now - attempt.ended_at > KEPT_S and not needed:
                self._api.try_call("DELETE", f"{self._path}/{attempt.name}")
                del self.known[attempt.name]

    def _find_owner(self, attempt: JobAttempt, pod: Pod) -> None:
        """Note on a new attempt whom to tell, what it allows, and which object gets the Event.

        This cannot wait for the attempt's end, since a job may be deleted as soon as it fails.
        """
        recipients = [pod.notify]
        attempt.owner = {"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid}
        found = list(owners.owners_from(self._api, pod.namespace, pod.owner))
        for owner, item in found:
            recipients.append((item["metadata"].get("annotations") or {}).get(names.OWNER, ""))
            if owner["kind"] != "CronJob":
                attempt.owner = {key: owner[key] for key in ("apiVersion", "kind", "name", "uid")}
        namespace = self._pods.namespaces().get(pod.namespace, {})
        recipients.append(namespace.get("annotations", {}).get(names.OWNER, ""))
        attempt.notify = first_recipient(recipients)
        attempt.allows = str(owners.consent_of(_workload_first(found), namespace))


def _workload_first(found: list[tuple[Json, Json]]) -> list[Json]:
    """Leave out the Jobs of a JobSet. Its own templates say all that they do."""
    kinds = [owner["kind"] for owner, _ in found]
    items = [item for _, item in found]
    return items[1:] if kinds[:2] == ["Job", "JobSet"] else items
