"""Wall time and memory of a command, with all of its processes."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import NamedTuple

TRIAGE = [Path(sys.executable).with_name("nccl-triage")]
_UNPICKLE = """
import gc, pathlib, pickle, sys, time
if sys.argv[2] == "off":
    gc.disable()
dumps = [path.read_bytes() for path in pathlib.Path(sys.argv[1]).iterdir()]
start = time.perf_counter()
for data in dumps:
    pickle.loads(data)
print(time.perf_counter() - start)
"""


class Row(NamedTuple):
    """One line of the table. The target applies to the ratio, if there is one."""

    work: str
    figure: str
    ratio: str
    target: str
    met: bool


class Run(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def time_row(work: str, seconds: float, baseline: str, baseline_s: float, at_most: float) -> Row:
    ratio = seconds / baseline_s
    compared = f"{ratio:.3g} times {baseline} ({duration(baseline_s)})"
    return Row(work, duration(seconds), compared, f"at most {at_most:g} times", ratio <= at_most)


def memory_row(work: str, megabytes: float, limit: int) -> Row:
    return Row(work, f"{megabytes:.0f} MB", "", f"under {limit:,} MB", megabytes < limit)


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds:.1f} s" if seconds < 100 else f"{seconds:.0f} s"


def run(*command: str | Path, memory: bool = False, env: dict[str, str] | None = None) -> Run:
    """Memory is the peak of the processes' summed PSS. Sampling it costs some time."""
    with tempfile.TemporaryFile("w+") as output:
        start, peak = time.perf_counter(), 0.0
        process = subprocess.Popen(command, stdout=output, stderr=output, env=env)
        while memory and process.poll() is None:
            peak = max(peak, _megabytes(process.pid))
            time.sleep(0.05)
        process.wait()
        seconds = time.perf_counter() - start
        output.seek(0)
        return Run(seconds, peak, output.read())


def typical(times: int, *command: str | Path) -> float:
    return median(run(*command).seconds for _ in range(times))


def in_turns(times: int, *timings: Callable[[], float]) -> list[float]:
    """The median of each. A shared machine's speed drifts, so each gets some of its slow spells."""
    turns = [[timing() for timing in timings] for _ in range(times)]
    return [median(seconds) for seconds in zip(*turns, strict=True)]


def floor(folder: Path, collect_garbage: bool = False) -> float:
    """Seconds for one core to unpickle the dumps there, and nothing else, in a fresh process.

    The garbage collector is off unless it is asked for, since it finds nothing and costs time.
    """
    collector = "on" if collect_garbage else "off"
    return float(run(sys.executable, "-c", _UNPICKLE, folder, collector).output)


def _megabytes(pid: int) -> float:
    with contextlib.suppress(OSError, IndexError):
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True).stdout.split()
        return own * 1024 / 1e6 + sum(_megabytes(int(child)) for child in children)
    return 0
