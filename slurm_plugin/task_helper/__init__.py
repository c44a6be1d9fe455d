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

from slurm_plugin.task_helper.old_torch import has_old_torch

# A process that a dead file server holds for this long is ended by SIGALRM.
STUCK_AFTER_S = 30


def main(step_folder: str, task_pid: str, place: str) -> None:
    """Print `old` or `unknown`, and watch the step. `place` is `host` or `container`."""
    signal.alarm(STUCK_AFTER_S)
    os.closerange(3, 1 << 12)  # A launcher may wait until all have closed what it gave the task.
    os.chdir("/")
    is_first_task = os.environ.get("SLURM_LOCALID", "0") == "0"
    watcher = None
    try:
        if is_first_task and os.environ.get("NCCL_TRIAGE_FIND_OUTPUT") != "0":
            from slurm_plugin.task_helper.watcher import Watcher

            # The first look comes before the task starts, while srun's files are still unwritten.
            watcher = Watcher(step_folder, int(task_pid))
    except OSError:
        pass  # The task has ended, or the disk is full.
    _answer("old" if has_old_torch(os.environ, sees_its_files=place == "host") else "unknown")
    if watcher:
        watcher.run()


def _answer(word: str) -> None:
    try:
        os.write(sys.stdout.fileno(), f"{word}\n".encode())
    except BrokenPipeError:
        return  # The hook has stopped waiting.
