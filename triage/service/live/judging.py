"""Have each world that has new snapshots judged, and record what has become of its stall.

A worker in workers.py calls `judge_due`. The judge runs between two transactions, since it takes
seconds for a large job. pacing.py says when a world gets its turn.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlalchemy import select, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang, has_resumed, judge
from triage.model.snapshot import Snapshot
from triage.readers.common_bugs.catalogue import common_bugs
from triage.service.context import Context
from triage.service.live import pacing, stalls, stored_snapshots
from triage.service.live.stored_snapshots import StoredSnapshot
from triage.service.store.tables import RunningRow, SnapshotRow, StallRow, WorldRow

log = logging.getLogger(__name__)


@dataclass
class _Look:
    """One look at a world: what was read of it, and then what was found."""

    world: WorldRow
    known_pauses: list[str]
    stall: StallRow | None  # The one that may still stand.
    fresh: list[StoredSnapshot]
    silent_nodes: list[str]  # Those whose ranks were quiet, and that have stopped reporting.

    has_resumed: bool = False
    ranks_are_gone: bool = False
    hang: Hang | None = None
    # The numbers of the snapshots that show a pause which is now over.
    outdated: list[int] = field(default_factory=list)

    @property
    def rank_count(self) -> int:
        return sum(stored.rank_count for stored in self.fresh)


def judge_due(context: Context, is_leader: Callable[[], bool] = lambda: True) -> None:
    """Look at the worlds whose turn it is, for as long as this replica is the leader."""
    with context.database.transaction() as session:
        stalls.close_unheard(context, session)
        world_ids = pacing.worlds_to_judge(session, context.clock.now())
    for world_id in world_ids:
        if not is_leader():
            return
        try:
            _look_at(context, world_id)
        except OperationalError:
            raise  # The database is down. The world is still due when it is back.
        except Exception:  # One job must not hold up the rest.
            log.exception("world %d could not be judged, and will be tried again", world_id)
            with context.database.transaction() as session:
                pacing.put_off(session, world_id, context.clock.now())


def _look_at(context: Context, world_id: int) -> None:
    began_cpu_s = context.clock.thread_cpu_s()
    with context.database.transaction() as session:
        look = _read(session, world_id, context.clock.now())
    if look is None:
        return
    _examine(look)
    cost_s = context.clock.thread_cpu_s() - began_cpu_s
    with context.database.transaction() as session:
        world = session.get(WorldRow, world_id)
        if world is None or world.judged_at != look.world.judged_at:
            return  # Its job has ended meanwhile, or another replica has become the leader.
        running = session.get_one(RunningRow, world.running_id)
        if not running.has_ended:
            _record(context, session, running, look)
        if world.revision == look.world.revision:  # If more came meanwhile, it stays due.
            world.due_at = None
        pacing.note_look(session, world, cost_s, context.clock.now())


def _read(session: Session, world_id: int, now: float) -> _Look | None:
    world = session.get(WorldRow, world_id)
    if world is None:
        return None
    stored = stored_snapshots.of_world(session, world_id)
    open_stall = select(StallRow).where(
        StallRow.running_id == world.running_id,
        StallRow.world == world.name,
        StallRow.state.in_(stalls.MAY_STAND),
    )
    return _Look(
        world=world,
        known_pauses=session.get_one(RunningRow, world.running_id).known_pauses,
        stall=session.scalar(open_stall.options(stalls.WITH_HANG)),
        fresh=[s for s in stored if s.fresh_until > now],
        silent_nodes=sorted({s.node for s in stored if s.is_quiet and s.fresh_until <= now}),
    )


def _examine(look: _Look) -> None:
    """Find out whether the world's stall is over, and whether it has a new one."""
    if look.stall is None and not any(stored.is_quiet for stored in look.fresh):
        return
    snapshots = [stored.parse() for stored in look.fresh]
    if look.stall and snapshots:
        hang = Hang.model_validate_json(look.stall.hang)
        if has_resumed(hang, snapshots):
            look.has_resumed = True
            look.known_pauses = [*look.known_pauses, hang.place]
            snapshots = _since_resuming(look, hang, snapshots)
        elif all(rank.process == "gone" for snapshot in snapshots for rank in snapshot.ranks):
            look.ranks_are_gone = True
            return
        elif look.rank_count <= look.stall.rank_count:
            return  # The verdict is made again only if more ranks have been seen since.
    if any(snapshot.is_quiet for snapshot in snapshots):
        look.hang = judge(snapshots, common_bugs(), look.known_pauses)


def _since_resuming(look: _Look, hang: Hang, snapshots: list[Snapshot]) -> list[Snapshot]:
    """Leave out the nodes that have yet to say that the pause is over.

    What they saw in the pause must not be mixed with what others see in the next stall.
    """
    current = []
    for stored, snapshot in zip(look.fresh, snapshots, strict=True):
        quiet = (rank for rank in snapshot.ranks if rank.effort and rank.rank in hang.seen_at)
        if any(snapshot.taken_at - rank.quiet_s < hang.seen_at[rank.rank] for rank in quiet):
            look.outdated.append(stored.number)
        else:
            current.append(snapshot)
    return current


def _record(context: Context, session: Session, running: RunningRow, look: _Look) -> None:
    stall = session.get_one(StallRow, look.stall.id) if look.stall else None
    if stall and look.has_resumed:
        stalls.close(context, session, stall, "resumed")
        running.known_pauses = look.known_pauses
        _forget(session, look.world.id, look.outdated)
        stall = None
    elif stall and look.ranks_are_gone:
        stalls.close(context, session, stall, "gone")
        return
    if look.hang:
        stall = stall or stalls.new(context, session, look.world, look.hang)
        stalls.set_hang(stall, look.hang, look.rank_count)
    quiet_until = [stored.fresh_until for stored in look.fresh if stored.is_quiet]
    if stall and quiet_until:
        stalls.keep_standing(context, session, stall, max(quiet_until), look.silent_nodes)


def _forget(session: Session, world_id: int, numbers: list[int]) -> None:
    """Empty these snapshots. Their rows stay, so that a repeat of one is still known as such."""
    emptied = update(SnapshotRow).values(fresh_until=0, is_quiet=False, body=b"")
    at_a_time = 10_000  # A statement takes only so many values.
    for start in range(0, len(numbers), at_a_time):
        is_outdated = SnapshotRow.number.in_(numbers[start : start + at_a_time])
        session.execute(emptied.where(SnapshotRow.world_id == world_id, is_outdated))
