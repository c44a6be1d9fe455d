"""Keep a copy of a job's log before a requeue empties it.

The copy is made before the node's report is sent, and a job that we requeue waits for that report.
The files are the user's, so a sandboxed worker copies them with the user's rights.
"""

import logging
import os
import shutil
from pathlib import Path

from triage.node.collect import user_files
from triage.node.job_folder import JobRecord
from triage.readers.files.safe_open import open_plain
from triage.util.atomic_write import atomic_write
from triage.util.errors import TriageError
from triage.util.sandbox import User, run_each

MAX_BYTES = 256 << 20  # Of a longer log, the end is kept.
_TIME_LIMIT_S = 20

log = logging.getLogger(__name__)


def keep(folder: Path, record: JobRecord, user: User | None) -> None:
    """Copy each of the batch script's output files to `NAME.restart-N` beside it."""

    def copy_all(user_folder: Path) -> bytes:
        for source in user_files.list_logs(user_folder, record):
            _copy(source.path, source.start, f"{source.path}.restart-{record.job.restart}")
        return b""

    [(_, answer)] = run_each(copy_all, [folder / "user"], _TIME_LIMIT_S, user)
    if isinstance(answer, TriageError):
        log.warning("the log of job %s was not kept: %s", record.job.job_id, answer)


def _copy(path: Path, start: int, to: str) -> None:
    with open_plain(path) as original:
        status = os.fstat(original.fileno())
        # A file that is shorter than it was when the job began has been emptied since.
        original.seek(max(start if start <= status.st_size else 0, status.st_size - MAX_BYTES))
        with atomic_write(to, mode=status.st_mode & 0o666) as copy:
            shutil.copyfileobj(original, copy)
