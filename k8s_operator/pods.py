"""Follow the pods of watched jobs, and keep of each only the times that its containers ran.

The operator follows the whole cluster's pods, and an agent those of its node.
"""

import hashlib
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from k8s_operator import names, sshd
from k8s_operator.kube.client import Api, Json
from k8s_operator.kube.informer import Informer
from k8s_operator.workloads import JobMember, controller_of, member_of
from triage.model.fields import NAME_PATTERN
from triage.node.pulse import SWITCH_VARIABLE

# A run that had already ended this long before we first saw it is passed over.
OLD_RUN_S = 600
_GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")


class ContainerRun(NamedTuple):
    """One run of one container. A restart begins a new run.

    An agent's state.json stores it as a JSON array, so the order of its fields must never change.
    """

    container: str
    restart: int
    started_at: float
    ended_at: float | None = None
    failed: bool = False
    out_of_memory: bool = False


class Pod(NamedTuple):
    """What is kept of a job's pod.

    An agent's state.json stores it as a JSON array, so the order of its fields must never change.
    """

    uid: str
    namespace: str
    name: str
    node: str
    member: JobMember
    runs: tuple[ContainerRun, ...]
    deleting: bool = False
    has_job_label: bool = False  # With our own label, it is watched in any namespace.
    notify: str = ""
    owner: Json | None = None
    behind_sshd: tuple[str, ...] = ()  # The containers whose sshd keeps our variables from ranks.
    refuses_watching: bool = False  # Its owner does not want its processes read.
    gpus: int = 0  # The sum of its containers' limits.

    @property
    def job_id(self) -> str:
        return f"{self.namespace}/{self.member.name}"

    @property
    def is_running(self) -> bool:
        return any(run.ended_at is None for run in self.runs)

    @property
    def group(self) -> str:
        """An id that all pods of one job share.

        It includes the namespace, so that a pod from another namespace cannot join the job.
        """
        identity = repr((self.namespace, self.member.kind, self.member.name, self.member.uid))
        return hashlib.sha256(identity.encode()).hexdigest()[:20]

    def empty_dir(self, kubelet_dir: Path, volume: str) -> Path:
        """Return where the kubelet keeps one of the pod's emptyDir volumes."""
        return kubelet_dir / "pods" / self.uid / "volumes/kubernetes.io~empty-dir" / volume

    def run_id(self, run: ContainerRun) -> str:
        return f"{self.uid}.{run.container}.{run.restart}"

    def run_id_before(self, run: ContainerRun) -> str:
        """Return the id of the same container's previous run."""
        return self.run_id(run._replace(restart=run.restart - 1))


def read_pod(pod: Json) -> Pod | None:
    """Return what to keep of a pod, or None if it belongs to no job or has no node yet."""
    member = member_of(pod)
    node = pod["spec"].get("nodeName")
    metadata = pod["metadata"]
    if member is None or not node or not re.fullmatch(NAME_PATTERN, member.name):
        return None
    status = pod.get("status", {})
    runs = [
        run
        for container in status.get("containerStatuses", [])
        for run in _container_runs(container)
    ]
    is_being_evicted = any(
        condition.get("type") == "DisruptionTarget" and condition.get("status") == "True"
        for condition in status.get("conditions", [])
    )
    return Pod(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        name=metadata["name"],
        node=node,
        member=member,
        runs=tuple(runs),
        deleting="deletionTimestamp" in metadata or is_being_evicted,
        has_job_label=names.JOB in (metadata.get("labels") or {}),
        notify=(metadata.get("annotations") or {}).get(names.OWNER, ""),
        owner=controller_of(pod),
        behind_sshd=tuple(c["name"] for c in pod["spec"]["containers"] if sshd.is_command_of(c)),
        refuses_watching=_refuses_watching(pod),
        gpus=sum(gpus_in(c.get("resources", {}).get("limits")) for c in pod["spec"]["containers"]),
    )


def gpus_in(resources: Json | None) -> int:
    """Count the whole GPUs among a container's limits, or in a node's capacity."""
    amounts = (str((resources or {}).get(name, "")) for name in _GPU_RESOURCES)
    return sum(int(amount) for amount in amounts if re.fullmatch("[0-9]{1,3}", amount))


def _refuses_watching(pod: Json) -> bool:
    """Return whether the pod's annotation, or a variable in any of its containers, says so."""
    annotations = pod["metadata"].get("annotations") or {}
    switch_off = {"name": SWITCH_VARIABLE, "value": "0"}
    variables = [container.get("env") or [] for container in pod["spec"]["containers"]]
    is_off_in_one = any(switch_off in env for env in variables)
    return annotations.get(names.WATCH_JOB) == "false" or is_off_in_one


def _container_runs(status: Json) -> Iterator[ContainerRun]:
    """Yield a container's previous and current run. Kubernetes remembers no older one."""
    name = status["name"]
    restarts = status["restartCount"]
    state = status.get("state", {})
    if previous := status.get("lastState", {}).get("terminated"):
        # Kubernetes counts a restart when it happens, and not while the container waits for it.
        yield from _ended_run(name, restarts if "waiting" in state else restarts - 1, previous)
    if "running" in state:
        yield ContainerRun(name, restarts, parse_time(state["running"]["startedAt"]))
    elif "terminated" in state:
        yield from _ended_run(name, restarts, state["terminated"])


def _ended_run(name: str, restart: int, terminated: Json) -> Iterator[ContainerRun]:
    """Yield the run that a `terminated` state describes, unless the container never started."""
    if restart < 0 or not terminated.get("startedAt") or not terminated.get("finishedAt"):
        return
    started_at = parse_time(terminated["startedAt"])
    if started_at > 0:
        yield ContainerRun(
            container=name,
            restart=restart,
            started_at=started_at,
            ended_at=parse_time(terminated["finishedAt"]),
            failed=terminated["exitCode"] != 0,
            out_of_memory=terminated.get("reason") == "OOMKilled",
        )


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


class WatchedPods:
    """The pods of jobs in watched namespaces, and the pods that carry our job label."""

    def __init__(self, api: Api, **query: str) -> None:
        self._pods = Informer(api, "/api/v1/pods", read_pod, **query).start()
        self._namespaces: Informer[Json] = Informer(
            api, "/api/v1/namespaces", lambda namespace: namespace["metadata"]
        ).start()

    @property
    def synced(self) -> bool:
        return self._pods.synced.is_set() and self._namespaces.synced.is_set()

    def namespaces(self) -> dict[str, Json]:
        """Return each namespace's metadata by its name."""
        return {metadata["name"]: metadata for metadata in self._namespaces.values()}

    def values(self) -> list[Pod]:
        watched = {
            name
            for name, metadata in self.namespaces().items()
            if metadata.get("labels", {}).get(names.WATCH) == "true"
        }
        return [pod for pod in self._pods.values() if pod.has_job_label or pod.namespace in watched]
