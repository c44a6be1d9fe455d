"""Which workloads are suspended and resumed, and which are left to others."""

from types import SimpleNamespace

import pytest

from k8s_operator.job_attempt import JobAttempt
from k8s_operator.kube.client import ApiError
from k8s_operator.operator.actions.job_verbs import KubernetesJobVerbs
from tests.k8s_operator.pods import pod, state
from triage.model.actions.jobs import JobAction
from triage.util.errors import TriageError

VERSIONS = {"Job": "batch/v1", "JobSet": "jobset.x-k8s.io/v1alpha2", "MPIJob": "kubeflow.org/v2"}
ALLOW = "nccl-triage/allow"


class Cluster:
    """One workload of two running pods, and an API server that holds only that."""

    def __init__(self, kind="Job"):
        self.path = f"/apis/{VERSIONS[kind]}/namespaces/team/{kind.lower()}s/train"
        metadata = {"name": "train", "namespace": "team", "uid": "u", "resourceVersion": "1"}
        self.metadata = metadata | {"annotations": {ALLOW: "requeue, cancel"}}
        self.spec, self.status, self.namespace = {}, {}, {}
        self.pods = [pod(name, state(0)) for name in "ab"]
        owner = {"apiVersion": VERSIONS[kind], "kind": kind, "name": "train", "uid": "u"}
        self.attempt = JobAttempt(name="k", phase="running", group="g", job_id="-", owner=owner)
        self.attempts = {"k": self.attempt}
        watched = SimpleNamespace(
            values=lambda: self.pods, namespaces=lambda: {"team": self.namespace}
        )
        self.verbs = KubernetesJobVerbs(self, watched, self.attempts)

    def try_call(self, method, path):
        item = {"metadata": self.metadata, "spec": self.spec, "status": self.status}
        return item if path == self.path else None

    def call(self, method, path, patch=None):
        if path != self.path:
            raise ApiError(429, "too many requests")
        assert patch["metadata"]["resourceVersion"] == "1"
        self.metadata["annotations"] |= patch["metadata"]["annotations"]
        self.spec |= patch["spec"]


def action(kind="requeue", **fields):
    defaults = {"id": 1, "job_id": "team/train", "restart": 0, "key": "k", "watcher_count": 2}
    return JobAction(kind=kind, user="team", **defaults | fields)


@pytest.mark.parametrize("kind", ["Job", "JobSet"])
def test_a_requeue_is_picked_up_from_its_mark_even_once_its_attempt_is_forgotten(kind):
    cluster, requeue = Cluster(kind), action()
    assert cluster.verbs.look_at(requeue).phase == "untouched"
    cluster.verbs.stop(requeue)
    assert (cluster.spec, cluster.verbs.look_at(requeue).phase) == ({"suspend": True}, "stopping")
    cluster.pods.clear()
    cluster.attempts.clear()
    assert cluster.verbs.look_at(requeue).phase == "stopped"
    cluster.verbs.start_again(requeue)
    assert (cluster.spec, cluster.verbs.look_at(requeue).phase) == ({"suspend": False}, "done")
    cluster.spec["suspend"] = True  # Its owner's own suspension is not ours to lift.
    assert cluster.verbs.look_at(requeue).phase == "done"


def test_a_cancel_fails_a_job_and_suspends_a_jobset_and_a_hold_says_how_it_is_undone():
    job, jobset, held = Cluster(), Cluster("JobSet"), Cluster()
    job.verbs.cancel(action("cancel"))
    jobset.verbs.cancel(action("cancel"))
    assert (job.spec, jobset.spec) == ({"activeDeadlineSeconds": 1}, {"suspend": True})
    held.verbs.stop(action("hold"))
    command = """kubectl -n team patch job train --type=merge -p '{"spec":{"suspend":false}}'"""
    assert held.verbs.keep_held(action("hold")) == f"It stays suspended. `{command}` starts it."


def owned_by(kind):
    owner = {"apiVersion": "x/v1", "kind": kind, "name": "x", "uid": "x", "controller": True}
    return {"ownerReferences": [owner]}


def forbidden_over_its_template(cluster):
    cluster.spec["template"] = {"metadata": {"annotations": {ALLOW: "requeue"}}}
    cluster.namespace["annotations"] = {ALLOW: "requeue"}
    cluster.metadata["annotations"] = {ALLOW: "none"}


FAILED = {"conditions": [{"type": "Failed", "status": "True"}]}
KUEUE = {"kueue.x-k8s.io/queue-name": "q"}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda c: c.metadata.update(labels=KUEUE), "That is left to Kueue."),
        (lambda c: c.metadata.update(owned_by("TrainJob")), "That is left to its TrainJob."),
        (lambda c: c.spec.update(managedBy="example.org/x"), "That is left to example.org/x."),
        (lambda c: c.metadata.update(uid="another of that name"), "It had ended meanwhile."),
        (lambda c: c.metadata.update(deletionTimestamp="now"), "It had ended meanwhile."),
        (lambda c: c.status.update(FAILED), "It had ended meanwhile."),
        (lambda c: c.spec.update(suspend=True), "Someone else has suspended it."),
        (lambda c: setattr(c.attempt, "phase", "ended"), "It had been restarted meanwhile."),
        (lambda c: c.metadata.update(annotations={}), "The job does not allow that any more."),
        (forbidden_over_its_template, "The job does not allow that any more."),
        (lambda c: c.pods.append(pod("c", state(0))), "It has other pods"),
        (lambda c: c.attempt.succeeded.append("c"), "Some of its pods have completed"),
    ],
)
def test_what_is_left_alone(change, why):
    cluster = Cluster()
    change(cluster)
    phase, detail = cluster.verbs.look_at(action())
    assert phase == "out_of_reach" and detail.startswith(why)


def test_another_kind_and_a_job_that_has_died_are_left_to_their_controllers():
    assert Cluster("MPIJob").verbs.look_at(action()).detail == "That is left to its MPIJob."
    cluster, after_failure = Cluster(), action(after_failure=True)
    assert "the Job's controller" in cluster.verbs.look_at(after_failure).detail
    cluster.status = FAILED
    assert cluster.verbs.look_at(after_failure).detail.endswith("cannot start a failed Job again.")


def test_consent_may_come_from_a_template_or_the_namespace_but_not_past_an_unread_cronjob():
    in_template, in_namespace = Cluster("JobSet"), Cluster()
    allows = {"annotations": {ALLOW: "Requeue"}}
    pod_template = {"spec": {"template": {"metadata": allows}}}
    in_template.spec["replicatedJobs"] = [{"template": pod_template}]
    in_namespace.namespace |= allows
    for cluster in (in_template, in_namespace):
        cluster.metadata["annotations"] = {}
        phases = [cluster.verbs.look_at(action(kind)).phase for kind in ("requeue", "cancel")]
        assert phases == ["untouched", "out_of_reach"]
    in_namespace.metadata |= owned_by("CronJob")
    with pytest.raises(TriageError, match="its CronJob"):
        in_namespace.verbs.look_at(action())
