"""Find the ranks that wait for an `isend` or an `irecv` on Gloo.

Those leave no entry in the dump. Their `wait` is a method in C++, so it has no frame either, and
the rank seems to be stuck in a line of its own. Only the text of that line tells the difference.
Every other common `wait`, such as an Event's or a Popen's, has a frame.
"""

import linecache
import re
from collections.abc import Mapping

from triage.diagnosis.state import frames
from triage.model.facts.dump import Frame
from triage.model.facts.stack import MAX_FRAMES, RankStack
from triage.util.sandbox import run_each

_CALLS_WAIT = re.compile(r"[^#]*(?<!\bos)\.wait\(")
_TIME_LIMIT_S = 1  # The source may be on the very file server that the job is stuck on.


def add_missing_frames(stacks: Mapping[int, RankStack]) -> None:
    """Add the frame of `wait` to each stack that is in it. The stacks are given by pid."""
    in_own_code = {
        pid: main[0]
        for pid, stack in stacks.items()
        if (main := stack.threads[0]) and main[0] in frames.own_frames(main)
    }
    for (pid, _), answer in run_each(_calls_wait, list(in_own_code.items()), _TIME_LIMIT_S):
        if answer == b"yes":
            threads = stacks[pid].threads
            threads[0] = (frames.WORK_WAIT, *threads[0])[:MAX_FRAMES]


def _calls_wait(place: tuple[int, Frame]) -> bytes:
    pid, frame = place
    start = "root" if frame.file.startswith("/") else "cwd"  # The rank may be in a container.
    line = linecache.getline(f"/proc/{pid}/{start}/{frame.file}", frame.line)
    return b"yes" if _CALLS_WAIT.match(line) else b"no"
