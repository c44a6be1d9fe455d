"""Which processes are ranks, for each way of starting a job."""

import subprocess
import sys

import pytest

from triage.node.watch.find_ranks import find_ranks, ranks_among
from triage.node.watch.process_facts import ProcessFacts
from triage.node.watch.pulse_files import Pulse


def python(pid, *ancestors, name="python", group=False, torch=True, **variables):
    return ProcessFacts(
        pid=pid,
        ancestors=ancestors,
        name=name,
        is_python=True,
        has_process_group=group,
        has_loaded_torch=torch,
        variables={name: str(value) for name, value in variables.items()},
    )


def found(*processes):
    """Each rank's number by its pid. A guess ends in a question mark."""
    return {r.pid: f"{r.rank}?" if r.is_guess else r.rank for r in ranks_among(processes)}


before_and_after_init = pytest.mark.parametrize("group", [False, True])


@before_and_after_init
def test_torchruns_ranks_are_found_without_their_launcher_workers_or_helpers(group):
    task = {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}
    assert found(
        python(1, name="pt_elastic", **task),
        python(2, 1, group=group, RANK=2, LOCAL_RANK=0, **task),
        python(3, 1, group=group, RANK=3, LOCAL_RANK=1, **task),
        python(4, 2, 1, name="pt_data_worker", RANK=2, LOCAL_RANK=0, **task),
        python(6, torch=False, **task),
        python(5, 3, 1, RANK=3, LOCAL_RANK=1, **task),
    ) == {2: 2, 3: 3}


@before_and_after_init
def test_a_launcher_that_has_a_rank_itself_is_no_rank(group):
    assert found(
        python(1, RANK=1),
        python(2, 1, group=group, RANK=2, LOCAL_RANK=0),
        python(3, 1, group=group, RANK=3, LOCAL_RANK=1),
    ) == {2: 2, 3: 3}


@before_and_after_init
def test_sruns_tasks_are_ranks_and_the_batch_scripts_python_is_not(group):
    assert found(
        python(1, SLURM_PROCID=0),
        python(2, torch=False, SLURM_PROCID=4, SLURM_STEP_ID=0),
        python(3, group=group, SLURM_PROCID=4, SLURM_STEP_ID=0),
        python(4, group=group, SLURM_PROCID=5, SLURM_STEP_ID=0),
    ) == {3: 4, 4: 5}


def test_a_rank_that_sets_its_own_variables_is_found_without_the_helpers_that_inherit_them():
    task = {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}
    assert found(
        python(1, group=True, **task),
        python(2, 1, torch=False, RANK=1, LOCAL_RANK=1, **task),  # The resource tracker.
        python(3, 1, RANK=1, LOCAL_RANK=1, **task),  # The forkserver.
    ) == {1: 1}


def test_mpiruns_number_goes_before_the_one_that_its_daemon_has_from_slurm():
    daemons = {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}
    assert found(python(2, group=True, OMPI_COMM_WORLD_RANK=2, **daemons)) == {2: 2}


@before_and_after_init
def test_lightnings_parent_is_its_nodes_first_rank(group):
    child = {"NODE_RANK": 1, "WORLD_SIZE": 6, "MASTER_PORT": 1234}
    assert found(
        python(1, group=group),
        python(2, 1, group=group, LOCAL_RANK=1, **child),
        python(3, 1, group=group, LOCAL_RANK=2, **child),
    ) == {1: 3, 2: 4, 3: 5}


def test_spawned_ranks_are_numbered_by_age_as_a_guess():
    assert found(
        python(1), python(2, 1, torch=False), python(9, 1, group=True), python(4, 1, group=True)
    ) == {9: "0?", 4: "1?"}


def test_spawned_ranks_under_srun_follow_those_of_the_nodes_before():
    task = {"SLURM_PROCID": 1, "SLURM_STEP_ID": 0}
    assert found(
        python(1, **task), python(2, 1, group=True, **task), python(3, 1, group=True, **task)
    ) == {2: "2?", 3: "3?"}


def test_a_rank_whose_environment_cannot_be_read_gets_the_number_that_is_left():
    stuck = python(3, 1, group=True).model_copy(update={"variables": None})
    peers = [python(pid, 1, group=True, RANK=pid - 2, MASTER_PORT=1) for pid in (2, 4)]
    assert found(*peers, stuck) == {2: 0, 3: "1?", 4: 2}


def test_two_programs_of_one_job_are_two_worlds():
    processes = [python(n, group=True, RANK=n % 2, MASTER_PORT=n // 2) for n in range(4)]
    assert [(rank.world, rank.rank) for rank in ranks_among(processes)] == [
        ("MASTER_PORT=0", 0),
        ("MASTER_PORT=0", 1),
        ("MASTER_PORT=1", 0),
        ("MASTER_PORT=1", 1),
    ]


@pytest.mark.parametrize("value", ["", "-1", "x", "²", "999999", "9" * 20])
def test_a_rank_variable_that_is_no_rank_is_ignored(value):
    assert found(python(1, RANK=value), python(2, group=True, RANK=value)) == {2: "0?"}


def test_real_processes_are_numbered_by_their_pulse_or_else_their_environment(tmp_path):
    def start(comment="", **variables):
        command = [sys.executable, "-S", "-c", f"print(flush=True); input() # {comment}"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = subprocess.Popen(command, env=variables, **pipes)
        process.stdout.readline()
        return process

    plain, by_variable = start(), start(RANK="3", WORLD_SIZE="8")
    ours = start("from slurm_plugin.task_helper import main", RANK="7")
    with_pulse = start(RANK="0", NCCL_TRIAGE_PULSE_DIR=str(tmp_path))
    try:
        with open(f"/proc/{with_pulse.pid}/stat") as stat:
            started_tick = int(stat.read().split()[21])
        same = {"format_version": 1, "world_size": 8, "store": "", "wait": ""}
        same |= {"pid": with_pulse.pid, "thread_id": 1, "at": 1, "groups": {}}
        for name, rank, tick in [("own", 5, started_tick), ("stale", 6, started_tick - 1)]:
            pulse = Pulse(rank=rank, started_tick=tick, **same)
            (tmp_path / f"{name}.pulse").write_text(pulse.model_dump_json())
        ranks = find_ranks([plain.pid, ours.pid, by_variable.pid, with_pulse.pid, 1 << 30])
        assert [(rank.pid, rank.rank, rank.world_size) for rank in ranks] == [
            (by_variable.pid, 3, 8),
            (with_pulse.pid, 5, 8),
        ]
        assert ranks[1].pulse_files.read().rank == 5
    finally:
        for process in (plain, ours, by_variable, with_pulse):
            process.communicate(b"\n")
