"""Look a job up, and refuse one that does not run, or that is not the caller's to inspect."""

import os
import re
from typing import NamedTuple

from slurm_plugin.scontrol import squeue
from triage.util.errors import TriageError
from triage.util.ranges import unfold_hosts

_NOT_STARTED = ("PENDING", "CONFIGURING")


class Allocation(NamedTuple):
    """A job, a task of an array, or a component of a heterogeneous job."""

    job_id: str  # The plain number, which each of those has.
    name: str  # As squeue shows it, such as `1234_2` or `1234+1`.
    state: str
    uid: int
    gid: int
    user: str
    node_list: str

    @property
    def nodes(self) -> list[str]:
        return unfold_hosts(self.node_list)

    @property
    def srun_options(self) -> list[str]:
        """srun reaches a heterogeneous job's components only through the first one's id."""
        leader, _, component = self.name.partition("+")
        if component:
            return [f"--jobid={leader}", f"--het-group={component}"]
        return [f"--jobid={self.job_id}"]


def find_job(given: str) -> list[Allocation]:
    """Return the job's allocations. Only a heterogeneous job has more than one."""
    if not re.fullmatch(r"[1-9][0-9]{0,8}(?:[_+][0-9]{1,9})?", given):
        raise TriageError(f"{given} is not a job's id, such as 1234 or 1234_2")
    try:
        listed = squeue("--states=all", f"--jobs={given}", "--format=%A|%i|%T|%U|%G|%u|%N")
    except TriageError as error:
        if "Invalid job id" not in str(error):
            raise
        listed = ""
    return chosen(given, listed, os.geteuid())


def chosen(given: str, listed: str, caller: int) -> list[Allocation]:
    rows = [line.split("|") for line in listed.splitlines() if line.count("|") == 6]
    found = [
        Allocation(job_id, name, state, int(uid), int(gid), user, node_list)
        for job_id, name, state, uid, gid, user, node_list in rows
    ]
    if not found:
        raise TriageError(f"Slurm knows no job {given}. It forgets one some minutes after its end")
    first = found[0]
    if caller not in (0, first.uid):
        raise TriageError(
            f"job {given} is {first.user}'s, and Slurm lets only its owner and root start a step "
            "in it. An admin can use sudo"
        )
    if len(found) > 1 and "_" in first.name:
        task = next((job.name for job in found if job.state == "RUNNING"), f"{given}_0")
        raise TriageError(f"job {given} is an array. Give one of its tasks, such as {task}")
    if first.state in _NOT_STARTED:
        raise TriageError(f"job {given} has not started: it is {first.state}")
    if first.state in ("SUSPENDED", "STOPPED"):
        raise TriageError(f"job {given} is {first.state}, and can be inspected once it runs again")
    if first.state != "RUNNING":
        raise TriageError(
            f"job {given} no longer runs: it is {first.state}. `nccl-triage analyze` reads its log"
        )
    return found
