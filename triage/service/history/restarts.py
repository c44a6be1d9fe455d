"""Add to an incident how long its job's next attempt took to reach its first collective.

That is known only once the next attempt has ended and reported, which may be days later. A worker
in workers.py calls `note_restarts`, before retention forgets the attempts that did not hang.
"""

from sqlalchemy import select, update
from sqlalchemy.orm import aliased

from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.store.tables import AttemptRow, IncidentRow


def note_restarts(context: Context) -> None:
    """Look at the attempts that have been heard of in the last day."""
    hung, following = aliased(AttemptRow), aliased(AttemptRow)
    is_next = (
        (following.cluster == hung.cluster)
        & (following.job_id == hung.job_id)
        & (following.user == hung.user)
        & (following.restart == hung.restart + 1)
        & (following.ended_at > hung.ended_at)
    )
    is_news = ~IncidentRow.was_restarted | IncidentRow.restart_s.is_distinct_from(
        following.start_up_s
    )
    # A job id is reused in time, and an attempt then follows only the latest of its namesakes.
    later = aliased(AttemptRow)
    has_later_namesake = select(later.id).where(
        later.cluster == hung.cluster,
        later.job_id == hung.job_id,
        later.restart == hung.restart,
        later.ended_at > hung.ended_at,
    )
    restarts = (
        select(hung.id, following.start_up_s)
        .join(following, is_next)
        .join(IncidentRow, IncidentRow.id == hung.id)
        .where(following.restart > 0, following.touched_at > context.clock.now() - DAY_S)
        .where(is_news, ~has_later_namesake.exists())
    )
    with context.database.reading() as session:
        found = session.execute(restarts).all()
    for incident_id, start_up_s in found:
        with context.database.transaction() as session:
            incident = update(IncidentRow).filter_by(id=incident_id)
            session.execute(incident.values(was_restarted=True, restart_s=start_up_s))
