"""The process that the TaskProlog and the SPANK plugin start beside a task, as the job's user.

It does the two things that may touch a file server, so that the hook itself never has to. It tells
the hook whether the task's torch is old. Beside a step's first task on a node, it then stays to see
which files the step writes its output to.

Installed hooks name this module and pass `main` its arguments by position, so neither may change.
Every task waits for its answer, so the package imports only the standard library.
"""

import os
import signal
import sys
import time

from triage.node.old_torch import has_old_torch

# A process that a dead file server holds for this long is ended by SIGALRM.
STUCK_AFTER_S = 30
MANY_STEPS = 20
_MANY_STEPS_WITHIN_S = 600
_STEPS_LOOKED_BACK = 500


def main(step_folder: str, task_pid: str, place: str) -> None:
    """Print `old` or `unknown`, and watch the step. `place` is `host` or `container`."""
    signal.alarm(STUCK_AFTER_S)
    os.closerange(3, 1 << 12)  # A launcher may wait until all have closed what it gave the task.
    os.chdir("/")
    is_first_task = os.environ.get("SLURM_LOCALID", "0") == "0"
    watcher = None
    try:
        is_wanted = os.environ.get("NCCL_TRIAGE_FIND_OUTPUT") != "0"
        if is_first_task and is_wanted and not follows_many_short_steps(step_folder):
            from slurm_plugin.task_helper.watcher import Watcher

            # The first look comes before the task starts, while srun's files are still unwritten.
            watcher = Watcher(step_folder, int(task_pid))
    except OSError:
        pass  # The task has ended, or the disk is full.
    _answer("old" if has_old_torch(os.environ, sees_its_files=place == "host") else "unknown")
    if watcher:
        watcher.run()


def follows_many_short_steps(step_folder: str) -> bool:
    """Return whether the job starts step after step on this node, as a task farm does.

    Under proctrack/cgroup, slurmstepd sleeps for a second if it finds that a helper has outlived
    its task, however briefly. That is nothing to a training, but would slow such a job down.
    """
    start, _, step_id = step_folder.rpartition("step")
    if not step_id.isdecimal():
        return False
    recent = 0
    for earlier in range(max(int(step_id) - _STEPS_LOOKED_BACK, 0), int(step_id)):
        try:
            recent += time.time() - os.stat(f"{start}step{earlier}").st_mtime < _MANY_STEPS_WITHIN_S
        except FileNotFoundError:
            continue  # That step ran on other nodes.
    return recent >= MANY_STEPS


def _answer(word: str) -> None:
    try:
        os.write(sys.stdout.fileno(), f"{word}\n".encode())
    except BrokenPipeError:
        return  # The hook has stopped waiting.
