"""Drop the old, finished entries of a dump before any entry is looked at closely.

Most of a full ring buffer is never kept in a digest, and examining an entry costs as much as
unpickling it. Trimming must change no digest, which a test checks against reader.py.
"""

from collections.abc import Hashable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from triage.readers.dumps.fields import Raw, sequence

MAX_ENTRIES = 200_000
# How many finished operations a digest keeps in all, and at least for each group.
RECENT = 128
RECENT_PER_GROUP = 24
# Trimming keeps a few more, to be on the safe side.
KEPT = RECENT + 2
KEPT_PER_GROUP = RECENT_PER_GROUP + 2
# What looking at a malformed entry may raise.
MALFORMED = (TypeError, KeyError, AttributeError)


class Trimmed(NamedTuple):
    """A decoded dump, with only the entries that a digest may need."""

    raw: Raw  # Its other fields.
    entries: Sequence[Any]  # The oldest comes first.
    recorded: int  # How many entries it had.
    oldest: Any  # The first of all those, or None.


def trim(raw: Raw) -> Trimmed:
    """Take the entries out of a decoded dump, and keep those that a digest may need."""
    entries = sequence(raw.pop("entries", None), "entries", MAX_ENTRIES)
    oldest = entries[0] if entries else None
    return Trimmed(raw, without_old_entries(entries), len(entries), oldest)


def without_old_entries(entries: Sequence[Any]) -> Sequence[Any]:
    """Return the entries that a digest may need, oldest first."""
    if len(entries) <= 2 * KEPT:
        return entries
    try:
        return needed_entries(entries, finished_operations(entries))
    except MALFORMED:
        return entries  # The closer look will say what is wrong.


def finished_operations(entries: Sequence[Any]) -> list[int]:
    """Return the index of each operation's last entry, up to the first unfinished operation."""
    # An operation ends with a retired entry. A batch's members stand just before that one.
    retired = map(itemgetter("retired"), entries)
    ends = [index for index, is_retired in enumerate(retired) if is_retired is True]
    return ends[: _count_finished(entries, ends)]


def needed_entries(entries: Sequence[Any], ends: list[int]) -> Sequence[Any]:
    """Return the entries that a digest may need, given where the finished operations end."""
    if len(ends) <= KEPT:
        return entries
    first_recent = len(ends) - KEPT
    pg_ids = [entries[end]["pg_id"] for end in ends]
    older: list[Any] = []
    for number in last_of_each_group(pg_ids):
        if number < first_recent:
            begin = ends[number - 1] + 1 if number else 0
            older += entries[begin : ends[number] + 1]
    return [*older, *entries[ends[first_recent - 1] + 1 :]]


def last_of_each_group(pg_ids: Sequence[Hashable]) -> list[int]:
    """Given each operation's group, return the numbers of every group's last few, in order."""
    still_wanted = dict.fromkeys(set(pg_ids), KEPT_PER_GROUP)
    numbers = []
    for number in reversed(range(len(pg_ids))):
        pg_id = pg_ids[number]
        if pg_id not in still_wanted:
            continue
        numbers.append(number)
        still_wanted[pg_id] -= 1
        if not still_wanted[pg_id]:
            del still_wanted[pg_id]
            if not still_wanted:
                break
    return numbers[::-1]


def _count_finished(entries: Sequence[Any], ends: list[int]) -> int:
    """Count the operations before the first one that failed or is still pending."""
    states = list(map(itemgetter("state"), entries))
    gloo = entries[-1]["profiling_name"].startswith("gloo:")  # It marks nothing as completed.
    previous_end = -1
    for count, end in enumerate(ends):
        if states[end] != "completed" and not gloo:
            return count
        has_pending_entries = end > previous_end + 1
        if has_pending_entries and not _closes_batch(entries[end], entries[previous_end + 1]):
            return count
        previous_end = end
    return len(ends)


def _closes_batch(closer: Any, member: Any) -> bool:
    """Return whether a pending entry is only a member of a batch. Those stay pending for ever."""
    same_collective = all(member[key] == closer[key] for key in ("pg_id", "collective_seq_id"))
    return same_collective and bool(closer["profiling_name"].endswith("coalesced"))
