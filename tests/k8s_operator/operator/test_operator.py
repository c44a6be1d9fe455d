"""What only a scripted API server can show."""

from k8s_operator.kube.client import ApiError
from k8s_operator.operator.scheduler import Kubernetes
from tests.k8s_operator.pods import pod, state


def test_a_taint_that_someone_adds_during_our_write_is_kept():
    theirs = {"key": "theirs", "effect": "NoSchedule"}

    class Api:
        version, written = 1, None

        def call(self, method, _, patch=None):
            if method == "GET":
                metadata = {"name": "n1", "resourceVersion": self.version}
                node = {"metadata": metadata, "spec": {"taints": [theirs] * (self.version - 1)}}
                self.version = 2
                return node
            if patch["metadata"]["resourceVersion"] != self.version:
                raise ApiError(409, "conflict")
            self.written = patch
            return patch

    Kubernetes(api := Api(), True, list).drain("n1", "nccl-triage: Xid 79")
    assert [taint["key"] for taint in api.written["spec"]["taints"]] == [
        "theirs",
        "nccl-triage/quarantined",
    ]


def test_a_node_has_jobs_while_it_is_ready_and_a_watched_container_runs_on_it():
    def node(name, ready):
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        return {"metadata": {"name": f"node-{name}"}, "spec": {}, "status": status}

    class Api:
        def items(self, _):
            return [node("a", "True"), node("b", "True"), node("c", "Unknown"), node("d", "True")]

    pods = [pod("a", state(0)), pod("b", state(0, 5)), pod("c", state(0))]
    listed = Kubernetes(Api(), False, list, lambda: pods).nodes()
    assert [node.has_jobs for node in listed] == [True, False, False, False]
