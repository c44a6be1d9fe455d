"""Have each world that has new snapshots judged, and record what has become of its stall.

A worker in workers.py calls `judge_due`. The judge runs between two transactions, since it takes
seconds for a large job. pacing.py says when a world gets its turn.
"""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import select
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import (
    Hang,
    has_kept_its_ranks,
    has_left_its_lines,
    has_resumed,
    judge,
)
from triage.model.snapshot import Snapshot, WatchedRank
from triage.readers.common_bugs.catalogue import common_bugs
from triage.service.context import Context
from triage.service.live import confirming, pacing, stalls, stored_snapshots
from triage.service.live.stored_snapshots import StoredSnapshot
from triage.service.store.tables import RunningRow, StallRow, WorldRow

_Snapshots = dict[StoredSnapshot, Snapshot]
# A rank that is being ended leaves its line too, but is killed within half a minute or so.
_MOVED_ON_FOR_S = 60

log = logging.getLogger(__name__)


@dataclass
class _Look:
    """One look at a world: what was read of it, and then what was found."""

    at: float
    world: WorldRow
    known_pauses: list[str]
    stall: StallRow | None  # The one that may still stand.
    stored: list[StoredSnapshot]
    may_be_acted_on: bool  # Only then is a stall that stands judged again, to confirm it.

    outcome: Literal["resumed", "gone"] | None = None  # How that stall is over, if it is.
    outdated: list[int] = field(default_factory=list)  # The snapshots of a pause that is over.
    hang: Hang | None = None  # A new stall, or a better account of the one that stands.
    shown_until: float = 0  # When the last of the snapshots that show it will be out of date.
    moved_on_at: float | None = None  # Since when its culprits have been seen at other lines.
    stillness: confirming.Stillness | None = None

    @property
    def rank_count(self) -> int:
        return sum(each.rank_count for each in self.stored if each.fresh_until > self.at)

    @property
    def silent_nodes(self) -> list[str]:
        """The nodes whose ranks were quiet, and that have stopped sending snapshots."""
        return sorted({s.node for s in self.stored if s.is_quiet and s.fresh_until <= self.at})


def judge_due(context: Context, is_leader: Callable[[], bool] = lambda: True) -> None:
    """Look at the worlds whose turn it is, for as long as this replica is the leader."""
    with context.database.transaction() as session:
        stalls.close_unheard(context, session)
        world_ids = pacing.worlds_to_judge(session, context.clock.now())
    for world_id in world_ids:
        if not is_leader():
            return
        try:
            with context.garbage.collected_after():
                _look_at(context, world_id)
        except OperationalError:
            raise  # The database is down. The world is still due when it is back.
        except Exception:  # One job must not hold up the rest.
            log.exception("world %d could not be judged, and will be tried again", world_id)
            with context.database.transaction() as session:
                pacing.put_off(session, world_id, context.clock.now())


def _look_at(context: Context, world_id: int) -> None:
    began_cpu_s = context.clock.thread_cpu_s()
    with context.database.reading() as session:
        look = _read(context, session, world_id)
    if look is None:
        return
    known_pauses = look.known_pauses
    _examine(look)
    cost_s = context.clock.thread_cpu_s() - began_cpu_s
    with context.database.transaction() as session:
        world = session.get(WorldRow, world_id)
        if world is None or world.judged_at != look.world.judged_at:
            return  # Its job has ended meanwhile, or another replica has become the leader.
        running = session.get_one(RunningRow, world.running_id)
        if running.has_ended or running.known_pauses != known_pauses:
            return  # Or its owner has said meanwhile that it is not stuck.
        _record(context, session, running, look)
        if world.revision == look.world.revision:  # If more came meanwhile, it stays due.
            world.due_at = None
        pacing.note_look(session, world, cost_s, context.clock.now())


def _read(context: Context, session: Session, world_id: int) -> _Look | None:
    world = session.get(WorldRow, world_id)
    if world is None:
        return None
    open_stall = select(StallRow).where(
        StallRow.running_id == world.running_id,
        StallRow.world == world.name,
        StallRow.state.in_(stalls.MAY_STAND),
    )
    running = session.get_one(RunningRow, world.running_id)
    return _Look(
        at=context.clock.now(),
        world=world,
        known_pauses=running.known_pauses,
        may_be_acted_on=context.settings.healing.enabled and bool(running.allows),
        stall=session.scalar(open_stall.options(stalls.WITH_HANG)),
        stored=stored_snapshots.of_world(session, world_id),
    )


def _examine(look: _Look) -> None:
    """Find out whether the world's stall is over, and whether it has a new one."""
    fresh = [stored for stored in look.stored if stored.fresh_until > look.at]
    if look.stall is None:
        if any(stored.is_quiet for stored in fresh):
            _judge(look, {stored: stored.parse() for stored in fresh})
        return
    # A node says only once that its ranks move again, so that snapshot counts however old it is.
    snapshots = {stored: stored.parse() for stored in look.stored}
    current = {stored: snapshots[stored] for stored in fresh}
    hang = Hang.model_validate_json(look.stall.hang)
    if has_resumed(hang, list(snapshots.values())):
        look.outcome = "resumed"
        look.known_pauses = [*look.known_pauses, hang.place]
        # What one node saw in the pause must not be mixed with what others see in the next stall.
        outdated = {stored for stored, snapshot in current.items() if _shows(snapshot, hang)}
        look.outdated = [stored.number for stored in outdated]
        _judge(look, {stored: current[stored] for stored in fresh if stored not in outdated})
    elif _are_gone(hang, current.values()):
        look.outcome = "gone"
        _judge(look, current)  # Their successors may already hang too.
    elif has_left_its_lines(hang, list(current.values())):
        _follow_culprits(look, hang, current, since=look.stall.moved_on_at or look.at)
    else:
        look.shown_until = _shown_until(hang, current)
        shows_more_ranks = look.rank_count > look.stall.rank_count
        has_kept_ranks = has_kept_its_ranks(hang, list(current.values()))
        if has_kept_ranks and (shows_more_ranks or look.may_be_acted_on):
            _judge_again(look, hang, current, shows_more_ranks)


def _judge_again(look: _Look, hang: Hang, snapshots: _Snapshots, shows_more_ranks: bool) -> None:
    """Find out whether the ranks are still at rest, and whether the verdict can be improved."""
    _judge(look, snapshots)
    look.stillness = confirming.stillness(hang, look.hang, snapshots.values())
    # The verdict is replaced only by one on more ranks, or once ranks that worked have stopped.
    has_come_to_rest = hang.reason != "still" and look.hang and look.hang.reason == "still"
    if not (shows_more_ranks or has_come_to_rest):
        look.hang = None


def _follow_culprits(look: _Look, hang: Hang, snapshots: _Snapshots, since: float) -> None:
    """Once the culprits have long been elsewhere, name their new lines or take the alarm back."""
    if look.at - since < _MOVED_ON_FOR_S:
        look.moved_on_at = since
        look.shown_until = max(stored.fresh_until for stored in snapshots)
        return
    _judge(look, snapshots)
    if look.hang is None:
        look.outcome = "resumed"
        look.known_pauses = [*look.known_pauses, hang.place]


def _judge(look: _Look, snapshots: _Snapshots) -> None:
    if any(stored.is_quiet for stored in snapshots):
        look.hang = judge(list(snapshots.values()), common_bugs(), look.known_pauses)
    if look.hang:
        look.shown_until = _shown_until(look.hang, snapshots)


def _ranks_in(snapshot: Snapshot, hang: Hang) -> list[WatchedRank]:
    """Return those of a snapshot's ranks that took part in the hang, and that are still alive."""
    if not hang.is_watched_by(snapshot):
        return []
    alive = (rank for rank in snapshot.ranks if not _has_exited(rank, snapshot, hang))
    return [rank for rank in alive if rank.rank in hang.seen_at]


def _has_exited(rank: WatchedRank, snapshot: Snapshot, hang: Hang) -> bool:
    """Return whether the rank's process is gone, or a restart has replaced it since the alarm."""
    since_alarm_s = snapshot.taken_at - hang.seen_at.get(rank.rank, snapshot.taken_at)
    return rank.process == "gone" or rank.is_newer_than(since_alarm_s)


def _shows(snapshot: Snapshot, hang: Hang) -> bool:
    """Return whether some rank of the snapshot has been quiet ever since the alarm."""
    quiet = (rank for rank in _ranks_in(snapshot, hang) if rank.effort)
    return any(snapshot.taken_at - rank.quiet_s < hang.seen_at[rank.rank] for rank in quiet)


def _shown_until(hang: Hang, snapshots: _Snapshots) -> float:
    showing = (stored for stored, snapshot in snapshots.items() if _shows(snapshot, hang))
    return max((stored.fresh_until for stored in showing), default=0)


def _are_gone(hang: Hang, snapshots: Collection[Snapshot]) -> bool:
    """Return whether some node has lost all its ranks, and none has a rank of the hang left."""
    some_node_has_none = any(
        all(_has_exited(rank, snapshot, hang) for rank in snapshot.ranks) for snapshot in snapshots
    )
    return some_node_has_none and not any(_ranks_in(snapshot, hang) for snapshot in snapshots)


def _record(context: Context, session: Session, running: RunningRow, look: _Look) -> None:
    stall = session.get_one(StallRow, look.stall.id) if look.stall else None
    if stall and look.outcome:
        stalls.close(context, session, stall, look.outcome)
        running.known_pauses = look.known_pauses
        stored_snapshots.forget(session, look.world.id, look.outdated)
        stall = None
    if stall:
        stall.moved_on_at = look.moved_on_at
        confirming.note_look(stall, look.stillness, context.clock.now())
    if stall and look.hang:
        stalls.set_hang(stall, look.hang, look.rank_count)
    elif look.hang:
        stall = stalls.new(context, session, look.world, look.hang, look.rank_count)
    if stall and (look.hang or look.shown_until):
        stalls.keep_standing(context, session, stall, look.shown_until, look.silent_nodes)
