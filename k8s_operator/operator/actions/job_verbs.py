"""Requeue, hold and cancel a Job or a JobSet, by suspending and resuming it.

No pod is ever deleted or evicted. That would count against the Job's backoffLimit, and may fail it
for good. Each patch also writes an annotation, which says how far the action has come.
"""

from collections.abc import Mapping
from typing import NamedTuple

from k8s_operator import names
from k8s_operator.job_attempt import JobAttempt
from k8s_operator.kube.client import Api, ApiError, Json
from k8s_operator.operator import owners
from k8s_operator.pods import Pod, WatchedPods
from k8s_operator.workloads import controller_of
from triage.model.actions.jobs import (
    HAS_ENDED,
    HAS_RESTARTED,
    LACKS_CONSENT,
    JobAction,
    JobStanding,
    out_of_reach,
)
from triage.util.errors import TriageError
from triage.util.ranges import fold_hosts

_GROUPS = {"Job": "batch/v1", "JobSet": "jobset.x-k8s.io/v1alpha2"}
_OWN_CONTROLLERS = (None, "kubernetes.io/job-controller", "jobset.sigs.k8s.io/jobset-controller")
_KUEUE_MARKS = {"kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/workload"}
_FINISHED = {"Complete", "Completed", "Failed", "FailureTarget", "SuccessCriteriaMet"}


class _Workload(NamedTuple):
    """A Job or a JobSet, as it has just been read."""

    kind: str
    path: str
    item: Json

    @property
    def mark(self) -> str:
        return str((self.item["metadata"].get("annotations") or {}).get(names.ACTION, ""))

    @property
    def is_suspended(self) -> bool:
        return bool(self.item["spec"].get("suspend"))

    @property
    def has_finished(self) -> bool:
        conditions = self.item.get("status", {}).get("conditions") or []
        return any(each["type"] in _FINISHED and each["status"] == "True" for each in conditions)

    @property
    def how_to_resume(self) -> str:
        metadata = self.item["metadata"]
        which = f"-n {metadata['namespace']} patch {self.kind.lower()} {metadata['name']}"
        return f"""`kubectl {which} --type=merge -p '{{"spec":{{"suspend":false}}}}'` starts it."""


class KubernetesJobVerbs:
    def __init__(self, api: Api, pods: WatchedPods, attempts: Mapping[str, JobAttempt]) -> None:
        self._api = api
        self._pods = pods
        self._attempts = attempts

    def look_at(self, action: JobAction) -> JobStanding:
        workload = self._find(action)
        if workload and workload.mark == _mark("stopped", action) and workload.is_suspended:
            return JobStanding("stopping" if self._running_pods(action) else "stopped")
        if workload and workload.mark == _mark("done", action):
            return JobStanding("done", workload.how_to_resume if workload.is_suspended else "")
        attempt = self._attempts.get(action.key)
        if attempt is None or attempt.owner is None:
            return out_of_reach("The operator did not know this attempt of it.")
        if workload is None:
            owner = attempt.owner
            is_ours = _GROUPS.get(owner["kind"]) == owner["apiVersion"]
            is_deleted = is_ours and owner["name"] == action.job_id.partition("/")[2]
            return HAS_ENDED if is_deleted else _left_to(f"its {owner['kind']}")
        return self._why_not(workload, attempt, action) or JobStanding("untouched")

    def stop(self, action: JobAction) -> None:
        self._patch(self._known(action), _mark("stopped", action), suspend=True)

    def start_again(self, action: JobAction) -> str:
        self._patch(self._known(action), _mark("done", action), suspend=False)
        again = "All of its pods are made anew, and no failure is counted."
        if not action.avoid_hosts:
            return again
        suspects = fold_hosts(action.avoid_hosts)
        return f"{again} They may land on {suspects} again, which is suspect but not cordoned."

    def keep_held(self, action: JobAction) -> str:
        workload = self._known(action)
        self._patch(workload, _mark("done", action), suspend=True)
        return f"It stays suspended. {workload.how_to_resume}"

    def cancel(self, action: JobAction) -> str:
        """A deadline fails a running Job and keeps the object. A JobSet has no such field."""
        workload = self._known(action)
        if workload.kind != "Job" or workload.is_suspended:
            return self.keep_held(action)
        self._patch(workload, _mark("done", action), activeDeadlineSeconds=1)
        return "Kubernetes gives the reason as DeadlineExceeded."

    def _find(self, action: JobAction) -> _Workload | None:
        """Find the workload by our mark, which outlasts a JobAttempt, or else by its uid."""
        namespace, _, name = action.job_id.partition("/")
        attempt = self._attempts.get(action.key)
        uid = attempt.owner["uid"] if attempt and attempt.owner else None
        for kind, group in _GROUPS.items():
            path = f"/apis/{group}/namespaces/{namespace}/{kind.lower()}s/{name}"
            if (item := self._api.try_call("GET", path)) is None:
                continue
            workload = _Workload(kind, path, item)
            has_our_mark = workload.mark in (_mark("stopped", action), _mark("done", action))
            if has_our_mark or item["metadata"]["uid"] == uid:
                return workload
        return None

    def _known(self, action: JobAction) -> _Workload:
        workload = self._find(action)
        if workload is None:
            raise TriageError("the job has just been deleted")
        if workload.is_suspended and workload.mark != _mark("stopped", action):
            raise TriageError("someone else has just suspended the job")
        return workload

    def _patch(self, workload: _Workload, mark: str, **spec: object) -> None:
        """The patch applies only to the very version that was read."""
        version = workload.item["metadata"]["resourceVersion"]
        metadata = {"resourceVersion": version, "annotations": {names.ACTION: mark}}
        try:
            self._api.call("PATCH", workload.path, {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.status == 403:
                raise TriageError("the chart has not given the operator that right") from error
            raise

    def _running_pods(self, action: JobAction) -> list[Pod]:
        return [
            pod for pod in self._pods.values() if pod.job_id == action.job_id and pod.is_running
        ]

    def _why_not(
        self, workload: _Workload, attempt: JobAttempt, action: JobAction
    ) -> JobStanding | None:
        """Return why a workload that we have not yet touched must be left alone, if it must."""
        if other := _other_controller(workload.item):
            return _left_to(other)
        if action.after_failure and workload.has_finished:
            return out_of_reach(f"Kubernetes cannot start a failed {workload.kind} again.")
        if action.after_failure:
            return _left_to(f"the {workload.kind}'s controller, which replaces failed pods")
        if workload.has_finished or "deletionTimestamp" in workload.item["metadata"]:
            return HAS_ENDED
        if workload.is_suspended:
            return out_of_reach("Someone else has suspended it.")
        pods = self._running_pods(action)
        if attempt.phase != "running" or any(pod.deleting for pod in pods):
            return HAS_RESTARTED
        namespace = action.job_id.partition("/")[0]
        above = owners.owners_from(self._api, namespace, controller_of(workload.item))
        items = [workload.item, *(item for _, item in above)]
        if not all(item["metadata"] for item in items):
            raise TriageError("its CronJob, which may forbid this, cannot be read")
        consent = owners.consent_of(items, self._pods.namespaces().get(namespace, {}))
        if not action.is_allowed_by(consent):
            return LACKS_CONSENT
        # The pods of one Job may be separate trainings, as the tasks of an array are.
        with_ranks = sum(not pod.member.relays_logs for pod in pods)
        if action.would_hit_bystanders(with_ranks):
            return out_of_reach("It has other pods, which take no part in the hang.")
        if attempt.succeeded and action.kind != "cancel":
            return out_of_reach("Some of its pods have completed, and would not run again.")
        return None


def _other_controller(item: Json) -> str:
    """Name whoever else suspends and resumes this workload, if anyone does."""
    for metadata in owners.metadata_within(item):
        if _KUEUE_MARKS & {*(metadata.get("labels") or {}), *(metadata.get("annotations") or {})}:
            return "Kueue"
    owner = controller_of(item)
    if owner and owner["kind"] != "CronJob":
        return f"its {owner['kind']}"
    manager = item["spec"].get("managedBy")
    return "" if manager in _OWN_CONTROLLERS else str(manager)


def _mark(step: str, action: JobAction) -> str:
    return f"{step} {action.key}"


def _left_to(controller: str) -> JobStanding:
    return out_of_reach(f"That is left to {controller}.")
