"""Pickle a simulated dump opcode for opcode as torch's C++ pickler would.

Python's pickler writes a list that many entries share only once. torch writes every entry's lists
anew, and shares only strings and stack frames. Its dumps therefore take longer to unpickle.
"""

import pickle
import struct
from collections import Counter
from typing import Any

_CONSTANTS = {None: pickle.NONE, True: pickle.NEWTRUE, False: pickle.NEWFALSE}


def dumps(content: dict[str, Any]) -> bytes:
    """Return the bytes that torch would write for a dump with this content."""
    uses = Counter(id(frame) for entry in content["entries"] for frame in entry.get("frames", ()))
    pickler = _Pickler(shared={frame for frame, count in uses.items() if count > 1})
    body = pickler.value(content)
    return pickle.PROTO + b"\x02" + body + pickler.remember(id(content)) + pickle.STOP


def string(text: str) -> bytes:
    """Return a string as it is written where it first occurs."""
    data = text.encode()
    return pickle.BINUNICODE + struct.pack("<I", len(data)) + data


class _Pickler:
    """Writes one dump's values, and remembers its strings by value and its frames by identity."""

    def __init__(self, shared: set[int]) -> None:
        self.shared = shared  # The ids of the frames that occur more than once.
        self.references: dict[str | int, bytes] = {}

    def value(self, value: object) -> bytes:
        if isinstance(value, str):
            return self.references.get(value) or string(value) + self.remember(value)
        if value is None or isinstance(value, bool):
            return _CONSTANTS[value]
        if isinstance(value, int):
            return integer(value)
        if isinstance(value, float):
            return pickle.BINFLOAT + struct.pack(">d", value)
        if isinstance(value, tuple):
            first, second = value
            return self.value(first) + self.value(second) + pickle.TUPLE2
        if isinstance(value, list):
            items = b"".join(map(self.value, value))
            return pickle.EMPTY_LIST + pickle.MARK + items + pickle.APPENDS
        assert isinstance(value, dict), f"torch writes no {type(value).__name__}"
        if id(value) in self.shared:
            return self.references.get(id(value)) or self.table(value) + self.remember(id(value))
        return self.table(value)

    def table(self, table: dict[str, object]) -> bytes:
        items = b"".join(self.value(key) + self.value(value) for key, value in table.items())
        return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS

    def remember(self, key: str | int) -> bytes:
        """Return the opcode that stores the value just written in the unpickler's memo."""
        index = len(self.references)
        if index < 256:
            put, get, packed = pickle.BINPUT, pickle.BINGET, struct.pack("<B", index)
        else:
            put, get, packed = pickle.LONG_BINPUT, pickle.LONG_BINGET, struct.pack("<I", index)
        self.references[key] = get + packed
        return put + packed


def integer(number: int) -> bytes:
    if 0 <= number < 1 << 8:
        return pickle.BININT1 + struct.pack("<B", number)
    if 0 <= number < 1 << 16:
        return pickle.BININT2 + struct.pack("<H", number)
    if -(1 << 31) <= number < 1 << 31:
        return pickle.BININT + struct.pack("<i", number)
    return pickle.LONG1 + b"\x08" + struct.pack("<q", number)
