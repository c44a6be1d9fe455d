"""Show stalls to admins and owners, as the models of model/admin_api.py."""

from datetime import UTC, datetime

from sqlalchemy import Select, select
from sqlalchemy.orm import Session

from triage.diagnosis.live.judge import Hang
from triage.model.admin_api import Stall, StallState
from triage.model.facts.gap import Gap
from triage.model.verdict import JobState, Verdict
from triage.service.context import Context
from triage.service.store.tables import RunningRow, StallRow
from triage.util.ranges import fold_hosts, unfold_ranks
from triage.util.text import printable

_JOB_STATES: dict[StallState, JobState] = {
    "hanging": "hanging",
    "unheard": "hanging",  # That is the last that was known, and a gap says so.
    "gone": "ended",
    "resumed": "resumed",
}
HANGING_NOW: Select[StallRow, RunningRow] = (
    select(StallRow, RunningRow)
    .join(RunningRow)
    .where(StallRow.state == "hanging", ~RunningRow.has_ended)
)


def hanging_now(context: Context, session: Session) -> list[Stall]:
    """List the stalls that stand, the oldest first."""
    rows = session.execute(HANGING_NOW.order_by(StallRow.began_at, StallRow.id))
    return [view(context, stall, running) for stall, running in rows]


def view(context: Context, stall: StallRow, running: RunningRow) -> Stall:
    return Stall(
        id=stall.id,
        cluster=running.cluster,
        job_id=running.job_id,
        restart=running.restart,
        job_name=running.job_name,
        user=running.user,
        alias=running.alias,
        state=stall.state,
        since=datetime.fromtimestamp(stall.began_at, UTC),
        cause=stall.cause,
        summary=stall.summary,
        culprit_ranks=unfold_ranks(stall.culprit_ranks),
        call_site=stall.call_site,
        report_url=context.stall_url(stall.id),
    )


def verdict_of(stall: StallRow) -> Verdict:
    """Return the judge's verdict, with the stall's present state and what has gone missing."""
    at_the_alarm = Hang.model_validate_json(stall.hang).verdict
    verdict = at_the_alarm.model_copy(update={"state": _JOB_STATES[stall.state]})
    if stall.state == "unheard":
        verdict.gaps.insert(0, Gap(what="the job's nodes", why="stopped sending snapshots"))
    elif stall.silent_nodes:
        nodes = printable(fold_hosts(stall.silent_nodes), 500)
        verdict.gaps.insert(0, Gap(what=nodes, why="stopped sending snapshots"))
    return verdict
