"""Decode a full ring buffer without unpickling the old entries that trim.py would drop.

Unpickling is most of the work of reading a dump, and a digest needs about a tenth of the entries.
So old, finished entries are cut out of the bytes. What is left is decoded like any other dump,
which runs no code, and trimming it gives the same entries as trimming the whole.

If anything is not as torch writes it, skimming gives up, and reader.py decodes the whole dump.
The references in an entry that is cut out are never looked up, so damage to one goes unnoticed.
"""

import pickle
from itertools import compress, count
from typing import NamedTuple

from triage.readers.dumps import trim
from triage.readers.dumps.decode import decode
from triage.readers.dumps.entry_pattern import finished_entry_pattern
from triage.util.errors import TriageError

_TORCHS_START = pickle.PROTO + b"\x02" + pickle.EMPTY_DICT + pickle.MARK
_MIN_BYTES = 32 << 10  # A smaller dump has too few entries to cut any out.
# A digest needs the entries before the first unfinished one, but only decoding shows which that is.
# Other groups may have finished more work after it. These guesses at how much are tried in turn.
_FINISHED_SINCE_THE_HANG = (16, 512)


class _Split(NamedTuple):
    """A pickle, split at its finished entries. The three lists have one item for each of those."""

    before: list[bytes]  # What lies between the previous finished entry and this one.
    entries: list[bytes]
    pg_ids: list[bytes]
    end: bytes  # What follows the last one.


def skim(data: bytes) -> trim.Trimmed | None:
    """Return the trimmed dump, or None if it has to be decoded in full."""
    if len(data) < _MIN_BYTES or not data.startswith(_TORCHS_START):
        return None
    pattern = finished_entry_pattern(data)
    if pattern is None:
        return None
    try:
        *pieces, end = pattern.split(data)
        split = _Split(pieces[0::3], pieces[1::3], pieces[2::3], end)
        for finished_since in _FINISHED_SINCE_THE_HANG:
            old = len(split.entries) - finished_since
            if old > 2 * trim.KEPT and (trimmed := _without_old_entries(split, old)):
                return trimmed
    except (TriageError, MemoryError, *trim.MALFORMED):
        pass  # Decoding it in full will say what is wrong.
    return None


def _without_old_entries(split: _Split, old: int) -> trim.Trimmed | None:
    """Decode the dump, on the guess that its first `old` finished entries precede any hang.

    Returns None if the guess is wrong.
    """
    kept = _worth_decoding(split, old)
    parts = [split.before[number] + split.entries[number] for number in kept]
    # This None becomes an item among the entries, and shows where the old ones end.
    parts.insert(kept.index(old - 1) + 1, pickle.NONE)
    raw = decode(b"".join([*parts, split.end]))
    entries = raw.pop("entries")
    if not isinstance(entries, list) or entries.count(None) != 1:
        return None
    end_of_old = entries.index(None)
    del entries[end_of_old]

    recorded = len(entries) + len(split.entries) - len(kept)
    # torch numbers its entries, which confirms that all that was cut out was an entry.
    is_accounted_for = entries[-1]["record_id"] - entries[0]["record_id"] == recorded - 1
    if not is_accounted_for or recorded > trim.MAX_ENTRIES:
        return None
    finished = trim.finished_operations(entries)
    if end_of_old - 1 not in finished:
        return None
    return trim.Trimmed(raw, trim.needed_entries(entries, finished), recorded, entries[0])


def _worth_decoding(split: _Split, old: int) -> list[int]:
    """Return the numbers of the finished entries that trimming may need, in order."""
    kept = set(range(old - trim.KEPT - 1, len(split.entries)))
    # An entry that follows anything but a finished entry is the first of all, or may close a batch.
    kept.update(compress(count(), split.before))
    kept.update(trim.last_of_each_group(split.pg_ids[:old]))
    return sorted(kept)
