"""The capture module, in processes of their own. Most use a few lines in torch's place."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from triage.node import capture

PYTHON = os.environ.get("CAPTURE_PYTHON", sys.executable)  # to try another release
FAKE_TORCH = {
    "torch/__init__.py": """
import time, types
def dump():
    time.sleep(DUMP_TAKES_S)
    return b"dump"
DUMP_TAKES_S = 0
_C = types.SimpleNamespace(_distributed_c10d=types.SimpleNamespace(_dump_fr_trace=dump))
import torch.distributed.distributed_c10d, torch.nn
""",
    "torch/nn.py": "",
    "torch/distributed/distributed_c10d.py": """
def _update_default_pg(group): pass
def init(): _update_default_pg(object())
def get_rank(): return 3
def get_backend(group): return "gloo"
get_backend_config = get_backend
""",
}
START = """
import ctypes, os, signal, sys, time, torch
torch.distributed.distributed_c10d.init()
def stuck(how, *arguments):
    print("ready", flush=True)
    how(*arguments)
"""


def read_until_ready(output):
    lines = []
    while lines[-1:] != ["ready\n"]:
        lines.append(output.readline())
        assert lines[-1], "the job ended before it was ready"
    return "".join(lines)


class Job:
    def __init__(self, root):
        self.root = root
        for name, text in FAKE_TORCH.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        (root / "ours").mkdir()
        (root / "ours/sitecustomize.py").write_bytes(Path(capture.SOURCE).read_bytes())

    def run(self, script, signals=0, apart_s=0.2, send=os.killpg, **env):
        (self.root / "job.py").write_text(script)
        env = {
            "PYTHONPATH": f"{self.root}/ours:{self.root}/theirs",
            "NCCL_TRIAGE_CAPTURE_PREFIX": f"{self.root}/rank_",
            **env,
        }
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [PYTHON, self.root / "job.py"]
        with subprocess.Popen(command, env=env, text=True, process_group=0, **pipes) as job:
            try:
                first = read_until_ready(job.stdout) if signals else ""
                for wait_s in [0.2, apart_s][:signals]:  # the first, well inside its call
                    with pytest.raises(subprocess.TimeoutExpired):
                        job.wait(wait_s)
                    send(job.pid, signal.SIGTERM)  # to the group, as Slurm and torchrun do
                job.wait(60)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(job.pid, signal.SIGKILL)
            return job.returncode, first + job.stdout.read(), job.stderr.read()

    def same_as_without(self, script, signals=0):
        without = self.run(script, signals, PYTHONPATH=f"{self.root}/theirs")
        assert self.run(script, signals) == without
        return without

    def saved(self):
        return sorted(path.name for path in self.root.glob("rank_*"))

    def where(self):
        stack = json.loads((self.root / "rank_3.stack").read_text())
        return stack["rank"], stack["why"], stack["threads"][0][0][0]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


LOCKED = "lock = ctypes.create_string_buffer(64); ctypes.CDLL(None).pthread_mutex_lock(lock)\n"


@pytest.mark.parametrize(
    ("script", "saved"),
    [
        (f"{LOCKED}stuck(ctypes.CDLL(None).pthread_mutex_lock, lock)", ["rank_3", "rank_3.stack"]),
        (f"{LOCKED}stuck(ctypes.PyDLL(None).pthread_mutex_lock, lock)", ["rank_3.stack"]),
        ("torch.DUMP_TAKES_S = 600; stuck(time.sleep, 600)", ["rank_3.stack"]),
    ],
    ids=["in C", "with the GIL", "a dump that never ends"],
)
def test_a_blocked_rank_yields_its_stack_and_still_dies_of_sigterm(job, script, saved):
    assert job.same_as_without(START + script, signals=1) == (-signal.SIGTERM, "ready\n", "")
    assert set(job.saved()) >= set(saved) and job.where() == (3, "terminated", "stuck")


SLOW_HANDLER = """
def save_checkpoint(*_): time.sleep(2.5); os._exit(7)
signal.signal(15, save_checkpoint)
"""


@pytest.mark.parametrize("apart_s", [0.005, 0.2])
@pytest.mark.parametrize(
    ("handler", "code"), [("", -signal.SIGTERM), (SLOW_HANDLER, 7)], ids=["", "own"]
)
def test_a_second_sigterm_from_the_launcher_spoils_neither_dump_nor_stack(
    job, handler, code, apart_s
):
    script = f"{START}{handler}torch.DUMP_TAKES_S = 1.5; stuck(time.sleep, 600)"
    assert job.run(script, 2, apart_s)[0] == code
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "terminated", "stuck"))


def test_a_rank_in_a_wait_that_only_a_fatal_signal_ends_yields_its_stack_and_dies(job):
    script = """
libc, stack, CLONE_VFORK = ctypes.CDLL(None), ctypes.create_string_buffer(1 << 16), 0x4000
stuck(libc.clone, libc.sleep, ctypes.byref(stack, 1 << 15), CLONE_VFORK, 600)  # waits as NFS does
"""
    assert job.run(START + script, 1, send=os.kill)[0] == -signal.SIGTERM
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "terminated", "stuck"))


@pytest.mark.parametrize(
    "start",
    [
        "threading.Thread(target=time.sleep, args=(600,)).start(); wait_s = 600",
        "libc = ctypes.CDLL(None); wait_s = .01\n"
        "libc.pthread_create(ctypes.create_string_buffer(8), None, libc.pause, None)",
    ],
    ids=["Python's", "C's"],
)
def test_a_signal_that_lands_on_another_thread_still_gives_the_main_threads_stack(job, start):
    script = f"""
import threading
{start}
other = max(map(int, os.listdir("/proc/self/task")))
def waits():
    ctypes.CDLL(None).tgkill(os.getpid(), other, 15)
    while True: time.sleep(wait_s)
waits()
"""
    assert job.same_as_without(START + script)[0] == -signal.SIGTERM
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "terminated", "waits"))


def test_among_many_threads_the_main_one_comes_first_with_its_name_unescaped(job):
    script = """
import threading
for _ in range(110): threading.Thread(target=time.sleep, args=(600,)).start()
def données_数(): print("ready", flush=True); time.sleep(600)
données_数()
"""
    job.run(START + script, 1)
    assert job.where() == (3, "terminated", "données_数")
    assert len(json.loads((job.root / "rank_3.stack").read_text())["threads"]) == 32


def test_signals_do_not_crash_a_rank_whose_other_threads_are_running(job):
    script = """
import subprocess, threading
def deep(n): return n and sum(deep(n - 1) for _ in [0])
def churn():
    while True: deep(200)
signal.signal(15, lambda *_: None)
threading.Thread(target=churn, daemon=True).start()
subprocess.run("for i in $(seq 150); do kill $PPID; sleep .02; done", shell=True)
"""
    assert job.run(START + script) == (0, "", "")


def test_a_handler_is_obeyed_from_the_moment_it_is_set_until_the_moment_it_is_not(job):
    script = """
def once(*_): signal.signal(15, signal.SIG_DFL); seen.append(1)
seen = []
for _ in range(200): signal.signal(15, once); os.kill(os.getpid(), 15); time.sleep(.003)
print(len(seen)); stuck(time.sleep, 600)
"""
    assert job.same_as_without(START + script, 1) == (-signal.SIGTERM, "200\nready\n", "")


@pytest.mark.parametrize(("ending", "code"), [("sys.exit(0)", 0), ("1 / 0", 1)])
def test_a_handler_that_ends_the_job_at_once_leaves_the_dump_and_the_stuck_line(job, ending, code):
    script = f"signal.signal(15, lambda *_: {ending}); stuck(time.sleep, 600)"
    assert job.same_as_without(START + script, 1)[0] == code
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "terminated", "stuck"))


@pytest.mark.parametrize(
    "lingering",
    [
        "import threading; threading.Thread(target=time.sleep, args=(600,)).start()",
        "torch.DUMP_TAKES_S = 1.5",
    ],
)
def test_a_rank_that_is_terminated_after_it_has_raised_is_shown_where_it_raised(job, lingering):
    job.run(f"{START}{lingering}; stuck(int, 'x')", 1)
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "raised", "stuck"))


def test_what_was_saved_at_a_signal_gives_way_once_the_job_has_lived_on(job):
    ours = job.root / "ours/sitecustomize.py"
    ours.write_text(ours.read_text().replace("_ECHO_S = 10", "_ECHO_S = .5"))
    script = f"""
signal.signal(15, lambda *_: None); os.kill(os.getpid(), 15)
while not os.path.exists("{job.root}/rank_3"): time.sleep(.01)
torch._C._distributed_c10d._dump_fr_trace = lambda: b"later"
time.sleep(1); stuck(int, "x")
"""
    job.run(START + script)
    assert ((job.root / "rank_3").read_text(), job.where()) == ("later", (3, "raised", "stuck"))


REGISTER = "import faulthandler; faulthandler.register(15, all_threads=False, chain=True)\n"
HANDLER = (
    "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: print('mine') or sys.exit(7))\n"
)


@pytest.mark.parametrize("script", [HANDLER + REGISTER + START, START + REGISTER])
def test_a_job_that_has_faulthandler_take_sigterm_keeps_its_traceback(job, script):
    assert "in stuck" in job.same_as_without(script + "stuck(time.sleep, 600)", 1)[2]


def test_a_terminated_rank_runs_no_further_so_it_never_sees_its_workers_die(job):
    script = """
import subprocess
# The workers die once the hold has begun. One that dies sooner is a documented miss.
worker = "trap '/bin/sleep .3; exit 1' TERM; /bin/sleep 600 & wait"
workers = [subprocess.Popen(["/bin/sh", "-c", worker]) for _ in range(8)]
signal.signal(signal.SIGCHLD, lambda *_: 1 / 0)  # a DataLoader's raises too
torch.DUMP_TAKES_S = 1
try: stuck(time.sleep, 600)
finally: print("ran on", flush=True)
"""
    assert job.same_as_without(START + script, signals=1) == (-signal.SIGTERM, "ready\n", "")
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "terminated", "stuck"))


@pytest.mark.parametrize("other", ["SIGCHLD", "SIGALRM"])
@pytest.mark.parametrize("call", ["time.monotonic", "os.write"])  # the hold begins with these
def test_a_handler_that_raises_just_as_the_hold_begins_costs_no_evidence(job, call, other):
    script = f"""
real = {call}
def interrupted(*arguments):
    {call} = real
    signal.raise_signal(signal.{other})
    return real(*arguments)
signal.signal(signal.{other}, lambda *_: 1 / 0)
{call} = interrupted
torch.DUMP_TAKES_S = 1
stuck(time.sleep, 600)
"""
    assert job.run(START + script, signals=1) == (-signal.SIGTERM, "ready\n", "")
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "terminated", "stuck"))


def test_a_job_that_sets_a_handler_for_a_while_finds_the_default_and_can_put_it_back(job):
    script = """
before = signal.signal(15, print); signal.signal(15, before)
print(before is signal.SIG_DFL); stuck(time.sleep, 600)
"""
    assert job.same_as_without(START + script, signals=1) == (-signal.SIGTERM, "True\nready\n", "")
    assert job.saved() == ["rank_3", "rank_3.stack"]


@pytest.mark.parametrize(
    "script",
    [
        HANDLER + START,
        START + HANDLER,
        f"{HANDLER}{START}signal.signal(15, signal.getsignal(15))\n",
    ],
)
def test_the_jobs_own_handler_runs_once_and_at_once(job, script):
    script += "import atexit; atexit.register(time.sleep, .5); stuck(os.read, 0, 1)"
    assert job.same_as_without(script, signals=1) == (7, "ready\nmine\n", "")
    assert job.where() == (3, "terminated", "stuck")


def test_an_exception_leaves_the_output_and_the_jobs_own_hook_as_they_were(job):
    script = "sys.excepthook = lambda *e: print(e[0], file=sys.stderr); stuck(int, 'x')"
    assert job.same_as_without(START + script) == (1, "ready\n", "<class 'ValueError'>\n")
    assert (job.saved(), job.where()) == (["rank_3", "rank_3.stack"], (3, "raised", "stuck"))


def test_a_dump_that_torch_wrote_is_kept_and_the_stack_is_saved_before_any_sigkill(job):
    script = f"""
time.sleep(.05); open("{job.root}/rank_3", "w").write("torch's")
while not os.path.exists("{job.root}/rank_3.stack"): pass
os.system("cp {job.root}/rank_3.stack {job.root}/early"); raise KeyError
"""
    job.run(START + script)
    assert (job.root / "rank_3").read_text() == "torch's"
    assert json.loads((job.root / "early").read_text())["why"] == "timeout"


def test_a_healthy_job_sees_no_difference_and_its_workers_end_as_they_did(job):
    (job.root / "theirs").mkdir()
    (job.root / "theirs/sitecustomize.py").write_text("print('site')")
    script = """
import multiprocessing, sitecustomize, threading
worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
worker.start(); worker.terminate(); worker.join(); time.sleep(.3)
print(worker.exitcode, signal.getsignal(15), threading.enumerate()[1:], sys.path, sitecustomize)
try: os.wait()
except ChildProcessError: print("no children")
"""
    code, output, _ = job.same_as_without(START + script)
    assert code == 0 and output.startswith("site\n-15") and job.saved() == []


@pytest.mark.parametrize("limit", [128, 1024])
def test_a_job_that_closes_every_descriptor_has_its_next_files_to_itself(job, limit):
    before = f"import resource; resource.setrlimit(resource.RLIMIT_NOFILE, ({limit}, {limit}))"
    script = f"""
for n in range(8): open(f"{job.root}/data{{n}}", "w").write("mine")
os.closerange(3, {limit})
files = [open(f"{job.root}/data{{n}}", "r+") for n in range(8)]
signal.signal(15, signal.SIG_DFL); time.sleep(1)
print({{file.read() for file in files}}); stuck(time.sleep, 600)
"""
    assert job.same_as_without(before + START + script, 1) == (-15, "{'mine'}\nready\n", "")


def test_it_imports_nothing_into_other_programs_and_a_user_can_switch_it_off(job):
    job.same_as_without("import sys; print(sorted(set(sys.modules) - {'sitecustomize'}))")
    job.run(START + "raise KeyError", NCCL_TRIAGE_CAPTURE="0")
    assert job.saved() == []


@pytest.mark.torch
def test_with_real_torch_the_dump_names_the_frames_and_loads_no_compiler(job):
    shutil.rmtree(job.root / "torch")
    script = """
import atexit, sys
atexit.register(lambda: print("torch._dynamo" in sys.modules))
import torch, torch.distributed as dist
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
def my_step(): dist.all_reduce(torch.ones(1))
my_step(); raise KeyError
"""
    assert job.run(script, GLOO_SOCKET_IFNAME="lo", TORCH_FR_BUFFER_SIZE="9")[:2] == (1, "False\n")
    assert b"my_step" in (job.root / "rank_0").read_bytes()
