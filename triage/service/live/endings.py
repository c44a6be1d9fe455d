"""Settle a running attempt's stalls when it ends.

incidents/intake.py calls `note_end` on the first word of the end. If an alarm stood, the attempt is
then analysed whatever its nodes report. incidents/analysis.py asks `LastAlarm` whether the job
ended of that stall. If so, the incident takes over the alarm's verdict and its message.
"""

from typing import Literal, Self

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang, are_of_later_ranks, has_resumed
from triage.model.evidence import Evidence
from triage.model.verdict import Verdict
from triage.service import actions
from triage.service.context import Context
from triage.service.live import stalls, stored_snapshots, views
from triage.service.live.stored_snapshots import StoredSnapshot
from triage.service.notify import outbox
from triage.service.store.tables import AttemptRow, RunningRow, StallRow, WorldRow

# A job ends a while after its ranks have died, or after its nodes were last heard. One that runs on
# for longer than this did not end of that stall.
_ENDS_WITHIN_S = 600

Outcome = Literal[
    "ended the job",
    "resumed",
    "gone",  # Its ranks were replaced, and the job ended of something that their successors did.
]


def note_end(context: Context, session: Session, running: RunningRow, ended: AttemptRow) -> None:
    """Take no more snapshots of an attempt, and give its ended row the stall that it ended in."""
    running.has_ended = True
    unresolved = select(StallRow).where(
        StallRow.running_id == running.id, StallRow.state != "resumed"
    )
    candidates = session.scalars(unresolved.order_by(StallRow.id)).all()
    # After an outage of the service, a stall is still `hanging` however long ago it was last seen.
    shown_since = min(ended.ended_at, context.clock.now()) - _ENDS_WITHIN_S
    hanging = [stall for stall in candidates if stall.state == "hanging"]
    standing = [stall for stall in hanging if stall.expires_at > shown_since]
    recent = [stall for stall in candidates if ended.ended_at - stall.seen_at < _ENDS_WITHIN_S]
    last = next(iter(standing or reversed(recent)), None)
    worlds = delete(WorldRow).filter_by(running_id=running.id)
    if last and ended.stall_id is None and not ended.is_incident:
        ended.stall_id = last.id
        worlds = worlds.where(WorldRow.name != last.world)  # It may yet show that the job resumed.
    session.execute(worlds)
    for stall in candidates:
        if stall.state in stalls.MAY_STAND and stall.id != ended.stall_id:
            stalls.close(context, session, stall, "gone")


class LastAlarm:
    """The stall in which an attempt ended, as it was read at the start of the analysis."""

    def __init__(
        self, stall: StallRow, unjudged: list[StoredSnapshot], was_ended_by_us: bool
    ) -> None:
        self._stall = stall
        self._was_ended_by_us = was_ended_by_us
        self._unjudged = unjudged

    @classmethod
    def of(cls, session: Session, attempt: AttemptRow) -> Self | None:
        if attempt.stall_id is None:
            return None
        stall = session.get(StallRow, attempt.stall_id, options=[stalls.WITH_HANG])
        if stall is None:
            return None
        worlds = select(WorldRow).filter_by(running_id=stall.running_id, name=stall.world)
        world = session.scalar(worlds)
        was_ended_by_us = bool(actions.find(session, actions.HAS_BEGUN, stall_id=stall.id))
        if world is None or world.due_at is None or stall.state not in stalls.MAY_STAND:
            return cls(stall, [], was_ended_by_us)
        return cls(stall, stored_snapshots.of_world(session, world.id), was_ended_by_us)

    @property
    def verdict(self) -> Verdict:
        return views.verdict_of(self._stall)

    def outcome(self, evidence: Evidence, post_mortem: Verdict | None) -> Outcome:
        """Tell from what the job left at its end what had become of the stall."""
        if self._stall.incident_id is not None or self._was_ended_by_us:
            return "ended the job"
        hang = Hang.model_validate_json(self._stall.hang)
        shows_a_hang = post_mortem is not None and post_mortem.cause != "none"
        if has_completed(evidence) and not shows_a_hang:
            return "resumed"
        snapshots = [stored.parse() for stored in self._unjudged]
        if snapshots and has_resumed(hang, snapshots):
            return "resumed"
        return "gone" if are_of_later_ranks(hang, evidence.dumps) else "ended the job"

    def settle(
        self, context: Context, session: Session, attempt: AttemptRow, outcome: Outcome
    ) -> None:
        """Close the stall. If the job ended of it, its message becomes the incident's."""
        stall = session.get_one(StallRow, self._stall.id)
        session.execute(delete(WorldRow).filter_by(running_id=stall.running_id))
        if outcome != "ended the job":
            attempt.stall_id = None
            stalls.close(context, session, stall, outcome)
        elif stall.incident_id is None:
            stall.incident_id = attempt.id
            stalls.close(context, session, stall, "gone")
            if not outbox.is_withheld(session, outbox.stall_key(stall.id)):
                attempt.message_key = outbox.stall_key(stall.id)
            # The announcement may never come, and the nodes' reports do not have these.
            running = session.get_one(RunningRow, stall.running_id)
            attempt.job_name = attempt.job_name or running.job_name
            attempt.alias = attempt.alias or running.alias
            attempt.notify = attempt.notify or running.notify


def was_cancelled(evidence: Evidence) -> bool:
    by_scheduler = any(event.kind == "cancelled" for event in evidence.scheduler.events)
    return by_scheduler or any(line.kind == "cancelled" for line in evidence.lines)


def has_completed(evidence: Evidence) -> bool:
    """Return whether the job ran to its end. One that is cancelled may exit with 0 too."""
    exited_with_0 = any(event.kind == "completed" for event in evidence.scheduler.events)
    return exited_with_0 and not was_cancelled(evidence)
