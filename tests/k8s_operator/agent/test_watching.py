"""Which pods the agent watches, as whom, and under which attempt."""

import os
import re
from types import SimpleNamespace

import pytest

from k8s_operator.agent import cleanup, pod_processes
from k8s_operator.agent.pod_processes import RankUser, processes_of, rank_user
from k8s_operator.agent.pods_to_watch import PodsToWatch
from k8s_operator.agent.run_tracker import RunTracker
from k8s_operator.agent.running_attempts import RunningAttempts
from k8s_operator.job_attempt import JobAttempt
from k8s_operator.kube.client import ApiError
from k8s_operator.operator.attempts import advance
from tests.k8s_operator.agent.test_agent import TIMEOUT, Node
from tests.k8s_operator.pods import NOW, pod, state
from triage.model.facts.dump import Frame
from triage.model.facts.stack import RankStack
from triage.model.snapshot import RunningAttempt
from triage.util.sandbox import User

UID = "0a1b2c3d-1111-2222-3333-444455556666"
OTHER = "ffffffff-1111-2222-3333-444455556666"
ALL_UIDS = "0 0 4294967295"
LOST_PEER = "[rank0]: RuntimeError: Connection closed by peer [10.79.1.2]:1"
THREADS = [(Frame("load_batch", "train.py", 44),)]


@pytest.mark.parametrize(
    "layout",
    [
        "5:memory:/kubepods/burstable/pod{uid}/9f3c\n0::/\n",
        "5:memory:/../../pod{uid}/9f3c\n0::/\n",
        "0::/kubepods/pod{uid}/9f3c\n",
        "0::/kubepods.slice/kubepods-pod{escaped}.slice/cri-containerd-9f3c.scope\n",
        "0::/../../kubepods-besteffort-pod{escaped}.slice/crio-9f3c.scope/container\n",
        "1:name=systemd:/system.slice/kubepods-burstable-pod{escaped}.slice:cri-containerd:9f3c\n",
    ],
)
def test_a_pods_cgroup_is_told_from_anothers_with_each_driver_and_version(layout):
    def is_ours(uid, nested=""):
        cgroup = layout.format(uid=uid, escaped=uid.replace("-", "_"))
        cgroup = cgroup.replace("\n", f"{nested}\n", 1)
        return bool(re.search(processes_of(UID).cgroup, cgroup, re.MULTILINE))

    assert is_ours(UID) and is_ours(UID, nested=f"/pod{OTHER}")
    assert not is_ours(OTHER) and not is_ours(OTHER, nested=f"/pod{UID}")


@pytest.fixture
def add_process(tmp_path, monkeypatch):
    """Add a process to a made-up /proc. The first of its threads gives it its name."""
    proc = tmp_path / "proc"
    (proc / "self").mkdir(parents=True)
    (proc / "self/uid_map").write_text(ALL_UIDS)
    monkeypatch.setattr(pod_processes, "PROC", proc)

    def add(uid, threads, pod_uid=UID, capabilities=0, gids="7 7 7 7", uid_map=ALL_UIDS):
        folder = proc / str(len(list(proc.iterdir())))
        status = f"Uid:\t{uid} {uid}\nGid:\t{gids}\nGroups:\t8 9\nCapPrm:\t{capabilities:x}\n"
        files = {"cgroup": f"0::/../pod{pod_uid}/1", "comm": threads[0], "status": status}
        files |= {f"task/{index}/comm": name for index, name in enumerate(threads)}
        for name, text in (files | {"uid_map": uid_map}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    return add


def test_the_user_is_that_of_the_pods_most_rank_like_process(add_process):
    add_process(0, ["python", "pt_gloo_runloop"], pod_uid=OTHER)
    add_process(1337, ["envoy"] * 9)
    assert rank_user(UID) is None
    add_process(0, ["python"])
    add_process(500, ["python3.9"] * 4)
    assert rank_user(UID).user.uid == 500
    add_process(1000, ["train", "pt_nccl_watchdg"])
    assert rank_user(UID) == RankUser(User(1000, 7, (8, 9)), needs_ptrace=False)


@pytest.mark.parametrize(
    "rights", [{"capabilities": 1}, {"gids": "7 0 0 0"}, {"uid_map": "0 65536 65536"}]
)
def test_only_a_rank_with_more_rights_than_its_user_calls_for_ptrace(add_process, rights):
    add_process(1000, ["python"], **rights)
    assert rank_user(UID).needs_ptrace


class Watching(Node):
    """The agent of the node of pod `a`, with an operator and an API server."""

    def __init__(self, root, monkeypatch, **settings):
        super().__init__(root, monkeypatch)
        self.settings = self.settings.model_copy(update={"watch_jobs": True} | settings)
        self.pods, self.alarms, self.lookups, self.api_is_up = [], [], 0, True
        self.runs = RunTracker(self.settings)
        attempts = RunningAttempts(SimpleNamespace(items=self._listed), "", self._ended)
        self.to_watch = PodsToWatch(self.settings, lambda: self.pods[:1], self.runs, attempts)
        self.pulses = root / "pods/uid-a/volumes/kubernetes.io~empty-dir/nccl-triage-pulse"
        self.pulses.mkdir(parents=True)

    def jobs_at(self, seconds, pods, operator=True):
        self.monkeypatch.setattr("time.time", lambda: NOW + seconds)
        self.pods = pods
        if operator:
            for attempt in advance(list(self.known.values()), pods, False, NOW + seconds):
                self.known[attempt.name] = attempt.model_copy(update={"notify": "ada"})
        self.runs.follow(pods[:1])
        self.runs.gather()
        self.to_watch.note_timeouts(self.alarms)
        self.to_watch.jobs_to_watch()
        if self.api_is_up:
            self.to_watch.look_up_attempts()
        else:
            with pytest.raises(ApiError):
                self.to_watch.look_up_attempts()
        return self.to_watch.jobs_to_watch()

    def _ended(self):
        return [attempt for attempt in self.known.values() if attempt.phase == "ended"]

    def _listed(self, _path, labelSelector):
        self.lookups += 1
        if not self.api_is_up:
            raise ApiError(0, "no answer")
        wanted = dict(term.split("=") for term in labelSelector.split(","))
        items = [attempt.as_object() for attempt in self.known.values()]
        return [item for item in items if wanted.items() <= item["metadata"]["labels"].items()]


@pytest.fixture
def node(tmp_path, monkeypatch, add_process):
    add_process(os.getuid(), ["python"], pod_uid="uid-a", gids=str(os.getgid()))
    return Watching(tmp_path, monkeypatch)


def test_a_pod_is_watched_from_its_first_pulse_under_the_operators_name_for_its_attempt(node):
    pods = [pod("a", state(5)), pod("b", state(0))]
    assert node.jobs_at(10, pods) == []
    (node.pulses / "7-ab.pulse").touch()
    [job] = node.jobs_at(20, pods)
    [key] = node.known
    assert job.attempt == RunningAttempt(
        job_id="team/train",
        key=key,
        restart=0,
        user="team",
        started_at=NOW,
        name="train",
        notify="ada",
    )
    assert (job.node, job.pod, job.user.uid) == ("node-a", "a", os.getuid())
    assert (job.pulse_folder, job.processes) == (node.pulses, processes_of("uid-a"))
    assert (node.jobs_at(900, pods), node.lookups) == ([job], 1)


def test_a_restarted_container_gets_a_new_watcher_under_the_next_attempt(node):
    (node.pulses / "7-ab.pulse").touch()
    [first] = node.jobs_at(10, [pod("a", state(0))])
    assert node.jobs_at(101, [pod("a", state(0, 100))]) == []
    [second] = node.jobs_at(110, [pod("a", state(0, 100), state(105))])
    assert [first.attempt.key, second.attempt.key] == list(node.known)
    assert second.attempt.restart == 1 and second.id != first.id


def test_a_pod_that_outlives_its_attempt_stays_in_it_for_a_while(node):
    (node.pulses / "7-ab.pulse").touch()
    [first] = node.jobs_at(10, [pod("a", state(0)), pod("b", state(0))])
    pods = [pod("a", state(0)), pod("b", state(0, 100))]
    assert node.jobs_at(110, pods) == [first]
    [later] = node.jobs_at(900, pods)
    next_attempt = {"key": "", "restart": 1, "started_at": NOW + 100}
    assert later.attempt == first.attempt.model_copy(update=next_attempt)


def test_with_the_api_server_down_a_pod_is_watched_without_a_key_until_it_is_back(node):
    (node.pulses / "7-ab.pulse").touch()
    pods = [pod("a", state(0), annotations={"nccl-triage/owner": "bob"})]
    node.api_is_up = False
    [job] = node.jobs_at(10, pods)
    assert (job.attempt.key, job.attempt.restart, job.attempt.notify) == ("", 0, "bob")
    node.api_is_up = True
    assert [job.attempt.key for job in node.jobs_at(30, pods)] == list(node.known)


@pytest.mark.parametrize(
    "refusal",
    [{"annotations": {"nccl-triage/watch-job": "false"}}, {"env": {"NCCL_TRIAGE_WATCH": "0"}}],
)
def test_a_pod_whose_owner_says_no_is_never_read(node, refusal):
    (node.pulses / "7-ab.pulse").touch()
    node.dump("stuck-loader", at=5)
    assert node.jobs_at(10, [pod("a", state(0), **refusal)]) == []


def test_an_agent_that_sees_no_process_of_a_pod_starts_no_watcher(node, monkeypatch):
    monkeypatch.setattr(pod_processes, "PROC", node.root / "proc/self")
    node.dump("stuck-loader", at=5)
    assert node.jobs_at(10, [pod("a", state(0))]) == []


def write_stack(job, rank, at):
    stack = RankStack(format_version=1, rank=rank, host="", why="timeout", at=NOW, threads=THREADS)
    path = job.stack_folder / f"rank_{rank}.agent.stack"
    path.write_text(stack.model_dump_json())
    os.utime(path, (NOW + at, NOW + at))
    return path


def test_a_dump_calls_for_stacks_and_those_that_stand_are_reported_with_their_pod(node):
    pods = [pod("a", state(0))]
    node.dump("stuck-loader", at=9)
    [job] = node.jobs_at(10, pods)
    assert (job.dump_seen_at, job.timeout_seen_at) == (NOW + 10, None)
    assert (job.pulse_folder, node.lookups) == (None, 0)
    write_stack(job, 0, at=11)
    taken_back = write_stack(job, 1, at=11)
    assert [job.dump_seen_at for job in node.jobs_at(20, pods)] == [NOW + 10]
    cleanup.clean_stack_folders(node.runs.stack_folders, node.runs.is_open)
    taken_back.unlink()
    assert node.jobs_at(200, pods) == []

    for seconds in (301, 303):
        runs = node.at(seconds, [pod("a", state(0, 300))])
    cleanup.clean_stack_folders(runs.stack_folders, runs.is_open)
    assert not job.stack_folder.exists()
    [report] = node.reports()
    assert [(s.rank, s.pod, s.threads) for s in report.job.stacks] == [(0, "a", THREADS)]


@pytest.mark.parametrize(("line", "seen_at"), [(TIMEOUT, [NOW + 10]), (LOST_PEER, [])])
def test_a_timeout_line_calls_for_stacks_once_and_a_lost_peer_does_not(node, line, seen_at):
    node.log(0, line)
    for seconds in (10, 20):
        jobs = node.jobs_at(seconds, [pod("a", state(0))])
        assert [job.timeout_seen_at for job in jobs] == seen_at
    assert [run.first_timeout_at for run in node.runs.states()] == [NOW + 10]


@pytest.mark.parametrize(("only_lost_a_peer", "seen_at"), [(False, [NOW + 10]), (True, [])])
def test_so_does_the_alarm_of_another_node(node, only_lost_a_peer, seen_at):
    pods = [pod("a", state(0))]
    names = {"name": "alarm", "group": pods[0].group, "job_id": "team/train"}
    node.alarms = [JobAttempt(phase="alarm", only_lost_a_peer=only_lost_a_peer, **names)]
    assert [job.timeout_seen_at for job in node.jobs_at(10, pods)] == seen_at
