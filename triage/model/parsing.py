"""Parse JSON that a job's user may have written, at a bounded cost.

A text is loaded first, unless it has too many values, and is validated after that. pydantic's
`validate_json` does both at once, but it copies the whole of an object for each field that the
object lacks. The types in fields.py stop the validation at its first wrong item.
"""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, AnyStr, TypeVar

from pydantic_core import CoreSchema, core_schema, from_json

T = TypeVar("T")

_LONGEST_SHARED = 1 << 16
_STRING = rb'"(?:[^"\\]++|\\.)*+"'


class TooManyValues(ValueError):
    """A JSON text would take too much memory to parse."""


class _Limit:
    """A limit on how often some marks may stand in a JSON text, outside its strings."""

    def __init__(self, marks: bytes, most: int, counted: str) -> None:
        self._marks = marks
        self._most = most
        self._counted = counted
        escaped = re.escape(marks)
        up_to_a_mark = rb'(?:[^"%s]++|%s)*+[%s]' % (escaped, _STRING, escaped)
        self._one_too_many = re.compile(rb"(?:%s){%d}+" % (up_to_a_mark, most + 1), re.DOTALL)

    def check(self, text: bytes) -> None:
        # The two rough tests are much quicker, and settle it for almost every text.
        may_be_over = len(text) > self._most and sum(map(text.count, self._marks)) > self._most
        if may_be_over and self._one_too_many.match(text):
            raise TooManyValues(f"the JSON is over the limit of {self._most:,} {self._counted}")


# The densest real report is all log lines. In 32 MiB it has under three quarters of either.
MAX_JSON_VALUES = 1 << 22
MAX_JSON_CONTAINERS = 1 << 20
_LIMITS = (
    _Limit(b",[{", MAX_JSON_VALUES, "values"),  # One of these marks comes before each value.
    _Limit(b"[{", MAX_JSON_CONTAINERS, "arrays and objects"),
)


def load_json(text: bytes) -> Any:
    """Return a JSON text as lists and dicts, for a model to validate. Raises ValueError."""
    for limit in _LIMITS:
        limit.check(text)
    return from_json(text)


def first_of(forms: Sequence[CoreSchema], problem: str) -> CoreSchema:
    """Return a schema that tries each form in turn, and names one problem if none fits."""
    return core_schema.union_schema(
        list(forms), mode="left_to_right", custom_error_type="damaged", custom_error_message=problem
    )


def sharing_results(parse: Callable[[AnyStr], T]) -> Callable[[AnyStr], T]:
    """Parse equal texts once, so that the ranks that have sent them share the result."""
    parse_cached = lru_cache(maxsize=256)(parse)

    def read(text: AnyStr) -> T:
        return parse_cached(text) if len(text) < _LONGEST_SHARED else parse(text)

    return read
