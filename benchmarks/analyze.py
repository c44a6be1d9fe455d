"""`analyze` on many dumps, on a large log, and at start-up."""

import json
import shutil
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import fleet, shapes
from benchmarks.measure import (
    TRIAGE,
    Row,
    Run,
    duration,
    floor,
    in_turns,
    memory_row,
    run,
    time_row,
    typical,
)
from tests.support.command import SAMPLES
from tests.support.log_lines import write_large_job

WORLD = 512
STEP = "[rank3]: step 1200 | loss 2.7182 | lr 3.0e-04 | 41235 tokens/s | grad norm 0.577\n"
INFO = "n1:4100:4171 [0] NCCL INFO Channel 01/0 : 3[3] -> 4[4] via P2P/CUMEM\n"
ERROR = "[rank{}]: dataset.py: skipping a sample: ValueError: truncated image\n"
TIMEOUT = b"\n[rank0]: Watchdog caught collective operation timeout: WorkNCCL(OpType=ALLREDUCE)\n"


def dumps(scratch: Path) -> Iterator[Row]:
    """Time each shape of job in turns with the floor."""
    for work, folder, culprit in _jobs(scratch):
        floor_s, seconds = in_turns(5, partial(floor, folder), partial(_seconds, folder, culprit))
        yield time_row(work, seconds, "unpickling", floor_s, at_most=1)
        yield memory_row(work, _analyze(folder, culprit, memory=True).megabytes, 300)


def whole_dumps(scratch: Path) -> Iterator[Row]:
    """Time dumps that Python has pickled again. They cannot be skimmed, and are decoded whole."""
    folder = fleet.write(scratch / "dumps", WORLD)
    floor_s, seconds = in_turns(5, partial(floor, folder), partial(_seconds, folder, fleet.CULPRIT))
    work = f"`analyze`, {WORLD} ranks, dumps that cannot be skimmed"
    yield time_row(work, seconds, "unpickling", floor_s, at_most=1)


def against_torchfrtrace(scratch: Path) -> Iterator[Row]:
    """Time each shape of job beside torch's own tool, which takes minutes."""
    for work, folder, culprit in _jobs(scratch):
        theirs = run(TRIAGE[0].with_name("torchfrtrace"), folder, "--prefix", "nccl_trace_rank_")
        gave_up = "Traceback" in theirs.output or "aborting" in theirs.output
        assert not gave_up, theirs.output[-2000:]
        seconds = _typical_seconds(folder, culprit)
        faster = theirs.seconds / seconds
        compared = f"{faster:.0f} times as fast as torchfrtrace ({duration(theirs.seconds)})"
        yield Row(work, duration(seconds), compared, "at least 15 times", faster >= 15)


def more_dumps(scratch: Path) -> Iterator[Row]:
    small, large = (fleet.write(scratch / str(world), world) for world in (512, 5120))
    seconds, larger_s = in_turns(
        5, partial(_typical_seconds, small, fleet.CULPRIT), partial(_seconds, large, fleet.CULPRIT)
    )
    work = "`analyze`, 5,120 ranks"
    yield time_row(work, larger_s, "512 ranks", seconds, at_most=12)
    yield memory_row(work, _analyze(large, fleet.CULPRIT, memory=True).megabytes, 1000)


def _jobs(scratch: Path) -> Iterator[tuple[str, Path, int]]:
    """Write each shape's dumps in turn, and yield its row's name, its folder and its culprit."""
    for shape in shapes.SHAPES:
        folder = shapes.write(scratch / "dumps", shape, WORLD)
        yield f"`analyze`, {WORLD} ranks, {shape.name}", folder, shape.culprit
        shutil.rmtree(folder)


def _typical_seconds(folder: Path, culprit: int) -> float:
    return median(_seconds(folder, culprit) for _ in range(3))


def _seconds(folder: Path, culprit: int) -> float:
    return _analyze(folder, culprit).seconds


def _analyze(folder: Path, culprit: int, memory: bool = False) -> Run:
    """Run `analyze`, and check that it read every dump and named the stalled rank."""
    done = run(*TRIAGE, "analyze", folder, "--json", memory=memory)
    verdict = json.loads(done.output)
    assert (verdict["cause"], verdict["culprit_ranks"]) == ("rank_stalled", [culprit])
    assert verdict["gaps"] == []
    return done


def log(scratch: Path) -> Iterator[Row]:
    """One line in a thousand is an error that has to be parsed."""
    path = scratch / "job.log"
    block = "".join(STEP * 900 + INFO * 99 + ERROR.format(rank) for rank in range(8)).encode()
    with open(path, "wb") as file:
        while file.tell() < 10**9:
            file.write(block)
        file.write(TIMEOUT)
    grep_s, seconds = in_turns(
        9,
        lambda: typical(3, "grep", "-c", "NCCL WARN", path),
        lambda: run(*TRIAGE, "analyze", path).seconds,
    )
    done = run(*TRIAGE, "analyze", path, memory=True)
    assert "Watchdog caught" in done.output, "the last line was not read"
    yield time_row("a 1 GB log", seconds, "grep", grep_s, at_most=20)
    yield memory_row("a 1 GB log", done.megabytes, 200)


def many_ranks_log(scratch: Path) -> Iterator[Row]:
    def analyze_log(ranks: int, memory: bool = False) -> Run:
        done = run(*TRIAGE, "analyze", scratch / str(ranks), "--json", memory=memory)
        assert json.loads(done.output)["culprit_ranks"] == [ranks - 1]
        return done

    for ranks in (16_384, 131_072):
        (scratch / str(ranks)).mkdir()
        write_large_job(scratch / str(ranks), ranks)
    seconds = median(analyze_log(16_384).seconds for _ in range(3))
    work = "a log of 131,072 ranks"
    yield time_row(work, analyze_log(131_072).seconds, "16,384 ranks", seconds, at_most=10)
    yield memory_row(work, analyze_log(131_072, memory=True).megabytes, 2000)


def start_up(_: Path) -> Iterator[Row]:
    bare_s = typical(9, sys.executable, "-c", "import pydantic.main")
    small = ("analyze", str(SAMPLES / "stuck-loader"))
    assert "Rank 2 on n3" in run(*TRIAGE, *small).output
    for work, arguments in (("`--help`", ("--help",)), ("`analyze`, 4 ranks", small)):
        seconds = typical(9, *TRIAGE, *arguments)
        yield time_row(work, seconds, "importing pydantic", bare_s, at_most=5)
