"""Digest one Flight Recorder dump into a RankDump. job_files.py calls this in the sandbox."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from triage.model.facts.dump import RankDump
from triage.model.facts.entries import UNFINISHED, Entries, Entry
from triage.readers.dumps.calls import Calls
from triage.readers.dumps.decode import decode
from triage.readers.dumps.fields import Raw, integer, text
from triage.readers.dumps.groups import Groups
from triage.readers.dumps.operations import Operation, operations
from triage.readers.dumps.skim import skim
from triage.readers.dumps.trim import RECENT, RECENT_PER_GROUP, trim

NEWEST_VERSION = (2, 10)
UNFINISHED_KEPT = 64  # How many operations a digest keeps from the first unfinished one on.
_LATER_PER_GROUP = 2  # How many it keeps of each group beyond those.


def digest(data: bytes, source: str) -> RankDump:
    """Read a dump's bytes. It does not hold its rank, which is 0 until file_names.py sets it."""
    raw, entries, recorded, oldest = skim(data) or trim(decode(data))
    all_operations = operations(entries)
    first_id = integer(oldest, "record_id", 0) if entries else 0
    last_id = integer(entries[-1], "record_id", 0) if entries else 0
    # With TORCH_INCLUDE_ONLY_ACTIVE, torch leaves the finished entries out of the dump.
    has_gaps = last_id - first_id >= recorded
    all_pending = all(operation.state in UNFINISHED for operation in all_operations)
    groups = Groups(raw, all_operations, only_active=has_gaps or all_pending)
    index_of = {pg_id: index for index, pg_id in enumerate(groups.identities)}
    kept, unbroken_from = _worth_keeping(all_operations)
    calls = Calls()
    kept_entries = []
    for operation in kept:
        members = groups.identities[operation.pg_id].members
        call = calls.intern(operation, index_of[operation.pg_id], members)
        kept_entries.append(_entry(operation, call))
    # Gloo's dumps list one process group, with an empty name.
    gloo = "" in groups.config or any(o.last["profiling_name"].startswith("gloo:") for o in kept)
    from_start = first_id == 0 and last_id == recorded - 1 if entries else not groups.counters
    # A rank numbers its groups from 0, so a skipped number is a group that left no entry.
    skips_a_group = max(index_of, default=0) >= len(index_of)
    version = text(raw["version"], "version", 20)
    return RankDump(
        rank=0,
        source=source,
        version=version,
        warning=_version_warning(version),
        world_size=groups.world_size(),
        on_gpu=not gloo,
        from_start=from_start,
        hides_p2p=gloo and _skips_op_ids(all_operations),
        has_silent_groups=gloo and skips_a_group,
        groups=[groups.describe(pg_id) for pg_id in index_of],
        stacks=list(calls.stacks),
        calls=list(calls.calls),
        entries=Entries.of(kept_entries),
        unbroken_from=unbroken_from,
    )


def _top_up(kept: list[Operation], spare: Iterable[Operation], per_group: int) -> list[Operation]:
    """Take from the spare operations until each group has `per_group` with those that are kept."""
    count = Counter(operation.pg_id for operation in kept)
    taken = []
    for operation in spare:
        if count[operation.pg_id] < per_group:
            count[operation.pg_id] += 1
            taken.append(operation)
    return taken


def _worth_keeping(operations: list[Operation]) -> tuple[list[Operation], int]:
    """Return the operations to keep, and the index at which their unbroken run begins.

    That run lies around the first unfinished operation. A few earlier and later ones are added, so
    that a group that is seldom used has some too.
    """
    unfinished = (i for i, operation in enumerate(operations) if operation.state in UNFINISHED)
    first_pending = next(unfinished, len(operations))
    start = max(first_pending - RECENT, 0)
    stop = first_pending + UNFINISHED_KEPT
    finished = operations[start:first_pending]
    pending = operations[first_pending:stop]
    older = _top_up(finished, reversed(operations[:start]), RECENT_PER_GROUP)
    newer = _top_up(pending, operations[stop:], _LATER_PER_GROUP)
    return [*reversed(older), *finished, *pending, *newer], len(older)


def _entry(operation: Operation, call: int) -> Entry:
    raw: Raw = operation.last
    created_ns = integer(raw, "time_created_ns", 0) or integer(raw, "time_created_us", 0) * 1000
    completed_ns = integer(raw, "time_discovered_completed_ns", 0)
    took_ms = (completed_ns - created_ns) // 1_000_000 if completed_ns else None
    seq = operation.p2p_seq if operation.p2p else operation.seq
    return Entry(call, seq, operation.state, created_ns, took_ms)


def _skips_op_ids(operations: Sequence[Operation]) -> bool:
    """Return whether the rank uses send or recv on Gloo. They leave no entry, but use up op ids."""
    return any(integer(o.last, "op_id", 0) > o.seq for o in operations[-512:][::-1])


def _version_warning(version: str) -> str | None:
    """Return a warning if the dump's format is newer than any that we know."""
    number = re.fullmatch(r"(\d+)\.(\d+)", version)
    if number and (int(number[1]), int(number[2])) <= NEWEST_VERSION:
        return None
    newest = ".".join(map(str, NEWEST_VERSION))
    return (
        f"format {version} is not one this release knows (up to {newest}); read as far as it goes"
    )
