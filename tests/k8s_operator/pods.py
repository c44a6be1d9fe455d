"""Pods as the API server shows them."""

from datetime import UTC, datetime

from k8s_operator.pods import read_pod

NOW = 1_800_000_000


def stamp(seconds):
    return datetime.fromtimestamp(NOW + seconds, UTC).strftime("%FT%TZ")


def state(start, end=None, code=1):
    if end is None:
        return {"running": {"startedAt": stamp(start)}}
    return {"terminated": {"startedAt": stamp(start), "finishedAt": stamp(end), "exitCode": code}}


def raw(
    name,
    labels=None,
    owner=("batch/v1", "Job", "train"),
    namespace="team",
    env=None,
    command=None,
    gpus=None,
    **metadata,
):
    reference = dict(zip(("apiVersion", "kind", "name"), owner or (), strict=False))
    owners = (
        [reference | {"uid": f"uid-{owner[1]}-{owner[2]}", "controller": True}] if owner else []
    )
    container = {"name": "main"}
    if env:
        container["env"] = [{"name": key, "value": value} for key, value in env.items()]
    if gpus:
        container["resources"] = {"limits": {"nvidia.com/gpu": gpus, "cpu": "4"}}
    if command:
        container["command"] = command
    return {
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"uid-{name}",
            "labels": labels or {},
            "ownerReferences": owners,
            **metadata,
        },
        "spec": {"nodeName": f"node-{name}", "containers": [container]},
    }


def pod(name, *states, deleting=False, **options):
    """`states` are those of its one container's runs, oldest first."""
    found = raw(name, **options, **({"deletionTimestamp": stamp(0)} if deleting else {}))
    status = {"name": "main", "restartCount": len(states) - 1, "state": states[-1]}
    status["lastState"] = states[-2] if len(states) > 1 else {}
    return read_pod(found | {"status": {"containerStatuses": [status]}})


def submitter_env(cluster):
    """What KubeRay gives to the pod that submits a RayJob."""
    address = f"{cluster}-head-svc.team.svc.cluster.local:8265"
    return {"RAY_DASHBOARD_ADDRESS": address, "RAY_JOB_SUBMISSION_ID": "job-1"}
