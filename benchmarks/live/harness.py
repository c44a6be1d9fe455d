"""Runs cases under `nccl-triage run`, several at once, and notes what a user would have seen.

| variable | meaning |
|-|-|
| `BENCH_CASES` | Run only these cases, with commas between their names. |
| `BENCH_AT_ONCE` | How many jobs run at once. The default is 6. |
| `BENCH_WAIT_S` | Pass this to `run` as `--wait`. |
| `BENCH_PAUSE_S` | The length of a pause. The default is 70. |
| `BENCH_KEEP` | Keep each case's log and verdict under this folder. |
"""

import json
import os
import shutil
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.live import slow_server
from benchmarks.live.jobs.case import Case, Kind
from benchmarks.live.processes import started, torchrun, watched

POLL_S = 0.1
STAGGER_S = 5  # Importing torch keeps a core busy for seconds, so jobs start one by one.
START_LIMIT_S = 240
# How long after its hang or pause began a job is given up.
LIMITS_S: dict[Kind, int] = {"hang": 90, "longer limit": 145, "pause": 400}


class Outcome(NamedTuple):
    """The times are those of `time.time()`. Whatever did not happen is None."""

    case: Case
    began_at: float | None
    ended_at: float | None
    verdict_at: float | None
    verdict: dict[str, Any] | None  # the first that was written
    exit_code: int | None


def run_cases(kinds: set[Kind], root: Path) -> Iterator[Outcome]:
    """Yield each outcome as its job ends."""
    at_once = int(os.environ.get("BENCH_AT_ONCE", 6))
    turn_to_start, interrupted = threading.Lock(), threading.Event()

    def run_in_turn(case: Case, server: str) -> Outcome:
        with turn_to_start:
            interrupted.wait(STAGGER_S)
        return _run(case, root / case.name, server, interrupted)

    with slow_server.serving() as server, ThreadPoolExecutor(at_once) as pool:
        try:
            runs = [pool.submit(run_in_turn, case, server) for case in _chosen(kinds)]
            for run in as_completed(runs):
                yield run.result()
        finally:
            interrupted.set()
            pool.shutdown(cancel_futures=True)


def _chosen(kinds: set[Kind]) -> list[Case]:
    # The jobs import torch, which the other benchmarks should not have to carry.
    warnings.filterwarnings("ignore", "Failed to initialize NumPy")
    from benchmarks.live.jobs.launch import all_cases

    cases = all_cases()
    names = os.environ["BENCH_CASES"].split(",") if os.environ.get("BENCH_CASES") else cases
    if unknown := [name for name in names if name not in cases]:
        sys.exit(f"There is no case {unknown[0]!r}. The cases are: {', '.join(cases)}.")
    chosen = [cases[name] for name in names if cases[name].kind in kinds]
    return sorted(chosen, key=lambda case: -LIMITS_S[case.kind])  # The longest start first.


def _run(case: Case, folder: Path, server: str, interrupted: threading.Event) -> Outcome:
    folder.mkdir()
    program = ["-m", "benchmarks.live.jobs", case.name]
    command = [sys.executable, *program] if case.spawned else torchrun(case.ranks, *program)
    command = watched(command, folder / "out")
    verdict_file = folder / "out" / "verdict.json"
    verdict = verdict_at = None
    start_by = time.time() + START_LIMIT_S

    with started(command, folder, JOB_FOLDER=str(folder), JOB_SERVER=server) as job:
        while True:
            exit_code, began_at = job.poll(), _recorded(folder / "began")
            if verdict is None and verdict_file.exists():
                verdict, verdict_at = json.loads(verdict_file.read_text()), time.time()
            give_up_at = began_at + LIMITS_S[case.kind] if began_at else start_by
            hang_was_reported = verdict is not None and case.kind != "pause"
            if hang_was_reported or exit_code is not None or time.time() > give_up_at:
                break
            if interrupted.wait(POLL_S):
                break

    _keep(folder)
    return Outcome(case, began_at, _recorded(folder / "ended"), verdict_at, verdict, exit_code)


def _recorded(path: Path) -> float | None:
    text = path.read_text() if path.exists() else ""
    return float(text) if text else None


def _keep(folder: Path) -> None:
    if keep := os.environ.get("BENCH_KEEP"):
        kept = Path(keep) / folder.name
        kept.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / "job.log", kept)
        if (folder / "out").exists():
            shutil.copytree(folder / "out", kept, dirs_exist_ok=True)
