"""Set aside the files that other attempts left in the same place, as their names show.

Logs whose names show nothing are compared in conflicts.py. A log that holds several attempts is
parted in readers/job_log/attempts/, and dumps that differ in diagnosis/state/stale_dumps.py.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import NamedTuple

from triage.model.evidence import Evidence
from triage.model.facts.gap import Gap
from triage.model.facts.log import COMMUNICATION_FAILURES, LogLine
from triage.model.facts.log_time import chronological, latest
from triage.readers.folder import conflicts
from triage.readers.job_files import IS_EMPTY
from triage.readers.job_log.attempts.last_failed import LastFailed, other_attempts, shows_failure
from triage.readers.job_log.parsed import as_rank

# submitit writes `JOB_TASK_log.err`, where the job may be an array's `JOB_INDEX`.
_SUBMITIT = re.compile(r"(\d+(?:_\d+)?)_(\d+)_log\.(?:err|out)\b.*")
_SBATCH = re.compile(r"slurm-(\d+)\b.*")
# torchrun writes `RUN/attempt_N/LOCAL_RANK/stderr.log`, with a RUN folder for each node and run.
_TORCHRUN = re.compile(r"(?:(?P<run>.*)/)?attempt_(?P<attempt>\d+)/(?:(?P<local_rank>\d+)/)?.*")
_PERHAPS_A_JOB_ID = re.compile(r"(.*?)(\d{3,}(?:_\d+)?)")

Files = list[str]


class _Logs(NamedTuple):
    files: Files
    lines: dict[str, list[LogLine]]  # By file.

    def lines_in(self, files: Iterable[str]) -> list[LogLine]:
        return [line for file in files for line in self.lines.get(file, [])]


def task_of(file: str) -> int | None:
    """Return the srun task that wrote a file, if its name says so."""
    name = _SUBMITIT.fullmatch(PurePath(file).name)
    return as_rank(name[2]) if name else None


def keep_last_failed(evidence: Evidence, log_files: Files) -> None:
    """Remove from the evidence all but the last attempt that failed, and list the others."""
    lines: dict[str, list[LogLine]] = defaultdict(list)
    for line in evidence.lines:
        lines[line.file].append(line)
    dropped = _outlived(evidence, log_files, lines)
    finders = (_by_job_id, _by_run_folder, _by_restart_count, _by_number_in_name, _by_content)
    for find_attempts in finders:
        logs = _Logs([file for file in log_files if file not in dropped], lines)
        for attempts in list(find_attempts(logs)):
            last_failed = LastFailed(evidence.issues)
            for files in attempts:
                last_failed.add(logs.lines_in(files))
            for index, why in last_failed.set_aside():
                dropped.update(attempts[index])
                evidence.gaps.append(Gap(what=_listed(attempts[index]), why=why))
    if dropped:
        _drop(evidence, dropped, kept=set(log_files) - dropped)


def count_logs_of_tasks(evidence: Evidence, files: Files) -> None:
    """Count each task's files, empty ones too, in the job whose lines have been kept."""
    names = {file: _SUBMITIT.fullmatch(PurePath(file).name) for file in files}
    jobs = {name[1] for line in evidence.lines if (name := names.get(line.file))}
    unreadable = {gap.what for gap in evidence.gaps if gap.why != IS_EMPTY}
    for file, name in names.items():
        task = task_of(file)
        if name and name[1] in jobs and task is not None and file not in unreadable:
            evidence.logs_of_task[task] += 1


def _outlived(evidence: Evidence, files: Files, lines: dict[str, list[LogLine]]) -> set[str]:
    """Return the logs whose last failure is of an earlier attempt than another log's.

    Each rank or node may append to a log of its own, and not all of them fail in every attempt.
    """
    others = other_attempts(evidence.gaps)
    places = {
        file: others[file]
        for file in files
        if file in others and shows_failure(lines.get(file, []), evidence.issues)
    }
    latest = max(places.values(), key=lambda place: place.before, default=None)
    outlived = {
        file
        for file, place in places.items()
        if latest and place.before < latest.before and place.after > latest.after
    }
    why = "its last failure was set aside, since another log shows a later attempt's"
    if outlived:
        evidence.gaps.append(Gap(what=_listed(sorted(outlived)), why=why))
    return outlived


def _drop(evidence: Evidence, logs: set[str], kept: set[str]) -> None:
    """Remove these logs, and the dumps and stacks in any folder that has only such logs."""
    in_use = {folder for file in kept for folder in PurePath(file).parents}
    folders = {folder for file in logs for folder in PurePath(file).parents} - in_use

    def is_kept(file: str) -> bool:
        return folders.isdisjoint(PurePath(file).parents)

    evidence.lines = [line for line in evidence.lines if line.file not in logs]
    evidence.logs_read -= len(logs)
    evidence.dumps = [dump for dump in evidence.dumps if is_kept(dump.source)]
    evidence.stacks = [stack for stack in evidence.stacks if is_kept(stack.source)]


# Each of these yields series of attempts, with the oldest first. An attempt is a list of files.


def _by_job_id(logs: _Logs) -> Iterator[list[Files]]:
    def job_id(file: str) -> tuple[int, ...] | None:
        name = PurePath(file).name
        found = _SUBMITIT.fullmatch(name) or _SBATCH.fullmatch(name)
        return _numbers(found[1]) if found else None

    yield _in_order(logs.files, job_id)


def _by_restart_count(logs: _Logs) -> Iterator[list[Files]]:
    def restart_count(file: str) -> tuple[int, ...] | None:
        found = _TORCHRUN.fullmatch(file)
        return _numbers(found["attempt"]) if found else None

    yield _in_order(logs.files, restart_count)


def _by_run_folder(logs: _Logs) -> Iterator[list[Files]]:
    """Two folders are of different runs if they are the same node's, as its lowest rank shows."""
    folders: dict[str, Files] = defaultdict(list)
    for file in logs.files:
        if found := _TORCHRUN.fullmatch(file):
            folders[found["run"] or ""].append(file)

    def lowest_ranks(files: Files) -> set[int]:
        places = ((line.rank, _TORCHRUN.fullmatch(line.file)) for line in logs.lines_in(files))
        return {
            rank - int(place["local_rank"])
            for rank, place in places
            if rank is not None and place and place["local_rank"]
        }

    def last_time(files: Files) -> int | None:
        return latest(line.at for line in logs.lines_in(files))

    oldest_first = sorted(folders.values(), key=lambda files: chronological(last_time(files)))
    yield _joined_until_a_repeat(oldest_first, lowest_ranks)


def _by_number_in_name(logs: _Logs) -> Iterator[list[Files]]:
    """A number in a name may be a job's id or a rank. It is an id if ranks fail under several."""
    series: dict[tuple[PurePath, str], Files] = defaultdict(list)
    for file in logs.files:
        if found := _PERHAPS_A_JOB_ID.match(PurePath(file).name):
            series[PurePath(file).parent, found[1]].append(file)

    def number(file: str) -> tuple[int, ...] | None:
        found = _PERHAPS_A_JOB_ID.match(PurePath(file).name)
        return _numbers(found[2]) if found else None

    def failed_ranks(files: Files) -> set[int]:
        failures = (*COMMUNICATION_FAILURES, "exception")
        lines = (line for line in logs.lines_in(files) if line.kind in failures)
        return {line.rank for line in lines if line.rank is not None}

    for files in series.values():
        yield _joined_until_a_repeat(_in_order(files, number), failed_ranks)


def _by_content(logs: _Logs) -> Iterator[list[Files]]:
    yield conflicts.attempts_among(logs.files, logs.lines)


def _in_order(files: Files, key: Callable[[str], tuple[int, ...] | None]) -> list[Files]:
    """Group the files that have a key by it."""
    groups: dict[tuple[int, ...], Files] = defaultdict(list)
    for file in files:
        if (value := key(file)) is not None:
            groups[value].append(file)
    return [groups[value] for value in sorted(groups)]


def _joined_until_a_repeat(
    parts: list[Files], ranks_of: Callable[[Files], set[int]]
) -> list[Files]:
    """Take the parts for one attempt's, until one of them has a rank that an earlier one had."""
    attempts: list[Files] = []
    seen: set[int] = set()
    for part in parts:
        ranks = ranks_of(part)
        if not attempts or ranks & seen:
            attempts.append([])
            seen = set()
        attempts[-1] += part
        seen |= ranks
    return attempts


def _numbers(digits: str) -> tuple[int, ...]:
    return tuple(map(int, digits.split("_")))


def _listed(files: Files) -> str:
    return files[0] if len(files) == 1 else f"{files[0]} and {len(files) - 1:,} more"
