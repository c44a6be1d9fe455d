"""List the logs that a job's steps wrote on this node, besides the batch script's own.

They are srun's, each task's, and those of torchrun's workers. step_notes.py says what is known of
them. The user can write those notes and the logs, so all of this runs in the sandbox, as the user.
"""

import ctypes
import glob
import itertools
import os
import struct
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import TypeAdapter

from triage.model.facts.gap import Gap
from triage.model.facts.log_file import LogFile, Span
from triage.node.collect.step_notes import FILE_NAME, Output, StepNotes
from triage.node.job_folder import JobRecord
from triage.readers.files.safe_open import open_plain, read_at_most
from triage.readers.folder.attempts import task_of
from triage.readers.job_files import Source
from triage.util.errors import TriageError
from triage.util.text import printable

MAX_TASK_LOGS = 256
FILE_SERVER_SLACK_S = 120  # How far a file server's clock may be from this node's.
WRITTEN_SINCE = "it was collected late, and a later run has written to it since"
_MAX_NOTES_BYTES = 2 << 20
_MOST_GAPS = 20
_NOTES = TypeAdapter(StepNotes)
# From <fcntl.h> and <linux/stat.h>. Python has no statx.
_AT_FDCWD = -100
_STATX_BTIME = 0x800
_STATX = struct.Struct("I76xqI164x")  # The fields that are filled in, and the time of birth.


class Listing(NamedTuple):
    sources: list[Source]
    files: list[LogFile]  # These describe the batch script's logs too.
    gaps: list[Gap]


class _Part(NamedTuple):
    """What one step, or one run of torchrun's workers, wrote in one file."""

    output: Output
    identity: str
    end: int | None


def read_notes(folder: Path) -> Iterator[StepNotes]:
    """Yield each step's notes. What was open to the end is closed when the step was last seen."""
    for path in folder.glob(f"step*/{FILE_NAME}"):
        notes = read_notes_as_they_are(path.parent)
        last_seen_at = path.lstat().st_mtime
        for output in notes.outputs:
            output.closed_at = max(output.closed_at or last_seen_at, output.opened_at)
        yield notes


def read_notes_as_they_are(step: Path) -> StepNotes:
    try:
        with open_plain(step / FILE_NAME, follow_links=False) as file:
            return _NOTES.validate_json(read_at_most(file, _MAX_NOTES_BYTES))
    except ValueError as error:
        raise TriageError(f"{step.name}/{FILE_NAME} is damaged") from error


def was_written_since(path: Path, record: JobRecord) -> bool:
    written_by = record.ended_at + FILE_SERVER_SLACK_S
    return time.time() > written_by and path.stat().st_mtime > written_by


def list_logs(folder: Path, record: JobRecord, batch_logs: list[Source]) -> Listing:
    """List each part of a log once, newest first. A file that cannot be used becomes a gap."""
    steps = list(read_notes(folder))
    by_path: dict[str, list[Output]] = defaultdict(list)
    for output in _with_globs_expanded(steps):
        by_path[output.path].append(output)
    for source in batch_logs:
        by_path.pop(str(source.path), None)
    newest_first = sorted(by_path, key=lambda path: by_path[path][-1].opened_at, reverse=True)
    parts: list[_Part] = []
    gaps = []
    for path in newest_first[:MAX_TASK_LOGS]:
        try:
            parts += reversed(_parts_of(path, by_path[path], record))
        except (OSError, TriageError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            what = printable(f"{record.job.node}:{path[-600:]}")
            gaps.append(Gap(what=what, why=f"the job wrote to it, but it cannot be used: {why}"))
    del gaps[_MOST_GAPS:]
    if max(len(by_path), len(parts)) > MAX_TASK_LOGS or any(step.has_overflowed for step in steps):
        why = f"the job wrote more than the limit of {MAX_TASK_LOGS} logs; the newest were read"
        gaps.append(Gap(what=record.job.node, why=why))
    del parts[MAX_TASK_LOGS:]
    listing = Listing([], list(_describe_batch_logs(batch_logs)), gaps)
    for part, name in zip(parts, _names(parts, batch_logs), strict=True):
        output = part.output
        source = Source(Path(output.path), name, output.start or 0, end=part.end)
        listing.sources.append(source._replace(is_one_of_many=len(parts) > 2))
        listing.files.append(_describe(part, name))
    return listing


def _with_globs_expanded(steps: list[StepNotes]) -> Iterator[Output]:
    """Yield the outputs in the order in which they were opened."""
    outputs = [output for step in steps for output in step.outputs]
    for output in sorted(outputs, key=lambda output: output.opened_at):
        if output.inode is not None:
            yield output
            continue
        for path in itertools.islice(glob.iglob(output.path), MAX_TASK_LOGS + 1):
            # An earlier job with more tasks may have left files that fit the pattern too.
            if os.stat(path).st_mtime >= output.opened_at - 2:
                yield replace(output, path=os.path.realpath(path))


def _parts_of(path: str, sightings: list[Output], record: JobRecord) -> list[_Part]:
    """Divide a file among those that opened it in turn."""
    status = os.lstat(path)
    if sightings[-1].inode not in (None, status.st_ino):
        raise TriageError("another file has its name on the node")
    if was_written_since(Path(path), record):
        raise TriageError(WRITTEN_SINCE)
    turns = _in_turns([output for output in sightings if output.inode in (None, status.st_ino)])
    born_at = _born_at(path)
    if born_at >= record.started_at:  # All of it is this job's, however late it was first seen.
        turns[0].start = 0
    if turns[0].start is None:
        raise TriageError("srun --label appended to it, so this job's part of it is not known")
    identity = _identity(status, born_at)
    ends = [turn.start for turn in turns[1:]]
    return [_Part(turn, identity, end) for turn, end in zip(turns, [*ends, None], strict=True)]


def _in_turns(sightings: list[Output]) -> list[Output]:
    """Join the sightings that overlap in time, and drop what a later opening has emptied."""
    joined = [sightings[0]]
    for output in sightings[1:]:
        last = joined[-1]
        if output.opened_at <= (last.closed_at or 0) or output.start is None:
            last.closed_at = max(last.closed_at or 0, output.closed_at or 0)
            last.start = last.start and min(last.start, output.start or 0)
            last.add_writer(output)
        else:
            joined.append(output)
    turns: list[Output] = []
    for output in joined:
        turns = [turn for turn in turns if (turn.start or 0) < (output.start or 0)]
        turns.append(output)
    return turns


def _describe(part: _Part, name: str) -> LogFile:
    output = part.output
    is_a_ranks = output.rank is not None
    return LogFile(
        name=name,
        identity=part.identity,
        span=Span(output.opened_at, output.closed_at or output.opened_at),
        task=None if is_a_ranks else output.task,
        rank=output.rank,
        size=output.world_size if is_a_ranks else output.task_count,
    )


def _describe_batch_logs(sources: list[Source]) -> Iterator[LogFile]:
    """submitit gives the batch script the files of its first task."""
    for source in sources:
        if os.path.lexists(source.path):
            identity = _identity(source.path.lstat(), _born_at(str(source.path)))
            yield LogFile(name=source.name, identity=identity, task=task_of(source.name))


def _names(parts: list[_Part], batch_logs: list[Source]) -> Iterator[str]:
    """Name each part by as little of its path as tells it from the others."""
    paths = {Path(part.output.path) for part in parts} | {source.path for source in batch_logs}
    uses = Counter(path.name for path in paths)
    later_parts: Counter[Path] = Counter()
    for part in parts:
        path = Path(part.output.path)
        if path.parent.parent.name.startswith("attempt_"):  # RUN/attempt_N/LOCAL_RANK/stderr.log
            name = "/".join(path.parts[-4:])
        else:
            name = path.name if uses[path.name] == 1 else str(path)
        suffix = f" (earlier part {later_parts[path]})" if later_parts[path] else ""
        later_parts[path] += 1
        yield printable(name[-600:]) + suffix


def _identity(status: os.stat_result, born_at: float) -> str:
    """Return what is the same on every node that sees one file. A device's number is not."""
    return f"{status.st_ino}-{born_at:.6f}"


def _born_at(path: str) -> float:
    """Return when a file was made, or 0 if its file system does not say."""
    answer = ctypes.create_string_buffer(_STATX.size)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    if statx is None or statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, answer) != 0:
        return 0
    filled_in, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return float(seconds + nanoseconds / 1e9) if filled_in & _STATX_BTIME else 0
