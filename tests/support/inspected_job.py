"""Give orders to tests/jobs/inspected.py, and know its lines."""

import os

from tests.support.command import REPOSITORY
from tests.support.waiting import eventually

SCRIPT = REPOSITORY / "tests/jobs/inspected.py"


def line(comment):
    lines = SCRIPT.read_text().splitlines()
    [number] = [n for n, text in enumerate(lines, 1) if text.endswith(f"  # {comment}")]
    return f"inspected.py:{number}"


class Orders:
    def __init__(self, folder, way):
        self.path = folder / "orders"
        self._fifo = folder / "fifo"
        os.mkfifo(self._fifo, 0o644)
        self.give(way)

    def give(self, way):
        draft = self.path.with_name("draft")
        draft.write_text(way)
        draft.replace(self.path)

    def wait_until_taken(self, way):
        eventually(self.path.with_name(f"took-{way}").exists, 180)

    def end(self):
        """Free the worker that is stuck, and let the job end well."""
        self.give("balanced")
        os.close(os.open(self._fifo, os.O_RDWR))
        self.give("end")
