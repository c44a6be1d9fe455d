"""Build the pattern of bytes that a finished entry has in one pickled dump.

torch pickles a string or a stack frame once, and stores it in the unpickler's memo. Afterwards it
writes only a reference to that. So nearly every entry is the same few opcodes in the same order,
and defines nothing that a later entry needs. skim.py can cut such entries out.

The pattern spells out every opcode, so an entry that holds anything else does not match. It is for
Python's `re`, because RE2 is slow to capture. Its repeats are atomic, so they never backtrack.
"""

import re
import struct
from functools import lru_cache
from typing import NamedTuple

# The opcodes, under their names in `pickletools`.
_REFERENCE = rb"(?:h.|j....)"  # BINGET or LONG_BINGET.
_INTEGER = rb"(?:K.|M..|J....)"  # BININT1, BININT2 or BININT.
_TIME = rb"(?:N|\x8a\x08........)"  # NONE, or LONG1 with eight bytes.
_FLOAT = rb"G........"  # BINFLOAT.
_TRUE = rb"\x88"  # NEWTRUE.
_BOOLEAN = rb"[\x88\x89]"  # NEWTRUE or NEWFALSE.
_PAIR = _REFERENCE + _REFERENCE + rb"\x86"  # TUPLE2.
_DICT = rb"\}\(%su"  # EMPTY_DICT, MARK, the items, and SETITEMS.
_STORE = re.compile(rb"q(.)|r(....)", re.DOTALL)  # BINPUT or LONG_BINPUT.


def _list_of(item: bytes, usual_length: int, first: bytes = b"") -> bytes:
    """Return the pattern of a list: EMPTY_LIST, MARK, what `first` matches, items, and APPENDS.

    A repeat is slow to start in `re`, so a list of up to the usual length is matched without one.
    """
    rest = b"(?>(?:%s)*)e" % item
    for _ in range(usual_length):
        rest = b"%s(?:e|%s)" % (item, rest)
    return rb"\]\(%s(?:e|%s)" % (first, rest)


_DTYPES = _list_of(_REFERENCE, 1)
_SHAPES = _list_of(_list_of(_INTEGER, 3), 1)
# Stacks are long, so most of their frames are taken eight at a time.
_EIGHTS_OF_FRAMES = b"(?>(?:%s|%s)*)" % (b"h." * 8, b"j...." * 8)
_STACK = _list_of(_REFERENCE, 7, first=_EIGHTS_OF_FRAMES)

# The value of each field but `state`. An entry with a field that is not here does not match.
_VALUES = {
    "frames": _STACK,
    "record_id": _INTEGER,
    "pg_id": b"(%s)" % _INTEGER,
    "process_group": _PAIR,
    "thread_name": _REFERENCE,
    "thread_id": _REFERENCE,
    "collective_seq_id": _INTEGER,
    "p2p_seq_id": _INTEGER,
    "op_id": _INTEGER,
    "profiling_name": _REFERENCE,
    "time_created_ns": _TIME,
    "duration_ms": _FLOAT,
    "input_sizes": _SHAPES,
    "input_dtypes": _DTYPES,
    "output_sizes": _SHAPES,
    "output_dtypes": _DTYPES,
    "time_discovered_started_ns": _TIME,
    "time_discovered_completed_ns": _TIME,
    "retired": _TRUE,
    "timeout_ms": _INTEGER,
    "is_p2p": _BOOLEAN,
}
_NEEDED_FIELDS = {"pg_id", "state", "retired"}
# A field's name first occurs in the first entry, which ends within this many bytes of `retired`.
_REST_OF_AN_ENTRY = 1024


class _Stored(NamedTuple):
    """A string in the memo."""

    offset: int  # Where the pickle defines it.
    reference: bytes  # What the pickle has in its place from there on.


def finished_entry_pattern(data: bytes) -> re.Pattern[bytes] | None:
    """Return the pattern of this dump's finished entries, or None if that cannot be told.

    It captures the whole entry, and then its pickled `pg_id`.
    """
    entries = _find(data, "entries")
    retired = _find(data, "retired")
    if entries is None or retired is None:
        return None
    first_entry = data[entries.offset : retired.offset + _REST_OF_AN_ENTRY]
    found = {name: stored for name in (*_VALUES, "state") if (stored := _find(first_entry, name))}
    if not _NEEDED_FIELDS.issubset(found):
        return None
    in_order = sorted(found, key=lambda name: found[name].offset)
    fields = tuple((name, found[name].reference) for name in in_order)
    for state in ("completed", "scheduled"):  # Gloo marks nothing as completed.
        if stored := _find(data, state):
            return _compile(fields, stored.reference)
    return None


def _find(data: bytes, text: str) -> _Stored | None:
    """Find the place where the pickle stores this string in the memo."""
    definition = b"X" + struct.pack("<I", len(text)) + text.encode()  # BINUNICODE.
    offset = data.find(definition)
    store = _STORE.match(data, offset + len(definition)) if offset >= 0 else None
    if store is None:
        return None
    short_index, long_index = store.groups()
    return _Stored(offset, b"h" + short_index if short_index else b"j" + long_index)


@lru_cache(maxsize=256)  # Ranks that run the same code fill the memo in the same order.
def _compile(fields: tuple[tuple[str, bytes], ...], state: bytes) -> re.Pattern[bytes]:
    """Compile the pattern, given the references to the fields' names and to the state."""
    values = _VALUES | {"state": re.escape(state)}
    items = b"".join(re.escape(reference) + values[name] for name, reference in fields)
    return re.compile(b"(%s)" % (_DICT % items), re.DOTALL)
