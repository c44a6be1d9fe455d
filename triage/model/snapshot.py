"""What a watcher sees of a job that still runs. triage/node/watch makes it, and the judge reads it.

All of it comes from the job's own files and processes, so its provenance is `job`. Nodes send these
models to the service. So a field can be added with a default, but none can be renamed or removed.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from triage.model.facts.dump import RankDump
from triage.model.facts.gap import Gap
from triage.model.facts.stack import RankStack
from triage.model.fields import Items, JobId, Line, Name, Rank, Timestamp
from triage.util.ranges import MAX_RANKS

MAX_WATCHED_RANKS = 256  # For one watcher.

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Effort(BaseModel, frozen=True):
    """What a rank did in the last `span_s`, by /proc and by samples of its stack."""

    span_s: Amount
    cpu_s: Amount  # Of its main thread, its child processes, and a local server that it awaits.
    other_threads_cpu_s: Amount  # Without the pulse, and the threads that are known to poll.
    io_bytes: Amount  # Read or written, in files, pipes and TCP sockets.
    stack_count: Annotated[int, Field(ge=0)]  # How many different stacks its main thread had.
    main_thread_cpu_s: Amount = 0
    wake_count: Amount = 0  # How often its main thread slept or blocked, and then went on.
    # How many samples found its main thread waiting for a server, and answered since the last one.
    answer_count: Amount = 0
    has_left_a_wait: bool = False  # Its main thread waited for other ranks, and no longer does.


class WatchedRank(BaseModel, frozen=True):
    rank: Rank
    process: Literal["running", "stopped", "gone"]
    quiet_s: Amount  # How long ago it last began an operation. Side groups do not count.
    # This is None for a rank that has not been quiet for long, or whose process is gone.
    effort: Effort | None = None
    # How long ago it began an operation in any group, with what seem to be side groups.
    any_operation_s: Amount | None = None
    holds_gil: bool = False  # One thread has kept the GIL, so the rank could write no dump.
    age_s: Amount | None = None  # Of its process. After a restart, a world may keep its name.

    def is_newer_than(self, seconds: float) -> bool:
        """Return whether its process was started within that time, as by a restart."""
        return self.age_s is not None and self.age_s < seconds


class SnapshotOutline(BaseModel):
    """A snapshot without its bulk. The service reads no more than this to file one."""

    format_version: Literal[1] = 1
    node: Name
    pod: Name | None = None
    # The ranks that called `init_process_group` together. A job may run several such worlds, one
    # after the other or at once. Every node has the same name for a world.
    world: Annotated[str, Field(max_length=100)]
    world_size: Annotated[int, Field(gt=0, le=MAX_RANKS)]
    taken_at: Timestamp  # By the node's clock, so it compares only with that node's times.
    wait_s: Amount  # The site's wait, or the longer one that the job's owner chose.
    next_in_s: Amount  # While a rank stays quiet, the next snapshot follows within this time.
    ranks: Annotated[Items[WatchedRank], Field(max_length=MAX_WATCHED_RANKS)]
    gaps: Annotated[Items[Gap], Field(max_length=4 * MAX_WATCHED_RANKS)] = []

    @property
    def is_quiet(self) -> bool:
        return any(rank.effort or rank.process == "gone" for rank in self.ranks)


class Snapshot(SnapshotOutline):
    """One watcher's ranks of one world. It replaces that watcher's earlier snapshots of the world.

    A watcher sends snapshots while some rank is quiet, and one more when none is any longer.
    If some rank had not moved by then, another follows once all have.
    """

    # These are of the quiet ranks alone.
    dumps: Annotated[Items[RankDump], Field(max_length=MAX_WATCHED_RANKS)] = []
    stacks: Annotated[Items[RankStack], Field(max_length=MAX_WATCHED_RANKS)] = []


class RunningAttempt(BaseModel):
    """An attempt that has not ended. Its fields are those of Attempt and of AttemptEnded."""

    job_id: JobId
    key: Annotated[str, Field(max_length=100)] = ""
    restart: Annotated[int, Field(ge=0, lt=1 << 31)]
    user: Line
    started_at: Timestamp
    # It is enough that one of the job's nodes knows these.
    name: Line = ""
    alias: Line = ""
    notify: Line = ""
    allows: Line = ""


class SnapshotReport(BaseModel):
    """What a node's agent sends to the service."""

    format_version: Literal[1] = 1
    attempt: RunningAttempt
    snapshot: Snapshot


class SnapshotReportOutline(BaseModel):
    """A SnapshotReport, read without its dumps and stacks."""

    format_version: Literal[1] = 1
    attempt: RunningAttempt
    snapshot: SnapshotOutline
