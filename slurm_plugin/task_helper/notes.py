"""Write what the watcher has seen of a step. triage/node/collect/step_notes.py gives the format.

These classes have the fields of those there. They are written out because a task waits while the
helper starts, and importing `dataclasses` takes as long as starting Python.
"""

import json
import os

from triage.util.atomic_write import atomic_write

FILE_NAME = ".notes.json"
MAX_OUTPUTS = 256
MAX_WORK_DIRS = 8


class Output:
    def __init__(self, path: str, opened_at: float, inode: int | None, start: int | None) -> None:
        self.path = path
        self.opened_at = opened_at
        self.inode = inode
        self.start = start
        self.closed_at: float | None = None
        self.task: int | None = None
        self.task_count: int | None = None
        self.rank: int | None = None
        self.world_size: int | None = None

    def add_writer(self, other: "Output") -> None:
        if other.task != self.task:
            self.task = None
        if other.rank != self.rank:
            self.rank = None


class StepNotes:
    def __init__(self, node_index: int, node_count: int) -> None:
        self.node_index = node_index
        self.node_count = node_count
        self.outputs: list[Output] = []
        self.has_overflowed = False
        self.work_dirs: dict[str, str] = {}

    def save(self, step_folder: str, unless: str) -> str:
        """Write the notes, unless they are still that text, and return their text.

        Either way, the file's time then shows when the step was last seen to run.
        """
        path = os.path.join(step_folder, FILE_NAME)
        text = json.dumps(self, default=vars)
        if text == unless:
            os.utime(path)
        else:
            with atomic_write(path) as file:
                file.write(text.encode())
        return text
