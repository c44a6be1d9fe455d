"""Decide when a world with new snapshots is judged.

In a long and healthy pause, the nodes of a large job keep sending, and each look takes seconds.
So a world rests after a look, which leaves most of the service's time for faults and incidents.
"""

from sqlalchemy import case, func, select, update
from sqlalchemy.orm import Session

from triage.service.store.tables import RunningRow, SnapshotRow, WorldRow

# A job's nodes go quiet, or move again, a moment apart. The look waits for the last of them.
SETTLES_S = 3
_LONGEST_SETTLING_S = 30
_REST_FOR_A_SECONDS_WORK_S = 4
_RETRY_S = 60


def worlds_to_judge(session: Session, now: float) -> list[int]:
    """Return the ids of the worlds whose turn it is, the smallest and so the quickest first."""
    running = select(WorldRow).join(RunningRow).where(~RunningRow.has_ended)
    due = running.where(WorldRow.due_at.is_not(None), WorldRow.rests_until <= now)
    worlds = session.scalars(due.order_by(WorldRow.size, WorldRow.id)).all()
    return [world.id for world in worlds if _has_settled(session, world, now)]


def note_look(session: Session, world: WorldRow, cost_s: float, now: float) -> None:
    """Let a world rest after a look that took this much processor time.

    It also rests for the other resting worlds' looks, as far as those cost no more than its own.
    So many large jobs share one allowance, and a small job does not wait for a large one.
    """
    share_s = case((WorldRow.cost_s < cost_s, WorldRow.cost_s), else_=cost_s)
    resting = select(func.sum(share_s)).where(WorldRow.rests_until > now, WorldRow.id != world.id)
    others_s = session.scalar(resting) or 0
    world.judged_at = now
    world.cost_s = cost_s
    world.rests_until = now + _REST_FOR_A_SECONDS_WORK_S * (cost_s + others_s)
    if world.due_at is not None:
        world.due_at = now


def put_off(session: Session, world_id: int, now: float) -> None:
    """Leave alone for a while a world on which the judge has failed."""
    session.execute(update(WorldRow).filter_by(id=world_id).values(rests_until=now + _RETRY_S))


def _has_settled(session: Session, world: WorldRow, now: float) -> bool:
    """Return whether all of the world's nodes say the same, or no more of them are to come."""
    if now - (world.due_at or 0) >= _LONGEST_SETTLING_S:
        return True
    alike = (
        select(func.sum(SnapshotRow.rank_count), func.max(SnapshotRow.changed_at))
        .where(SnapshotRow.world_id == world.id, SnapshotRow.fresh_until > now)
        .group_by(SnapshotRow.is_quiet)
    )
    return all(
        rank_count >= world.size or now - changed_at >= SETTLES_S
        for rank_count, changed_at in session.execute(alike)
    )
