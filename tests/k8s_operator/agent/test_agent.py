"""The agent's capturing, on folders laid out as a kubelet's."""

import os
import shutil

import pytest
import zstandard

from k8s_operator.agent import cleanup, collector, container_run, reporting
from k8s_operator.agent.cri_log import CriLog
from k8s_operator.agent.run_tracker import RunTracker
from k8s_operator.operator.attempts import advance
from tests.k8s_operator.pods import NOW, pod, state, submitter_env
from tests.support.command import SAMPLES
from triage.model.facts.gap import MIDDLE_NOT_READ, Gap
from triage.model.node_report import NodeReport
from triage.node import job_folder
from triage.settings.file import NodeSettings
from triage.settings.schema import KubernetesSettings, Settings

TIMEOUT = "[rank0]: Watchdog caught collective operation timeout"


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as log:
        log.writelines(f"2027-01-15T08:00:00.1Z {line}\n" for line in lines)


def test_pieces_are_joined_by_stream_through_rotation_deletion_and_a_restart(tmp_path):
    current, offsets = tmp_path / "pod/0.log", {}
    log = CriLog(current, tmp_path / "links", offsets)
    write(current, "stdout F one", "stderr P tw", "stdout F between")
    assert b"".join(log.read()) == b"one\nbetween\n"
    write(current, "stderr P o h")
    os.utime(current.rename(tmp_path / "pod/0.log.20270115-080000"), (1, 1))
    write(current, "stderr F alves")
    assert b"".join(log.read()) == b"two halves\n"
    write(current, "stdout F last", "stdout P cut sh")
    shutil.rmtree(tmp_path / "pod")
    log = CriLog(current, tmp_path / "links", offsets)
    assert b"".join(log.read()) + log.unfinished_lines() == b"last\ncut sh\n"
    log.close()
    assert not (tmp_path / "links").exists()


class Node:
    def __init__(self, root, monkeypatch):
        self.root, self.known, self.monkeypatch = root, {}, monkeypatch
        (root / "kernel").touch(mode=0o600)
        self.settings = Settings.model_construct(
            node=NodeSettings(root / "state", root / "kernel", host_root=root),
            kubernetes=KubernetesSettings(
                pod_logs_dir=root / "log/pods", kubelet_dir=root, pod_spool_dir=root / "spools"
            ),
        )
        job_folder.ended_folders(self.settings.node)
        (root / "spools/uid-a").mkdir(parents=True)
        monkeypatch.setattr(reporting, "NOBODY", os.getuid())  # no other user may enter tmp_path

    def at(self, seconds, pods, operator=True):
        """One turn of a freshly started agent."""
        self.monkeypatch.setattr("time.time", lambda: NOW + seconds)
        if operator:
            changed = advance(list(self.known.values()), pods, False, NOW + seconds)
            self.known |= {attempt.name: attempt for attempt in changed}
        captures = RunTracker(self.settings)
        captures.follow(pods[:1])
        captures.gather()
        reporting.claim(captures.by_id, self.known.values())
        for attempt, together in list(reporting.due(captures.by_id.values(), NOW + seconds)):
            reporting.set_aside(self.root / "state", attempt, together)
        return captures

    def wants_alarm_at(self, seconds, pods):
        [run] = self.at(seconds, pods).states()
        return reporting.wants_alarm(run, NOW + seconds)

    def log(self, restart, text):
        write(self.root / f"log/pods/team_a_uid-a/main/{restart}.log", f"stderr F {text}")

    def dump(self, sample, at):
        path = self.root / "spools/uid-a/main_rank_0"
        shutil.copyfile(SAMPLES / sample / "nccl_trace_rank_0", path)
        os.utime(path, (NOW + at, NOW + at))

    def reports(self):
        self.monkeypatch.undo()
        collector.collect(self.settings)
        spooled = sorted(p for p in (self.root / "state/spool").iterdir() if p.suffix != ".dumps")
        return [
            NodeReport.model_validate_json(zstandard.decompress(p.read_bytes())) for p in spooled
        ]


@pytest.fixture
def node(tmp_path, monkeypatch):
    return Node(tmp_path, monkeypatch)


def test_a_dump_left_by_the_run_before_is_not_the_next_ones(node):
    node.at(0, [pod("a", state(0))])
    node.dump("stuck-loader", at=99)
    node.log(0, TIMEOUT)
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100), state(100))])
    for seconds in (201, 203):
        node.at(seconds, [pod("a", state(0, 100), state(100, 200))])
    first, second = node.reports()
    assert [(dump.rank, dump.pod) for dump in first.job.dumps] == [(0, "a")]
    assert first.job.dumps[0].written_ns == (NOW + 99) * 10**9
    assert (first.job.lines[0].host, first.job.lines[0].number) == ("node-a", None)
    assert (second.attempt.restart, second.job.dumps, second.job.lines) == (1, [], [])


def test_a_rank_that_times_out_long_after_its_peer_died_amends_that_attempts_report(node):
    dead = pod("b", state(0, 100))
    for seconds in (101, 120):
        node.at(seconds, [pod("a", state(0)), dead])
    node.log(0, TIMEOUT)
    for seconds in (701, 703, 715):
        node.at(seconds, [pod("a", state(0, 700)), dead])
    early, amended = node.reports()
    assert (early.notable, amended.notable, early.attempt.key) == (False, True, amended.attempt.key)


def test_a_cancel_is_reported_as_the_schedulers_word_and_not_as_a_log_line(node):
    node.at(0, [pod("a", state(0))])
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100), deleting=True)])
    [report] = node.reports()
    assert [(event.kind, event.source) for event in report.scheduler.events] == [
        ("cancelled", "Kubernetes")
    ]
    assert (report.job.lines, report.job.had_dump_folder) == ([], True)


def test_the_middle_that_is_cut_out_of_a_long_log_is_a_gap(node, monkeypatch):
    line_bytes = len(TIMEOUT) + 1
    monkeypatch.setattr(container_run, "LOG_HEAD", line_bytes + 1)
    monkeypatch.setattr(container_run, "LOG_TAIL", line_bytes)
    for rank in range(5):
        node.log(0, TIMEOUT.replace("0", str(rank)))
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100))])
    [report] = node.reports()
    assert [line.rank for line in report.job.lines if line.kind == "timeout"] == [0, 4]
    assert report.job.gaps == [Gap(what="a/main", why=MIDDLE_NOT_READ)]


def test_a_pod_that_the_webhook_missed_had_no_folder_for_dumps(node):
    (node.root / "spools/uid-a").rmdir()
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100))])
    assert [report.job.had_dump_folder for report in node.reports()] == [False]


def test_with_no_operator_a_hang_is_reported_once_in_the_end(node):
    node.log(0, TIMEOUT)
    for seconds in (101, 103, 1100, 1200, 2500):
        node.at(seconds, [pod("a", state(0, 100))], operator=False)
    [report] = node.reports()
    assert (report.notable, report.attempt.job_id, report.attempt.key) == (True, "team/train", "")


def test_what_was_reported_with_no_operator_is_sent_again_under_its_attempt(node):
    node.at(0, [pod("a", state(0))])
    node.dump("stuck-loader", at=99)
    node.log(0, TIMEOUT)
    for seconds in (101, 103, 1100, 1200):
        node.at(seconds, [pod("a", state(0, 100))], operator=seconds > 1100)
    found = [(bool(report.attempt.key), len(report.job.dumps)) for report in node.reports()]
    assert found == [(False, 1), (True, 1)]


@pytest.mark.parametrize(
    ("started", "vanished", "keys"),
    [(0, 105, 1), (101, 105, 0), (0, 90, 0), (0, 900, 0)],
    ids=["in the attempt", "began after it", "ended before it", "long outlived it"],
)
def test_a_pod_that_the_operator_never_saw_joins_the_attempt_that_it_ran_in(
    node, started, vanished, keys
):
    node.at(started, [pod("a", state(started))], operator=False)
    node.dump("stuck-loader", at=started)
    node.at(vanished, [], operator=False)
    [attempt] = advance([], [pod("b", state(0, 100))], False, NOW + 110)
    node.known = {attempt.name: attempt}
    node.at(max(vanished, 110) + 2, [], operator=False)
    node.at(max(vanished, 110) + 20, [], operator=False)
    reports = node.reports() if any((node.root / "state/ended").iterdir()) else []
    found = [(report.attempt.key, len(report.job.dumps)) for report in reports]
    assert found == [(attempt.name, 1)] * keys


def test_only_ranks_that_have_not_just_dumped_are_asked_to(node):
    (spool := node.root / "pods/uid-a/volumes/kubernetes.io~empty-dir/nccl-triage").mkdir(
        parents=True
    )
    pipes = []
    for rank in (0, 1):
        os.mkfifo(spool / f"main_pipe_{rank}.pipe")
        pipes.append(os.open(spool / f"main_pipe_{rank}.pipe", os.O_RDONLY | os.O_NONBLOCK))
    node.dump("stuck-loader", at=99)
    node.at(101, [pod("a", state(0)), pod("b", state(0, 100))])
    assert [os.read(pipe, 9) for pipe in pipes] == [b"", b"1\n"]


RAY_WORKER = {"ray.io/cluster": "ray", "ray.io/node-type": "worker"}


@pytest.mark.parametrize(("labels", "is_alarm"), [(RAY_WORKER, True), ({}, False)])
def test_a_dump_with_no_log_line_raises_an_alarm_only_on_ray(node, labels, is_alarm):
    pods = [pod("a", state(0), labels=labels)]
    assert not node.wants_alarm_at(0, pods)
    node.dump("stuck-loader", at=99)
    assert node.wants_alarm_at(100, pods) == is_alarm


def test_a_dump_that_was_asked_for_raises_no_alarm(node):
    spool = node.root / "pods/uid-a/volumes/kubernetes.io~empty-dir/nccl-triage"
    spool.mkdir(parents=True)
    os.mkfifo(spool / "main_pipe_0.pipe")
    pods = [pod("a", state(0), labels=RAY_WORKER), pod("b", state(0, 100), labels=RAY_WORKER)]
    node.at(101, pods)
    node.dump("stuck-loader", at=102)
    node.at(103, pods)
    node.dump("stuck-loader", at=104)
    assert [run.first_timeout_at for run in node.at(105, pods).states()] == [None]


def test_a_submitter_that_shows_a_timeout_and_exits_with_0_raises_an_alarm(node):
    submitter = pod("a", state(0, 100, 0), env=submitter_env("ray"))
    node.log(0, TIMEOUT)
    assert node.wants_alarm_at(101, [submitter, pod("b", state(0), labels=RAY_WORKER)])


@pytest.mark.parametrize(
    "launcher",
    [
        {"training.kubeflow.org/job-name": "mpi", "training.kubeflow.org/job-role": "launcher"},
        {"jobset.sigs.k8s.io/jobset-name": "mpi"},
    ],
    ids=["MPIJob", "TrainJob"],
)
def test_a_launcher_that_runs_ranks_does_not_get_the_blame_for_every_line(node, launcher):
    env = {"K_MPI_JOB_ROLE": "launcher", "OMPI_MCA_orte_default_hostfile": "/etc/mpi/hostfile"}
    node.log(0, TIMEOUT)
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100), labels=launcher, env=env)])
    [report] = node.reports()
    assert {(line.rank, line.host, line.pod) for line in report.job.lines} == {(0, None, None)}


def test_a_worker_behind_sshd_says_why_it_has_no_dumps(node):
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100), command=["/usr/sbin/sshd", "-De"])])
    [report] = node.reports()
    [gap] = report.job.gaps
    assert gap.what == "a/main_rank_*" and 'nccl-triage/patch-sshd: "true"' in gap.why
    assert not report.notable


def test_a_trainers_word_that_it_moved_its_dumps_reaches_the_report(node):
    node.log(0, "TORCH_FR_DUMP_TEMP_FILE=/var/run/x will be overridden to ./outputs/rank_.")
    for seconds in (101, 103):
        node.at(seconds, [pod("a", state(0, 100))])
    [report] = node.reports()
    assert [line.text for line in report.job.dump_paths] == ["./outputs/rank_"]


def test_a_flood_of_files_and_of_log_lines_is_bounded(node):
    for rank in range(200):
        (node.root / f"spools/uid-a/main_rank_{rank}").write_text("x")
    node.log(0, "\n0 stderr F ".join([TIMEOUT + "." * 1000] * 20_000))
    for seconds in range(4):
        node.at(seconds, [pod("a", state(0))])
    [new] = node.root.glob("state/runs/*/new")
    assert len(list(new.iterdir())) == 129 and 4 << 20 <= (new / "log").stat().st_size < 8 << 20


def test_spools_are_bounded_by_size_and_age_and_no_link_is_followed(tmp_path, monkeypatch):
    for uid in ("big", "small", "gone", "../kept"):
        (tmp_path / "pods" / uid).mkdir(parents=True)
        (tmp_path / "pods" / uid / "file").write_bytes(bytes(1 << 20 if uid == "big" else 1))
    (tmp_path / "pods/big/link").symlink_to(tmp_path / "kept")
    monkeypatch.setattr(cleanup, "MAX_POD_BYTES", 1 << 19)
    monkeypatch.setattr(cleanup, "UNCLAIMED_S", -1)
    cleanup.clean_dump_dirs(tmp_path / "pods", {"big", "small"})
    assert sorted(path.parent.name for path in tmp_path.rglob("file")) == ["kept", "small"]
