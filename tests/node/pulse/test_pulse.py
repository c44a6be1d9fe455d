"""The pulse inside a process: what it writes, and that the job cannot tell it is there."""

import pytest

from tests.support.fake_ranks import DUMP, START
from tests.support.waiting import eventually
from triage.node.watch import first_collective
from triage.node.watch.pulse_files import list_pulses

AFTER_A_BEAT = """
while not any(name.endswith(".pulse") for name in os.listdir(os.environ["NCCL_TRIAGE_PULSE_DIR"])):
    time.sleep(0.01)
"""


def test_it_writes_each_groups_number_and_a_dump_on_request(fake_ranks):
    rank = fake_ranks.start("side = c10d.Group('1'); input(); side.count = 7; input()")
    [files] = eventually(lambda: list_pulses(fake_ranks.folder))
    assert first_collective.reached_at(fake_ranks.folder, started_at=0) is None
    rank.stdin.write("\n")
    rank.stdin.flush()
    eventually(lambda: files.read().groups.get("1", [0])[0] == 7)
    reached_at = first_collective.reached_at(fake_ranks.folder, started_at=0)
    assert reached_at and first_collective.reached_at(fake_ranks.folder, reached_at + 1) is None
    pulse = files.read()
    assert (pulse.rank, pulse.world, pulse.pid) == (2, "4/29500", rank.pid)
    assert pulse.groups["0"].sequence_number == 0
    assert pulse.groups["0"].moved_at < pulse.groups["1"].moved_at <= pulse.at
    assert not files.has_dump()
    files.ask_for_dump()
    eventually(files.has_dump)
    assert files.dump.read_bytes() == DUMP.read_bytes()


def test_the_job_sees_no_thread_no_handler_and_no_change_of_its_path(fake_ranks):
    script = """
handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)]
print(threading.active_count(), handlers, signal.pthread_sigmask(signal.SIG_BLOCK, []))
print(sys.path, len(sys.meta_path), sys.excepthook is sys.__excepthook__)
sys.exit(5)
"""
    without = fake_ranks.run(script, PYTHONPATH="")
    assert without[0] == 5
    assert fake_ranks.run(AFTER_A_BEAT + script) == without


def test_a_signal_that_the_job_has_blocked_is_not_given_to_the_pulse(fake_ranks):
    script = """
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
print(signal.sigwait([signal.SIGTERM]).name)
"""
    assert fake_ranks.run(AFTER_A_BEAT + script) == (0, "SIGTERM\n", "")


@pytest.mark.parametrize(
    ("start", "env"),
    [("import os, time, json\n", {}), (START, {"NCCL_TRIAGE_WATCH": "0"})],
    ids=["not torch", "switched off"],
)
def test_it_does_not_start(fake_ranks, start, env):
    script = "print(len(os.listdir('/proc/self/task')))"
    assert fake_ranks.run(script, start=start, **env) == (0, "1\n", "")


@pytest.mark.parametrize(
    "damage",
    [
        "del c10d._world.pg_backend_config, c10d.Group._get_sequence_number_for_group",
        "del c10d.get_world_size",
        "del c10d._get_default_store, torch._C",
        "os.rmdir(os.environ['NCCL_TRIAGE_PULSE_DIR'])",
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))",  # A full disk.
    ],
)
def test_a_torch_without_its_calls_or_a_disk_without_room_changes_nothing(fake_ranks, damage):
    start = START.replace("world = ", f"{damage}\nworld = ")
    assert fake_ranks.run("time.sleep(0.3); print('done')", start=start) == (0, "done\n", "")


def test_a_forked_worker_has_no_pulse_and_a_forked_rank_has_its_own(fake_ranks):
    script = """
def in_a_child(work):
    if os.fork() == 0:
        work()
        print(len(os.listdir("/proc/self/task")), flush=True)
        sys.exit(4)
    return os.waitstatus_to_exitcode(os.wait()[1])
print(in_a_child(lambda: None), in_a_child(c10d.init))
"""
    assert fake_ranks.run(script, PYTHONWARNINGS="ignore") == (0, "1\n2\n4 4\n", "")


def test_python_does_not_shut_down_under_a_call_into_torch(fake_ranks):
    script = """
inside = threading.Event()
def slow_count(self):
    inside.set()
    time.sleep(0.3)
    os.write(1, b"left torch")
    return 0
c10d.Group._get_sequence_number_for_group = slow_count
inside.wait()
"""
    assert fake_ranks.run(script) == (0, "left torch", "")


def test_during_a_dump_the_compiler_is_hidden_from_the_pulse_alone(fake_ranks):
    script = """
inside, looked = threading.Event(), threading.Event()
def dump():
    print("pulse", "_inductor" in torch._lazy_modules)
    inside.set()
    looked.wait()
    return b""
torch._C._distributed_c10d._dump_fr_trace = dump
print("ready", flush=True)
inside.wait()
print("job", "_inductor" in torch._lazy_modules)
looked.set()
"""
    rank = fake_ranks.start(script)
    assert rank.stdout.readline() == "ready\n"
    [files] = eventually(lambda: list_pulses(fake_ranks.folder))
    files.ask_for_dump()
    assert rank.communicate(timeout=60) == ("pulse False\njob True\n", "")
