"""Show entries and their burn-ins to admins, as the models of model/admin_api.py."""

from triage.model.actions.burn_in import BurnInReport
from triage.model.admin_api import BurnIn, BurnInState, BurnInSummary, Quarantine
from triage.service import actions
from triage.service.store.tables import ActionRow, QuarantineRow


def entry_view(row: QuarantineRow) -> Quarantine:
    entry = Quarantine.model_validate(row, from_attributes=True)
    if row.last_burn_in:
        entry.burn_in = _burn_in_summary(row.last_burn_in)
    return entry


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
