"""Sample processes' main threads many times a second, with `py-spy record`.

As in watch/py_spy.py, no process is paused and no local variable is read. py-spy samples at random
moments, so it cannot fall into step with the job.
"""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from typing import BinaryIO

from pydantic import BaseModel

from triage.model.facts.dump import Frame, Stack
from triage.model.facts.stack import MAX_FRAMES
from triage.model.rank_samples import MAX_SAMPLES
from triage.node.watch import py_spy
from triage.util.errors import TriageError
from triage.util.text import printable

_MOST_SAMPLES_A_SECOND = 100  # Of one rank.
_NODES_SAMPLES_A_SECOND = 800
_FEWEST_SAMPLES_A_SECOND = 5


class _Frame(BaseModel):
    name: str
    file: str
    line: int


class _Shared(BaseModel):
    frames: list[_Frame]


class _Thread(BaseModel):
    name: str  # Such as `Thread 4121 "MainThread"`.
    samples: list[list[int]]  # Each is indexes into the frames, with the outermost first.


class _Speedscope(BaseModel):
    profiles: list[_Thread]
    shared: _Shared


def record(pids: Sequence[int], seconds: int) -> dict[int, list[Stack] | TriageError]:
    """Return each process's stacks in the order of time, or the reason why there are none."""
    rate = min(_MOST_SAMPLES_A_SECOND, _NODES_SAMPLES_A_SECOND // max(len(pids), 1))
    rate = max(min(rate, MAX_SAMPLES // 2 // seconds), _FEWEST_SAMPLES_A_SECOND)
    with contextlib.ExitStack() as cleanup:
        recorders = {}
        for pid in pids:
            output = cleanup.enter_context(open(os.memfd_create("profile"), "rb"))
            recorder = _start(pid, rate, seconds, output)
            cleanup.callback(recorder.kill)
            recorders[pid] = recorder, output
        time.sleep(seconds)
        for recorder, _ in recorders.values():
            recorder.send_signal(signal.SIGINT)  # It then writes what it has.
        deadline = time.monotonic() + py_spy.TIME_LIMIT_S
        return {pid: _stacks_from(*recorders[pid], deadline) for pid in pids}


def _start(pid: int, rate: int, seconds: int, output: BinaryIO) -> "subprocess.Popen[bytes]":
    how = ["--nonblocking", "--idle", "--full-filenames", "--format=speedscope", f"--rate={rate}"]
    # It ends by itself a little later, in case we are killed.
    where = [f"--pid={pid}", f"--duration={seconds + 1}", f"--output=/dev/fd/{output.fileno()}"]
    return subprocess.Popen(
        [py_spy.program(), "record", *how, *where],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[output.fileno()],
        env={},
    )


def _stacks_from(
    recorder: "subprocess.Popen[bytes]", output: BinaryIO, deadline: float
) -> list[Stack] | TriageError:
    try:
        recorder.wait(max(deadline - time.monotonic(), 0.1))
        profile = _Speedscope.model_validate_json(output.read())
    except subprocess.TimeoutExpired:
        return TriageError(f"py-spy took over the limit of {py_spy.TIME_LIMIT_S} s")
    except ValueError:
        return TriageError("py-spy could record no profile of it")
    # Threads have no names in a program that has not imported `threading`.
    main = [thread for thread in profile.profiles if thread.name.endswith('"MainThread"')]
    if not (threads := main or profile.profiles):
        return TriageError("py-spy found no thread")
    frames = [
        Frame(printable(frame.name, 200), printable(frame.file[-300:]), frame.line)
        for frame in profile.shared.frames
    ]
    samples = threads[0].samples
    samples = samples[:: len(samples) // MAX_SAMPLES + 1]
    return [tuple(frames[index] for index in sample[::-1][:MAX_FRAMES]) for sample in samples]
