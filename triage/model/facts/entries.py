"""A rank's recent Flight Recorder entries, as a RankDump holds them.

A large job has millions of entries, so they are kept in packed columns and not as objects. Most of
its ranks have made the same calls in the same order, and differ only in their times. Those ranks
share one History.
"""

import base64
import re
import sys
from array import array
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import Field, TypeAdapter
from pydantic_core import CoreSchema, core_schema, to_json

from triage.model.fields import Int64, Items
from triage.model.parsing import first_of, load_json, sharing_results

# A `retired` operation is no longer pending, but Gloo does not say whether it succeeded.
# Reports store a state as its index in this list, so the order must never change.
State = Literal["queued", "started", "failed", "done", "retired"]
STATES: tuple[State, ...] = get_args(State)
UNFINISHED = ("queued", "started", "failed")
UNTIMED = -(1 << 63)  # Stands for None in the column `took_ms`.

_DONE = bytes([STATES.index("done")])
_UNFINISHED_STATES = bytes(map(STATES.index, UNFINISHED))
_UNFINISHED = re.compile(b"[%s]" % _UNFINISHED_STATES)
_KNOWN_STATES = bytes(range(len(STATES)))
_NUMBER_BYTES = 8
_DAMAGED = "the entries are damaged"
_HISTORY = TypeAdapter(
    tuple[Items[Int64], Items[Int64], Items[Annotated[int, Field(ge=0, lt=len(STATES))]]]
)


class Entry(NamedTuple):
    """One operation of one rank."""

    call: int  # An index into RankDump.calls.
    seq: int  # The collective sequence number, or for send and recv the p2p one.
    state: State
    created_ns: int
    took_ms: int | None  # From being enqueued until seen complete, on this rank's own clock.


class History:
    """The columns of a rank's entries that hold no times. Ranks share it, so it never changes."""

    def __init__(self, calls: "array[int]", seqs: "array[int]", states: bytes) -> None:
        has_unknown_states = states.translate(None, delete=_KNOWN_STATES)
        if has_unknown_states or not len(calls) == len(seqs) == len(states):
            raise ValueError(_DAMAGED)
        self.calls = calls
        self.seqs = seqs
        self.states = states
        self.lowest_call = min(calls, default=0)
        self.highest_call = max(calls, default=-1)


class Entries:
    """A rank's entries, oldest first, with one array for each field.

    In JSON they are three strings. The first is the history, as JSON: the lists `calls`, `seqs` and
    `states`. The others are `created_ns` and `took_ms`, as base64 of little-endian int64.

    Release 0.1 wrote one base64 string. It holds the columns `calls`, `seqs`, `created_ns` and
    `took_ms` as little-endian int64, and then one byte for each state.
    """

    __slots__ = ("calls", "created_ns", "history", "seqs", "states", "took_ms")

    def __init__(self, history: History, created_ns: "array[int]", took_ms: "array[int]") -> None:
        if not len(history.states) == len(created_ns) == len(took_ms):
            raise ValueError(_DAMAGED)
        self.history = history
        self.calls = history.calls
        self.seqs = history.seqs
        self.states = history.states
        self.created_ns = created_ns
        self.took_ms = took_ms

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Self:
        """Pack entries into columns."""
        calls = array("q", [entry.call for entry in entries])
        seqs = array("q", [entry.seq for entry in entries])
        states = bytes(STATES.index(entry.state) for entry in entries)
        created_ns = [entry.created_ns for entry in entries]
        took_ms = [UNTIMED if entry.took_ms is None else entry.took_ms for entry in entries]
        return cls(History(calls, seqs, states), array("q", created_ns), array("q", took_ms))

    @property
    def first_not_done(self) -> int:
        """The index of the first entry that is not `done`, or the length if all are."""
        return len(self.states) - len(self.states.lstrip(_DONE))

    @property
    def first_unfinished(self) -> int | None:
        """The index of the first entry that is queued, started or failed."""
        found = _UNFINISHED.search(self.states)
        return found.start() if found else None

    @property
    def last_finished(self) -> int | None:
        """The index of the last entry that is done or retired."""
        up_to_it = self.states.rstrip(_UNFINISHED_STATES)
        return len(up_to_it) - 1 if up_to_it else None

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, at: int) -> Entry:
        took_ms = None if self.took_ms[at] == UNTIMED else self.took_ms[at]
        state = STATES[self.states[at]]
        return Entry(self.calls[at], self.seqs[at], state, self.created_ns[at], took_ms)

    def __iter__(self) -> Iterator[Entry]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entries) and list(self) == list(other)

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: Any) -> CoreSchema:
        """Tell pydantic to read both forms, and to write the newer one.

        pydantic decodes the base64, so the model must have the setting `val_json_bytes="base64"`.
        """
        column = core_schema.bytes_schema()
        three_strings = core_schema.tuple_schema([core_schema.str_schema(), column, column])
        stored_forms = [
            core_schema.no_info_after_validator_function(_read, three_strings),
            core_schema.no_info_after_validator_function(_read_release_0_1, column),
        ]
        return core_schema.json_or_python_schema(
            json_schema=first_of(stored_forms, _DAMAGED),
            python_schema=first_of([*stored_forms, core_schema.is_instance_schema(cls)], _DAMAGED),
            serialization=core_schema.plain_serializer_function_ser_schema(_write),
        )


def _write(entries: Entries) -> tuple[str, str, str]:
    history = to_json([list(entries.calls), list(entries.seqs), list(entries.states)])
    return history.decode(), _to_base64(entries.created_ns), _to_base64(entries.took_ms)


def _read(stored: tuple[str, bytes, bytes]) -> Entries:
    history, created_ns, took_ms = stored
    return Entries(_history_from_json(history), _numbers(created_ns), _numbers(took_ms))


@sharing_results
def _history_from_json(text: str) -> History:
    calls, seqs, states = _HISTORY.validate_python(load_json(text.encode()))
    return History(array("q", calls), array("q", seqs), bytes(states))


def _read_release_0_1(packed: bytes) -> Entries:
    size = len(packed) // (4 * _NUMBER_BYTES + 1) * _NUMBER_BYTES  # Of one column of numbers.
    history = _history_from_columns(packed[: 2 * size] + packed[4 * size :])
    created_ns, took_ms = packed[2 * size : 3 * size], packed[3 * size : 4 * size]
    return Entries(history, _numbers(created_ns), _numbers(took_ms))


@sharing_results
def _history_from_columns(packed: bytes) -> History:
    size = len(packed) // (2 * _NUMBER_BYTES + 1) * _NUMBER_BYTES
    return History(_numbers(packed[:size]), _numbers(packed[size : 2 * size]), packed[2 * size :])


def _numbers(packed: bytes) -> "array[int]":
    numbers = array("q", packed)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers


def _to_base64(column: "array[int]") -> str:
    # Swapping bytes is its own inverse, so this gives little-endian numbers on any machine.
    return base64.urlsafe_b64encode(_numbers(column.tobytes())).decode()
