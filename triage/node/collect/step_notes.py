"""What was seen of one step on this node while it ran: above all, the files that it wrote to.

slurm_plugin/task_helper writes these notes as the job's user, and task_output.py reads them. A job
may begin under one release and end under the next, so a new field needs a default. Tasks wait while
the writer starts, so this uses only the standard library.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from triage.util.atomic_write import atomic_write

FILE_NAME = ".notes.json"  # It is hidden, so that it is not taken for a dump.
MAX_OUTPUTS = 256
MAX_WORK_DIRS = 8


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
        if other.task != self.task:
            self.task = None
        if other.rank != self.rank:
            self.rank = None


@dataclass
class StepNotes:
    node_index: int
    node_count: int
    outputs: list[Output] = field(default_factory=list)
    has_overflowed: bool = False  # Older outputs were dropped to keep within MAX_OUTPUTS.
    # Each working directory as its process calls it, and as the node does.
    work_dirs: dict[str, str] = field(default_factory=dict)

    def save(self, step_folder: Path, unless: str) -> str:
        """Write the notes, unless they are still that text, and return their text.

        Either way, the file's time then shows when the step was last seen to run.
        """
        text = json.dumps(asdict(self))
        if text == unless:
            os.utime(step_folder / FILE_NAME)
        else:
            with atomic_write(step_folder / FILE_NAME) as file:
                file.write(text.encode())
        return text
