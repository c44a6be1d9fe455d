"""Watch one step's processes on this node, and note the files that they write their output to.

Neither Slurm nor torchrun tells anyone those names. torchrun even makes them up, well after its
task has started. But /proc shows what each process has open, and which task and rank it is.
"""

import contextlib
import os
import select
import signal
import stat
import time

from slurm_plugin.task_helper import STUCK_AFTER_S, labelled_output, processes
from slurm_plugin.task_helper.notes import MAX_OUTPUTS, MAX_WORK_DIRS, Output, StepNotes

_STDOUT, _STDERR = 1, 2
# The pauses between looks start short, to see a task before it has written anything.
_FIRST_PAUSE_S = 0.0005
_PAUSE_GROWTH = 1.2
_LONGEST_PAUSE_S = 1
# A job on one node with no GPU cannot use NCCL, and a node may run hundreds of them.
_SMALL_JOB_WATCHED_S = 120
_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "CUDA_VISIBLE_DEVICES")
# `scancel --signal` sends these to all of a step's processes, and the tasks may live on.
_SIGNALS_FOR_TASKS = (signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2)


class Watcher:
    """It takes its first look as it is made."""

    def __init__(self, step_folder: str, task_pid: int) -> None:
        self._folder = step_folder
        self._is_batch_script = os.path.basename(step_folder) == "step-batch"
        self._slurmstepd = processes.parent_of(task_pid)
        self._notes = StepNotes(
            node_index=_number(os.environ.get("SLURM_NODEID")) or 0,
            node_count=_number(os.environ.get("SLURM_NNODES")) or 1,
        )
        self._saved = ""
        self._parents: dict[int, int | None] = {}  # None for another user's process.
        self._members: set[int] = set()
        self._sruns: set[int] = set()
        # By process, the outputs that it was seen to write, each under its path in that process.
        self._written: dict[int, dict[str, Output]] = {}
        self._looked_at = time.time()
        self._find_processes()
        self._tasks = {pid for pid, parent in self._parents.items() if parent == self._slurmstepd}
        self._tasks.discard(os.getpid())
        self._members |= self._tasks
        self._members |= set(filter(self._is_this_jobs_srun, self._parents))
        self._look()

    def run(self) -> None:
        """Look again and again, until the step's tasks on this node have ended."""
        for number in _SIGNALS_FOR_TASKS:
            signal.signal(number, signal.SIG_IGN)
        has_gpus = any(map(os.environ.get, _GPU_VARIABLES))
        is_small = not has_gpus and os.environ.get("SLURM_JOB_NUM_NODES", "1") == "1"
        until = time.monotonic() + (_SMALL_JOB_WATCHED_S if is_small else float("inf"))
        pause_s = _FIRST_PAUSE_S
        while time.monotonic() < until and self._outlives(pause_s):
            signal.alarm(STUCK_AFTER_S)
            self._find_processes()
            self._look()
            signal.alarm(0)  # A suspended job may stand still for any time.
            pause_s = min(pause_s * _PAUSE_GROWTH, _LONGEST_PAUSE_S)

    def _outlives(self, pause_s: float) -> bool:
        """Pause, and return whether a task still runs.

        The pause ends with the last task, since Slurm holds a step while it has any process.
        """
        while self._tasks:
            task = min(self._tasks)
            if not _ends_within(task, pause_s):
                return True
            self._tasks.remove(task)
        return False

    def _find_processes(self) -> None:
        """Add the members' new descendants to them, and forget the processes that have ended."""
        pids = processes.all_pids()
        self._parents = {pid: parent for pid, parent in self._parents.items() if pid in pids}
        for pid in pids - self._parents.keys():
            with contextlib.suppress(OSError):
                self._parents[pid] = processes.parent_of(pid) if processes.is_ours(pid) else None
        self._members &= pids
        self._sruns &= pids
        while children := {
            pid
            for pid, parent in self._parents.items()
            if parent in self._members and pid not in self._members
        }:
            self._members |= children

    def _is_this_jobs_srun(self, pid: int) -> bool:
        """srun writes a whole step's output. The batch script's watcher would see it too late."""
        try:
            if self._parents[pid] is None or processes.program_of(pid) != "srun":
                return False
            job_id = processes.environment_of(pid).get("SLURM_JOB_ID")
        except OSError:
            return False
        return job_id == os.environ.get("SLURM_JOB_ID")

    def _look(self) -> None:
        now = time.time()
        self._written = {pid: own for pid, own in self._written.items() if pid in self._members}
        for pid in sorted(self._members):
            # It has ended, or it is still slurmstepd's copy, which the user may not look into.
            with contextlib.suppress(OSError):
                self._look_at(pid, now)
        written = {id(output) for own in self._written.values() for output in own.values()}
        for output in self._notes.outputs:
            if output.closed_at is None and id(output) not in written:
                output.closed_at = self._looked_at
        self._looked_at = now
        self._saved = self._notes.save(self._folder, unless=self._saved)

    def _look_at(self, pid: int, now: float) -> None:
        program = processes.program_of(pid)
        if program.startswith("slurmstepd"):
            return  # The task has yet to start, and does not have its own variables.
        if program == "srun":
            descriptors = [int(name) for name in os.listdir(f"/proc/{pid}/fd") if name != "0"]
            self._note_labelled_output(pid, now)
        elif program.startswith("python") or pid in self._tasks:
            descriptors = [_STDERR, _STDOUT]
            self._note_work_dir(pid)
        else:
            return  # What other programs write to a file is mostly data.
        for descriptor in descriptors:
            with contextlib.suppress(OSError):
                path = processes.file_behind(pid, descriptor)
                if path and path not in self._written.get(pid, {}):
                    self._note_file(pid, descriptor, path, program == "srun", now)

    def _note_file(self, pid: int, descriptor: int, path: str, is_srun: bool, now: float) -> None:
        link = f"/proc/{pid}/fd/{descriptor}"
        env = {} if is_srun else processes.environment_of(pid)
        is_torchruns_worker = "TORCHELASTIC_RUN_ID" in env
        is_launched = is_srun or is_torchruns_worker or pid in self._tasks
        if descriptor == _STDOUT and not is_launched:
            return  # As in `python prepare.py >data.txt`.
        if not os.lstat(link).st_mode & stat.S_IWUSR:
            return  # The link's own mode says how the file was opened.
        status = os.stat(link)
        if not stat.S_ISREG(status.st_mode):
            return
        start = status.st_size if processes.appends(pid, descriptor) else 0
        output = Output(processes.path_on_host(pid, path, status), now, status.st_ino, start)
        if not self._is_batch_script:
            output.task = _number(env.get("SLURM_PROCID"))
            output.task_count = _number(env.get("SLURM_STEP_NUM_TASKS"))
        if is_torchruns_worker:
            output.rank = _number(env.get("RANK"))
            output.world_size = _number(env.get("WORLD_SIZE"))
        self._written.setdefault(pid, {})[path] = self._add(output)

    def _note_labelled_output(self, pid: int, now: float) -> None:
        if pid in self._sruns:
            return
        env = processes.environment_of(pid)  # This raises until srun's arguments can be read too.
        arguments = processes.arguments_of(pid)
        self._sruns.add(pid)
        for pattern in labelled_output.globs(arguments, env, os.readlink(f"/proc/{pid}/cwd")):
            start = None if labelled_output.appends(arguments, env) else 0
            output = Output(pattern, now, inode=None, start=start)
            self._written.setdefault(pid, {})[pattern] = self._add(output)

    def _note_work_dir(self, pid: int) -> None:
        """A trainer may name its dump path from there."""
        link = f"/proc/{pid}/cwd"
        path = os.readlink(link)
        if path not in self._notes.work_dirs:
            self._notes.work_dirs[path] = processes.path_on_host(pid, path, os.stat(link))
            if len(self._notes.work_dirs) > MAX_WORK_DIRS:
                del self._notes.work_dirs[next(iter(self._notes.work_dirs))]

    def _add(self, new: Output) -> Output:
        """Return the note of this file, which another process may already have open."""
        outputs = self._notes.outputs
        for output in outputs:
            if output.closed_at is None and (output.path, output.inode) == (new.path, new.inode):
                output.add_writer(new)
                return output
        outputs.append(new)
        if len(outputs) > MAX_OUTPUTS:
            del outputs[0]
            self._notes.has_overflowed = True
        return new


def _ends_within(pid: int, wait_s: float) -> bool:
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    except (AttributeError, OSError):  # Linux before 5.3.
        time.sleep(wait_s)
        return not os.path.exists(f"/proc/{pid}")
    try:
        return bool(select.select([handle], [], [], wait_s)[0])
    finally:
        os.close(handle)


def _number(text: str | None) -> int | None:
    return int(text) if text and text.isascii() and text.isdecimal() and len(text) < 7 else None
