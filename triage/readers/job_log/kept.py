"""Keep the facts of one attempt in a log, without repeats and within limits.

A rank may repeat an error thousands of times, so only the first fact of each kind is kept for it.
Each kind has room of its own, so that routine lines can never crowd out a failure.
A position is a fragment's place in the log's order, as reader.py counts it.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from triage.model.facts.dump import Stack
from triage.model.facts.log import LineKind, LogLine
from triage.readers.job_log.parsed import Fact
from triage.util.ranges import MAX_RANKS
from triage.util.text import printable

MAX_OF_A_KIND = 2 * MAX_RANKS
# Of these kinds, the first thousand say all that the rest would. Each known issue has that many.
_REPETITIVE = (
    *("known_issue", "launcher", "size_hint", "finished", "dump_path"),
    *("failure", "warning", "store_warning"),
)
_MAX_REPETITIVE = 1000
_MAX_STACKS = 256  # How many different ones are kept of one log.
# After so many ranks have said the same but for its numbers, the others' words are not kept.
_MAX_QUOTES_ALIKE = 1000
_ONLY_QUOTED = ("timeout", "status", "peer_lost", "comm_error", "no_unique_id", "store_lost")

_FIELDS = frozenset(field.name for field in dataclasses.fields(LogLine))
# Two facts of one kind are the same fact if these fields are equal.
_IDENTIFYING_FIELDS = ("rank", "task", "host", "peer", "size", "issue", "ranks", "local_rank")
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")

_Key = tuple[LineKind, tuple[object, ...]]


@dataclass(slots=True)
class _Kept:
    line: LogLine
    position: int
    # A repeat that may turn out to be the next attempt's.
    again: "_Kept | None" = None


class KeptFacts:
    def __init__(self, file: str) -> None:
        self._file = file
        self._kept: dict[_Key, _Kept] = {}
        self._counts: Counter[object] = Counter()
        self._alike: dict[object, tuple[int, str]] = {}  # How many, and what stands for the rest.
        self.overflowed: set[LineKind] = set()

    def add(self, fields: Fact, position: int, last_break: int) -> None:
        """Store a new fact, or add what it says to the one that it repeats.

        `last_break` is the latest position at which another attempt may have begun.
        """
        kind, subject = key = _key(fields)
        earlier = self._kept.get(key)
        if earlier is not None and (earlier.again or earlier).position < last_break:
            earlier.again = _Kept(self._line(fields), position)
        if earlier is None and kind == "comm_error":  # After a timeout, it only says more about it.
            earlier = self._kept.get(("timeout", subject))
        if earlier is not None:
            earlier.line = _with_repeat(earlier.line, fields)
        elif self._has_room(fields):
            self._kept[key] = _Kept(self._line(fields), position)

    def take_before(self, position: int) -> list[LogLine]:
        """Remove the facts before this position, and return them in the log's order."""
        taken = [kept.line for kept in self._kept.values() if kept.position < position]
        later = [
            (key, kept if kept.position >= position else kept.again)
            for key, kept in self._kept.items()
        ]
        remaining = [(key, kept) for key, kept in later if kept and kept.position >= position]
        self._kept = dict(sorted(remaining, key=lambda item: item[1].position))
        lines = [kept.line for kept in self._kept.values()]
        self._counts = Counter(_share(line.kind, line.rank, line.issue) for line in lines)
        self._alike = {}
        return list(_with_shared_stacks(taken))

    def _has_room(self, fields: Fact) -> bool:
        kind = fields["kind"]
        share = _share(kind, fields["rank"], fields.get("issue"))
        if kind == "identity":  # Subgroups that came first must leave room for the whole job's.
            share = (*share, fields.get("size"))
        self._counts[share] += 1
        if kind in _REPETITIVE:
            return self._counts[share] <= _MAX_REPETITIVE
        if self._counts[share] > MAX_OF_A_KIND:
            self.overflowed.add(kind)
        return self._counts[share] <= MAX_OF_A_KIND

    def _line(self, fields: Fact) -> LogLine:
        """Make the LogLine, with its texts short and printable."""
        known = {name: value for name, value in fields.items() if name in _FIELDS}
        known["text"] = self._text(fields)
        for name in ("host", "peer", "raised_in"):
            if known.get(name):
                known[name] = printable(known[name], 253)
        return LogLine(file=self._file, **known)

    def _text(self, fields: Fact) -> str:
        text = printable(fields["text"].strip(), 300)
        if fields["kind"] not in _ONLY_QUOTED:
            return text
        shape = (text[:100].translate(_WITHOUT_DIGITS), fields.get("work"), fields.get("counters"))
        count, stand_in = self._alike.get(shape) or (0, f'a line like "{text[:60]}…"')
        self._alike[shape] = count + 1, stand_in
        return text if count < _MAX_QUOTES_ALIKE else stand_in


def _share(kind: str, rank: int | None, issue: str | None) -> tuple[object, ...]:
    """Return what a fact shares its room with."""
    return kind, rank is None, issue


def _key(fields: Fact) -> _Key:
    subject = tuple(map(fields.get, _IDENTIFYING_FIELDS))
    if fields["rank"] is not None:
        return fields["kind"], subject
    # Without a global rank, these are what tells two processes apart.
    subject += (fields.get("group_rank"),)
    if fields["kind"] == "exception":
        subject += (fields.get("raised_in"), fields["text"].partition(":")[0])
    elif fields["kind"] in ("killed", "exited", "terminated"):
        subject += (fields.get("pid"),)
    elif fields["kind"] in ("failure", "crash", "warning"):
        subject += (fields["text"][:30].translate(_WITHOUT_DIGITS),)
    return fields["kind"], subject


def _with_repeat(line: LogLine, repeat: Fact) -> LogLine:
    """Add what a repeat says. torch logs a timeout's group and counters on the line after it."""
    if repeat.get("is_last"):
        return replace(line, is_last=True)
    ends_a_traceback = "is_chained" in repeat
    if line.kind == "exception" and line.rank is None and ends_a_traceback:
        return replace(line, copies=(line.copies or 1) + 1)
    if repeat.get("group_rank") != line.group_rank:
        return line
    names = ("group", "work", "counters")
    added = {name: repeat[name] for name in names if repeat.get(name) and not getattr(line, name)}
    return replace(line, **added) if added else line


def _with_shared_stacks(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """Number the lines' stacks, and leave each stack's frames only in the first that has it."""
    ids: dict[Stack, int] = {}
    for line in lines:
        if line.stack is None:
            yield line
            continue
        stack = tuple(line.stack)
        is_new = bool(stack) and stack not in ids and len(ids) < _MAX_STACKS
        if is_new:
            ids[stack] = len(ids)
        yield replace(line, stack=stack if is_new else None, stack_id=ids.get(stack))
