"""Read a job's dumps, stacks and logs into JobFacts. `analyze` and the nodes both use this.

Each file is parsed in a sandboxed worker, which answers in JSON that is validated here. A file that
cannot be read becomes a gap, and the others are still read.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from pydantic import TypeAdapter, ValidationError

from triage.model.facts.dump import RankDump
from triage.model.facts.gap import MIDDLE_NOT_READ, Gap
from triage.model.facts.host import KernelEvent
from triage.model.facts.log import LogLine
from triage.model.facts.stack import RankStack
from triage.model.fields import first_problem
from triage.model.node_report import JobFacts
from triage.readers.dumps.file_names import assign_ranks
from triage.readers.dumps.reader import digest
from triage.readers.files.lines import filtered_lines
from triage.readers.files.regex import LineFilter
from triage.readers.files.restored import restored
from triage.readers.files.safe_open import decompressed, open_plain, read_at_most
from triage.readers.job_log.prefilter import prefilter, whole_messages_in
from triage.readers.job_log.reader import JobLog
from triage.readers.known_issues.catalogue import Catalogue
from triage.readers.stack import is_stack, read_stack
from triage.util.errors import TriageError
from triage.util.sandbox import USUAL_ROOM, Room, User, run_each
from triage.util.text import printable

MAX_DUMP_BYTES = 64 << 20
DUMP_TIME_LIMIT_S = 8
IS_EMPTY = "it is empty"
# A node reads only this much of the start and the end of a log.
NODE_LOG_HEAD = 4 << 20
NODE_LOG_TAIL = 32 << 20
_SHARE_FOR_ONE_OF_MANY = 8  # Of each of many logs, it reads an eighth as much.
_NODE_LOG_TIME_LIMIT_S = 30
_LOG_TIME_LIMIT_S = 900
_ROOM_FOR_A_WHOLE_LOG = Room(memory=2 << 30, answer=512 << 20)  # For the most ranks that we allow.
_LINES_IN_A_BATCH = 4096
_MAX_STACK_BYTES = 2 << 20
_SCANNED_IN_PARALLEL_FROM = 4 << 20

T = TypeVar("T")
_DUMP = TypeAdapter(RankDump)
_STACK = TypeAdapter(RankStack)
_LINES = TypeAdapter(list[LogLine])
_GAPS = TypeAdapter(list[Gap])


class Source(NamedTuple):
    """A file to read."""

    path: Path
    name: str  # As reports show it.
    start: int = 0  # In a log that earlier jobs wrote to, where this job's part begins.
    task: int | None = None  # The srun task that wrote a log, if its name says so.
    end: int | None = None  # Where the part ends, if a later step went on in the same log.
    is_one_of_many: bool = False


def no_progress(done: int, total: int) -> None:
    """Stand in for a progress bar where there is none."""


@dataclass(frozen=True)
class JobFileReader:
    """Reads a job's files in the sandbox.

    With `on_node`, it follows no link, and reads only the two ends of a long log. A node also
    passes the job's user, so that no file is read with more rights than the job had.
    """

    catalogue: Catalogue
    on_node: bool = False
    user: User | None = None
    progress: Callable[[int, int], None] = no_progress

    def job_facts(
        self, dumps: Sequence[Source], logs: Sequence[Source], kernel: Iterable[KernelEvent] = ()
    ) -> JobFacts:
        """Read the files. `dumps` may include captured stacks.

        The kernel events are given only so that known issues are looked for in them too.
        """
        facts = JobFacts()
        stacks = [source for source in dumps if is_stack(source.name)]
        dumps = [source for source in dumps if not is_stack(source.name)]
        facts.stacks = list(self._each(self._stack, _STACK.validate_json, stacks, facts.gaps))
        facts.dumps = list(self._each(self._dump, _DUMP.validate_json, dumps, facts.gaps))
        facts.gaps += assign_ranks(facts.dumps)
        for lines, gaps in self._each_log(logs, facts.gaps):
            facts.lines += [line for line in lines if line.kind != "dump_path"]
            facts.dump_paths += [line for line in lines if line.kind == "dump_path"][-1:]
            facts.gaps += gaps
            facts.logs_read += 1
        facts.lines.sort(key=lambda line: line.file)
        facts.lines += [
            LogLine(kind="known_issue", issue=issue, text=event.text, file=event.source)
            for event in kernel
            for issue in self.catalogue.matching(event.text)
        ]
        matched = {line.issue for line in facts.lines}
        facts.issues = [issue for name, issue in self.catalogue.issues.items() if name in matched]
        facts.gaps.sort(key=lambda gap: gap.what.partition(":")[0])  # By file, and not by line.
        return facts

    def _each_log(
        self, logs: Sequence[Source], gaps: list[Gap]
    ) -> Iterator[tuple[list[LogLine], list[Gap]]]:
        if not logs:
            return
        # The filter is compiled here, once, and the forked workers inherit it.
        read_log = partial(self._log, prefilter(self.catalogue))
        if self.on_node:
            yield from self._each(read_log, _decode_log, logs, gaps, _NODE_LOG_TIME_LIMIT_S)
        else:
            limits = _LOG_TIME_LIMIT_S, _ROOM_FOR_A_WHOLE_LOG
            yield from self._each(read_log, _decode_log, logs, gaps, *limits)

    def _each(
        self,
        task: Callable[[Source], bytes],
        validate: Callable[[bytes], T],
        sources: Sequence[Source],
        gaps: list[Gap],
        time_limit_s: float | None = None,
        room: Room = USUAL_ROOM,
    ) -> Iterator[T]:
        """Run the task on each file in the sandbox. Yield each answer, or add a gap for it."""
        answers = run_each(task, sources, time_limit_s or DUMP_TIME_LIMIT_S, self.user, room)
        for done, (source, answer) in enumerate(answers, start=1):
            self.progress(done, len(sources))
            if isinstance(answer, TriageError):
                gaps.append(Gap(what=source.name, why=printable(str(answer))))
                continue
            try:
                yield validate(answer)
            except ValidationError as error:
                gaps.append(Gap(what=source.name, why=printable(first_problem(error), 300)))

    # The methods below run in the sandbox. Each task answers in JSON.

    def _dump(self, source: Source) -> bytes:
        with open_plain(source.path, follow_links=not self.on_node) as file:
            written_ns = os.fstat(file.fileno()).st_mtime_ns
            data = read_at_most(decompressed(file), MAX_DUMP_BYTES)
        dump = digest(data, source.name)
        if self.on_node:  # Anywhere else the file may be a copy, whose time means nothing.
            dump.written_ns = written_ns
        return _DUMP.dump_json(dump)

    def _stack(self, source: Source) -> bytes:
        with open_plain(source.path, follow_links=not self.on_node) as file:
            data = read_at_most(decompressed(file), _MAX_STACK_BYTES)
        return _STACK.dump_json(read_stack(data, source.name))

    def _log(self, line_filter: LineFilter, source: Source) -> bytes:
        if self.on_node:
            return _encode_log(self._ends_of_log(line_filter, source))
        return _encode_log(self._whole_log(line_filter, source))

    def _ends_of_log(self, line_filter: LineFilter, source: Source) -> JobLog:
        log = JobLog(source.name, self.catalogue, is_one_job=True)
        with open_plain(source.path, follow_links=False) as file:
            parts = _parts_to_read(source, os.fstat(file.fileno()).st_size)
            log.read(_lines_in(file, parts, line_filter))
        if len(parts) > 1:
            log.gaps.append(Gap(what=source.name, why=MIDDLE_NOT_READ))
        return log

    def _whole_log(self, line_filter: LineFilter, source: Source) -> JobLog:
        saved = restored(source.path, partial(whole_messages_in, self.catalogue))
        numbers = saved.numbers if saved else None
        log = JobLog(source.name, self.catalogue, source.task, file_numbers=numbers)
        with open_plain(source.path) as file:
            size = os.fstat(file.fileno()).st_size
            if size == 0:
                raise TriageError(IS_EMPTY)
            text = io.BytesIO("\n".join(saved.lines).encode()) if saved else decompressed(file)
            is_large = size >= _SCANNED_IN_PARALLEL_FROM
            log.read(filtered_lines(text, line_filter, in_parallel=is_large, as_job_log=True))
        if saved and saved.doubt:
            log.gaps.append(Gap(what=source.name, why=saved.doubt))
        return log


def _encode_log(log: JobLog) -> bytes:
    """Write JSON lines: the gaps, and then the facts in batches, which need less memory to read."""
    starts = range(0, len(log.lines), _LINES_IN_A_BATCH)
    batches = (log.lines[start : start + _LINES_IN_A_BATCH] for start in starts)
    encoded = (_LINES.dump_json(batch, exclude_none=True) for batch in batches)
    return b"\n".join([_GAPS.dump_json(log.gaps), *encoded])


def _decode_log(answer: bytes) -> tuple[list[LogLine], list[Gap]]:
    batches = io.BytesIO(answer)
    gaps = _GAPS.validate_json(batches.readline())
    return [line for batch in batches for line in _LINES.validate_json(batch)], gaps


def _parts_to_read(source: Source, size: int) -> list[tuple[int, int]]:
    """Return the offset and the length of each part that a node reads of a log."""
    has_been_emptied = source.start > size
    start = 0 if has_been_emptied else source.start
    end = size if source.end is None else min(source.end, size)
    share = _SHARE_FOR_ONE_OF_MANY if source.is_one_of_many else 1
    head, tail = NODE_LOG_HEAD // share, NODE_LOG_TAIL // share
    if end - start > head + tail:
        return [(start, head), (end - tail, tail)]
    return [(start, head + tail if source.end is None else end - start)]


def _lines_in(
    file: BinaryIO, parts: list[tuple[int, int]], line_filter: LineFilter
) -> Iterator[tuple[int | None, str]]:
    """Yield the lines that pass. Only those counted from the file's first byte have a number."""
    for offset, length in parts:
        file.seek(offset)
        for number, line in filtered_lines(file, line_filter, length, as_job_log=True):
            yield (number if offset == 0 else None), line
