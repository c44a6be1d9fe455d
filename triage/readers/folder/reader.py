"""Gather the Evidence in the files, folders and archives that `analyze` is given."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from triage.model.evidence import Evidence
from triage.model.facts.gap import Gap
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.fields import NAME_PATTERN
from triage.readers.common_bugs.catalogue import common_bugs
from triage.readers.files.safe_open import open_plain, read_at_most
from triage.readers.folder import archive, attempts, downloads, kernel_logs, logs
from triage.readers.folder.file_kinds import Kind, kind_of
from triage.readers.job_files import JobFileReader, Source, no_progress
from triage.readers.job_log import slurm
from triage.readers.job_log.parsed import as_rank
from triage.readers.known_issues.catalogue import Catalogue
from triage.util.encoding import decode_text
from triage.util.errors import TriageError
from triage.util.sandbox import run_each
from triage.util.text import printable

STDIN = Path("-")
MAX_FILES = 200_000
EXPECTED = (
    "expected Flight Recorder dumps (such as nccl_trace_rank_0), job logs (*.log, *.out) "
    "or dmesg-<host>.log"
)
_SKIPPED_FOLDERS = {".git", "__pycache__", "site-packages"}
_JOB_FILES: tuple[Kind, ...] = ("archive", "dump", "hosts", "kernel_log", "log")
_ByKind = dict[Kind, list[Source]]
_UNPACKED = TypeAdapter(tuple[list[Source], list[Gap]])


def read_paths(
    paths: Sequence[Path],
    site_issues: Path | None = None,
    progress: Callable[[int, int], None] = no_progress,
) -> Evidence:
    """Read everything under the paths. The path `-` is a log on standard input.

    An incident's download is read alone, as downloads.py explains. Raises TriageError if nothing is
    usable.
    """
    gaps: list[Gap] = []
    with tempfile.TemporaryDirectory(prefix="nccl-triage-") as scratch:
        by_kind, given = _find_files(paths, Path(scratch), gaps)
        saved = by_kind.pop("saved_evidence", [])
        others = [source for kind in _JOB_FILES for source in by_kind[kind]]
        if given or (saved and all(downloads.is_beside(source, saved) for source in others)):
            evidence = downloads.read(given or saved, others)
            downloads.add_gaps(evidence, gaps)
            return evidence
        for kind in _JOB_FILES:
            by_kind[kind] = [s for s in by_kind[kind] if not downloads.is_beside(s, saved)]
        gaps += downloads.set_aside(saved)
        for source in by_kind["archive"]:
            gaps.append(Gap(what=source.name, why="an archive inside an archive is not opened"))
        reader = JobFileReader(Catalogue(site_issues), progress=progress)
        evidence = _read_job_files(reader, by_kind, gaps)
    if not (evidence.dumps or evidence.stacks or evidence.logs_read or evidence.kernel):
        where = paths[0] if len(paths) == 1 else f"these {len(paths)} paths"
        problem = f" ({evidence.gaps[0].what}: {evidence.gaps[0].why})" if evidence.gaps else ""
        raise TriageError(f"nothing usable in {where}{problem}; {EXPECTED}")
    return evidence


def _read_job_files(reader: JobFileReader, by_kind: _ByKind, gaps: list[Gap]) -> Evidence:
    scheduler = SchedulerFacts(exclude_option=slurm.EXCLUDE_OPTION)
    evidence = Evidence(scheduler=scheduler, common_bugs=common_bugs(), gaps=gaps)
    _read_each(_read_host_map, by_kind["hosts"], evidence)
    log_files, with_kernel_lines = logs.read(reader, by_kind, evidence)
    damaged = [s for s in by_kind["named_like_a_dump"] if s.name not in log_files]
    _read_dumps(reader, by_kind["dump"] + damaged, evidence)
    attempts.keep_last_failed(evidence, sorted(log_files))
    attempts.count_logs_of_tasks(evidence, [source.name for source in by_kind["log"]])
    _read_each(kernel_logs.read, by_kind["kernel_log"], evidence)
    _read_each(partial(kernel_logs.read, needs_a_host=True), with_kernel_lines, evidence)
    _find_known_issues_in_kernel_logs(reader, evidence)
    return evidence


def _find_files(
    paths: Sequence[Path], scratch: Path, gaps: list[Gap]
) -> tuple[_ByKind, list[Source]]:
    """List the files by their kind. Archives and standard input are copied to `scratch`.

    Also return the saved evidence of the downloads that the user named, packed or unpacked.
    """
    by_kind: _ByKind = defaultdict(list)
    for source in _sources([path for path in paths if path != STDIN], gaps):
        kind = kind_of(source)
        if kind in ("other_text", "json") and source.path in paths:
            kind = "log"  # The user named this very file.
        by_kind[kind].append(source)
    if STDIN in paths:
        by_kind["log"] += _standard_input(scratch)
    saved = list(by_kind["saved_evidence"])
    given = [source for source in saved if downloads.is_given(source.path, paths)]
    # A download's raw dumps are not read, so they need not be unpacked.
    archives = by_kind.pop("archive", [])
    wanted = [source for source in archives if not downloads.is_beside(source, saved)]
    by_kind["archive"] = [source for source in archives if downloads.is_beside(source, saved)]
    for packed, source in _unpacked(wanted, scratch, gaps):
        kind = kind_of(source)
        by_kind[kind].append(source)
        if kind == "saved_evidence" and packed.path in paths:
            given.append(source)
    return by_kind, given


def _standard_input(scratch: Path) -> list[Source]:
    """Copy standard input to a file, so that a worker can read it like any other log."""
    with open(scratch / "stdin", "wb") as copy:
        shutil.copyfileobj(sys.stdin.buffer, copy)
        return [Source(scratch / "stdin", "standard input")] if copy.tell() else []


def _sources(paths: Sequence[Path], gaps: list[Gap]) -> Iterator[Source]:
    """Yield each file under the paths once, with the name that reports show for it."""
    seen: set[str] = set()
    for given in paths:
        if not os.path.exists(given):
            raise TriageError(f"{given} does not exist; {EXPECTED}")
        if given.is_fifo() and len(paths) == 1:
            raise TriageError(f"{given} is a pipe; to read a log from one, give - as the path")
        for path in _walk(given, gaps) if given.is_dir() else [given]:
            absolute = os.path.abspath(path)
            if absolute in seen:
                continue
            seen.add(absolute)
            if len(seen) > MAX_FILES:
                raise TriageError(f"{given} holds more than the limit of {MAX_FILES:,} files")
            shown = path.relative_to(given) if len(paths) == 1 and path != given else path
            yield Source(path, printable(str(shown)[-500:]))


def _walk(folder: Path, gaps: list[Gap]) -> Iterator[Path]:
    """Yield the files at any depth, in order. Links are followed, but to each folder only once."""

    def note(error: OSError) -> None:
        what = printable(str(error.filename), 500)
        gaps.append(Gap(what=what, why=f"it cannot be read: {error.strerror}"))

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=note, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(set(folders) - _SKIPPED_FOLDERS)
        yield from (Path(parent, name) for name in sorted(files))


def _unpacked(
    archives: list[Source], scratch: Path, gaps: list[Gap]
) -> Iterator[tuple[Source, Source]]:
    """Unpack the archives in the sandbox, and yield each archive with each file that was in it."""

    def unpack(source: Source) -> bytes:
        return _UNPACKED.dump_json(archive.unpack(source, Path(tempfile.mkdtemp(dir=scratch))))

    for source, answer in run_each(unpack, archives, time_limit_s=600):
        if isinstance(answer, TriageError):
            gaps.append(Gap(what=source.name, why=str(answer)))
        else:
            sources, problems = _UNPACKED.validate_json(answer)
            gaps += problems
            yield from ((source, member) for member in sources)


def _read_dumps(reader: JobFileReader, dumps: list[Source], evidence: Evidence) -> None:
    facts = reader.job_facts(dumps, [])
    evidence.dumps = facts.dumps
    evidence.stacks = facts.stacks
    evidence.gaps += facts.gaps


def _find_known_issues_in_kernel_logs(reader: JobFileReader, evidence: Evidence) -> None:
    for host, events in evidence.kernel.items():
        facts = reader.job_facts([], [], events)
        evidence.lines += [replace(line, host=host or None) for line in facts.lines]
        evidence.issues += facts.issues


def _read_each(
    read: Callable[[Source, Evidence], None], sources: list[Source], evidence: Evidence
) -> None:
    """A file that cannot be read becomes a gap."""
    for source in sources:
        try:
            read(source, evidence)
        except TriageError as error:
            evidence.gaps.append(Gap(what=source.name, why=str(error)))


def _read_host_map(source: Source, evidence: Evidence) -> None:
    with open_plain(source.path) as file:
        data = read_at_most(file, 16 << 20)
    try:
        hosts = json.loads(decode_text(data, errors="strict"))
    except (ValueError, RecursionError) as error:
        raise TriageError(f"it is not valid JSON, so no rank's host is known: {error}") from error
    if not isinstance(hosts, dict):
        raise TriageError('expected JSON such as {"0": "node1", "1": "node2"}')
    for rank, host in hosts.items():
        is_host_name = isinstance(host, str) and re.fullmatch(NAME_PATTERN, host)
        if as_rank(rank) is None or not is_host_name:
            entry = printable(json.dumps({rank: host}), 100)
            raise TriageError(f"{entry} is not a rank and a host name, so none of the file is used")
    evidence.hosts.update({int(rank): host for rank, host in hosts.items()})
