"""What the log parsers give: Facts, which are made from the groups of a message's pattern."""

import signal
from typing import Any

from triage.readers.job_log.messages.catalogue import Recognised
from triage.util.ranges import MAX_RANKS

# Some of a LogLine's fields, by name. reader.py adds the rest, and kept.py makes the LogLine.
Fact = dict[str, Any]

_RANK_FIELDS = ("rank", "group_rank", "local_rank", "task")
_NAME_FIELDS = ("host", "peer")
# How srun words the signals.
_SIGNAL_NUMBERS = {
    "Killed": signal.SIGKILL,
    "Out Of Memory": signal.SIGKILL,
    "Segmentation fault": signal.SIGSEGV,
    "Bus error": 7,  # Its number on Linux, whatever system the log is read on.
    "Illegal instruction": signal.SIGILL,
    "Floating point exception": signal.SIGFPE,
    "Aborted": signal.SIGABRT,
    # These three were sent on purpose.
    **dict.fromkeys(("Terminated", "Interrupt", "Hangup"), signal.SIGTERM),
    **signal.Signals.__members__,
    "SIGBUS": 7,
}


def fact_of(found: Recognised, text: str | None = None) -> Fact:
    """Make the fact that a message states. It quotes the pattern's `quote`, or else `text`."""
    groups = found.captures.groups
    quote = groups.get("quote") or text or found.captures.from_start
    fields: Fact = {"kind": found.message.kind, "text": quote} | found.message.fields
    for name, value in groups.items():
        if name in _RANK_FIELDS:
            fields[name] = as_rank(value)
        elif name in ("size", "task_count"):
            size = as_number(value)
            fields[name] = size if size and size <= MAX_RANKS else None
        elif name in _NAME_FIELDS:
            fields[name] = value
        elif name in ("pid", "exit_code"):
            fields[name] = as_number(value)
        elif name == "signal":
            number = as_number(value) or _SIGNAL_NUMBERS.get(value)
            fields["exit_code"] = number and -number
    return fields


def as_rank(digits: str | None) -> int | None:
    """Return the number, or None if it is missing or too large to be a rank."""
    if not digits or not digits.isdecimal() or len(digits) > 6:
        return None
    rank = int(digits)
    return rank if rank < MAX_RANKS else None


def as_number(digits: str | None) -> int | None:
    """Return the number, or None if it is missing or would not fit in 64 bits."""
    is_number = digits and digits.removeprefix("-").isdecimal() and len(digits) <= 18
    return int(digits) if digits and is_number else None
