"""The Scheduler for Kubernetes. A drain is a cordon, with its reason in an annotation."""

import time
from collections.abc import Callable, Collection, Iterator

from k8s_operator import names
from k8s_operator.kube.client import Api, ApiError, Json
from k8s_operator.operator.lost_nodes import read_node
from k8s_operator.pods import Pod, gpus_in
from triage.model.node_report import AttemptEnded
from triage.model.scheduler import NodeState
from triage.util.errors import TriageError
from triage.util.text import printable

TAINT = "nccl-triage/quarantined"
# The annotations on a node that we have cordoned.
REASON = "nccl-triage/reason"
BOOT_ID = "nccl-triage/boot-id"  # The node's boot when we last looked.
REBOOTED_AT = "nccl-triage/rebooted-at"  # When we noticed a reboot.
RECORDONED = "nccl-triage/recordoned"  # When and why we cordoned it again.
# After a reboot, NVIDIA's GPU Operator uncordons a node once it has built and loaded the driver.
JUST_REBOOTED_S = 1800

_NODES = "/api/v1/nodes"


class Kubernetes:
    def __init__(
        self,
        api: Api,
        taint: bool,
        ended: Callable[[], Iterator[AttemptEnded]],
        watched_pods: Callable[[], list[Pod]] = list,
    ) -> None:
        self._api = api
        self._taint = taint
        self._ended = ended
        self._watched_pods = watched_pods

    def nodes(self) -> list[NodeState]:
        """List the nodes. This also writes: our cordons are first brought up to date."""
        busy = {pod.node for pod in self._watched_pods() if pod.is_running}
        nodes = (self._change(node, self._reconcile) for node in self._api.items(_NODES))
        return [_state(node, busy) for node in nodes]

    def drain(self, host: str, reason: str) -> None:
        def cordon(node: Json) -> Json:
            if _is_cordoned(node) and REASON not in _annotations(node):
                raise TriageError("someone else has just cordoned it")
            annotations = {
                REASON: reason,
                BOOT_ID: _boot_id(node),
                REBOOTED_AT: None,
                RECORDONED: None,
            }
            return _patch(node, annotations, cordoned=True, tainted=self._taint)

        self._change(self._api.call("GET", f"{_NODES}/{host}"), cordon)

    def release(self, host: str) -> None:
        self._change(self._api.call("GET", f"{_NODES}/{host}"), _uncordon_if_ours)

    def ended_attempts(self) -> Iterator[AttemptEnded]:
        return self._ended()

    def _reconcile(self, node: Json) -> Json | None:
        """Return the patch that a node which we cordoned needs, if any.

        Someone's uncordon wins, so our annotations and taint then go too. The exception is the
        first uncordon after a reboot, which a tool has probably made. That one is reversed.
        """
        annotations = _annotations(node)
        if REASON not in annotations:
            return None
        now = time.time()
        has_new_boot = annotations.get(BOOT_ID) != _boot_id(node)
        if _is_cordoned(node):
            if not has_new_boot:
                return None
            return {
                "metadata": {"annotations": {BOOT_ID: _boot_id(node), REBOOTED_AT: str(int(now))}}
            }
        rebooted_at = annotations.get(REBOOTED_AT, "")
        rebooted_lately = rebooted_at.isdecimal() and now - int(rebooted_at) < JUST_REBOOTED_S
        if not (has_new_boot or rebooted_lately):
            return _uncordon_if_ours(node)
        when = time.strftime("%F %T UTC", time.gmtime(now))
        why = f"uncordoned just after a reboot, and cordoned again at {when}"
        again = {BOOT_ID: _boot_id(node), REBOOTED_AT: None, RECORDONED: why}
        return _patch(node, again, cordoned=True, tainted=self._taint)

    def _change(self, node: Json, decide: Callable[[Json], Json | None]) -> Json:
        """Apply the patch that `decide` makes for the node, and return the node as it then is.

        Taints are written as a whole list, so a patch applies only to the very version that was
        read. If the node has changed since, it is read and decided on again.
        """
        path = f"{_NODES}/{node['metadata']['name']}"
        for _ in range(5):
            if (patch := decide(node)) is None:
                return node
            patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
            try:
                return self._api.call("PATCH", path, patch)
            except ApiError as error:
                if error.status != 409:
                    raise
            node = self._api.call("GET", path)
        raise TriageError(f"{path} kept changing under us")


def _uncordon_if_ours(node: Json) -> Json | None:
    if REASON not in _annotations(node):
        return None
    cleared = dict.fromkeys((REASON, BOOT_ID, REBOOTED_AT, RECORDONED))
    return _patch(node, cleared, cordoned=False, tainted=False)


def _patch(node: Json, annotations: Json, cordoned: bool, tainted: bool) -> Json:
    """Return a merge patch that keeps other people's taints. In it, None removes a field."""
    taints = [taint for taint in node["spec"].get("taints", []) if taint["key"] != TAINT]
    if tainted:
        taints.append({"key": TAINT, "effect": "NoSchedule"})
    spec = {"unschedulable": cordoned or None, "taints": taints or None}
    return {"metadata": {"annotations": annotations}, "spec": spec}


def _state(node: Json, busy: Collection[str]) -> NodeState:
    annotations, cordoned = _annotations(node), _is_cordoned(node)
    partition = node["metadata"].get("labels", {}).get(names.PARTITION)
    return NodeState(
        name=node["metadata"]["name"],
        in_service=not cordoned,
        reason=printable(annotations.get(REASON, "someone else's cordon"), 300) if cordoned else "",
        partitions=[partition] if partition else [],
        has_jobs=node["metadata"]["name"] in busy and read_node(node).is_ready,
        gpus=gpus_in(node.get("status", {}).get("capacity")) or None,
        redrained=printable(annotations.get(RECORDONED, ""), 300),
    )


def _annotations(node: Json) -> dict[str, str]:
    return node["metadata"].get("annotations") or {}


def _is_cordoned(node: Json) -> bool:
    return bool(node["spec"].get("unschedulable"))


def _boot_id(node: Json) -> str:
    return str(node.get("status", {}).get("nodeInfo", {}).get("bootID", ""))
