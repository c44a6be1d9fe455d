"""What the agent accepts from a watcher process, and how it sends that on."""

import sys
import time
from types import SimpleNamespace

import pytest

from tests.support.waiting import eventually
from triage.client import NotFound, Refused
from triage.model.facts.dump import Frame
from triage.model.facts.stack import RankStack
from triage.model.snapshot import RunningAttempt, Snapshot, SnapshotReport, WatchedRank
from triage.node.agent.watching import sender, watcher_process
from triage.node.agent.watching.orders import MAX_SNAPSHOT_BYTES, Orders
from triage.node.agent.watching.sender import MAX_UNSENT_WORLDS, SnapshotSender
from triage.node.agent.watching.watcher_main import within_limit
from triage.node.agent.watching.watcher_process import WatcherProcess, checked_snapshot
from triage.node.job_processes import JobProcesses
from triage.node.local_jobs import JobToWatch
from triage.settings.schema import Settings
from triage.util.errors import TriageError
from triage.util.sandbox import User

ATTEMPT = RunningAttempt(job_id="7", restart=0, user="alice", started_at=1)
JOB = JobToWatch(
    id="7", attempt=ATTEMPT, node="n1", user=User(61001, 61001), processes=JobProcesses()
)


def snapshot(world="w", rank=0, **fields):
    ranks = [WatchedRank(rank=rank, process="gone", quiet_s=30)]
    usual = {"node": "n1", "taken_at": time.time(), "wait_s": 25, "next_in_s": 20}
    return Snapshot(world=world, world_size=64, ranks=ranks, **usual | fields)


def stack(rank=0, threads=1, **fields):
    thread = (Frame("f", "x" * 300, 1),) * 100
    usual = {"format_version": 1, "host": "n1", "why": "running", "at": 1}
    return RankStack(rank=rank, threads=[thread] * threads, **usual | fields)


def test_a_watcher_cannot_speak_for_another_node_or_pod():
    forged = snapshot(node="n2", pod="other", stacks=[stack(host="n2", pod="other")])
    checked = checked_snapshot(forged.model_dump_json().encode(), JOB)
    [its_stack] = checked.stacks
    assert (checked.node, checked.pod, its_stack.host, its_stack.pod) == ("n1", None, "n1", None)


@pytest.mark.parametrize(
    ("program", "problem"),
    [("print('{}')", "no snapshot"), ("while True: print('x' * 9999, end='')", "more than the")],
)
def test_a_watcher_that_prints_anything_else_is_given_up(monkeypatch, caplog, program, problem):
    monkeypatch.setattr(watcher_process, "COMMAND", [sys.executable, "-S", "-c", program])
    received = []
    process = WatcherProcess(Orders(job=JOB, wait_s=25), received.append)
    eventually(process.has_ended)
    process.stop()
    eventually(process.is_reaped)
    [warning] = caplog.messages
    assert received == [] and warning.startswith(f"the watcher of job 7 printed {problem}")


def test_a_snapshot_that_is_too_large_keeps_its_main_threads_and_lists_a_gap():
    large = snapshot(stacks=[stack(rank, threads=32) for rank in range(8)])
    assert len(large.model_dump_json()) > MAX_SNAPSHOT_BYTES
    cut = checked_snapshot(within_limit(large), JOB)
    assert cut.stacks == [stack(rank) for rank in range(8)]
    assert [gap.what for gap in cut.gaps] == ["the stacks of other threads on n1"]


@pytest.fixture
def service(monkeypatch):
    """It raises its `errors` in turn, and then notes each snapshot's world and rank."""
    service = SimpleNamespace(errors=[], received=[], sender=SnapshotSender(Settings()))

    def send_snapshot(report, timeout_s):
        if service.errors:
            raise service.errors.pop(0)
        service.received.append((report.snapshot.world, report.snapshot.ranks[0].rank))

    def offer(job="7", **fields):
        service.sender.offer(job, SnapshotReport(attempt=ATTEMPT, snapshot=snapshot(**fields)))

    def drain():
        offer("other", world="last")
        while service.received[-1:] != [("last", 0)]:
            service.sender.step()
        return service.received[:-1]

    service.send_snapshot, service.offer, service.drain = send_snapshot, offer, drain
    monkeypatch.setattr(sender, "connect", lambda *_: service)
    return service


def test_after_an_outage_only_the_latest_of_each_world_of_a_running_job_is_sent(service):
    service.errors = [TriageError("cannot reach the service")] * 2
    service.offer(world="a", rank=1)
    service.offer(world="b", rank=1)
    for _ in range(2):
        with pytest.raises(TriageError):
            service.sender.step()
    service.offer(world="a", rank=2)
    service.offer(world="stale", taken_at=time.time() - 600)
    service.offer("ended", world="c")
    service.sender.keep_only({"7"})
    assert service.drain() == [("a", 2), ("b", 1)]


@pytest.mark.parametrize(
    ("error", "warning"),
    [
        (NotFound("404"), "the service is too old to take snapshots, so no hang is announced"),
        (Refused("too large"), "a snapshot of job 7 is dropped: too large"),
    ],
)
def test_what_the_service_will_never_take_is_dropped_and_logged_once(
    service, caplog, error, warning
):
    service.errors = [error] * 3
    for world in "abc":
        service.offer(world=world)
    assert (service.drain(), caplog.messages) == ([], [warning])


def test_a_job_with_endless_worlds_takes_bounded_room(service, caplog):
    for number in range(50):
        service.offer(world=str(number))
    assert service.drain() == [(str(number), 0) for number in range(50 - MAX_UNSENT_WORLDS, 50)]
    assert len(caplog.messages) == 1
