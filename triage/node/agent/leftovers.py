"""Run `nccl-triage flush` for job folders and spooled files that the hooks have left behind.

A hook starts its own flush, but that may be killed or find the service down. The agent's flush is a
separate process, because collecting a job forks, and takes memory that should be given back.
"""

import subprocess
import sys
import time
from pathlib import Path

from triage.node import disk, job_folder
from triage.node.spool import Spool
from triage.settings.schema import Settings

INTERVAL_S = 15
# A path that a flush could not clear waits this long for the next. Newer paths do not wait for it.
TRY_AGAIN_S = 300


class Leftovers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.node
        self._seen: set[Path] | None = None
        self._outlasted_a_flush: set[Path] = set()
        self._try_again_at = 0.0

    def step(self) -> None:
        """Flush if a path has waited since the last step. A hook may still clear a newer one."""
        seen_before, self._seen = self._seen, self._undone()
        lingering = self._seen.intersection(seen_before or ())
        if time.monotonic() < self._try_again_at:
            lingering -= self._outlasted_a_flush
        # At the start there may be jobs that the node went down under.
        is_first_step = seen_before is None
        if is_first_step or lingering:
            command = [sys.executable, "-I", "-m", "triage.cli", "flush", "--retry"]
            subprocess.run(["nice", *command], check=False)
            self._outlasted_a_flush = self._seen & self._undone()
            self._try_again_at = time.monotonic() + TRY_AGAIN_S

    def _undone(self) -> set[Path]:
        paths = job_folder.ended_folders(self._settings) + Spool(self._settings.state_dir).waiting()
        if disk.is_full(self._settings.state_dir):
            paths += job_folder.running_folders(self._settings)
        return set(paths)
