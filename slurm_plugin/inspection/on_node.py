"""What the extra step runs on each node: find the job's processes here, and sample them."""

import contextlib
import os
import re
from pathlib import Path

import psutil

from slurm_plugin.inspection.answers import Answer, pack
from slurm_plugin.scontrol import scontrol
from triage.node.inspection.as_owner import sample_as
from triage.node.watch.processes import ProcessTree
from triage.util.errors import TriageError
from triage.util.text import printable


def answer(job_id: str, seconds: int) -> None:
    node = os.environ.get("SLURMD_NODENAME")
    if not node:
        raise TriageError("--in-step is only for the step that `slurm inspect` starts")
    try:
        pids = _pids_of(job_id) - {os.getpid()}
        result = Answer(samples=sample_as(None, node, pids, seconds))
    except TriageError as error:
        result = Answer(error=printable(str(error), 1000))
    for line in pack(node, result):
        print(line, flush=True)


def job_cgroup(listing: str) -> str | None:
    """Return the start that a job's steps share in /proc/PID/cgroup, given one step's whole file.

    The job's own part is `job_ID`, or from Slurm 26.05 an id that has nothing of its number.
    """
    step = re.search(r"^(.*/(?:job_\d+|s[0-9A-Z]{13})/)step_", listing, re.MULTILINE)
    return step[1] if step else None


def _pids_of(job_id: str) -> set[int]:
    """This process is in the job. So are those in its cgroup, and those that slurmstepd tracks."""
    if start := job_cgroup(_cgroups_of(os.getpid())):
        return {pid for pid in psutil.pids() if f"\n{start}" in f"\n{_cgroups_of(pid)}"}
    listed = scontrol("listpids", job_id)
    pids = {int(pid) for pid in re.findall(r"^(\d+) ", listed, re.MULTILINE)}
    # proctrack/pgid loses sight of torchrun's ranks, which are in sessions of their own.
    tree = ProcessTree()
    return pids | {child.pid for pid in pids for child in tree.descendants(pid)}


def _cgroups_of(pid: int) -> str:
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    return ""
