"""Starts a job as a user would, and ends it with all of its processes and no others."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.measure import TRIAGE

REPOSITORY = Path(__file__).parents[2]


def torchrun(ranks: int, *arguments: str) -> list[str]:
    launcher = str(Path(sys.executable).with_name("torchrun"))
    return [launcher, "--standalone", f"--nproc-per-node={ranks}", *arguments]


def watched(command: list[str], out: Path) -> list[str]:
    wait = os.environ.get("BENCH_WAIT_S")
    options = ["--wait", wait] if wait else []
    return [*map(str, TRIAGE), "run", "--out", str(out), *options, "--", *command]


@contextlib.contextmanager
def started(command: list[str], folder: Path, **variables: str) -> Iterator[subprocess.Popen]:
    """The job's output goes to `job.log` in the folder. Its input stays open and silent."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1", **variables}
    with (
        (folder / "job.log").open("w") as log,
        subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            cwd=REPOSITORY,
            env=environment,
            start_new_session=True,
        ) as job,
    ):
        try:
            yield job
        finally:
            if job.poll() is None:
                signal_groups(process_groups(job), signal.SIGKILL)


def process_groups(job: subprocess.Popen) -> set[int]:
    """The job's own group and its descendants', since torchrun gives each rank a new one."""
    groups = {job.pid}
    for process in psutil.Process(job.pid).children(recursive=True):
        with contextlib.suppress(ProcessLookupError):
            groups.add(os.getpgid(process.pid))
    return groups


def signal_groups(groups: set[int], number: signal.Signals) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)
