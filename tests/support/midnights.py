"""Move a constructed log in time, so that a month or a year ends between two of its lines."""

import re
from datetime import datetime
from functools import partial

MIDNIGHTS = [
    datetime(2027, 1, 1),
    datetime(2027, 3, 1),  # After the 28th of February.
    datetime(2027, 5, 1),  # After a month of 30 days.
    datetime(2028, 2, 29),
    datetime(2028, 3, 1),
]
# The constructed lines are all of one day, in torch's form or in the ISO form.
_TIME = re.compile(r"(?P<day>1225 |2026-12-25[T_])(?P<time>\d\d:\d\d:\d\d)")


def across_midnights(lines):
    """Yield the lines once for each midnight and each of their times, which then falls on it."""
    times = sorted({_when(found) for line in lines for found in _TIME.finditer(line)})
    for midnight in MIDNIGHTS:
        for time in times:
            yield [_TIME.sub(partial(_moved, by=midnight - time), line) for line in lines]


def _when(found):
    return datetime.fromisoformat(f"2026-12-25T{found['time']}")


def _moved(found, by):
    when = _when(found) + by
    if found["day"] != "1225 ":
        return when.isoformat(found["day"][-1])
    # torch's C++ code writes its lines in brackets, and does not pad the month.
    is_native = found.string[found.start() - 2 : found.start() - 1] == "["
    return f"{when.month}{when:%d %T}" if is_native else f"{when:%m%d %T}"
