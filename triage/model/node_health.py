"""What a node says about itself apart from any job, and what admins are shown of each node.

Nodes of earlier releases send these too, so a field can be added with a default, but none can be
renamed or removed.
"""

from datetime import datetime
from typing import Annotated, Literal, get_args

from pydantic import BaseModel, Field

from triage.model.fields import JobId, Line, Name
from triage.model.node_report import HostFacts

# A node names itself in this header, so that the service can tell whose token it refuses.
NODE_HEADER = "NCCL-Triage-Node"

Duration = Annotated[float, Field(ge=0, lt=1e11)]


class Heartbeat(BaseModel):
    """A node's own health. The agent sends it regularly, and `flush` after each job."""

    node: Name
    version: Annotated[str, Field(max_length=100)]
    # When the agent's next heartbeat is due. None if `flush` sent this one.
    interval_s: Annotated[float, Field(gt=0, le=3600)] | None = None
    kernel_log_problem: Line = ""
    spool_waiting: Annotated[int, Field(ge=0, lt=1 << 31)] = 0
    disk_is_full: bool = False
    uptime_s: Duration | None = None
    watches_jobs: bool = False  # The setting `watch_jobs`, as its sender has loaded it.


class RunningJob(BaseModel):
    job_id: JobId
    user: Line


class KernelFaults(BaseModel):
    """Fatal faults that the agent found in the kernel log, whether or not a job was running.

    Its times are ages, because the node's clock may differ from the service's.
    """

    node: Name
    host: HostFacts
    job: RunningJob | None = None  # The job on the node, if there was exactly one.
    min_age_s: Duration = 0  # The faults were logged between this long ago
    max_age_s: Duration = 0  # and this long ago.
    rebooted: bool = False


# From the worst to the best. A node has the first that applies.
NodeStatus = Literal[
    "token refused",
    "silent",  # It runs jobs, and does not report.
    "never heard",
    "agent down",
    "kernel log unreadable",
    "disk full",
    "no agent",  # Only the hooks report, so a fault is found only when a job ends.
    "not watching",  # The service has `watch_jobs` on, and the node's agent does not.
    "ok",
]
STATUSES: tuple[NodeStatus, ...] = get_args(NodeStatus)


class NodeCoverage(BaseModel):
    """How well one of the scheduler's nodes is watched. `nodes --json` prints these fields.

    None means that the node has not said, as nodes of release 0.1 do not.
    """

    cluster: str
    name: str
    status: NodeStatus
    detail: str
    in_service: bool
    last_heard: datetime | None
    version: str | None
    agent: bool  # Whether its agent is alive.
    kernel_log_readable: bool | None
    spool_waiting: int | None
    token_refused: bool
    silent: bool

    @property
    def is_blind_spot(self) -> bool:
        """Whether the node takes jobs, and a fault on it would never be reported."""
        is_unseen = self.token_refused or self.silent or self.kernel_log_readable is False
        return self.in_service and is_unseen
