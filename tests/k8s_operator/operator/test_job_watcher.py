"""What a new leader makes of the attempts that an earlier release stored."""

from types import SimpleNamespace

from k8s_operator.operator.attempts import advance
from k8s_operator.operator.job_watcher import JobWatcher
from tests.k8s_operator.pods import NOW, pod, state


class Api:
    """A stand-in for the API server that holds JobAttempts alone."""

    def __init__(self, attempts):
        self.stored = {attempt.name: attempt.as_object() for attempt in attempts}

    def items(self, *_, **__):
        return list(self.stored.values())

    def put(self, _, item):
        self.stored[item["metadata"]["name"]] = item

    def try_call(self, method, path):
        assert method == "DELETE"
        del self.stored[path.rpartition("/")[2]]


def test_a_ray_cluster_that_runs_through_an_upgrade_is_neither_ended_nor_reported_twice(
    monkeypatch,
):
    monkeypatch.setattr("time.time", lambda: NOW + 200)
    labels = {"ray.io/cluster": "ray", "ray.io/node-type": "worker"}
    worker = pod("a", state(0, 100), state(101), labels=labels, owner=None)
    as_before = worker._replace(member=worker.member._replace(uid="the cluster's uid"))
    api = Api(advance([], [as_before], False, NOW + 200))
    pods = SimpleNamespace(values=lambda: [worker], namespaces=dict)
    nothing = SimpleNamespace(values=list, synced=SimpleNamespace(is_set=bool))

    JobWatcher(api, "nccl-triage", pods, nothing, nothing).follow()

    specs = [item["spec"] for item in api.stored.values()]
    assert [(s["phase"], s["restart"], s["group"], list(s["runs"])) for s in specs] == [
        ("ended", 0, worker.group, ["uid-a.main.0"]),
        ("running", 1, worker.group, ["uid-a.main.1"]),
    ]
