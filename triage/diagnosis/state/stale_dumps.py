"""Set aside dumps that another attempt left behind.

It always takes a contradiction in the dumps themselves. Clocks only confirm one, and say which side
is the newer.
"""

import statistics
from collections import Counter, defaultdict

from triage.diagnosis.state.job import Job, Membership, ProcessGroup
from triage.model.facts.dump import RankDump
from triage.model.facts.gap import Gap
from triage.model.facts.stack import RankStack
from triage.util.ranges import MAX_RANKS

_RESTART_TAKES_MS = 30_000


def one_attempt(dumps: list[RankDump]) -> tuple[list[RankDump], list[Gap]]:
    gaps = []
    for sift, why in (
        (_newest_series, "the same ranks have newer dumps"),
        (_one_world, "it describes a job of another size"),
        (_one_history, "its counters cannot be from the same run as the others'"),
    ):
        stale = {id(dump) for dump in sift(dumps)}
        if not stale:
            continue
        why = f"set aside as left by another attempt: {why}"
        gaps += [Gap(what=dump.source, why=why) for dump in dumps if id(dump) in stale]
        dumps = [dump for dump in dumps if id(dump) not in stale]
    # What still shares a rank is a copy, or the same dump in two formats.
    fullest = sorted(dumps, key=lambda dump: (sum(map(len, dump.stacks)), dump.source))
    return list({dump.rank: dump for dump in fullest}.values()), gaps


def current_stacks(stacks: list[RankStack], dumps: list[RankDump]) -> list[RankStack]:
    """Each rank's newest, unless it is older than the dumps' last entries."""
    if not stacks:
        return []
    last_ms = {dump.rank: _last_ms(dump) for dump in dumps if dump.entries}
    size = max((dump.world_size or MAX_RANKS for dump in dumps), default=MAX_RANKS)
    latest_ms = statistics.median(last_ms.values()) if last_ms else 0
    newest = {stack.rank: stack for stack in sorted(stacks, key=lambda stack: stack.at)}
    return [
        s
        for s in newest.values()
        if s.rank < size and s.at * 1000 >= last_ms.get(s.rank, latest_ms)
    ]


def _last_ms(dump: RankDump) -> float:
    created_ns = dump.entries.created_ns
    return (created_ns[-1] if created_ns else dump.written_ns or 0) / 1e6


def _newest_series(dumps: list[RankDump]) -> list[RankDump]:
    """A rank's older dump takes with it all that share its folder and prefix."""
    if len({dump.rank for dump in dumps}) == len(dumps):
        return []
    by_rank: dict[int, list[RankDump]] = defaultdict(list)
    for dump in dumps:
        by_rank[dump.rank].append(dump)
    votes = Counter[str]()
    older = []
    for rivals in (rivals for rivals in by_rank.values() if len(rivals) > 1):
        newest = max(map(_last_ms, rivals))
        for dump in rivals:
            if dump.entries:
                votes[dump.series] += 1 if _last_ms(dump) == newest else -1
            if _last_ms(dump) < newest:
                older.append(dump)
    outvoted = [dump for dump in dumps if votes[dump.series] < 0]
    rivalled = Counter(dump.rank for dump in dumps if votes[dump.series] >= 0)
    return outvoted + [dump for dump in older if rivalled[dump.rank] > 1]


def _one_world(dumps: list[RankDump]) -> list[RankDump]:
    by_size: dict[int, list[RankDump]] = defaultdict(list)
    for dump in dumps:
        if dump.world_size:
            by_size[dump.world_size].append(dump)
    if len(by_size) < 2:
        return []
    kept = _current(list(by_size.values()))[0].world_size or 0
    return [dump for dump in dumps if dump.world_size not in (None, kept) or dump.rank >= kept]


def _one_history(dumps: list[RankDump]) -> list[RankDump]:
    times = [_last_ms(dump) for dump in dumps] or [0]
    timeouts = {group.timeout_ms for dump in dumps for group in dump.groups}
    if max(times) - min(times) < min(map(_apart_ms, timeouts), default=0):
        return []  # no clock could confirm a contradiction, so spare a large job the search
    stale: set[int] = set()
    while len({dump.rank for dump in dumps} - stale) > 1:
        job = Job([dump for dump in dumps if dump.rank not in stale])
        attempts = next(filter(None, (_split(job, group) for group in job.groups)), None)
        if attempts is None:
            break
        current = _current(attempts)
        stale |= {dump.rank for attempt in attempts if attempt is not current for dump in attempt}
    return [dump for dump in dumps if dump.rank in stale]


def _apart_ms(timeout_ms: int | None) -> int:
    """The least time between the last entries of two attempts."""
    return min(timeout_ms or _RESTART_TAKES_MS, _RESTART_TAKES_MS)


def _split(job: Job, group: ProcessGroup) -> list[list[RankDump]] | None:
    """Split the dumps in two, if one rank finished a collective that another never enqueued."""
    memberships = [
        membership for membership in group.memberships.values() if membership.enqueued is not None
    ]
    # With no entry left anywhere, the counters may be of sends, which differ from rank to rank.
    if len(memberships) < 2 or all(membership.status.from_counters for membership in memberships):
        return None
    behind, ahead = (pick(memberships, key=lambda t: t.enqueued or 0) for pick in (min, max))
    if not _finished_beyond(ahead, behind.enqueued or 0):
        return None
    times = _last_ms(behind.trace.dump), _last_ms(ahead.trace.dump)
    if not all(times) or abs(times[0] - times[1]) < _apart_ms(ahead.status.timeout_ms):
        return None
    dumps_behind: list[RankDump] = []
    dumps_ahead: list[RankDump] = []
    for number, rank in job.traces.items():
        membership = group.memberships.get(number)
        if membership is not None and membership.enqueued is not None:
            is_ahead = _finished_beyond(membership, behind.enqueued or 0)
        else:
            last_ms = _last_ms(rank.dump)
            is_ahead = abs(last_ms - times[1]) < abs(last_ms - times[0])
        if is_ahead:
            dumps_ahead.append(rank.dump)
        else:
            dumps_behind.append(rank.dump)
    return [dumps_behind, dumps_ahead]


def _finished_beyond(membership: Membership, seq: int) -> bool:
    if (membership.status.finished or 0) <= seq:
        return False
    ops = [op for op in membership.ops() if op.seq > seq and op.needs_everyone]
    if seq + 1 not in membership.positions or any(op.state == "done" for op in ops):
        return True
    # Gloo marks failed calls as retired, and one failure can retire all of an iteration's DDP
    # buckets. Only a call from the next iteration proves progress.
    retired = [op.entry.call for op in ops if op.state == "retired"]
    return len(set(retired)) > 1 and retired[0] in retired[retired.index(_other(retired)) :]


def _other(calls: list[int]) -> int:
    return next(call for call in calls if call != calls[0])


def _current(attempts: list[list[RankDump]]) -> list[RankDump]:
    """Return the newest attempt, unless it is one rank against several: a clock may be wrong."""
    largest = max(map(len, attempts))
    credible = [attempt for attempt in attempts if len(attempt) > 1 or len(attempt) == largest]
    return max(credible, key=lambda attempt: statistics.median(map(_last_ms, attempt)))
