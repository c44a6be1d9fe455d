"""What `run` adds to the step time of a DDP job that keeps two cores busy.

A shared machine's speed drifts by far more than 1% between one run and the next. So three copies
of the job take turns of about a second: one is watched, and two are not. Between its turns a copy
is stopped, with its watcher. The two plain copies differ only by noise, which is thereby measured.

Timers run on while a copy is stopped, so periodic work is counted too often rather than too seldom.
`BENCH_LAUNCHES` sets how many times the copies are started afresh.
"""

import contextlib
import itertools
import math
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from benchmarks.live.processes import process_groups, signal_groups, started, torchrun, watched
from benchmarks.measure import Row

COPIES = ("plain", "watched", "plain again")
TURNS_PER_LAUNCH = 18  # three times through the six orders of the copies
LIMIT_S = 180
AT_MOST = 1.01


def step_time(root: Path) -> Iterator[Row]:
    # One start of a program can be steadily faster than another, so there are several.
    launches = int(os.environ.get("BENCH_LAUNCHES", 4))
    turns = [turn for launch in range(launches) for turn in _launch(root / str(launch))]
    costs = [turn["watched"] / math.sqrt(turn["plain"] * turn["plain again"]) for turn in turns]
    noise = [turn["plain again"] / turn["plain"] for turn in turns]
    yield Row(
        f"step time under `run`, in {len(turns)} turns",
        _percent_more(costs),
        f"the plain job against itself: {_percent_more(noise)}",
        f"at most {AT_MOST - 1:.0%} more",
        median(costs) <= AT_MOST,
    )


def _launch(root: Path) -> list[dict[str, float]]:
    """The seconds that each copy took, for each turn."""
    with contextlib.ExitStack() as stack:
        take_turn = {copy: stack.enter_context(_stopped_copy(root, copy)) for copy in COPIES}
        orders = itertools.cycle(itertools.permutations(COPIES))
        return [
            {copy: take_turn[copy]() for copy in order}
            for order in itertools.islice(orders, TURNS_PER_LAUNCH)
        ]


@contextlib.contextmanager
def _stopped_copy(root: Path, copy: str) -> Iterator[Callable[[], float]]:
    """Start a copy and warm it up. Give a function that runs it for a turn, and times that."""
    folder = root / copy
    folder.mkdir(parents=True)
    address = str(folder / "timer")
    command = torchrun(2, "-m", "benchmarks.live.jobs.steady", address)
    if copy == "watched":
        command = watched(command, folder / "out")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(LIMIT_S)
        listener.bind(address)
        listener.listen()
        with started(command, folder) as job, listener.accept()[0] as reports:
            reports.settimeout(LIMIT_S)
            groups = process_groups(job)

            def take_turn() -> float:
                start = time.perf_counter()
                signal_groups(groups, signal.SIGCONT)
                assert reports.recv(1), (folder / "job.log").read_text()
                signal_groups(groups, signal.SIGSTOP)
                return time.perf_counter() - start

            take_turn()
            yield take_turn


def _percent_more(ratios: list[float]) -> str:
    """The median, and the range in which a sign test puts it with 95% confidence."""
    ordered = sorted(ratios)
    outside = int((len(ordered) - 1.96 * math.sqrt(len(ordered))) / 2)
    low, high = ordered[outside - 1], ordered[-outside]
    return f"{median(ordered) - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"
