"""What was seen of one step on this node while it ran: above all, the files that it wrote to.

slurm_plugin/task_helper/notes.py writes these as the job's user, and task_output.py reads them. A
job may begin under one release and end under the next, so a new field needs a default.
"""

from dataclasses import dataclass, field

FILE_NAME = ".notes.json"  # It is hidden, so that it is not taken for a dump.


@dataclass
class Output:
    """A file, for as long as some process of the step had it open."""

    path: str
    opened_at: float  # When it was first seen.
    inode: int | None  # With none, `path` is a glob for files that slurmstepd writes.
    start: int | None  # Where this step's part begins, if that is known.
    closed_at: float | None = None  # When it was last seen, unless it was open to the end.
    # These are set only if all that wrote to it agree. The rank is the one that torchrun gave.
    task: int | None = None
    task_count: int | None = None
    rank: int | None = None
    world_size: int | None = None

    def add_writer(self, other: "Output") -> None:
        self.task = self.task if self.task == other.task else None
        self.rank = self.rank if self.rank == other.rank else None


@dataclass
class StepNotes:
    node_index: int
    node_count: int
    outputs: list[Output] = field(default_factory=list)
    has_overflowed: bool = False  # Older outputs were dropped to keep within a limit.
    # Each working directory as its process calls it, and as the node does.
    work_dirs: dict[str, str] = field(default_factory=dict)
