"""Show the actions on jobs to admins and owners, as the models of model/admin_api.py."""

from typing import cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.actions.jobs import JobVerb
from triage.model.admin_api import JobActionView
from triage.service import actions
from triage.service.store.tables import ActionRow

NEWEST_FIRST = (
    select(ActionRow).where(ActionRow.kind.in_(actions.ON_JOBS)).order_by(ActionRow.id.desc())
)


def newest(session: Session, limit: int) -> list[JobActionView]:
    return [view(row) for row in session.scalars(NEWEST_FIRST.limit(limit))]


def view(row: ActionRow) -> JobActionView:
    return JobActionView(
        id=row.id,
        cluster=row.cluster,
        job_id=row.target,
        restart=row.restart,
        job_name=row.job_name,
        user=row.user,
        alias=row.alias,
        kind=verb_of(row),
        state=row.state,
        at=row.changed_at,
        who=row.who,
        reason=row.reason,
        detail=row.detail,
        stall_id=row.stall_id,
        incident_id=row.incident_id,
    )


def verb_of(row: ActionRow) -> JobVerb:
    assert row.kind in actions.ON_JOBS
    return cast(JobVerb, row.kind)
