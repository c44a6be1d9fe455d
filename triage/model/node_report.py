"""What nodes and controllers send to the service when a job ends.

The spool and the database store these models as JSON, and nodes of an earlier release still send
them. So a field can be added with a default, but none can be renamed or removed.
"""

from typing import Annotated, Literal
from uuid import uuid4

from pydantic import BaseModel, Field

from triage.model.facts.dump import RankDump
from triage.model.facts.gap import Gap
from triage.model.facts.host import Check, KernelEvent
from triage.model.facts.log import SIGNS_OF_A_HANG, LogLine
from triage.model.facts.log_file import LogFile
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.facts.stack import RankStack
from triage.model.fields import FAIL_FAST, AsArray, GpuCount, Items, JobId, Line, Name, Timestamp
from triage.model.known_issue import KnownIssue
from triage.model.verdict import Verdict
from triage.util.ranges import MAX_RANKS

MAX_REPORT_BYTES = 32 << 20
MAX_BUNDLE_BYTES = 64 << 20


class Attempt(BaseModel):
    """One run of one job. A scheduler reuses job ids, so the times are part of its identity."""

    job_id: JobId
    # The Kubernetes operator gives each attempt a key. Where there is one, it alone identifies the
    # attempt, and a node may amend its report by sending one with a higher id.
    key: Annotated[str, Field(max_length=100)] = ""
    restart: Annotated[int, Field(ge=0, lt=1 << 31)]
    user: Line
    started_at: Timestamp
    ended_at: Timestamp


class JobFacts(BaseModel):
    """What a node read from files that the job's user can write. Its provenance is `job`."""

    dumps: Items[RankDump] = []
    stacks: Items[RankStack] = []
    lines: Items[LogLine] = []
    issues: Items[KnownIssue] = []  # The known issues that the lines match.
    gaps: Items[Gap] = []
    logs_read: int = 0
    log_files: Items[LogFile] = []  # Those of the logs that the node knows more about.
    # The lines in which the program says that it has changed its dump path.
    dump_paths: Items[LogLine] = []
    # Whether the job had a folder here for its dumps. If not, their absence shows nothing.
    had_dump_folder: bool = False


class HostFacts(BaseModel):
    """What root read from the host: kernel records from the job's time, and host checks.

    Its provenance is `host`. A job cannot forge it, so it alone can get a host drained at once.
    """

    boot_id: Line = ""
    kernel: Annotated[Items[AsArray[KernelEvent]], Field(max_length=1000)] = []
    checks: Annotated[Items[AsArray[Check]], Field(max_length=1000)] = []
    gaps: Items[Gap] = []

    @property
    def faults(self) -> list[KernelEvent]:
        return [event for event in self.kernel if event.fatal]


class NodeReport(BaseModel):
    """What one node saw of one attempt. Every node sends one for every job."""

    format_version: Literal[1] = 1
    id: str = Field(pattern=r"^[0-9a-f]{32}$", default_factory=lambda: uuid4().hex)
    node: Name
    attempt: Attempt
    job: JobFacts
    host: HostFacts
    scheduler: SchedulerFacts = SchedulerFacts()
    gpus: GpuCount | None = None  # The job's on this node, if the scheduler told the node.
    start_up_s: Timestamp | None = None  # From the job's start to its first collective here.

    @property
    def notable(self) -> bool:
        """Whether anything in the report hints at a hang, so that the attempt is analysed."""
        if self.job.dumps or self.host.faults:
            return True
        if any(line.kind in SIGNS_OF_A_HANG for line in self.job.lines):
            return True
        return any(issue.fatal for issue in self.job.issues)


class VerdictStatus(BaseModel):
    """The answer to a node that asks what came of its report.

    A job that did not hang is not pending and has no verdict.
    """

    pending: bool = False
    verdict: Verdict | None = None
    alias: Line = ""  # The same as AttemptEnded.alias.


class FaultAlert(BaseModel):
    """A node's early word of a fatal fault, so that it is drained before its next job.

    It is sent ahead of the node's report, which may be slow to collect.
    """

    format_version: Literal[1] = 1
    node: Name
    attempt: Attempt
    host: HostFacts
    running: bool = False  # The job still runs, so there is no incident yet.


class AttemptEnded(BaseModel):
    """The scheduler's word that an attempt has ended, and on which nodes it ran."""

    format_version: Literal[1] = 1
    attempt: Attempt
    name: Line
    family: Line = ""  # Shared by the tasks of an array, or the restarts of a workload.
    alias: Line = ""  # What its owner calls the job, if not by its id: `1234_2` for an array task.
    notify: Line = ""  # Whom the job asks us to tell, in place of its user.
    allows: Line = ""  # What its owner allows us to do to it, as Consent words it.
    nodes: Annotated[Items[Name], Field(max_length=MAX_RANKS)]
    # Each pod's node.
    pods: Annotated[dict[Name, Name], FAIL_FAST, Field(max_length=MAX_RANKS)] = {}
    gpus: GpuCount | None = None  # On all of its nodes together.
    # An attempt is announced again if the scheduler learns more, such as that a node was lost.
    scheduler: SchedulerFacts = SchedulerFacts()
