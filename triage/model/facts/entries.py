"""A rank's recent Flight Recorder entries, as a RankDump holds them.

A large job has millions of entries, so they are kept in packed columns and not as objects.
"""

import base64
import re
import struct
import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic_core import CoreSchema, core_schema

# A `retired` operation is no longer pending, but Gloo does not say whether it succeeded.
# Reports store a state as its index in this list, so the order must never change.
State = Literal["queued", "started", "failed", "done", "retired"]
STATES: tuple[State, ...] = get_args(State)
UNFINISHED = ("queued", "started", "failed")
UNTIMED = -(1 << 63)  # Stands for None in the column `took_ms`.

_DONE = bytes([STATES.index("done")])
_UNFINISHED = re.compile(b"[%s]" % bytes(map(STATES.index, UNFINISHED)))
_NUMBER_COLUMNS = 4
_NUMBER_BYTES = _NUMBER_COLUMNS * 8  # Of one entry, which also has one byte for its state.


class Entry(NamedTuple):
    """One operation of one rank."""

    call: int  # An index into RankDump.calls.
    seq: int  # The collective sequence number, or for send and recv the p2p one.
    state: State
    created_ns: int
    took_ms: int | None  # From being enqueued until seen complete, on this rank's own clock.


class Entries:
    """A rank's entries, oldest first, with one array for each field.

    In JSON they are one base64 string. It holds the columns `calls`, `seqs`, `created_ns` and
    `took_ms` as little-endian int64, and then one byte for each state.
    """

    __slots__ = ("calls", "created_ns", "seqs", "states", "took_ms")

    def __init__(self, packed: bytes) -> None:
        count, leftover = divmod(len(packed), _NUMBER_BYTES + 1)
        self.states = packed[_NUMBER_BYTES * count :]
        unknown_states = self.states.translate(None, delete=bytes(range(len(STATES))))
        if leftover or unknown_states:
            raise ValueError("the entries are damaged")
        numbers = array("q", packed[: _NUMBER_BYTES * count])
        if sys.byteorder == "big":
            numbers.byteswap()
        columns = (numbers[i * count : (i + 1) * count] for i in range(_NUMBER_COLUMNS))
        self.calls, self.seqs, self.created_ns, self.took_ms = columns

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        """Pack entries into columns."""
        numbers = [entry.call for entry in entries]
        numbers += [entry.seq for entry in entries]
        numbers += [entry.created_ns for entry in entries]
        numbers += [UNTIMED if entry.took_ms is None else entry.took_ms for entry in entries]
        states = bytes(STATES.index(entry.state) for entry in entries)
        return cls(struct.pack(f"<{len(numbers)}q", *numbers) + states)

    @property
    def first_not_done(self) -> int:
        """The index of the first entry that is not `done`, or the length if all are."""
        return len(self.states) - len(self.states.lstrip(_DONE))

    @property
    def first_unfinished(self) -> int | None:
        """The index of the first entry that is queued, started or failed."""
        found = _UNFINISHED.search(self.states)
        return found.start() if found else None

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, at: int) -> Entry:
        took_ms = None if self.took_ms[at] == UNTIMED else self.took_ms[at]
        state = STATES[self.states[at]]
        return Entry(self.calls[at], self.seqs[at], state, self.created_ns[at], took_ms)

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entries) and self._to_base64() == other._to_base64()

    def _to_base64(self) -> str:
        numbers = self.calls + self.seqs + self.created_ns + self.took_ms
        if sys.byteorder == "big":
            numbers.byteswap()
        return base64.b64encode(numbers.tobytes() + self.states).decode()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        """Tell pydantic to read and write the entries as base64."""
        from_base64 = core_schema.no_info_after_validator_function(
            lambda text: cls(base64.b64decode(text)), core_schema.bytes_schema()
        )
        return core_schema.json_or_python_schema(
            json_schema=from_base64,
            python_schema=core_schema.is_instance_schema(cls),
            serialization=core_schema.plain_serializer_function_ser_schema(cls._to_base64),
        )
