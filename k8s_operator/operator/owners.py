"""Read the objects that own a job's pods, and what their annotations allow us to do."""

import logging
import re
from collections.abc import Iterable, Iterator

from k8s_operator import names
from k8s_operator.kube.client import Api, ApiError, Json
from k8s_operator.workloads import controller_of
from triage.model.actions.consent import Consent

_MAX_DEPTH = 6
# The kinds that may own a job's pod, directly or not. The chart lets us read these.
_KINDS = {
    *("Job", "JobSet", "TrainJob", "PyTorchJob", "MPIJob", "LeaderWorkerSet"),
    *("RayCluster", "RayJob", "StatefulSet", "Pod", "CronJob"),
}

log = logging.getLogger(__name__)


def owners_from(api: Api, namespace: str, owner: Json | None) -> Iterator[tuple[Json, Json]]:
    """Yield the reference and the object of this owner and of each above it, innermost first."""
    for _ in range(_MAX_DEPTH):
        if owner is None or owner["kind"] not in _KINDS:
            return
        version, name = owner["apiVersion"], owner["name"]
        if not re.fullmatch(r"(?:\w[\w.-]*/)?\w+ \w[\w.-]*", f"{version} {name}"):
            return  # A pod's author can write any reference, and it would go into a path.
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        path = f"{root}/namespaces/{namespace}/{owner['kind'].lower()}s/{name}"
        try:
            item = api.call("GET", path)
        except ApiError as error:
            log.info("the %s %s/%s is not known: %s", owner["kind"], namespace, name, error)
            item = {"metadata": {}}
        yield owner, item
        owner = controller_of(item)


def consent_of(owners: Iterable[Json], namespace: Json) -> Consent:
    """Read the innermost annotation, so that a job's overrides its namespace's.

    `namespace` is that object's metadata. An object's own annotation comes before its template's,
    since only that can be changed while it runs. A pod's counts only as its template has it, since
    anyone in the namespace can make a pod that claims to be a job's.
    """
    every = [metadata for item in owners for metadata in metadata_within(item)] + [namespace]
    annotated = ((metadata.get("annotations") or {}).get(names.ALLOW) for metadata in every)
    return Consent.parse(next(filter(None, annotated), ""))


def metadata_within(item: Json) -> Iterator[Json]:
    """Yield the metadata of a Job or a JobSet, and then that of its templates."""
    yield item.get("metadata") or {}
    spec = item.get("spec") or {}
    for part in [spec, *(spec.get("replicatedJobs") or [])]:
        if template := part.get("template"):
            yield from metadata_within(template)
