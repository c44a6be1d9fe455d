"""Tell which job a pod belongs to, by the labels and the owner that its controller gave it.

There is one function for each kind of workload. docs/kubernetes.md lists them.
"""

from typing import NamedTuple

from k8s_operator import names
from k8s_operator.kube.client import Json

RAY_CLUSTER = "RayCluster"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


class JobMember(NamedTuple):
    """A pod's job, and the pod's place in it.

    An agent's state.json stores it as a JSON array, so the order of its fields must never change.
    """

    kind: str
    name: str
    uid: str = ""  # Tells the job from an earlier one of the same name, where its pods carry one.
    order: int = 0  # Sorts the job's pods as their ranks usually are.
    runs_ranks: bool = True  # Most launchers run none.
    is_launcher: bool = False  # It starts the ranks of other pods, and may run some itself.

    @property
    def relays_logs(self) -> bool:
        """Whether its log holds the lines of other pods' ranks."""
        return self.is_launcher or not self.runs_ranks


class _PodView(NamedTuple):
    """The parts of a pod in which controllers leave their marks."""

    labels: Json
    annotations: Json
    owner: Json  # Its controller's reference, or nothing.
    env: dict[str, str]  # Of its first container.


def member_of(pod: Json) -> JobMember | None:
    """Return the pod's job, or None if it belongs to none or has asked to be skipped."""
    labels = pod["metadata"].get("labels") or {}
    if labels.get(names.SKIP) == "true":
        return None
    variables = pod["spec"]["containers"][0].get("env") or []
    view = _PodView(
        labels=labels,
        annotations=pod["metadata"].get("annotations") or {},
        owner=controller_of(pod) or {},
        env={variable["name"]: variable.get("value", "") for variable in variables},
    )
    for workload in _WORKLOADS:
        if member := workload(view):
            return member
    return None


def may_hold_several_worlds(pod: Json) -> bool:
    """Return whether it is usual for such a pod to run separate trainings side by side.

    Ray puts the actors of many jobs and trials on one worker. The pods of a Job without indexes
    have no rank to tell them apart, so each is usually on its own, as in a sweep.
    """
    member = member_of(pod)
    if member is None:
        return False
    is_indexed = _COMPLETION_INDEX in (pod["metadata"].get("labels") or {})
    return member.kind == RAY_CLUSTER or (member.kind == "Job" and not is_indexed)


def controller_of(item: Json) -> Json | None:
    """Return the owner reference of the object's controller, if it has one."""
    owners = item["metadata"].get("ownerReferences") or []
    return next((owner for owner in owners if owner.get("controller")), None)


def _labelled(pod: _PodView) -> JobMember | None:
    name = pod.labels.get(names.JOB)
    if not name:
        return None
    order = _index(pod.labels, _COMPLETION_INDEX) or _index(
        pod.labels, "apps.kubernetes.io/pod-index"
    )
    return JobMember("Pods", name, order=order)


def _kubeflow(pod: _PodView) -> JobMember | None:
    prefix = "training.kubeflow.org/"
    name = pod.labels.get(f"{prefix}job-name")
    if not name:
        return None
    role = (
        pod.labels.get(f"{prefix}job-role") or pod.labels.get(f"{prefix}replica-type", "")
    ).lower()
    order = _index(pod.labels, f"{prefix}replica-index")
    if role == "worker":
        order += 1  # The master comes first.
    # An MPIJob's launcher is owned by a Job, so its pods have no owner's uid in common.
    if role == "launcher":
        # mpi-operator hides the GPUs from its launcher, unless the job has `runLauncherAsWorker`.
        runs_ranks = "K_MPI_JOB_ROLE" in pod.env and pod.env.get("NVIDIA_VISIBLE_DEVICES") != ""
        return JobMember("MPIJob", name, "", order, runs_ranks, is_launcher=True)
    if pod.owner.get("kind") == "MPIJob":
        return JobMember("MPIJob", name, "", order)
    return JobMember(pod.owner.get("kind", "PyTorchJob"), name, pod.owner.get("uid", ""), order)


def _jobset(pod: _PodView) -> JobMember | None:
    prefix = "jobset.sigs.k8s.io/"
    name = pod.labels.get(f"{prefix}jobset-name")
    if not name:
        return None
    job_index = _index(pod.labels, f"{prefix}job-global-index", f"{prefix}job-index")
    order = (job_index << 20) + _index(pod.labels, _COMPLETION_INDEX)
    uid = pod.labels.get(f"{prefix}jobset-uid", "")
    # A TrainJob with an MPI runtime gives this to its launcher, which by default runs ranks too.
    is_launcher = "OMPI_MCA_orte_default_hostfile" in pod.env
    return JobMember("JobSet", name, uid, order, is_launcher=is_launcher)


def _volcano(pod: _PodView) -> JobMember | None:
    name = pod.labels.get("volcano.sh/job-name")
    if not name:
        return None
    order = _index(pod.labels, "volcano.sh/task-index")
    if pod.labels.get("volcano.sh/task-spec") != "master":
        order += 1
    return JobMember("VolcanoJob", name, pod.owner.get("uid", ""), order)


def _leader_worker_set(pod: _PodView) -> JobMember | None:
    """Each group of a LeaderWorkerSet is a job of its own."""
    prefix = "leaderworkerset.sigs.k8s.io/"
    name = pod.labels.get(f"{prefix}name")
    if not name:
        return None
    group = _index(pod.labels, f"{prefix}group-index")
    order = _index(pod.labels, f"{prefix}worker-index")
    return JobMember("LeaderWorkerSet", f"{name}-{group}", order=order)


def _ray(pod: _PodView) -> JobMember | None:
    name = pod.labels.get("ray.io/cluster")
    if not name:
        return None
    is_worker = pod.labels.get("ray.io/node-type") != "head"
    order = 1 if is_worker else 0
    # There is no uid, because a RayJob's submitter knows its cluster only by name.
    return JobMember(RAY_CLUSTER, name, order=order, runs_ranks=is_worker)


def _ray_submitter(pod: _PodView) -> JobMember | None:
    """A RayJob's submitter prints the job's log. KubeRay gives it the address of the head."""
    service = pod.env.get("RAY_DASHBOARD_ADDRESS", "").partition(".")[0]
    if "RAY_JOB_SUBMISSION_ID" not in pod.env or not service.endswith("-head-svc"):
        return None
    cluster = service.removesuffix("-head-svc")
    return JobMember(RAY_CLUSTER, cluster, runs_ranks=False, is_launcher=True)


def _job(pod: _PodView) -> JobMember | None:
    if pod.owner.get("apiVersion") != "batch/v1" or pod.owner.get("kind") != "Job":
        return None
    return JobMember(
        "Job", pod.owner["name"], pod.owner["uid"], _index(pod.labels, _COMPLETION_INDEX)
    )


def _kueue_group(pod: _PodView) -> JobMember | None:
    prefix = "kueue.x-k8s.io/pod-group-"
    name = pod.labels.get(f"{prefix}name") or pod.annotations.get(f"{prefix}name")
    # Kueue also makes a group of a StatefulSet's pods, and marks it as a server.
    if not name or pod.annotations.get(f"{prefix}serving") == "true":
        return None
    index_label = pod.annotations.get(f"{prefix}pod-index-label", f"{prefix}pod-index")
    return JobMember("PodGroup", name, order=_index(pod.labels, index_label))


# A plain Job comes late, because several of the others create their pods through one. Kueue comes
# last, because it puts the pods of other kinds into groups too.
_WORKLOADS = (
    _labelled,
    _kubeflow,
    _jobset,
    _volcano,
    _leader_worker_set,
    _ray,
    _ray_submitter,
    _job,
    _kueue_group,
)


def _index(labels: Json, *keys: str) -> int:
    """Return the number in the first of these labels that the pod has, or 0."""
    value = next((labels[key] for key in keys if key in labels), "")
    return int(value) if value.isdecimal() else 0
