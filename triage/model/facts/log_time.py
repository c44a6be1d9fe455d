"""Read and compare the times in a job's log, which have no year.

A time is kept as seconds into a leap year. Such numbers must not be subtracted or sorted as they
are, because a job may fail as the year ends, and most years have no 29th of February.
"""

from collections.abc import Iterable
from datetime import datetime
from functools import cmp_to_key

_DAY_S = 24 * 3600
_A_LEAP_YEAR = datetime(2000, 1, 1)
_LEAP_DAY = 59  # The number of days before the 29th of February.


def seconds_into_year(month: int, day: int, hour: int, minute: int, second: int) -> int | None:
    """Return None if the numbers only look like a time."""
    try:
        when = datetime(_A_LEAP_YEAR.year, month, day, hour, minute, second)
    except ValueError:
        return None
    return int((when - _A_LEAP_YEAR).total_seconds())


def seconds_between(first: int, second: int) -> int:
    """Return how long after the first time the second is. It is negative if that was earlier.

    The two are taken to be less than half a year apart. They are taken to be of a leap year only if
    one of them falls on the 29th of February.
    """
    year_s = 366 * _DAY_S
    if _LEAP_DAY not in (first // _DAY_S, second // _DAY_S):
        first, second = _in_a_common_year(first), _in_a_common_year(second)
        year_s -= _DAY_S
    ahead_s = (second - first) % year_s
    return ahead_s if ahead_s < year_s / 2 else ahead_s - year_s


def _in_a_common_year(time: int) -> int:
    return time - _DAY_S if time // _DAY_S > _LEAP_DAY else time


def _compare(first: int | None, second: int | None) -> int:
    if first is None or second is None:
        return (first is not None) - (second is not None)
    return -seconds_between(first, second)


# The key by which times are sorted. A time that is not known comes first.
chronological = cmp_to_key(_compare)


def earliest(times: Iterable[int | None]) -> int | None:
    """Return the earliest of the times that are known."""
    return min(set(times) - {None}, key=chronological, default=None)


def latest(times: Iterable[int | None]) -> int | None:
    """Return the latest of the times that are known."""
    return max(set(times) - {None}, key=chronological, default=None)
