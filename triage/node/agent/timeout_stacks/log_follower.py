"""Follow a running job's logs, and say when one shows a timeout. Any call here may block for ever.

A stuck rank often logs nothing, and its node then learns of the timeout only from the batch
script's log, which all nodes see. So each node follows that, besides the logs of its own tasks.
"""

import contextlib
import os
import re
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

from triage.node.agent.timeout_stacks.ranks import ranks_that_allow_it
from triage.node.collect import task_output, user_files
from triage.readers.files.safe_open import open_plain
from triage.readers.job_log.c10d import shows_timeout
from triage.util.errors import TriageError

MAX_LOGS = 32
_MOST_BYTES_A_LOOK = 1 << 20
_LONGEST_LINE = 4096
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 10
_NODES_A_SECOND = 100  # All of a job's nodes ask one file server.
_LIST_EVERY_S = 5
_SEARCH_FOR_RANKS_EVERY_S = 30
_TEXT_VARIABLES = ("SLURM_JOB_NAME", "SLURM_JOB_USER", "SLURMD_NODENAME", "SLURM_JOB_SLUID")


class LogFollower:
    def __init__(
        self, folder: Path, log_script: Path | None, is_of_job: Callable[[int], bool]
    ) -> None:
        self._folder = folder
        self._log_script = log_script
        self._is_of_job = is_of_job
        self._began_at = time.time()
        self._offsets: dict[Path, int | None] = {}  # With None, a log is followed from its end.
        self._batch_logs: list[Path] | None = None
        self._node_count = 1
        self._list_at = self._search_at = 0.0

    def run(self, on_timeout: Callable[[], object]) -> NoReturn:
        while True:
            if self.look():
                on_timeout()
            pause_s = self._node_count / _NODES_A_SECOND
            time.sleep(min(max(pause_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S))

    def look(self) -> bool:
        """Return whether any log has shown a timeout since the last look."""
        if time.monotonic() >= self._list_at:
            self._list_at = time.monotonic() + _LIST_EVERY_S
            starts = dict.fromkeys(self._find_batch_logs()) | self._tasks_logs()
            newest = list(starts)[:MAX_LOGS]
            self._offsets = {path: self._offsets.get(path, starts[path]) for path in newest}
        texts = [self._read_on(path) for path in self._offsets]
        # A rank that has lost its peer may be watching a crash, which stacks would only obscure.
        return any(shows_timeout(text, or_lost_peer=False) for text in texts if text)

    def _read_on(self, path: Path) -> str:
        """Return the log's new text. It is opened anew, since NFS shows what is new only then."""
        with contextlib.suppress(TriageError), open_plain(path) as file:
            size = os.fstat(file.fileno()).st_size
            offset = self._offsets[path]
            if offset is None:
                offset = size
            elif offset > size:
                offset = 0  # It was emptied.
            start = max(offset, size - _MOST_BYTES_A_LOOK)
            data = os.pread(file.fileno(), size - start, start)
            # A line that is still being written is left for the next look.
            whole = data.rfind(b"\n") + 1
            length = whole if len(data) - whole <= _LONGEST_LINE else len(data)
            self._offsets[path] = start + length
            return data[:length].decode(errors="replace")
        return ""

    def _tasks_logs(self) -> dict[Path, int | None]:
        """Return the logs that are open, each with where to begin. The newest step's are first."""
        starts: dict[Path, int | None] = {}
        for step in user_files.newest_steps(self._folder):
            with contextlib.suppress(TriageError):
                notes = task_output.read_notes_as_they_are(step)
                self._node_count = max(self._node_count, notes.node_count)
                for output in notes.outputs:
                    is_new = output.opened_at > self._began_at
                    if output.closed_at is None and output.inode is not None:
                        starts.setdefault(Path(output.path), output.start if is_new else None)
        return starts

    def _find_batch_logs(self) -> list[Path]:
        """Name the batch script's logs. That takes a rank's variables, so it waits for a rank."""
        is_due = self._batch_logs is None and time.monotonic() >= self._search_at
        if self._log_script and is_due:
            self._search_at = time.monotonic() + _SEARCH_FOR_RANKS_EVERY_S
            if ranks := ranks_that_allow_it(self._is_of_job):
                self._batch_logs = _logs_named_by(self._log_script, ranks[0].variables)
        return self._batch_logs or []


def _logs_named_by(script: Path, variables: Mapping[str, str]) -> list[Path]:
    # The script does sums with the others, and in a sum some shells would run a command.
    safe = {
        name: value
        for name, value in variables.items()
        if name in _TEXT_VARIABLES or re.fullmatch("[0-9]{1,10}", value)
    }
    command = ["/bin/sh", "-c", 'output() { printf "%s\\0" "$1"; }; . "$0"', str(script)]
    printed = subprocess.run(command, env=safe, capture_output=True, check=False).stdout
    return [Path(os.fsdecode(path)) for path in printed.split(b"\0") if path.startswith(b"/")]
