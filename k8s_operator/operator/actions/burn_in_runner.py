"""Run `nccl-triage burn-in` in a pod on a cordoned node. The chart has the pod's template.

The pod is named after its order, so a new leader finds it again. It asks for all of the node's
GPUs, so it also waits for those jobs that we do not watch.
"""

from collections.abc import Callable

from k8s_operator import names
from k8s_operator.kube.client import Api, ApiError, Json
from k8s_operator.pods import Pod
from triage.model.actions.burn_in import BurnInOrder, BurnInReport
from triage.settings.schema import Settings

TEMPLATE = "nccl-triage-burn-in"
_GPU = "nvidia.com/gpu"
# The command has a time limit of its own, which should strike first, since it leaves a report.
_DEADLINE_SLACK_S = 600
_CANNOT_START = {
    *("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"),
    *("CreateContainerConfigError", "CreateContainerError"),
}


class KubernetesBurnInRunner:
    def __init__(self, api: Api, settings: Settings, watched: Callable[[], list[Pod]]) -> None:
        self._api = api
        self._is_enabled = settings.kubernetes.burn_in
        self._deadline_s = int(settings.burn_in.time_limit_s) + _DEADLINE_SLACK_S
        self._watched = watched
        self._namespace = f"/api/v1/namespaces/{settings.kubernetes.namespace}"
        self._may_have_pods = self._is_enabled  # An earlier leader may have left some.

    def is_busy(self, host: str) -> bool:
        return self._is_enabled and any(
            pod.node == host and pod.is_running for pod in self._watched()
        )

    def reboot(self, host: str) -> BurnInReport | None:
        return BurnInReport.could_not_test("burn_in.reboot_first is set, and Kubernetes cannot")

    def run(self, order: BurnInOrder) -> BurnInReport | None:
        if not self._is_enabled:
            return BurnInReport.could_not_test("the chart's value burnIn.enabled is not set")
        self._may_have_pods = True
        path = f"{self._namespace}/pods/{_pod_name(order)}"
        pod = self._api.try_call("GET", path)
        if pod is None:
            return self._create(order)
        status = pod.get("status", {})
        for container in status.get("containerStatuses", []):
            state = container.get("state", {})
            if "terminated" in state:
                return BurnInReport.printed_in(self._api.text(f"{path}/log", tailLines=20))
            if (waiting := state.get("waiting", {})).get("reason") in _CANNOT_START:
                why = waiting.get("message") or waiting["reason"]
                return BurnInReport.could_not_test(f"its pod cannot start: {why}")
        if status.get("phase") == "Failed":
            why = status.get("message") or status.get("reason")
            return BurnInReport.could_not_test(f"its pod failed: {why}")
        return None

    def stop_all_but(self, wanted: list[BurnInOrder]) -> None:
        if not self._may_have_pods:
            return
        pods = self._api.items(f"{self._namespace}/pods", labelSelector=names.BURN_IN)
        found = {pod["metadata"]["name"] for pod in pods}
        for name in found - set(map(_pod_name, wanted)):
            self._api.try_call("DELETE", f"{self._namespace}/pods/{name}")
        self._may_have_pods = bool(wanted)

    def _create(self, order: BurnInOrder) -> BurnInReport | None:
        node = self._api.call("GET", f"/api/v1/nodes/{order.host}")
        gpus = node["status"].get("allocatable", {}).get(_GPU)
        if gpus == "0":
            return BurnInReport.could_not_test("its device plugin offers no GPU")
        try:
            self._api.try_call("POST", f"{self._namespace}/pods", self._pod_for(order, gpus))
        except ApiError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            return BurnInReport.could_not_test(f"its pod was refused: {error}")
        return None

    def _pod_for(self, order: BurnInOrder, gpus: str | None) -> Json:
        """Make the chart's template into a pod that an affinity ties to the order's node.

        With `nodeName`, the kubelet would reject a pod that finds the GPUs in use.
        """
        template = self._api.call("GET", f"{self._namespace}/podtemplates/{TEMPLATE}")["template"]
        spec = template["spec"]
        on_host = {"key": "metadata.name", "operator": "In", "values": [order.host]}
        terms = {"nodeSelectorTerms": [{"matchFields": [on_host]}]}
        spec["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}
        }
        spec["activeDeadlineSeconds"] = self._deadline_s
        if gpus:
            spec["containers"][0].setdefault("resources", {}).setdefault("limits", {})[_GPU] = gpus
        labels = {names.BURN_IN: str(order.id), names.SKIP: "true"}
        metadata = {"name": _pod_name(order), "labels": labels}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _pod_name(order: BurnInOrder) -> str:
    return f"{TEMPLATE}-{order.id}"
