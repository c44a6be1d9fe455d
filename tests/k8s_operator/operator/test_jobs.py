"""Grouping pods into jobs, and cutting their lives into attempts."""

import pytest

from k8s_operator.operator.attempts import advance
from k8s_operator.workloads import JobMember
from tests.k8s_operator.pods import NOW, pod, state, submitter_env

INDEX = "batch.kubernetes.io/job-completion-index"


def jobset(job, replica, index):
    labels = {"jobset-name": job, "jobset-uid": f"uid-{job}", "job-global-index": str(replica)}
    labels = {f"jobset.sigs.k8s.io/{key}": value for key, value in labels.items()}
    return labels | {INDEX: str(index)}, ("batch/v1", "Job", f"{job}-node-{replica}")


def kubeflow(job, kind, role, index):
    labels = {"job-name": job, "replica-type": role, "replica-index": str(index)}
    labels |= {"job-role": role} if kind == "MPIJob" or role == "master" else {}
    owner = (
        ("batch/v1", "Job", f"{job}-launcher")
        if role == "launcher"
        else ("kubeflow.org/v1", kind, job)
    )
    return {f"training.kubeflow.org/{key}": value for key, value in labels.items()}, owner


def volcano(job, task, index):
    labels = {"job-name": job, "task-spec": task, "task-index": str(index)}
    owner = ("batch.volcano.sh/v1alpha1", "Job", job)
    return {f"volcano.sh/{key}": value for key, value in labels.items()}, owner


def lws(group, index):
    labels = {"name": "serve", "group-index": str(group), "worker-index": str(index)}
    owner = ("apps/v1", "StatefulSet", f"serve-{group}" if index else "serve")
    return {f"leaderworkerset.sigs.k8s.io/{key}": value for key, value in labels.items()}, owner


def ray(cluster, role):
    return {"ray.io/cluster": cluster, "ray.io/node-type": role}, (
        "ray.io/v1",
        "RayCluster",
        cluster,
    )


def kueue(group, index):
    labels = {"name": group, "pod-index": str(index)}
    return {f"kueue.x-k8s.io/pod-group-{key}": value for key, value in labels.items()}, None


# For each kind: one job's pods in the order of their ranks, another job's pod, and the launchers.
KINDS = {
    "Job": (
        [({INDEX: str(i)}, ("batch/v1", "Job", "a")) for i in (0, 2, 10)],
        ({}, ("batch/v1", "Job", "b")),
        0,
    ),
    "JobSet or TrainJob": (
        [jobset("a", 0, 0), jobset("a", 0, 1), jobset("a", 1, 0)],
        jobset("b", 0, 0),
        0,
    ),
    "PyTorchJob": (
        [kubeflow("a", "PyTorchJob", *r) for r in (("master", 0), ("worker", 0), ("worker", 1))],
        kubeflow("b", "PyTorchJob", "worker", 0),
        0,
    ),
    "MPIJob": (
        [kubeflow("a", "MPIJob", *r) for r in (("launcher", 0), ("worker", 0), ("worker", 1))],
        kubeflow("b", "MPIJob", "launcher", 0),
        1,
    ),
    "Volcano": (
        [volcano("a", "master", 0), volcano("a", "worker", 0)],
        volcano("b", "worker", 0),
        0,
    ),
    "LeaderWorkerSet": ([lws(0, 0), lws(0, 1), lws(0, 2)], lws(1, 1), 0),
    "RayJob": ([ray("a-x7", "head"), ray("a-x7", "worker")], ray("b-k2", "worker"), 1),
    "Kueue": ([kueue("a", 2), kueue("a", 10)], kueue("b", 0), 0),
    "our label": (
        [({"nccl-triage/job": "a", INDEX: i}, None) for i in "01"],
        ({"nccl-triage/job": "b"}, None),
        0,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_jobs_pods_are_grouped_ordered_and_kept_from_other_jobs(kind):
    members, stranger, launchers = KINDS[kind]
    names = "zyx"[: len(members)]
    pods = [
        pod(name, state(0, 9), labels=labels, owner=owner)
        for name, (labels, owner) in zip(names, members, strict=True)
    ]
    other = pod("s", state(0), labels=stranger[0], owner=stranger[1])
    abroad = pod("t", state(0), labels=members[0][0], owner=members[0][1], namespace="other")
    assert len({p.group for p in pods}) == 1 and pods[0].group not in (other.group, abroad.group)
    [attempt] = advance([], pods[::-1], False, NOW + 10)
    news = attempt.as_ended()
    assert news.nodes == [f"node-{name}" for name in names]
    assert list(news.pods) == list(names[launchers:])


def test_a_deployments_pod_and_one_that_opts_out_belong_to_no_job():
    assert pod("web", state(0), owner=("apps/v1", "ReplicaSet", "web")) is None
    assert pod("a", state(0), labels={"nccl-triage/skip": "true"}) is None


def test_kueue_neither_regroups_a_job_nor_makes_one_of_a_server():
    labels, _ = kueue("a", 0)
    assert pod("a", state(0), labels=labels).member[:2] == ("Job", "train")
    serving = {"kueue.x-k8s.io/pod-group-serving": "true"}
    owner = ("apps/v1", "StatefulSet", "web")
    assert pod("web", state(0), labels=labels, owner=owner, annotations=serving) is None


def test_kueue_may_name_the_group_and_the_index_label_in_annotations():
    annotations = {
        "kueue.x-k8s.io/pod-group-name": "a",
        "kueue.x-k8s.io/pod-group-pod-index-label": "rank",
    }
    found = pod("a", state(0), labels={"rank": "3"}, owner=None, annotations=annotations)
    assert found.member == JobMember("PodGroup", "a", order=3)


@pytest.mark.parametrize(("hidden", "runs_ranks"), [({"NVIDIA_VISIBLE_DEVICES": ""}, 0), ({}, 1)])
def test_an_mpi_launcher_runs_ranks_unless_its_gpus_are_hidden(hidden, runs_ranks):
    labels, owner = kubeflow("a", "MPIJob", "launcher", 0)
    env = {"K_MPI_JOB_ROLE": "launcher"} | hidden
    member = pod("a", state(0), labels=labels, owner=owner, env=env).member
    assert (member.runs_ranks, member.relays_logs) == (runs_ranks, True)


def test_a_rayjobs_submitter_ends_the_attempt_of_its_cluster():
    labels, owner = ray("a-x7", "worker")
    worker = pod("w", state(0), labels=labels, owner=owner)
    submitter = pod("s", state(5, 9), env=submitter_env("a-x7"))
    assert submitter.group == worker.group != pod("t", state(5), env=submitter_env("b")).group
    [attempt] = advance([], [submitter, worker], False, NOW + 10)
    news = attempt.as_ended()
    assert (attempt.phase, news.name, news.nodes) == ("ended", "a-x7", ["node-s", "node-w"])
    assert news.pods == {"w": "node-w"}


def play(*moments, alarm_at=None):
    """Each attempt's pods and runs, after the operator has seen these states of a job."""
    known = {}
    for index, pods in enumerate(moments):
        for attempt in list(advance(list(known.values()), pods, index == alarm_at, NOW + 200)):
            known[attempt.name] = attempt
    return [
        ("cancelled" if a.cancelled else a.phase, sorted(r[4] + r[-1] for r in a.members))
        for a in known.values()
    ]


BOTH = [pod("a", state(0)), pod("b", state(0))]
RESTARTED = [pod("a", state(0, 100), state(100)), pod("b", state(0, 102), state(103))]


@pytest.mark.parametrize(
    "moments",
    [[BOTH, [RESTARTED[0], BOTH[1]], RESTARTED], [BOTH, RESTARTED], [RESTARTED]],
    ids=["step by step", "after an outage", "never seen before"],
)
def test_a_restart_in_place_begins_one_new_attempt(moments):
    assert play(*moments) == [("ended", ["a0", "b0"]), ("running", ["a1", "b1"])]


def test_a_job_ends_when_its_last_pod_succeeds_and_not_its_first():
    half = [pod("a", state(0, 50, 0)), BOTH[1]]
    done = [half[0], pod("b", state(0, 60, 0))]
    assert play(BOTH, half) == [("running", ["a0", "b0"])]
    assert play(BOTH, half, done, done) == [("ended", ["a0", "b0"])]


def test_deleted_siblings_are_still_expected_and_only_a_deleted_job_is_cancelled():
    assert play(BOTH, [pod("a", state(0, 100))]) == [("ended", ["a0", "b0"])]
    assert play(BOTH, [pod("a", state(0, 100), deleting=True)]) == [("cancelled", ["a0", "b0"])]
    assert play(BOTH, []) == [("cancelled", ["a0", "b0"])]


def test_workers_that_outlive_their_launcher_belong_to_its_next_attempt_too():
    again = [pod("a", state(0, 100), state(101, 150)), BOTH[1]]
    assert play(BOTH, [pod("a", state(0, 100)), BOTH[1]], again) == [
        ("ended", ["a0", "b0"]),
        ("ended", ["a1", "b0"]),
    ]


def test_an_alarm_ends_an_attempt_whose_containers_all_live_on():
    assert play(BOTH, BOTH, BOTH, alarm_at=1) == [("ended", ["a0", "b0"])]


def test_pods_that_failed_long_before_the_install_are_passed_over():
    assert play([pod("a", state(-9000, -8000))]) == []


def test_a_pod_that_outlives_a_peers_early_crash_ends_the_attempt_that_followed():
    known, again = {}, pod("b", state(0, 5), state(6))
    for at, first in ((10, state(0)), (2000, state(0)), (3000, state(0, 3000))):
        changed = advance(list(known.values()), [pod("a", first), again], False, NOW + at)
        known |= {attempt.name: attempt for attempt in list(changed)}
    _, second = known.values()
    assert (second.ended_at, sorted(second.runs)) == (NOW + 3000, ["uid-a.main.0", "uid-b.main.1"])


def test_removing_a_pod_that_has_succeeded_cancels_nothing():
    assert play(BOTH, [pod("a", state(0, 50, 0)), BOTH[1]], BOTH[1:]) == [("running", ["a0", "b0"])]


def test_an_attempt_keeps_the_gpu_count_of_pods_that_have_gone():
    pods = [pod("a", state(0), gpus="8"), pod("b", state(0), gpus="4"), pod("c", state(0))]
    [running] = advance([], pods, False, NOW + 5)
    ended, *_ = advance([running], pods[:1], False, NOW + 9)
    assert (ended.phase, ended.as_ended().gpus) == ("ended", 12)
