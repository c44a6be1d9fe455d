"""Stacks at a timeout, from real py-spy on ranks that are not torch."""

import json
import os
import signal
import time
from dataclasses import asdict

import psutil
import pytest

from slurm_plugin.output_paths import output_script
from tests.support.waiting import eventually
from triage.node.agent.timeout_stacks import stack_files
from triage.node.agent.timeout_stacks.log_follower import LogFollower
from triage.node.agent.timeout_stacks.signs import Dumps
from triage.node.agent.timeout_stacks.stack_files import YOUNGEST_RANK_S, StackFiles
from triage.node.collect.step_notes import FILE_NAME, Output, StepNotes
from triage.readers.stack import read_stack

ALICE = 61001
TIMEOUT = "[rank0]: Watchdog caught collective operation timeout\n"
PEER_LOST = "RuntimeError: [gloo/transport/tcp/pair.cc:9] Connection closed by peer [::1]:9\n"


def saved(folder):
    """Return each of the agent's files as its rank, its reason and its innermost function."""
    stacks = (read_stack(path.read_bytes(), "") for path in folder.rglob("*.agent.stack"))
    return sorted((stack.rank, stack.why, stack.threads[0][0].function) for stack in stacks)


def append(log, text):
    with open(log, "a") as file:
        file.write(text)


def note_log(folder, log, opened_at):
    (folder / "step0").mkdir(exist_ok=True)
    notes = StepNotes(0, 1, [Output(str(log), opened_at, inode=1, start=0)])
    (folder / "step0" / FILE_NAME).write_text(json.dumps(asdict(notes)))


@pytest.fixture
def job(node, monkeypatch):
    monkeypatch.setattr(stack_files, "YOUNGEST_RANK_S", -2)  # A start time is only so exact.
    monkeypatch.setattr(stack_files, "_LEAST_APART_S", 0)
    return node.add_job("1", ALICE, stack_folder=...)


def files_of(job):
    return StackFiles(job.stack_folder, "n1", lambda pid: job.processes.include(pid, ALICE))


def test_the_agent_takes_stacks_as_the_user_even_while_a_log_blocks_its_reader(node):
    script = node.root / "outputs.sh"
    script.write_text("sleep 600\n")
    script.chmod(0o644)
    job = node.add_job("1", ALICE, stack_folder=..., stack_folder_has_steps=True, log_script=script)
    step = job.stack_folder / "step0"
    step.mkdir()
    os.chown(step, ALICE, ALICE)
    hinted = node.add_job("2", ALICE, stack_folder=...)
    pid = node.start_rank(job, 2, variables=[f"TORCH_FR_DUMP_TEMP_FILE={step}/rank_"])
    younger_pid = node.start_rank(hinted, 3)
    node.start()
    [watcher] = node.until(node.watchers)
    eventually(lambda: "sleep" in [child.name() for child in watcher.children(recursive=True)])
    helpers = watcher.children(recursive=True)
    eventually(lambda: time.time() - psutil.Process(younger_pid).create_time() > YOUNGEST_RANK_S)

    (step / "rank_2").touch()
    node.jobs[1] = hinted.model_copy(update={"dump_seen_at": time.time()})

    assert node.until(lambda: saved(step)) == [(2, "running", "load_batch")]
    assert node.until(lambda: saved(hinted.stack_folder)) == [(3, "running", "load_batch")]
    node.jobs[1] = hinted.model_copy(update={"timeout_seen_at": time.time()})
    node.until(lambda: saved(hinted.stack_folder) == [(3, "timeout", "load_batch")])
    assert (step / "rank_2.agent.stack").stat().st_uid == ALICE
    node.jobs = []
    node.until(lambda: all(map(has_ended, helpers)))
    assert not has_ended(psutil.Process(pid))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_no_job_gets_a_watcher_if_it_has_no_ranks_or_the_site_has_switched_stacks_off(node):
    before = set(psutil.Process().children())
    node.add_job("1", ALICE, stack_folder=..., stack_folder_has_steps=True, pulse_folder=...)
    node.start(watch_jobs=True)
    node.supervisor.step()
    node.start_rank(node.jobs[0], 0)
    node.jobs[0] = node.jobs[0].model_copy(update={"timeout_seen_at": 1})
    node.start(stacks_at_timeout=False)
    node.supervisor.step()
    started = set(psutil.Process().children()) - before
    assert [child.pid for child in started] == [keeper.pid for keeper in node.keepers]


def test_an_owners_switch_and_the_capture_modules_file_are_respected(node, job):
    node.start_rank(job, 0, variables=["NCCL_TRIAGE_WATCH=0"])
    node.start_rank(job, 1)
    node.start_rank(job, 2)
    captured = job.stack_folder / "rank_1.stack"
    captured.write_text("the capture module's")
    os.utime(captured, (time.time() + 2,) * 2)

    files_of(job).step("timeout")

    assert saved(job.stack_folder) == [(2, "timeout", "load_batch")]
    assert captured.read_text() == "the capture module's"


def test_a_rank_that_a_restart_has_just_started_is_not_read(node, job, monkeypatch):
    monkeypatch.setattr(stack_files, "YOUNGEST_RANK_S", 600)
    node.start_rank(job, 0)
    files_of(job).step("timeout")
    assert saved(job.stack_folder) == []


def test_the_ranks_of_two_programs_are_not_mixed(node, job):
    node.start_rank(job, 0, variables=["MASTER_PORT=1"])
    node.start_rank(job, 0, variables=["MASTER_PORT=2"])
    files_of(job).step("timeout")
    assert saved(job.stack_folder) == []


def test_a_rank_is_read_once_for_a_timeout_and_a_restarts_ranks_replace_it(node, job):
    first = psutil.Process(node.start_rank(job, 0))
    files = files_of(job)
    files.step("dump")
    path = job.stack_folder / "rank_0.agent.stack"
    taken = json.loads(path.read_text())
    assert taken["why"] == "running"

    files.step("timeout")
    files.step("timeout")
    assert json.loads(path.read_text()) == taken | {"why": "timeout"}

    first.kill()
    eventually(lambda: not first.is_running())
    node.start_rank(job, 1)
    files.step("timeout")
    assert saved(job.stack_folder) == [(1, "timeout", "load_batch")]


@pytest.mark.parametrize(("sign", "kept"), [("dump", []), ("timeout", [0])])
def test_a_stack_is_kept_only_if_the_job_timed_out_and_the_rank_has_stayed(
    node, job, monkeypatch, sign, kept
):
    monkeypatch.setattr(stack_files, "EPISODE_S", 0)
    node.start_rank(job, 0)
    going_on = node.start_rank(job, 1)
    files = files_of(job)
    files.step(sign)
    assert len(saved(job.stack_folder)) == 2

    os.kill(going_on, signal.SIGUSR1)
    assert node.keepers[-1].stdout.readline() == b"went on\n"
    files.step(None)

    assert [rank for rank, *_ in saved(job.stack_folder)] == kept


def test_only_a_dump_that_is_new_is_a_sign(tmp_path):
    step = tmp_path / "step0"
    step.mkdir()
    (step / "rank_0").touch()
    os.utime(step / "rank_0", (1, 1))
    dumps = Dumps(tmp_path)
    (step / "rank_0.agent.stack").touch()
    (step / "rank_0.pipe").touch()
    assert not dumps.has_a_new_one()
    (step / "rank_0").touch()
    assert [dumps.has_a_new_one(), dumps.has_a_new_one()] == [True, False]


def test_only_a_new_and_whole_timeout_line_is_a_sign(tmp_path):
    log = tmp_path / "task.log"
    log.write_text(TIMEOUT)
    note_log(tmp_path, log, opened_at=1)
    follower = LogFollower(tmp_path, None, lambda _: False)

    def look_after(text):
        append(log, text)
        return follower.look()

    pieces = ["", PEER_LOST, TIMEOUT[:30], TIMEOUT[30:], "", "step 1\n" * 400_000 + TIMEOUT]
    assert list(map(look_after, pieces)) == [False, False, False, True, False, True]
    log.write_text(TIMEOUT)
    assert follower.look()


def test_the_batch_scripts_log_is_found_on_any_node_and_a_ranks_variables_run_nothing(node, job):
    script = node.root / "outputs.sh"
    prolog = {"SLURM_JOB_WORK_DIR": str(node.root), "SLURM_JOB_STDOUT": "%x-%j-%b.out"}
    script.write_text(output_script(prolog))
    variables = ["SLURM_JOB_NAME=$(a b)", "SLURM_JOB_ID=1", "SLURM_ARRAY_TASK_ID=x[$(false)]"]
    node.start_rank(job, 0, variables=variables)
    log = node.root / "$(a b)-1-4.out"
    log.touch()
    follower = LogFollower(job.stack_folder, script, lambda pid: job.processes.include(pid, ALICE))
    assert not follower.look()
    append(log, TIMEOUT)
    assert follower.look()
