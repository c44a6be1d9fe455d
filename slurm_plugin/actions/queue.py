"""Read a job from Slurm's queue, just before it is acted on.

An owner can put anything in a job's name and comment, such as another job's fields. So what says
which job this is comes from a listing that has no text of the owner's in it.
"""

import re
from typing import NamedTuple

from slurm_plugin.job_comment import consent_in
from slurm_plugin.scontrol import scontrol, squeue
from triage.model.actions.consent import Consent
from triage.util.errors import TriageError

_COLUMNS = (
    *("JobID", "JobArrayID", "HetJobID", "UserName", "UserID", "State", "RestartCnt"),
    *("Requeue", "BatchFlag", "PriorityLong", "Partition", "NumNodes", "Reason"),
)


class Component(NamedTuple):
    """A job's one allocation, or one of a heterogeneous job's several."""

    name: str  # Such as `12`, `12_3` or `12+1`.
    partitions: list[str]
    node_count: int


class QueuedJob(NamedTuple):
    # What Slurm's commands must be given. The bare id of an array's task may mean every task.
    name: str
    users: tuple[str, str]  # The name, and the uid.
    state: str
    restart: int
    can_be_requeued: bool
    is_batch: bool
    is_held: bool
    reason: str
    components: list[Component]

    @property
    def is_held_by_requeue(self) -> bool:
        return self.is_held and "requeued in held state" in self.reason.replace("_", " ").lower()

    @property
    def is_plain(self) -> bool:
        """Whether it is neither an array's task nor heterogeneous."""
        return self.components[0].name.isdecimal()


class NodeLists(NamedTuple):
    """The owner's `--nodelist` and `--exclude`, as folded lists."""

    required: str
    excluded: str


def read_job(job_id: str) -> QueuedJob | None:
    """Return None if Slurm does not remember the job."""
    if not job_id.isdecimal():
        return None
    columns = ",".join(f"{column}:|" for column in _COLUMNS)
    try:
        listed = squeue("--states=all", "--array", f"--jobs={job_id}", f"--Format={columns}")
    except TriageError as error:
        if "Invalid job id" in str(error):
            return None
        raise
    rows = [dict(zip(_COLUMNS, line.split("|"), strict=False)) for line in listed.splitlines()]
    own = next((row for row in rows if row["JobID"] == job_id), None)
    if own is None:
        return None
    parts = [row for row in rows if row.get("HetJobID") == job_id]
    return QueuedJob(
        name=job_id if parts else own["JobArrayID"],
        users=(own["UserName"], own["UserID"]),
        state=own["State"],
        restart=int(own["RestartCnt"]),
        can_be_requeued=all(row["Requeue"] != "0" for row in parts or [own]),
        is_batch=own["BatchFlag"] != "0",
        is_held=own["PriorityLong"] == "0",
        reason=own["Reason"],
        components=[_component(row) for row in parts or [own]],
    )


def read_consent(job: QueuedJob) -> Consent:
    comments = squeue("--states=all", f"--jobs={job.components[0].name}", "--format=%k\x1e")
    return consent_in(comments.partition("\x1e")[0])


def read_node_lists(component: Component) -> NodeLists:
    """Ask scontrol, since the squeue of Slurm 22.05 prints no excluded node."""
    shown = scontrol("show", "job", component.name)
    found = re.search(r"^ +ReqNodeList=(\S+) ExcNodeList=(\S+)", shown, re.MULTILINE)
    if found is None:
        raise TriageError("scontrol does not show the job's excluded nodes")
    return NodeLists(*(folded.replace("(null)", "") for folded in found.groups()))


def _component(row: dict[str, str]) -> Component:
    least = re.match(r"\d+", row["NumNodes"])  # A pending job may show a range.
    return Component(row["JobArrayID"], row["Partition"].split(","), int(least[0]) if least else 1)
