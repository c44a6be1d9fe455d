"""The Watcher on real processes, with the real pulse and py-spy."""

import json
import os
import signal
import socket
import threading
import time

import pytest

from tests.support.waiting import eventually
from triage.diagnosis.live.effort import is_working
from triage.model.watch_times import WatchTimes
from triage.node.watch.pulse_files import list_pulses
from triage.node.watch.watcher import Watcher
from triage.node.watch.world import Place

TIMES = WatchTimes(wait_s=2)
STUCK = "def stuck(): time.sleep(999)\nstuck()"
TICKS = """
def tick(group):
    while True:
        group.count += 1
        time.sleep(0.1)
"""


def watcher_of(fake_ranks, is_of_job=lambda pid: True):
    return Watcher(fake_ranks.folder, Place("n1"), TIMES, is_of_job)


def next_snapshot(watcher, is_awaited=lambda snapshot: True):
    return eventually(lambda: next(filter(is_awaited, watcher.step()), None))


def quiet_ranks(snapshot):
    return [rank.rank for rank in snapshot.ranks if rank.effort]


def well_sampled(watcher, rank_count):
    """One late step leaves the first snapshot with too few samples to count answers in."""

    def is_awaited(snapshot):
        has_samples = all(len(rank.samples) >= 5 for rank in watcher.ranks)
        return has_samples and len(quiet_ranks(snapshot)) == rank_count

    return next_snapshot(watcher, is_awaited)


def test_it_tells_each_way_of_working_from_each_way_of_being_stuck(fake_ranks):
    server = socket.create_server(("127.0.0.1", 0))

    def swallow():
        with server, server.accept()[0] as connection:
            while connection.recv(1 << 16):
                pass

    threading.Thread(target=swallow, daemon=True).start()
    slowly = "while True: {}; time.sleep(0.2)"
    working = [
        "if os.fork() == 0:\n    while True: pass\nos.wait()",
        "file = os.open(os.devnull, os.O_WRONLY)\n" + slowly.format("os.write(file, bytes(99999))"),
        f"import socket\npeer = socket.create_connection({server.getsockname()})\n"
        + slowly.format("peer.sendall(bytes(99999))"),
    ]
    for rank, script in enumerate([*working, STUCK]):
        fake_ranks.start(script, RANK=str(rank))
    snapshot = next_snapshot(watcher_of(fake_ranks), lambda s: len(quiet_ranks(s)) == 4)
    assert [is_working(rank) for rank in snapshot.ranks] == [True, True, True, False]
    assert [dump.rank for dump in snapshot.dumps] == [0, 1, 2, 3]
    [main_thread] = snapshot.stacks[3].threads  # The pulse's own thread is left out.
    assert [frame.function for frame in main_thread] == ["stuck", "<module>"]
    assert (snapshot.world, snapshot.node, snapshot.gaps) == ("4/29500", "n1", [])
    assert not list(fake_ranks.folder.glob("*.dump"))


def test_a_rank_that_cannot_answer_still_has_its_stack_and_a_dead_pulse_is_a_gap(fake_ranks):
    after_a_beat = "time.sleep(1.5)\n"
    fake_ranks.start(after_a_beat + "ctypes.PyDLL(None).sleep(999)", RANK="0")
    fake_ranks.start(after_a_beat + "os.kill(os.getpid(), signal.SIGSTOP)", RANK="1")
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    fake_ranks.start(after_a_beat + full_disk + STUCK, RANK="2")

    def has_settled(snapshot):
        return snapshot.ranks[0].holds_gil and any(gap.what == "rank 2" for gap in snapshot.gaps)

    snapshot = next_snapshot(watcher_of(fake_ranks), has_settled)
    seen = [(rank.process, rank.holds_gil, bool(rank.effort)) for rank in snapshot.ranks]
    assert seen == [("running", True, True), ("stopped", False, True), ("running", False, False)]
    assert [(stack.rank, stack.threads[0][0].line) for stack in snapshot.stacks] == [(0, 6), (1, 6)]
    assert snapshot.dumps == []


def test_a_side_group_hides_no_stall_and_an_idle_group_is_none(fake_ranks):
    side_thread = "threading.Thread(target=tick, args=[c10d.Group('1')]).start()\n"
    fake_ranks.start(TICKS + side_thread + STUCK, RANK="0")
    steps = "    world.count += 1\n" + "    time.sleep(0.13)\n" * 7
    fake_ranks.start(f"c10d.Group('idle')\nwhile True:\n{steps}", RANK="1")
    watcher = watcher_of(fake_ranks)
    for _ in range(2):
        snapshot = next_snapshot(watcher, lambda s: len(s.ranks) == 2)
        assert quiet_ranks(snapshot) == [dump.rank for dump in snapshot.dumps] == [0]


def test_a_resumption_a_death_and_a_restart_are_each_told(fake_ranks):
    worker = "if os.fork() == 0:\n    def load(): time.sleep(999)\n    load()\n"
    rank = fake_ranks.start(TICKS + worker + "input()\ntick(world)")
    watcher = watcher_of(fake_ranks)
    [[innermost, _]] = next_snapshot(watcher).stacks[0].children
    assert innermost.function == "load"

    rank.stdin.write("\n")
    rank.stdin.flush()
    moving = next_snapshot(watcher, lambda s: not s.is_quiet)
    assert (moving.ranks[0].process, moving.dumps, moving.stacks) == ("running", [], [])

    os.killpg(rank.pid, signal.SIGKILL)
    assert next_snapshot(watcher, lambda s: s.is_quiet).ranks[0].process == "gone"

    fake_ranks.start(TICKS + "tick(world)", TORCHELASTIC_RESTART_COUNT="1")
    restarted = next_snapshot(watcher, lambda s: not s.is_quiet)
    [successor] = restarted.ranks
    # Only a node whose own rank has failed counts the restart, so the world keeps its name.
    assert (restarted.world, successor.process) == (moving.world, "running")
    assert successor.is_newer_than(restarted.taken_at - moving.taken_at)


def test_a_killed_rank_is_left_out_for_as_long_as_its_launcher_may_be_ending_the_job(fake_ranks):
    killed = fake_ranks.start(STUCK, RANK="0")
    fake_ranks.start(STUCK, RANK="1")
    watcher = watcher_of(fake_ranks)
    next_snapshot(watcher, lambda s: quiet_ranks(s) == [0, 1])
    killed_at = time.time()
    os.killpg(killed.pid, signal.SIGKILL)
    told = next_snapshot(watcher, lambda s: s.ranks[0].process == "gone")
    assert told.taken_at - killed_at >= 3 * TIMES.wait_s


def test_a_forged_damaged_or_left_over_pulse_has_no_process_read(fake_ranks):
    outsider = fake_ranks.start(STUCK)
    [files] = eventually(lambda: list_pulses(fake_ranks.folder))
    beat = files.read().model_dump()
    (fake_ranks.folder / "reused.pulse").write_text(json.dumps(beat | {"started_tick": 1}))
    (fake_ranks.folder / "damaged.pulse").write_text("{")
    os.mkfifo(fake_ranks.folder / "fifo.pulse")
    asked = []
    watcher = watcher_of(fake_ranks, asked.append)
    assert (watcher.step(), watcher.ranks, asked) == ([], [], [outsider.pid])


@pytest.mark.parametrize(
    ("typed", "wait_s", "gaps"),
    [
        ("3", 3, []),
        ("1", 2, []),
        ("5 min", 2, ["'5 min' is not a number of seconds, so 2 was used"]),
    ],
)
def test_an_owner_can_only_lengthen_the_wait(fake_ranks, typed, wait_s, gaps):
    fake_ranks.start(STUCK, NCCL_TRIAGE_WAIT_S=typed)
    snapshot = next_snapshot(watcher_of(fake_ranks))
    assert (snapshot.wait_s, [gap.why for gap in snapshot.gaps]) == (wait_s, gaps)
    assert snapshot.ranks[0].quiet_s >= wait_s


def test_the_next_step_of_a_job_has_its_own_wait(fake_ranks):
    first = fake_ranks.start(TICKS + "tick(world)")
    watcher = watcher_of(fake_ranks)
    eventually(lambda: watcher.step() or watcher.ranks)
    first.kill()
    first.communicate()
    fake_ranks.start(STUCK, NCCL_TRIAGE_WAIT_S="3")
    assert next_snapshot(watcher, quiet_ranks).wait_s == 3


def test_a_wait_in_c_gets_a_frame_and_other_waits_do_not(fake_ranks):
    work = "import types; work = types.SimpleNamespace(wait=time.sleep)\n"
    scripts = [
        work + "work.wait(999)",
        "threading.Event().wait()",
        "time.sleep(999)  # work.wait()",
    ]
    for rank, script in enumerate(scripts):
        fake_ranks.start(script, RANK=str(rank))
    snapshot = next_snapshot(watcher_of(fake_ranks), lambda s: len(quiet_ranks(s)) == 3)
    innermost = [stack.threads[0][0].function for stack in snapshot.stacks]
    assert innermost == ["Work.wait", "Condition.wait", "<module>"]


def test_a_socket_that_answers_is_told_from_one_that_is_silent(fake_ranks):
    reads = """import socket
ours, theirs = socket.socketpair()
def serve():
    while {}:
        time.sleep(0.3)
        theirs.send(b"ok\\n")
threading.Thread(target=serve).start()
for line in ours.makefile("rb"): pass
"""
    fake_ranks.start(reads.format(True), RANK="0")
    fake_ranks.start(reads.format(False), RANK="1")
    snapshot = well_sampled(watcher_of(fake_ranks), 2)
    assert [rank.effort.answer_count >= 2 for rank in snapshot.ranks] == [True, False]


def test_an_event_loop_that_is_answered_is_told_from_one_that_only_has_timers(fake_ranks):
    asks = """import asyncio, socket
server = socket.create_server(("127.0.0.1", 0))
ours, theirs = socket.create_connection(server.getsockname()), server.accept()[0]
async def ask():
    while True:
        await asyncio.sleep(0.3)
        theirs.sendall(bytes({}))
        ours.recv(4096)
asyncio.run(ask())
"""
    fake_ranks.start(asks.format(2000), RANK="0")
    fake_ranks.start(asks.format(8), RANK="1")  # A keep-alive.
    snapshot = well_sampled(watcher_of(fake_ranks), 2)
    assert [rank.effort.answer_count >= 2 for rank in snapshot.ranks] == [True, False]


def test_one_long_request_counts_as_work_if_a_server_of_the_job_works_on_it(fake_ranks):
    serves = """import os, socket, time
server = socket.create_server(("127.0.0.1", 0))
print(server.getsockname()[1], flush=True)
connection, _ = server.accept()
if os.fork() == 0:  # Its engine.
    connection.close()
    while True: {}
os.wait()
"""
    spins, sleeps = "sum(range(10**6)); time.sleep(0.02)", "time.sleep(999)"
    scripts = [serves.format(work) for work in (spins, sleeps, spins)]
    servers = [fake_ranks.start(script, start="") for script in scripts]
    asks = "import socket\nsocket.create_connection(('127.0.0.1', {})).makefile().read()"
    for rank, server in enumerate(servers):
        fake_ranks.start(asks.format(int(server.stdout.readline())), RANK=str(rank))
    watcher = watcher_of(fake_ranks, is_of_job=lambda pid: pid != servers[2].pid)
    snapshot = well_sampled(watcher, 3)
    assert [is_working(rank) for rank in snapshot.ranks] == [True, False, False]


def has_moved(snapshot):
    return snapshot.ranks[0].quiet_s < TIMES.wait_s


def let_it_go_on(rank):
    rank.stdin.write("\n")
    rank.stdin.flush()


def test_a_watchers_successor_tells_of_a_resumption_once_and_of_a_healthy_job_never(fake_ranks):
    rank = fake_ranks.start(TICKS + "input()\ntick(world)")
    fake_ranks.start(TICKS + "tick(world)", PORT="29501")
    assert next_snapshot(watcher_of(fake_ranks)).is_quiet
    let_it_go_on(rank)
    beats = list_pulses(fake_ranks.folder)
    eventually(lambda: all(b.read().groups["0"].sequence_number for b in beats))

    successor = watcher_of(fake_ranks)
    snapshots = eventually(successor.step)
    assert [(each.world, has_moved(each)) for each in snapshots] == [("4/29500", True)]
    assert (successor.step(), len(successor.ranks)) == ([], 2)


def test_a_stopped_rank_that_moves_only_a_moment_after_it_is_continued_is_told_of(fake_ranks):
    stop = "time.sleep(1.5)\nos.kill(os.getpid(), signal.SIGSTOP)\n"
    rank = fake_ranks.start(TICKS + stop + "input()\ntick(world)")
    watcher = watcher_of(fake_ranks)
    next_snapshot(watcher, lambda s: s.is_quiet and s.ranks[0].process == "stopped")
    rank.send_signal(signal.SIGCONT)
    assert not has_moved(next_snapshot(watcher, lambda s: not s.is_quiet))

    let_it_go_on(rank)
    [files] = list_pulses(fake_ranks.folder)
    counts = files.read().groups
    eventually(lambda: files.read().groups != counts)
    next_snapshot(watcher, has_moved)
