"""Decide whether a running job hangs, and later whether it has resumed.

The diagnosis cannot decide that: in a healthy pause too, ranks wait for one that is busy. So
gate.py decides, and the diagnosis runs only after it.
"""

import math
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from triage.diagnosis.diagnose import explain
from triage.diagnosis.live import gate, places
from triage.diagnosis.live.conduct import SHARE_OF_WAIT
from triage.diagnosis.live.world import World, is_one_world, join
from triage.diagnosis.state.case import Case
from triage.model.common_bug import CommonBug
from triage.model.facts.dump import RankDump
from triage.model.snapshot import Snapshot
from triage.model.verdict import Verdict
from triage.util.errors import TriageError


class Hang(BaseModel):
    """An alarm, with what it takes to tell later whether the job has resumed."""

    verdict: Verdict  # Its state is `hanging`.
    # `still`: nobody who could end the wait is doing anything.
    # `overdue`: somebody works, or may, but has kept the others waiting past the longer limit.
    reason: Literal["still", "overdue"]
    waited_s: float
    timeout_s: float = 0  # How long the ranks would wait before torch ends the job.
    # Where the job stands. If it resumes, the caller passes this to `judge` as a known pause.
    place: str
    seen_at: dict[int, float]  # When each rank that takes part was seen quiet, by its own clock.
    # The node and the pod of each snapshot that was judged. Other worlds may have the same name.
    watchers: frozenset[tuple[str, str | None]]

    def is_watched_by(self, snapshot: Snapshot) -> bool:
        return (snapshot.node, snapshot.pod) in self.watchers


def judge(
    snapshots: Sequence[Snapshot],
    common_bugs: Sequence[CommonBug] = (),
    known_pauses: Sequence[str] = (),
) -> Hang | None:
    """Judge one world by the latest snapshot of each of its watchers. None may be out of date."""
    if is_one_world(snapshots):
        return _judge_world(snapshots, common_bugs, known_pauses)
    # Launchers on several nodes may each start a world of their own, at the same port.
    for snapshot in snapshots:
        is_whole = len(snapshot.ranks) == snapshot.world_size and is_one_world([snapshot])
        if is_whole and (hang := _judge_world([snapshot], common_bugs, known_pauses)):
            return hang
    return None


def has_resumed(hang: Hang, snapshots: Sequence[Snapshot]) -> bool:
    """Return whether the job has gone on, by the latest snapshot of each of the world's watchers.

    In a dying job too some ranks begin operations, as in a `finally` block. So the ranks that held
    the job up must have moved, and a wait must have ended, and no rank that took part may be gone.
    """
    snapshots = list(filter(hang.is_watched_by, snapshots))
    if not is_one_world(snapshots):
        return False
    world = join(snapshots)
    if _has_lost_a_rank(hang, world, {snapshot.node for snapshot in snapshots}):
        return False
    shown = hang.seen_at.keys() & world.job.ranks.keys()
    moved = {rank for rank in shown if _has_moved(world, rank, hang.seen_at[rank])}
    culprits = hang.seen_at.keys() & set(hang.verdict.culprit_ranks)
    if not culprits:  # The ranks waited for each other, or for one that moved all along.
        return moved == shown and 2 * len(moved) > len(hang.seen_at)
    waiters = shown - culprits
    released = (rank in moved or world.job.ranks[rank].conduct != "waiting" for rank in waiters)
    return culprits <= moved and (any(released) or culprits == hang.seen_at.keys())


def has_kept_its_ranks(hang: Hang, snapshots: Sequence[Snapshot]) -> bool:
    """Return whether the snapshots still show every rank that took part and was alive at the alarm.

    Only then may a new judgement replace the alarm's. A cancel or a timeout kills ranks in any
    order, so a death after the alarm says nothing of why the job hung.
    """
    verdict = hang.verdict
    dead_then = set(verdict.culprit_ranks if verdict.cause == "rank_died" else ())
    shown = (seen for snapshot in snapshots for seen in snapshot.ranks)
    alive_now = {seen.rank for seen in shown if seen.process != "gone"}
    return hang.seen_at.keys() - dead_then <= alive_now


def has_left_its_lines(hang: Hang, snapshots: Sequence[Snapshot]) -> bool:
    """Return whether every rank that stood still is alive, and now somewhere else in its code.

    It need not have begun an operation. It may be at work, or stuck at a later line.
    """
    if hang.reason != "still" or hang.verdict.cause != "rank_stalled":
        return False
    stood_at = {rank: found.call_site for found in hang.verdict.findings for rank in found.ranks}
    lines_now = {
        captured.rank: places.lines_in(captured)
        for snapshot in filter(hang.is_watched_by, snapshots)
        for captured in snapshot.stacks
        if captured.rank in stood_at
    }
    has_left = (
        line is not None and rank in lines_now and line not in lines_now[rank]
        for rank, line in stood_at.items()
    )
    return bool(stood_at) and all(has_left)


def are_of_later_ranks(hang: Hang, dumps: Sequence[RankDump]) -> bool:
    """Return whether the dumps begin after the alarm, as those of a later step or restart do."""
    alarm_ns = max(hang.seen_at.values(), default=math.inf) * 1e9
    began_ns = [dump.entries.created_ns[0] for dump in dumps if dump.entries]
    return bool(began_ns) and min(began_ns) > alarm_ns


def _judge_world(
    snapshots: Sequence[Snapshot], common_bugs: Sequence[CommonBug], known_pauses: Sequence[str]
) -> Hang | None:
    world = join(snapshots, common_bugs)
    waits_s = [live.idle_s for live in world.job.ranks.values() if live.conduct == "waiting"]
    if not waits_s:
        return None
    is_overdue = gate.is_overdue(world)
    if not is_overdue and gate.is_plainly_a_pause(world):
        return None
    case = _case_of(world)
    if case is None:
        return None
    is_still = gate.nobody_can_end_the_wait(case)
    if not is_still and not is_overdue:
        return None
    verdict = explain(case, hung=True).model_copy(update={"state": "hanging"})
    reason: Literal["still", "overdue"] = "still"
    place = places.of_a_standstill(verdict)
    if not is_still or places.is_known(place, known_pauses):
        reason, place = "overdue", places.of_an_overdue_wait(case)
        if not is_overdue or places.is_known(place, known_pauses):
            return None
    quiet = {rank for rank, live in world.job.ranks.items() if live.conduct != "moving"}
    taking_part = case.ranks_that_were("waiting") | quiet.intersection(verdict.culprit_ranks)
    seen_at = {rank: world.taken_at[rank] for rank in sorted(taking_part)}
    return Hang(
        verdict=verdict,
        reason=reason,
        waited_s=max(waits_s),
        timeout_s=gate.first_timeout_s(world),
        place=place,
        seen_at=seen_at,
        watchers=frozenset((snapshot.node, snapshot.pod) for snapshot in snapshots),
    )


def _case_of(world: World) -> Case | None:
    """Return None if the dumps cannot all be of this world, and of one standstill."""
    try:
        case = Case(world.evidence, world.job)
    except TriageError:
        return None
    has_every_dump = len(case.evidence.dumps) == len(world.evidence.dumps)
    return case if has_every_dump and case.job.world_size == world.job.world_size else None


def _has_lost_a_rank(hang: Hang, world: World, reporting_nodes: set[str]) -> bool:
    """Return whether a rank that took part in the hang has ended, stopped or been restarted.

    A watcher leaves a rank out for a while after its process ends. So a rank that is missing from
    its own node's snapshot is lost, but one whose node has sent no snapshot is not.
    """
    ranks = world.job.ranks
    host_of = hang.verdict.details.hosts_by_rank()

    def is_lost(rank: int) -> bool:
        if rank not in ranks:
            return host_of.get(rank) in reporting_nodes
        seen = ranks[rank].seen
        was_restarted = seen.is_newer_than(world.taken_at[rank] - hang.seen_at[rank])
        return seen.process != "running" or was_restarted

    return any(map(is_lost, hang.seen_at))


def _has_moved(world: World, rank: int, seen_at: float) -> bool:
    """Return whether a rank that had been idle for the wait has begun an operation since."""
    since_s = world.taken_at[rank] - seen_at
    idle_s = world.job.ranks[rank].idle_s
    return since_s >= 0 and idle_s < max(since_s, SHARE_OF_WAIT * world.wait_s)
