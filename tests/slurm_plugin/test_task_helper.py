"""The helper beside a task, without Slurm. tests/slurm/test_launchers.py has the hooks run it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import asdict

import pytest

from slurm_plugin.task_helper import follows_many_short_steps, labelled_output, notes, processes
from slurm_plugin.task_helper.watcher import Watcher
from tests.support.waiting import eventually
from triage.node.collect import step_notes
from triage.node.collect.task_output import read_notes
from triage.node.old_torch import has_old_torch


def install(prefix, version):
    """Make a Python with that torch, and return its folder for PATH."""
    packages = prefix / "lib/python3.11/site-packages"
    for name in (f"torch-{version}", "torch_scatter-2.1.2", "torchvision-0.1.0"):
        (packages / f"{name}.dist-info").mkdir(parents=True)
    (prefix / "bin").mkdir()
    shutil.copy("/bin/false", prefix / "bin/python3")
    return f"{prefix}/bin"


@pytest.mark.parametrize(
    ("version", "is_old"),
    [("1.13.1", True), ("2.7.1+cu126", True), ("2.8.0a0+5228986", False), ("2.10.0", False)],
)
def test_the_first_python_on_the_path_decides(tmp_path, version, is_old):
    path = f"/nowhere:{install(tmp_path / 'a', version)}:{install(tmp_path / 'b', '2.3.0')}"
    assert has_old_torch({"PATH": path}, sees_its_files=True) is is_old


def test_a_newer_torch_anywhere_in_sight_or_none_at_all_is_not_old(tmp_path):
    old = {"PATH": install(tmp_path / "conda", "2.4.0"), "HOME": str(tmp_path)}
    install(tmp_path / ".local", "2.9.0")
    assert not has_old_torch(old, sees_its_files=True)
    (tmp_path / "conda/pyvenv.cfg").touch()  # A virtual environment ignores ~/.local.
    assert has_old_torch(old, sees_its_files=True)
    assert not has_old_torch({"PATH": "/nowhere"}, sees_its_files=True)


def test_in_a_container_only_the_images_variable_counts(tmp_path):
    on_the_node = {"PATH": install(tmp_path, "2.4.0")}
    assert not has_old_torch(on_the_node, sees_its_files=False)
    assert has_old_torch({"PYTORCH_VERSION": "2.5.0a0+872d972"}, sees_its_files=False)


@pytest.mark.parametrize(
    ("command", "globs"),
    [
        ("srun -o r%t.log train", []),
        ("srun -l -o all-%j.log train", []),
        ("srun -l -o r[%4j]-%t.log train", ["/w/r[[]0007]-[0-9]*.log"]),
        ("srun --label --output=/l/%J-%N -e%%%n train", ["/l/7.[0-9]*-*", "/w/%[0-9]*"]),
    ],
)
def test_only_labelled_files_of_tasks_or_nodes_are_found_by_their_pattern(command, globs):
    assert labelled_output.globs(command.split(), {"SLURM_JOB_ID": "7"}, "/w") == globs


def test_a_tasks_logs_are_noted_and_its_data_and_a_strangers_logs_are_not(tmp_path):
    (tmp_path / "step0").mkdir()
    (tmp_path / "task.log").write_text("an earlier job\n")
    wait = (
        "import os, sys, time\nopen(sys.argv[1], 'w')\nwhile os.path.exists('go'): time.sleep(.02)"
    )
    task = """exec >>task.log
        "$0" -c "$1" up1 >data.txt 2>prepare.log &
        TORCHELASTIC_RUN_ID=x RANK=5 WORLD_SIZE=8 "$0" -c "$1" up2 >worker.log &
        wait"""

    def end_the_task_once_it_is_seen():
        try:
            eventually(lambda: any(len(each.outputs) >= 3 for each in read_notes(tmp_path)))
        finally:
            (tmp_path / "go").unlink()

    # The outer shell stands in for slurmstepd. The stranger is no descendant of it.
    step = 'SLURM_PROCID=3 sh -c "$0" "$1" "$2" & echo $!; wait'
    (tmp_path / "go").touch()
    quiet = {"cwd": tmp_path, "env": {"PATH": os.defpath}, "stderr": subprocess.DEVNULL}
    with (
        open(tmp_path / "stranger.log", "w") as log,
        subprocess.Popen([sys.executable, "-c", wait, "up3"], **quiet | {"stderr": log}),
        subprocess.Popen(
            ["sh", "-c", step, task, sys.executable, wait], stdout=subprocess.PIPE, **quiet
        ) as slurmstepd,
    ):
        ending = threading.Thread(target=end_the_task_once_it_is_seen)
        ending.start()
        eventually(lambda: len(list(tmp_path.glob("up?"))) == 3)
        Watcher(str(tmp_path / "step0"), int(slurmstepd.stdout.readline())).run()
        ending.join()
    [notes] = read_notes(tmp_path)
    assert {os.path.basename(o.path): (o.start, o.task, o.rank) for o in notes.outputs} == {
        "task.log": (15, 3, None),
        "prepare.log": (0, 3, None),
        "worker.log": (0, 3, 5),
    }


@pytest.mark.parametrize(
    ("earlier_steps", "age_s", "stays_away"),
    [
        (range(19), 0, False),
        (range(20), 0, True),
        (range(0, 80, 4), 0, True),
        (range(80), 700, False),
    ],
)
def test_no_helper_stays_beside_one_of_many_short_steps(tmp_path, earlier_steps, age_s, stays_away):
    for step in earlier_steps:
        (tmp_path / f"step{step}").mkdir()
        os.utime(tmp_path / f"step{step}", (time.time() - age_s,) * 2)
    assert follows_many_short_steps(f"{tmp_path}/step80") is stays_away
    assert not follows_many_short_steps(f"{tmp_path}/step-batch")


def test_the_helper_writes_every_field_that_the_collector_reads(tmp_path):
    written = notes.StepNotes(node_index=1, node_count=2)
    written.outputs.append(notes.Output("/out", 5.0, inode=7, start=0))
    written.save(str(tmp_path), unless="")
    expected = step_notes.StepNotes(1, 2, [step_notes.Output("/out", 5.0, 7, 0)])
    assert json.loads((tmp_path / step_notes.FILE_NAME).read_text()) == asdict(expected)


@pytest.mark.parametrize("task", ["2", None])
def test_a_task_that_is_still_starting_is_not_taken_for_one_with_no_variables(task):
    def environment_at_first_sight(pid):
        while True:
            with contextlib.suppress(BlockingIOError):
                return processes.environment_of(pid)

    env = {"SLURM_PROCID": task} if task else {}
    for _ in range(1000):  # Popen returns before the exec is over, and some reads fall within it.
        with subprocess.Popen(["/bin/sleep", "99"], env=env) as process:
            seen = environment_at_first_sight(process.pid)
            process.kill()
        assert seen.get("SLURM_PROCID") == task
