"""The Slurm hooks, and a node's report."""

import os
import time
import venv
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks import fleet
from benchmarks.measure import Row, floor, run, time_row, typical
from benchmarks.serving import running_service
from slurm_plugin.install import hook_scripts
from tests.support.waiting import eventually


def hooks(root: Path) -> Iterator[Row]:
    root.chmod(0o755)
    with running_service(root) as (settings, _):
        for hook in hook_scripts.HOOKS:
            (root / hook).write_text(hook_scripts.script(hook, settings))
            (root / hook).chmod(0o755)
        times: dict[str, list[float]] = {hook: [] for hook in hook_scripts.HOOKS}
        venv.create(root / "bare", symlinks=True)  # ours has packages that slow its start
        bare = []
        for job in range(1, 12):
            bare.append(typical(3, root / "bare/bin/python", "-c", "pass"))
            for hook in ("PrologSlurmctld", "Prolog", "TaskProlog", "EpilogSlurmctld", "Epilog"):
                times[hook].append(run(root / hook, env=_job(job)).seconds)
            _wait_for_flush(root)
        assert len(list(root.glob("controller/ended/*.job"))) == 11
        bare_s = median(bare)
        for hook, seconds in times.items():
            work = f"{hook}, on a healthy job"
            yield time_row(work, median(seconds), "starting Python", bare_s, at_most=3)

        seconds = [_epilog_with_dumps(root, job) for job in range(20, 25)]
        eight = fleet.write(root / "eight", 512, range(8))
        floor_s = median(floor(eight, collect_garbage=True) for _ in range(9))
        work = "an Epilog with 8 dumps, until its report is acknowledged"
        yield time_row(work, median(seconds), "unpickling", floor_s, at_most=15)


def _job(job: int) -> dict[str, str]:
    fields = {"ID": job, "UID": os.getuid(), "GID": os.getgid(), "NODELIST": fleet.host_of(0)}
    env = {f"SLURM_JOB_{name}": str(value) for name, value in fields.items()}
    return env | {"SLURMD_NODENAME": fleet.host_of(0), "SLURM_STEP_ID": "0"}


def _wait_for_flush(root: Path) -> None:
    eventually(lambda: not [*root.glob("node/ended/*"), *root.glob("node/spool/*")])
    time.sleep(0.3)


def _epilog_with_dumps(root: Path, job: int) -> float:
    run(root / "Prolog", env=_job(job))
    fleet.write(root / f"node/jobs/{job}/user/step0", 512, range(8))
    start = time.perf_counter()
    run(root / "Epilog", env=_job(job))
    while any(root.glob("node/ended/*")) or any(root.glob("node/spool/*.report")):
        time.sleep(0.005)
    seconds = time.perf_counter() - start
    assert not any(root.glob("node/spool/*refused"))
    _wait_for_flush(root)
    return seconds
