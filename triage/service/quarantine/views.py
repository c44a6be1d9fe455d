"""Show entries and their burn-ins to admins, as the models of model/admin_api.py."""

from collections.abc import Sequence
from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.actions.burn_in import BurnInReport
from triage.model.admin_api import (
    AdminVerb,
    AuditEntry,
    BurnIn,
    BurnInState,
    BurnInSummary,
    Quarantine,
)
from triage.service import actions
from triage.service.store.tables import ActionRow, AuditRow, QuarantineRow

_MOST_ENTRIES_NAMED = 1000  # For more than this, all notes are read.


def entry_view(row: QuarantineRow) -> Quarantine:
    entry = Quarantine.model_validate(row, from_attributes=True)
    if row.last_burn_in:
        entry.burn_in = _burn_in_summary(row.last_burn_in)
    return entry


def with_notes(session: Session, rows: Sequence[QuarantineRow]) -> list[Quarantine]:
    """Show entries with what admins wrote as they gave their commands."""
    views = {row.id: entry_view(row) for row in rows}
    noted = select(AuditRow).where(AuditRow.what.in_(get_args(AdminVerb)), AuditRow.note != "")
    if len(views) <= _MOST_ENTRIES_NAMED:
        noted = noted.where(AuditRow.host.in_({row.host for row in rows}))
    for line in session.scalars(noted.order_by(AuditRow.id)):
        entry = views.get(line.quarantine_id or 0)
        if entry and line.note != entry.reason:
            entry.notes.append(AuditEntry.model_validate(line, from_attributes=True))
    return list(views.values())


def burn_in_view(action: ActionRow) -> BurnIn:
    tests = BurnInReport.model_validate_json(action.report).tests if action.report else []
    summary = _burn_in_summary(action).model_dump()
    return BurnIn(**summary, quarantine_id=action.quarantine_id or 0, tests=tests)


def _burn_in_summary(action: ActionRow) -> BurnInSummary:
    state: BurnInState = action.outcome or "could_not_test"  # It has none if it was called off.
    if action.state in actions.OPEN:
        state = "running" if action.state == "begun" else "waiting"
    return BurnInSummary(
        id=action.id,
        state=state,
        summary=action.detail,
        who=action.who,
        asked_at=action.created_at,
    )
