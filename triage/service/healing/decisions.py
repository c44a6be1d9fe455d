"""Add an action on a job, and put it before the guards.

An action that a guard stops is stored too, as `withheld`, to show what would have been done.
"""

from typing import Any

from sqlalchemy.orm import Session

from triage.model.actions.jobs import JobVerb
from triage.model.verdict import Verdict
from triage.policy import healing
from triage.service import actions
from triage.service.context import Context
from triage.service.healing import inputs, progress, views
from triage.service.store.tables import ActionRow, AttemptRow, RunningRow
from triage.util.text import printable

_CRASH_LOOP = f"{healing.CRASH_LOOP_LENGTH} attempts in a row have failed in the same way."


def add(
    context: Context,
    session: Session,
    key: str,
    kind: JobVerb,
    attempt: RunningRow | AttemptRow,
    verdict: Verdict,
    **fields: Any,
) -> ActionRow:
    return actions.add(
        session,
        context.clock.now(),
        key,
        kind=kind,
        who="its owner's consent",
        cluster=attempt.cluster,
        target=attempt.job_id,
        restart=attempt.restart,
        attempt_key=attempt.key,
        user=attempt.user,
        job_name=attempt.job_name,
        alias=attempt.alias,
        notify=attempt.notify,
        reason=printable(verdict.summary, 1000),
        signature=inputs.signature_of(verdict),
        suspect_hosts=verdict.suspect_hosts,
        **fields,
    )


def decision_on(context: Context, session: Session, action: ActionRow) -> healing.Decision:
    return healing.decide(
        views.verb_of(action),
        inputs.switches(context, session, action),
        inputs.history(context, session, action),
        context.settings.healing,
    )


def apply_guards(context: Context, session: Session, action: ActionRow) -> None:
    decision = decision_on(context, session, action)
    if decision.kind == "hold":
        action.kind = "hold"
        action.reason = printable(f"{_CRASH_LOOP} {action.reason}", 1000)
    if decision.withheld:
        progress.close(context, session, action, "withheld", decision.withheld)
