"""A stall: the alarm about one world of a running job. Its state changes only here.

| state | means | it can become |
|-|-|-|
| hanging | Fresh snapshots show it. | any other |
| unheard | The job's nodes have stopped sending snapshots. | any other |
| gone | Its ranks have exited, or its job has ended. | resumed, if the job completes |
| resumed | The job went on, or its owner has said that it is not stuck. | nothing |

Each change rewrites the owner's message. A stall is no incident, and the policy never sees one.
"""

import logging

from sqlalchemy import exists, func, select
from sqlalchemy.orm import Session, undefer

from triage.diagnosis.live.judge import Hang
from triage.model.admin_api import StallState
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.live import messages
from triage.service.store.tables import RunningRow, StallRow, WorldRow
from triage.util.ranges import fold_ranks

MAY_STAND: tuple[StallState, ...] = ("hanging", "unheard")
WITH_HANG = undefer(StallRow.hang)
MAX_IN_A_DAY = 100  # Of one attempt. Each is kept for as long as an incident.

log = logging.getLogger(__name__)


def new(
    context: Context, session: Session, world: WorldRow, hang: Hang, rank_count: int
) -> StallRow | None:
    """Store a new stall, unless its attempt has had too many.

    Its owner is told once it is passed to `keep_standing`.
    """
    now = context.clock.now()
    running = session.get_one(RunningRow, world.running_id)
    of_attempt = select(func.count()).where(StallRow.running_id == running.id)
    count = session.scalar(of_attempt.where(StallRow.raised_at > now - DAY_S)) or 0
    if count >= MAX_IN_A_DAY:
        return None
    if count + 1 == MAX_IN_A_DAY:
        log.warning("job %s has reached the limit of %d stalls a day", running.job_id, MAX_IN_A_DAY)
    stall = StallRow(
        running_id=running.id,
        world=world.name,
        state="hanging",
        began_at=max(now - hang.waited_s, 0),
        raised_at=now,
        seen_at=now,
        expires_at=now,
        messages_left=messages.allowance(context, session, running),
    )
    set_hang(stall, hang, rank_count)
    session.add(stall)
    session.flush()
    fields = {"stall": stall.id, "job": running.job_id, "cause": stall.cause}
    log.info("stall %(stall)d, job %(job)s: %(cause)s", fields)
    return stall


def set_hang(stall: StallRow, hang: Hang, rank_count: int) -> None:
    """Store what the judge found in the snapshots of this many ranks."""
    verdict = hang.verdict
    stall.hang = hang.model_dump_json()
    stall.rank_count = rank_count
    stall.cause = verdict.cause
    stall.summary = verdict.summary
    stall.culprit_ranks = fold_ranks(verdict.culprit_ranks)
    stall.call_site = verdict.signature.call_site if verdict.signature else None


def keep_standing(
    context: Context, session: Session, stall: StallRow, until: float, silent_nodes: list[str]
) -> None:
    """Note that snapshots still show the stall, and will count as fresh until that time."""
    stall.state = "hanging"
    stall.seen_at = context.clock.now()
    stall.expires_at = until
    stall.silent_nodes = silent_nodes
    messages.tell_owner(context, session, stall)


def close(context: Context, session: Session, stall: StallRow, state: StallState) -> None:
    stall.state = state
    stall.confirmed_at = None
    if state != "unheard":
        stall.seen_at = context.clock.now()
    log.info("stall %(stall)d: %(state)s", {"stall": stall.id, "state": state})
    messages.tell_owner(context, session, stall)


def close_unheard(context: Context, session: Session) -> None:
    """Close the stalls of running jobs whose snapshots are all out of date."""
    now = context.clock.now()
    has_news = exists().where(
        WorldRow.running_id == StallRow.running_id,
        WorldRow.name == StallRow.world,
        WorldRow.due_at.is_not(None),
    )
    expired = (
        select(StallRow)
        .join(RunningRow)
        .where(StallRow.state == "hanging", StallRow.expires_at < now)
        .where(~RunningRow.has_ended, ~has_news)
    )
    for stall in session.scalars(expired).all():
        # No node could send while the service was down, so each gets its time again.
        if now - context.started_at > stall.expires_at - stall.seen_at:
            close(context, session, stall, "unheard")
