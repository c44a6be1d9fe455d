"""`nccl-triage inspect` on real processes."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.command import refusal, triage, triage_json
from tests.support.exposing import mounts_that_expose
from tests.support.inspected_job import SCRIPT, Orders, line
from tests.support.waiting import eventually
from triage.node import pulse
from triage.node.watch.pulse_files import list_pulses
from triage.node.watch.yama import yama_scope

NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to be several users")


@contextlib.contextmanager
def running(*command, **options):
    """A process that has printed a line, and lives until its input ends."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as process:
        assert process.stdout.readline()
        yield process


def python(code=""):
    return [sys.executable, "-c", f"{code}\nprint(flush=True)\nopen(0).read()"]


def stands_still(pulses):
    """A worker is stuck a step before its rank is, and a beat shows the last step even later."""
    beats = [files.read() for files in list_pulses(pulses)]
    return all(beat.at - group.moved_at > 2 for beat in beats for group in beat.groups.values())


@pytest.mark.torch
def test_one_real_job_as_it_is_balanced_then_slow_then_stuck_then_stopped(tmp_path):
    pulses, modules = tmp_path / "pulses", tmp_path / "modules"
    for folder in (pulses, modules):
        folder.mkdir()
    for source in pulse.SOURCES:
        shutil.copy(source, modules)
    orders = Orders(tmp_path, "balanced")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=3"]
    with_pulse = {"PYTHONPATH": str(modules), pulse.FOLDER_VARIABLE: str(pulses)}
    job = subprocess.Popen([*torchrun, SCRIPT, orders.path], env=os.environ | with_pulse)
    try:
        orders.wait_until_taken("balanced")
        found = triage_json("inspect", job.pid, "--seconds=3")
        assert (found["cause"], found["straggler_ranks"], found["gaps"]) == ("none", [], [])
        assert [(r["rank"], r["activity"]) for r in found["ranks"]] == [
            (rank, "working") for rank in range(3)
        ]
        pids = [rank["pid"] for rank in found["ranks"]]
        assert [psutil.Process(pid).environ()["RANK"] for pid in pids] == ["0", "1", "2"]

        orders.give("slow")
        orders.wait_until_taken("slow")
        found = triage_json("inspect", pids[2])  # A rank's pid stands for its peers too.
        assert (found["outcome"], found["straggler_ranks"]) == ("slow", [1])
        [straggler] = found["stragglers"]
        assert straggler["profile"][0]["call_site"] == line("slow")
        assert straggler["delay_share"] > 0.3 and straggler["delay_ms_per_collective"] > 0

        orders.give("stuck")
        orders.wait_until_taken("stuck")
        eventually(lambda: stands_still(pulses))
        watchers_dumps = {path.with_suffix(".dump") for path in pulses.glob("*.pulse")}
        for path in watchers_dumps:
            path.write_text("a watcher's")
        page = tmp_path / "page.html"
        found = triage_json("inspect", job.pid, "--seconds=3", "--html", page)
        assert (found["state"], found["cause"]) == ("hanging", "rank_stalled")
        assert found["culprit_ranks"] == [1]
        assert [
            (g["ranks"], g["activity"], g["call_site"], g["worker_call_site"])
            for g in found["groups"]
        ] == [
            ([1], "still", line("loader"), line("stuck")),
            ([0, 2], "waiting", line("backward"), None),
        ]
        assert line("stuck") in found["summary"] and line("stuck") in page.read_text()
        assert any("all_reduce #" in seen["text"] for seen in found["evidence"])  # From a dump.
        assert {path.read_text() for path in watchers_dumps} == {"a watcher's"}
        assert not list(pulses.glob("*.inspect.*"))

        os.kill(pids[0], signal.SIGSTOP)
        try:
            shown = triage("inspect", job.pid, "--seconds=2").stdout
            assert psutil.Process(pids[0]).status() == psutil.STATUS_STOPPED
        finally:
            os.kill(pids[0], signal.SIGCONT)
        assert f"(pid {pids[0]}): stopped" in shown

        orders.end()
        assert job.wait(90) == 0
    finally:
        job.terminate()
        job.wait()


def test_a_python_process_that_is_no_rank_is_shown_without_its_variables():
    with running("sh", "-c", '"$@"; true', "sh", *python("secret = 'hun' + 'ter2'")) as shell:
        found = triage_json("inspect", shell.pid, "--seconds=2")
        [child] = psutil.Process(shell.pid).children()
    assert (found["outcome"], found["culprit_ranks"]) == ("no_ranks", [])
    assert [(g["ranks"], g["pids"], g["activity"]) for g in found["groups"]] == [
        ([], [child.pid], "still")
    ]
    assert "hunter2" not in json.dumps(found)


def test_a_pid_with_nothing_to_show_is_refused():
    with running("sh", "-c", "echo; read line") as shell:
        assert "has no Python process under it" in refusal("inspect", shell.pid)
    assert f"there is no process {shell.pid}" in refusal("inspect", shell.pid)


@pytest.fixture
def as_nobody(tmp_path):
    script = mounts_that_expose(tmp_path / "exposed") + 'exec "$@"'
    return ["unshare", "--mount", "sh", "-ec", script, "sh", *NOBODY]


@needs_root
def test_another_users_job_is_refused_with_how_to_allow_it(as_nobody):
    with running(*python()) as roots:
        command = [*as_nobody, sys.executable, "-m", "triage.cli", "inspect", str(roots.pid)]
        done = subprocess.run(command, capture_output=True, text=True, cwd="/")
    assert (done.returncode, done.stdout) == (2, "")
    assert "which are those of root. Run this as that user, or with sudo" in done.stderr


@needs_root
def test_root_reads_a_users_job_with_no_more_rights_than_the_user_has(as_nobody):
    def as_root(process):
        enter = ["nsenter", f"--target={process.pid}", "--mount", sys.executable, "-m"]
        command = [*enter, "triage.cli", "inspect", str(process.pid), "--seconds=2"]
        return subprocess.run(command, capture_output=True, text=True)

    with running(*as_nobody, *python(), cwd="/") as readable:
        assert f"pid {readable.pid} on " in as_root(readable).stdout
    if yama_scope() == 0:  # Otherwise root lends the right that this would need.
        not_dumpable = "import ctypes; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)"
        with running(*as_nobody, *python(not_dumpable), cwd="/") as only_for_root:
            done = as_root(only_for_root)
        assert done.returncode == 2 and "forbids reading" in done.stderr, done.stderr
        assert "SYS_PTRACE" in done.stderr
