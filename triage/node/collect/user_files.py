"""Read the user's part of a Slurm job's folder, as the TaskProlog and the ranks have filled it.

    user/step<N>/    The dumps and stacks of each step, and its step_notes.py.
    user/logs        A line `<offset> <path>` for each of the batch script's output files.
    user/elsewhere   A line `<node's index> <nodes> <prefix>` for each dump path of the user's own.

The user can write all of these. So root lists and reads none of them: a sandboxed worker does.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from triage.model.facts.gap import MIDDLE_NOT_READ, Gap
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.model.node_report import JobFacts
from triage.node.collect import own_path_dumps, task_output
from triage.node.job_folder import LOG_LIST, OWN_PATHS, JobRecord
from triage.readers.files.safe_open import open_plain
from triage.readers.job_files import JobFileReader, Source
from triage.readers.job_log import slurm
from triage.util.errors import TriageError
from triage.util.sandbox import User, run_each
from triage.util.text import printable

MAX_FILES = 256
MAX_LOGS = 4
_NEWEST_STEPS = 8
_LISTING_LIMIT_S = 10

T = TypeVar("T")


_SOURCES = TypeAdapter(list[Source])
_TASK_LOGS = TypeAdapter(task_output.Listing)
_OWN_PATH_DUMPS = TypeAdapter(own_path_dumps.Found)


def read(folder: Path, record: JobRecord, reader: JobFileReader) -> tuple[JobFacts, list[Source]]:
    """Return the job's facts on this node, and the raw dumps that they came from.

    The node's own disk is read first, so that a dead file server cannot cost that evidence.
    """
    user_folder = folder / "user"
    node = record.job.node
    if not user_folder.exists():
        facts = reader.job_facts([], [], record.kernel)
        why = "the job's start was not seen there, so it had no folder for them"
        facts.gaps.append(Gap(what=f"the dumps of {node}", why=why))
        return facts, []
    gaps: list[Gap] = []

    def as_user(
        what: str, listing: Callable[[Path, JobRecord], T], kind: TypeAdapter[T]
    ) -> T | None:
        """Make a listing in the sandbox. If that fails, note a gap and return None."""

        def task(path: Path) -> bytes:
            return kind.dump_json(listing(path, record))

        [(_, answer)] = run_each(task, [user_folder], _LISTING_LIMIT_S, reader.user)
        if isinstance(answer, TriageError):
            gaps.append(Gap(what=f"{what} on {node}", why=printable(str(answer), 300)))
            return None
        return kind.validate_json(answer)

    dumps = as_user("the job's folder", _list_dumps, _SOURCES) or []
    if len(dumps) > MAX_FILES:
        why = f"the job left more than the limit of {MAX_FILES} files; the newest steps' were read"
        gaps.append(Gap(what=node, why=why))
        dumps = dumps[:MAX_FILES]
    logs = []
    if os.path.lexists(user_folder / LOG_LIST):
        logs = as_user("the job's log", list_logs, _SOURCES) or []
    list_task_logs = partial(task_output.list_logs, batch_logs=logs)
    of_tasks = as_user("the tasks' logs", list_task_logs, _TASK_LOGS)
    of_tasks = of_tasks or task_output.Listing([], [], [])
    facts = reader.job_facts(dumps, logs + of_tasks.sources, record.kernel)
    unread = {gap.what for gap in facts.gaps if gap.why != MIDDLE_NOT_READ}
    unread -= {line.file for line in facts.lines}
    facts.log_files = [file for file in of_tasks.files if file.name not in unread]
    gaps += of_tasks.gaps
    if facts.dump_paths or os.path.lexists(user_folder / OWN_PATHS):
        find_dumps = partial(own_path_dumps.find, facts=facts)
        if found := as_user("the job's own dump path", find_dumps, _OWN_PATH_DUMPS):
            dumps += own_path_dumps.add_to_facts(facts, reader, found, record)
            if found.has_overflowed:
                why = f"a node reads only {own_path_dumps.MAX_DUMPS} of the dumps there"
                gaps.append(Gap(what=f"the job's own dump path on {node}", why=why))
    facts.gaps += gaps
    facts.had_dump_folder = True
    return facts, dumps


def scheduler_facts(_: Path, record: JobRecord) -> SchedulerFacts:
    """Return what Slurm told the Epilog. All else that it knows, it writes in the job's log."""
    facts = SchedulerFacts(exclude_option=slurm.EXCLUDE_OPTION)
    if record.completed:
        text = "the job and all of its steps exited with 0"
        facts.events.append(SchedulerEvent(kind="completed", text=text, source="Slurm"))
    return facts


def output_file(folder: Path, user: User | None) -> Path | None:
    """Return the batch script's first output file. Only the node that ran the script knows it."""

    def first_path(log_list: Path) -> bytes:
        lines = _matching_lines(log_list, rb"\d+ (/.+)")
        return lines[0][1] if lines else b""

    log_list = folder / "user" / LOG_LIST
    if not os.path.lexists(log_list):
        return None
    [(_, path)] = run_each(first_path, [log_list], _LISTING_LIMIT_S, user)
    if isinstance(path, TriageError) or not path:
        return None
    return Path(os.fsdecode(path))


# The functions below run in the sandbox, as the job's user.


def newest_steps(folder: Path) -> list[Path]:
    """Return the folders of the steps that may still run: the batch script's, and the last few."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        names = (entry.name for entry in itertools.islice(entries, 1 << 17))
        steps = sorted((len(name), name) for name in names if name.startswith("step"))
        return [folder / name for _, name in reversed(steps[-_NEWEST_STEPS:])]
    return []


def _list_dumps(folder: Path, record: JobRecord) -> list[Source]:
    """List the steps' files, newest step first, until there are more than can be read."""
    entries = [path for path in _entries(folder, 1 << 17) if path.name not in (LOG_LIST, OWN_PATHS)]
    entries.sort(key=lambda path: (len(path.name), path.name), reverse=True)  # step10, then step9.
    paths = []
    for path in entries:
        is_step = path.is_dir() and not path.is_symlink()
        paths += _entries(path, 4 * MAX_FILES) if is_step else [path]
        if len(paths) > MAX_FILES:
            break
    return [
        Source(path, printable(f"{record.job.node}/{path.relative_to(folder)}", 600))
        for path in paths
        if str(path).isprintable()
    ]


def _entries(folder: Path, limit: int) -> list[Path]:
    """List part of a folder, without hidden files and Flight Recorder's pipes."""
    with os.scandir(folder) as entries:
        names = sorted(entry.name for entry in itertools.islice(entries, limit))
    return [
        folder / name for name in names if not name.startswith(".") and not name.endswith(".pipe")
    ]


def list_logs(folder: Path, record: JobRecord) -> list[Source]:
    """List the output files, each from the size that it had when the job began."""
    lines = _matching_lines(folder / LOG_LIST, rb"(\d{1,18}) (/.+)")[:MAX_LOGS]
    starts = {Path(os.fsdecode(line[2])): int(line[1]) for line in lines}
    if any(task_output.was_written_since(path, record) for path in starts):
        raise TriageError(task_output.WRITTEN_SINCE)
    return [Source(path, printable(path.name, 300), start) for path, start in starts.items()]


def _matching_lines(path: Path, pattern: bytes) -> list[re.Match[bytes]]:
    with open_plain(path, follow_links=False) as file:
        return list(re.finditer(b"(?m)^" + pattern + b"$", file.read(1 << 20)))
