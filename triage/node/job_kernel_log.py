"""Find what the kernel logged during one job. job_folder.py calls this when the job ends.

The Prolog notes where the log stands. But Slurm runs no Prolog on a node where the job starts no
step, as with an ssh launcher. That job's part of the log is then found by its start time.

The Slurm hooks import this on every job, so it uses only the standard library.
"""

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from triage.model.facts.host import KernelEvent
from triage.node.host import kmsg
from triage.util.atomic_write import atomic_write

_BOOKMARK = "bookmark.json"


class Paths(Protocol):
    """The node's settings that a job folder needs. The hooks get them as arguments."""

    @property
    def state_dir(self) -> Path: ...
    @property
    def kernel_log(self) -> Path: ...
    @property
    def host_root(self) -> Path: ...


class Start(NamedTuple):
    at: float
    position: kmsg.LogPosition


def events_since(
    settings: Paths, start: kmsg.LogPosition, node: str, gpus: Sequence[int]
) -> tuple[KernelEvent, ...]:
    """Return what the kernel logged from there on, except about other jobs' GPUs."""
    events = kmsg.events_since(settings.kernel_log, start, f"{node}:{settings.kernel_log}")
    if not events:
        return ()
    from triage.node.host.gpus import other_jobs_gpus  # It is slow to import, and seldom needed.

    foreign = other_jobs_gpus(settings.host_root, gpus)
    return tuple(event for event in events if event.gpu not in foreign)


def find_start(settings: Paths, started_at: Callable[[], float | None]) -> Start:
    """Work out what the Prolog would have noted, had it run. Raises OSError.

    `started_at` may have to ask the scheduler, so it is called only if the log has any event.
    """
    source = settings.kernel_log
    earliest = bookmark(settings) if source.is_file() else kmsg.LogPosition(0, 0)
    if earliest is None:
        raise OSError("the job's start was not seen here, nor an earlier job's end")
    if not kmsg.events_since(source, earliest, ""):
        return Start(time.time(), earliest)
    moment = started_at()
    if moment is None:
        raise OSError("the job's start was not seen here, and the scheduler did not give its time")
    if not source.is_file():
        return Start(moment, kmsg.position_at(source, moment))
    # A file's lines need have no dates, so all that is known is when it was last written to.
    was_written_to = source.stat().st_mtime >= moment
    return Start(moment, earliest if was_written_to else kmsg.end_of_log(source))


def place_bookmark(settings: Paths) -> None:
    """Note where a kernel log that is a file ends now. The next job cannot have begun earlier."""
    with contextlib.suppress(OSError):  # The job's report says why the log cannot be read.
        if settings.kernel_log.is_file():
            position = kmsg.end_of_log(settings.kernel_log)
            with atomic_write(settings.state_dir / _BOOKMARK) as file:
                file.write(json.dumps([kmsg.boot_id(), *position]).encode())


def bookmark(settings: Paths) -> kmsg.LogPosition | None:
    """Return the bookmark, if it is from this boot. An earlier boot's faults may be repaired."""
    try:
        boot_id, *position = json.loads((settings.state_dir / _BOOKMARK).read_text())
        return kmsg.LogPosition(*position) if boot_id == kmsg.boot_id() else None
    except (OSError, ValueError, TypeError):
        return None
