"""What one line of a job's log says. readers/job_log makes these facts from the log's text."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from triage.model.facts.dump import Stack
from triage.model.fields import FAIL_FAST, AsArray, Line, Rank, Ranks
from triage.util.ranges import MAX_RANKS

LineKind = Literal[
    "timeout",  # The rank gave up waiting for others.
    "peer_lost",  # Its connection to another rank broke.
    "wrong_size",  # It received a message of a size that it did not expect.
    "link_error",  # Its retries to `peer` ran out.
    "nic_failed",  # Its own network adapter failed for good.
    "mismatch",  # torch or NCCL told it that the ranks' calls differ. It is only the messenger.
    "no_unique_id",  # It gave up waiting for its group's rank 0 to set a communicator up.
    "store_lost",  # Its connection to the TCPStore broke.
    "comm_error",  # Any other failure of the communication library.
    "port_error",  # Its own network port failed, and may come back.
    "stack_trace",  # torch's record of where the rank called the operation that failed.
    "watchdog_stuck",
    "gil_held",
    "status",  # Its counters for the default group, as it heard of a timeout.
    "desync",  # TORCH_NCCL_DESYNC_DEBUG's list of `ranks` that did not join.
    "exception",  # It raised an error of its own.
    "killed",  # It died of a signal that its launcher did not send.
    "exited",  # Its launcher saw it fail, which a victim does too.
    "terminated",  # Its launcher ended it, after another rank failed.
    "signalled",  # The launcher itself was told to stop.
    "launcher",  # Something like torchrun runs the ranks, so an srun task is not a rank.
    "identity",  # The job's size, or a host's rank or address.
    "size_hint",  # A `world_size` that the job printed, which may only be a setting's default.
    "known_issue",
    "dump_path",  # The program has changed its dump path to the line's `text`.
    "finished",  # The job says that it has run to its end.
    # These show that something went wrong, and not what.
    "crash",  # A process died in native code.
    "failure",
    "store_warning",  # The TCPStore has gone, as it also does when rank 0 is the first to finish.
    "warning",  # A job can live on after it.
    # A scheduler wrote these in the log. The diagnosis turns them into SchedulerEvents.
    "out_of_memory",
    "node_failed",
    "cancelled",
]
COMMUNICATION_FAILURES: tuple[LineKind, ...] = (
    "timeout",
    "peer_lost",
    "wrong_size",
    "link_error",
    "nic_failed",
    "mismatch",
    "no_unique_id",
    "store_lost",
    "comm_error",
)
SIGNS_OF_A_HANG: tuple[LineKind, ...] = (
    *COMMUNICATION_FAILURES,
    "watchdog_stuck",
    "status",
    "desync",
    "node_failed",
)
ENDINGS: tuple[LineKind, ...] = ("killed", "exited", "terminated")
STOPS: tuple[LineKind, ...] = ("cancelled", "signalled")

LOCAL_GROUP = "local "  # Reports store this before the number.
# The outermost frame of a script, of `python -m`, and of a process that another one started.
_ENTRY_POINTS = ("<module>", "_run_module_as_main", "_bootstrap", "_wrap")


def reaches_top_level(stack: Stack) -> bool:
    """A traceback reaches back only as far as the frame that caught the exception."""
    return bool(stack) and stack[-1].function in _ENTRY_POINTS


class Work(NamedTuple):
    """The operation that timed out, from torch's `WorkNCCL(...)`. Older releases log less of it.

    Reports store it as a JSON array, so the order of its fields must never change.
    """

    op: Line
    seq: int | None = None
    numel_in: int | None = None
    numel_out: int | None = None


class Fingerprint(NamedTuple):
    """One rank's call, as a message about a mismatch states it.

    Reports store it as a JSON array, so the order of its fields must never change.
    """

    group_rank: Rank
    op: Line
    seq: int | None
    arguments: Line


@dataclass(frozen=True, kw_only=True, slots=True)
class LogLine:
    """One fact from a log. Which of the optional fields are set depends on its `kind`.

    A large job has several for each rank, so this has slots, and is not a pydantic model.
    """

    kind: LineKind
    text: Line
    file: Line
    number: int | None = None  # The line number, unless the log was not read from its start.
    rank: Rank | None = None  # The global rank, as in the prefix `[rank3]:`.
    group_rank: Rank | None = None  # torch's `Rank N`, which counts within a process group.
    task: Rank | None = None  # The label that `srun --label` puts before the line.
    # In an `identity` that gives a task's host, how many tasks its step had.
    task_count: Annotated[int, Field(ge=0, le=MAX_RANKS)] | None = None
    # The rank's number on its own node, and the least number of ranks there, as launchers show.
    local_rank: Rank | None = None
    local_size: Rank | None = None
    at: int | None = None  # By the host's clock, as log_time.py counts. Few lines have it.
    exit_code: int | None = None  # It is negative for a signal.
    host: Line | None = None
    pod: Line | None = None
    pid: int | None = None
    # The other end of a failed transfer. In an `identity` it is the host's own address.
    peer: Line | None = None
    gpu: Line | None = None  # In the form of KernelEvent.gpu.
    # In an `identity`, the job's or a group's size. In a `desync`, the highest rank that joined.
    size: Annotated[int, Field(ge=0, le=MAX_RANKS)] | None = None
    ranks: Ranks | None = None
    raised_in: Line | None = None  # The innermost frame of the user's own code, as text.
    # An exception's traceback lacks torch's rank prefix, so the job itself may have printed it.
    may_be_caught: bool | None = None
    lacks_its_start: bool | None = None  # That traceback's outer frames were cut off.
    copies: int | None = None  # How often an exception with no rank was printed, if more than once.
    is_last: bool | None = None  # The job printed nothing of its own after this line.
    # The frames of a traceback or a stack trace. Thousands of ranks log the same ones, so only the
    # first line of a file with that `stack_id` holds them.
    stack: Annotated[Stack, Field(max_length=100)] | None = None
    stack_id: int | None = None
    group: Line | None = None  # "default", or a name that is the same on every member.
    work: AsArray[Work] | None = None
    counters: tuple[int, int] | None = None  # The last enqueued and the last completed work.
    # In a `mismatch`: the rank's own call, and then the one that it differs from.
    fingerprints: (
        Annotated[tuple[AsArray[Fingerprint], ...], FAIL_FAST, Field(max_length=2)] | None
    ) = None
    issue: Line | None = None  # The id of the known issue that the line matches.

    @property
    def names_a_local_group(self) -> bool:
        """Whether `group` is only this rank's own number for the group, which others lack."""
        return bool(self.group and self.group.startswith(LOCAL_GROUP))

    def was_caught(self, stack: Stack) -> bool:
        """Whether this exception's traceback, which has these frames, shows that it was caught."""
        is_whole = bool(stack) and not self.lacks_its_start
        return bool(self.may_be_caught) and is_whole and not reaches_top_level(stack)

    @property
    def source(self) -> str:
        """Where the line stands, such as `job.log:12`."""
        return f"{self.file[:980]}:{self.number}" if self.number else self.file
