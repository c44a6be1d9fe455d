"""The file in which the service saves an incident's Evidence, for `analyze` to read again.

It is zstd of JSON lines, so that a large job is never held as one text. The first line is a header
that counts the facts. The second is the Evidence without its long lists. Each fact of those lists
then has a line of its own. A field may be added with a default, and any other change needs a new
`format_version`.
"""

import dataclasses
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, Literal, TypeVar

import zstandard
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from triage.model.evidence import SAVED_FORMAT, Evidence
from triage.model.facts.dump import RankDump
from triage.model.facts.log import LogLine
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.model.facts.stack import RankStack
from triage.model.fields import first_problem
from triage.model.verdict import Details
from triage.readers.common_bugs.catalogue import common_bugs
from triage.readers.files.safe_open import decompressed, open_plain
from triage.util.errors import TriageError
from triage.util.ranges import MAX_RANKS, rank_runs
from triage.util.sandbox import Room, run_each

FORMAT_VERSION = 1
MAX_BYTES = 2 << 30  # Uncompressed.
MAX_LINE_BYTES = 256 << 20
_ROOM = Room(memory=2 << 30)
_TIME_LIMIT_S = 300

T = TypeVar("T")
_Count = Annotated[int, Field(ge=0, lt=1 << 31)]
_EVIDENCE = TypeAdapter(Evidence)
_DUMP = TypeAdapter(RankDump)
_STACK = TypeAdapter(RankStack)
_LINE = TypeAdapter(LogLine)
_EVENT = TypeAdapter(SchedulerEvent)


class _Version(BaseModel):
    """The part of the header that every version has."""

    format: str
    format_version: _Count


class _Header(_Version):
    format_version: Literal[1]
    dumps: _Count
    stacks: _Count
    lines: _Count
    scheduler_events: _Count


def encode(evidence: Evidence) -> bytes:
    """Return the content of the file."""
    packed = io.BytesIO()
    compressor = zstandard.ZstdCompressor(write_checksum=True)
    with compressor.stream_writer(packed, closefd=False) as writer:
        for line in _lines_of(evidence):
            writer.write(line + b"\n")
    return packed.getvalue()


def _lines_of(evidence: Evidence) -> Iterator[bytes]:
    header = _Header(
        format=SAVED_FORMAT,
        format_version=1,
        dumps=len(evidence.dumps),
        stacks=len(evidence.stacks),
        lines=len(evidence.lines),
        scheduler_events=len(evidence.scheduler.events),
    )
    yield header.model_dump_json().encode()
    scheduler = SchedulerFacts(exclude_option=evidence.scheduler.exclude_option)
    rest = dataclasses.replace(evidence, dumps=[], stacks=[], lines=[], scheduler=scheduler)
    yield _EVIDENCE.dump_json(rest, exclude={"common_bugs"})
    yield from map(_DUMP.dump_json, evidence.dumps)
    yield from map(_STACK.dump_json, evidence.stacks)
    yield from (_LINE.dump_json(line, exclude_none=True) for line in evidence.lines)
    yield from map(_EVENT.dump_json, evidence.scheduler.events)


def read(path: Path) -> Evidence:
    """Read the file. Raises TriageError if it is damaged, past a limit, or of a newer format.

    A small file can unfold into any amount of memory, so a sandboxed worker tries it first.
    """

    def try_it(path: Path) -> bytes:
        _read(path)
        return b""

    [(_, answer)] = run_each(try_it, [path], _TIME_LIMIT_S, room=_ROOM)
    if isinstance(answer, TriageError):
        raise answer
    return _read(path)


def _read(path: Path) -> Evidence:
    with open_plain(path) as file:
        try:
            evidence = _parse(_bounded_lines(decompressed(file)))
            if evidence.alarm:
                _check_drawable(evidence.alarm.details)
        except ValidationError as error:
            raise TriageError(f"it is damaged ({first_problem(error)})") from error
        except ValueError as error:
            raise TriageError("it is damaged (its alarm's ranks do not fit)") from error
    evidence.common_bugs = common_bugs()  # The catalogue is this release's, and never the file's.
    return evidence


def _bounded_lines(file: BinaryIO) -> Iterator[bytes]:
    size = 0
    while line := file.readline(MAX_LINE_BYTES + 1):
        size += len(line)
        if len(line) > MAX_LINE_BYTES or size > MAX_BYTES:
            limits = f"{MAX_BYTES >> 20:,} MiB, or {MAX_LINE_BYTES >> 20} MiB in a line"
            raise TriageError(f"it unpacks past the limit of {limits}")
        yield line


def _parse(lines: Iterator[bytes]) -> Evidence:
    header = _parse_header(next(lines, b""))
    [evidence] = _take(lines, _EVIDENCE, 1)
    evidence.dumps = _take(lines, _DUMP, header.dumps)
    evidence.stacks = _take(lines, _STACK, header.stacks)
    evidence.lines = _take(lines, _LINE, header.lines)
    evidence.scheduler.events = _take(lines, _EVENT, header.scheduler_events)
    if next(lines, None) is not None:  # Reading to the end also verifies the checksum.
        raise TriageError("it goes on past its last fact")
    return evidence


def _parse_header(line: bytes) -> _Header:
    version = _Version.model_validate_json(line).format_version
    if version > FORMAT_VERSION:
        raise TriageError(f"it has format version {version}, which needs a newer nccl-triage")
    return _Header.model_validate_json(line)


def _take(lines: Iterator[bytes], adapter: TypeAdapter[T], count: int) -> list[T]:
    facts = [adapter.validate_json(line) for line in itertools.islice(lines, count)]
    if len(facts) < count:
        raise TriageError("it is cut short")
    return facts


def _check_drawable(details: Details) -> None:
    """Raise ValueError unless the reports can draw these. They trust a verdict's details."""
    lanes = [lane for group in details.groups for lane in group.lanes]
    parts = [part for link in details.waits for part in link.parts]
    # No rank is twice in one of these columns, except that ranks may be awaited many times.
    columns = [
        list(details.placement.values()),
        [activity.ranks for activity in details.activities],
        [link.waiters for link in details.waits],
        [link.odd_ranks for link in details.waits],
        [part.waiters for part in parts],
        *([link.awaited] for link in details.waits),
        *([part.awaited] for part in parts),
        *([lane.ranks] for lane in lanes),
        *([stack.ranks] for stack in details.stacks),
    ]
    for column in columns:
        if sum(len(run) for ranks in column for run in rank_runs(ranks)) > MAX_RANKS:
            raise ValueError("too many ranks")
    if any(len(lane.cells) != len(group.seqs) for group in details.groups for lane in group.lanes):
        raise ValueError("a lane does not fit its table")
