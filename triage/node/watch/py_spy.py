"""Read the Python stacks of running processes with py-spy.

It never pauses a process, since that hangs on one that waits for a dead file server. It never reads
local variables, which may hold secrets. It runs with the rights of its caller, who must be the
job's user.
"""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from functools import cache
from importlib.metadata import files
from pathlib import Path
from typing import NamedTuple

import psutil
from pydantic import BaseModel, TypeAdapter, ValidationError

from triage.model.facts.dump import Frame, Stack
from triage.model.facts.stack import MAX_FRAMES, MAX_STACKS, is_the_pulse
from triage.node.watch.yama import yama_scope
from triage.util.errors import TriageError
from triage.util.text import printable

TIME_LIMIT_S = 5
_AT_ONCE = 16
_TRIES = 3  # Without a pause, the stack of a busy process can change under the reader.
_CAP_SYS_PTRACE = 1 << 19


class Stacks(NamedTuple):
    """What py-spy saw of one process."""

    threads: list[Stack]  # The main thread's comes first.
    gil_is_held: bool


class Forbidden(TriageError):
    """The system does not let us read the process."""


class _MayWorkNextTime(TriageError):
    pass


class _Frame(BaseModel):
    name: str
    filename: str
    line: int


class _Thread(BaseModel):
    thread_name: str | None
    owns_gil: bool
    frames: list[_Frame]


_THREADS = TypeAdapter(list[_Thread])


def read_stacks(pids: Sequence[int]) -> dict[int, Stacks | TriageError]:
    """Return each process's stacks, or the reason why there are none."""
    answers: dict[int, Stacks | TriageError] = {}
    if _is_a_user_who_could_read_anyone():
        refusal = Forbidden("it is another user's process")
        answers = dict.fromkeys(filter(_is_another_users, pids), refusal)
        pids = [pid for pid in pids if pid not in answers]
    for _ in range(_TRIES):
        for start in range(0, len(pids), _AT_ONCE):
            answers |= _read_at_once(pids[start : start + _AT_ONCE])
        pids = [pid for pid in pids if isinstance(answers[pid], _MayWorkNextTime)]
    return answers


def _is_a_user_who_could_read_anyone() -> bool:
    """The agent lends a watcher CAP_SYS_PTRACE, and the kernel then no longer tells users apart."""
    status = Path("/proc/self/status").read_text(errors="replace")
    ambient = re.search(r"^CapAmb:\s*(\w+)", status, re.MULTILINE)
    return os.geteuid() != 0 and bool(ambient and int(ambient[1], 16) & _CAP_SYS_PTRACE)


def _is_another_users(pid: int) -> bool:
    """A rank's child may be, as after `sudo`. So may a rank that has run a setuid program."""
    try:
        return set(psutil.Process(pid).uids()) != {os.geteuid()}
    except psutil.Error:
        return False  # It has ended, which py-spy will say.


def _read_at_once(pids: Sequence[int]) -> dict[int, Stacks | TriageError]:
    deadline = time.monotonic() + TIME_LIMIT_S
    try:
        readers = {pid: _start(pid) for pid in pids}
    except OSError as error:
        return dict.fromkeys(pids, TriageError(f"py-spy cannot be run: {error.strerror}"))
    return {pid: _answer_of(reader, deadline) for pid, reader in readers.items()}


@cache
def program() -> str:
    """Find the py-spy that was installed with us. A job's PATH may not lead to it."""
    installed = (str(file.locate()) for file in files("py-spy") or [] if file.name == "py-spy")
    return next(installed, "py-spy")


def _start(pid: int) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [program(), "dump", "--nonblocking", "--json", "--pid", str(pid)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={},
    )


def _answer_of(reader: "subprocess.Popen[bytes]", deadline: float) -> Stacks | TriageError:
    try:
        output, errors = reader.communicate(timeout=max(deadline - time.monotonic(), 0.1))
    except subprocess.TimeoutExpired:
        reader.kill()  # It is not waited for, since it may be stuck on the same file server.
        return TriageError(f"py-spy took over the limit of {TIME_LIMIT_S} s")
    if reader.returncode != 0:
        return _failure(errors.decode(errors="replace"))
    try:
        threads = _THREADS.validate_json(output)
    except ValidationError:
        return _MayWorkNextTime("py-spy's answer cannot be read")
    return _stacks(threads)


def _failure(message: str) -> TriageError:
    if "permission denied" in message.lower() or "not permitted" in message:
        return Forbidden(f"the system forbids reading its stack. {_how_to_allow()}")
    first_line = printable(message.partition("\n")[0].removeprefix("Error: "), 200)
    is_no_python = "python version" in message.lower()
    return (TriageError if is_no_python else _MayWorkNextTime)(f"py-spy says: {first_line}")


def _how_to_allow() -> str:
    scope = yama_scope()
    if scope == 3:
        return "kernel.yama.ptrace_scope is 3, which only a reboot can lower"
    if scope:
        return (
            f"kernel.yama.ptrace_scope is {scope}: use sudo, or ask an admin for "
            "`sysctl kernel.yama.ptrace_scope=0`"
        )
    return "Be its user or root. In a container, add the capability SYS_PTRACE"


def _stacks(threads: list[_Thread]) -> Stacks | TriageError:
    gil_is_held = any(thread.owns_gil for thread in threads)
    # py-spy lists the newest thread first, and names threads only if `threading` is loaded.
    oldest_first = threads[::-1]
    main_first = sorted(oldest_first, key=lambda thread: thread.thread_name != "MainThread")
    stacks = [_stack(thread) for thread in main_first]
    if not stacks:
        return _MayWorkNextTime("py-spy found no thread")
    main, *others = stacks
    others = [stack for stack in others if stack and not is_the_pulse(stack)]
    return Stacks([main, *others][:MAX_STACKS], gil_is_held)


def _stack(thread: _Thread) -> Stack:
    return tuple(
        Frame(printable(frame.name, 200), printable(frame.filename[-300:]), frame.line)
        for frame in thread.frames[:MAX_FRAMES]
    )
