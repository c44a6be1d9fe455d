"""Work out from an incident's evidence how many GPUs it held, and for how long they hung.

Where the evidence does not say, the answer is None, and the statistics count that apart.
"""

from collections.abc import Iterator
from typing import NamedTuple

from triage.model.evidence import Evidence
from triage.model.facts.dump import RankDump
from triage.model.stats import GpuSource
from triage.readers.job_log.c10d import stated_timeout_s
from triage.service.live.endings import has_completed, was_cancelled


class Gpus(NamedTuple):
    number: int | None
    source: GpuSource


class Times(NamedTuple):
    """What the evidence shows of a hang's times. The first two are in seconds since 1970."""

    last_collective_at: float | None = None
    # When the ranks wrote their dumps, if the job then ran to its end, as after an elastic restart.
    recovered_at: float | None = None
    timeout_s: float | None = None  # The one that a log says has run out.
    was_cancelled: bool = False


def count_gpus(announced: int | None, by_node: list[int], nodes: int, world_size: int) -> Gpus:
    """Count a job's GPUs. `by_node` has the counts of those of its nodes that gave one."""
    if announced:
        return Gpus(announced, "scheduler")
    if by_node and len(by_node) >= nodes:
        return Gpus(sum(by_node), "scheduler")
    if by_node:  # The other nodes are taken to be like these.
        return Gpus(round(sum(by_node) * nodes / len(by_node)), "guess")
    if world_size:
        return Gpus(world_size, "guess")
    return Gpus(None, "unknown")


def times_in(evidence: Evidence, started_at: float, ended_at: float) -> Times:
    """Read the times. One from outside the attempt is by a wrong clock, and is passed over."""

    def latest(times_ns: Iterator[int | None]) -> float | None:
        times = (ns / 1e9 for ns in times_ns if ns is not None)
        return max((at for at in times if started_at <= at <= ended_at), default=None)

    written_at = latest(dump.written_ns for dump in evidence.dumps)
    timed_out = (line for line in evidence.lines if line.kind == "timeout")
    return Times(
        last_collective_at=latest(map(_last_finished_ns, evidence.dumps)),
        recovered_at=written_at if has_completed(evidence) else None,
        timeout_s=next(filter(None, (stated_timeout_s(line.text) for line in timed_out)), None),
        was_cancelled=was_cancelled(evidence),
    )


def hung_s(
    times: Times, quiet_since: float | None, started_at: float, ended_at: float
) -> float | None:
    """Return the time from the last finished collective to the end.

    `quiet_since` is when a watcher saw the ranks stop. With neither that nor a dump, a timeout that
    ran out still shows the least that it can have been.
    """
    since = quiet_since or times.last_collective_at
    if since is not None:
        return max((times.recovered_at or ended_at) - since, 0)
    if times.timeout_s is not None:
        return min(times.timeout_s, max(ended_at - started_at, 0))
    return None


def _last_finished_ns(dump: RankDump) -> int | None:
    """Return when the rank began the last operation that it finished.

    No collective finishes before its last rank has begun it, so the latest of these is close.
    """
    last = dump.entries.last_finished
    return None if last is None else dump.entries.created_ns[last]
