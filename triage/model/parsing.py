"""Parse JSON that a job's user may have written, at a bounded cost.

The parser builds every value of a text before any is validated. So a text is first checked for how
many values it has. The types in fields.py then stop the validation at its first error.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import AnyStr, TypeVar

from pydantic import TypeAdapter

T = TypeVar("T")

# The densest real report, which is all log lines, has about 3 million within its 32 MiB.
MAX_JSON_VALUES = 1 << 22
_LONGEST_SHARED = 1 << 16
# One of these comes before each value. A match passes over strings, which may hold them too.
_BEFORE_A_VALUE = (b",", b"[", b"{")
_UP_TO_A_VALUE = rb'(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+")*+[\[{,]'
_TOO_MANY_VALUES = re.compile(rb"(?:%s){%d}+" % (_UP_TO_A_VALUE, MAX_JSON_VALUES + 1), re.DOTALL)


def check_value_count(text: bytes) -> None:
    """Raise ValueError if a JSON text has more than MAX_JSON_VALUES values."""
    if len(text) <= MAX_JSON_VALUES or sum(map(text.count, _BEFORE_A_VALUE)) <= MAX_JSON_VALUES:
        return
    if _TOO_MANY_VALUES.match(text):
        raise ValueError(f"the JSON is over the limit of {MAX_JSON_VALUES:,} values")


def parse_json(kind: TypeAdapter[T], text: str) -> T:
    """Parse JSON that was stored inside a JSON string."""
    data = text.encode()
    check_value_count(data)
    return kind.validate_json(data)


def sharing_results(parse: Callable[[AnyStr], T]) -> Callable[[AnyStr], T]:
    """Parse equal texts once, so that the ranks that have sent them share the result."""
    parse_cached = lru_cache(maxsize=256)(parse)

    def read(text: AnyStr) -> T:
        return parse_cached(text) if len(text) < _LONGEST_SHARED else parse(text)

    return read
