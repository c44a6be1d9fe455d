"""File node reports and the controller's announcements under the attempt that they describe.

They may come in any order, late or twice. Whichever comes first creates the attempt's row. Intake
also sets when the attempt is due, and analysis.py picks it up from there.
"""

from typing import NamedTuple

import zstandard
from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from triage.model.facts.gap import Gap
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.node_report import Attempt, AttemptEnded, FaultAlert, JobFacts, NodeReport
from triage.service.context import Context
from triage.service.live import endings, identity
from triage.service.quarantine import policy_inputs
from triage.service.store.tables import AttemptRow, ReportRow, RunningRow

_CLOCK_SLACK_S = 3600  # How far apart the nodes' clocks may be.
_KEYLESS_SLACK_S = 60
_LATE_EVIDENCE_SETTLES_S = 2


class _StoredReport(NamedTuple):
    id: str
    alert_only: bool


class Intake:
    """Files reports within one transaction.

    It caches what it has read about each job, because the reports of a job's nodes come together.
    """

    def __init__(self, context: Context, session: Session) -> None:
        self._context = context
        self._session = session
        self._clock = context.clock
        self._sightings = context.sightings
        self._deadline_s = context.settings.service.report_deadline_s
        self._attempts_by_job: dict[tuple[str, str], list[AttemptRow]] = {}
        self._running_by_job: dict[tuple[str, str], list[RunningRow]] = {}
        self._reports_by_attempt: dict[int, dict[str, _StoredReport]] = {}

    def add_report(
        self, cluster: str, report: NodeReport, body: bytes, alert_only: bool = False
    ) -> AttemptRow:
        """Store a report's compressed body, in place of the node's earlier one on the attempt."""
        row = self._attempt_for(cluster, report.attempt, report.node)
        reports = self._reports_on(row)
        if earlier := reports.get(report.node):
            if row.key and earlier.id > report.id:
                return row  # The node's own amendment has overtaken this report.
            self._session.execute(delete(ReportRow).filter_by(id=earlier.id))
        self._session.add(
            ReportRow(
                id=report.id, attempt_id=row.id, node=report.node, alert_only=alert_only, body=body
            )
        )
        reports[report.node] = _StoredReport(report.id, alert_only)
        row.notable |= report.notable
        row.evidence_bytes += len(body)
        self._end_running(row, report.attempt)
        self._schedule_analysis(row)
        return row

    def add_alert(self, cluster: str, alert: FaultAlert) -> AttemptRow:
        """Store an alert as a report with no job files. A faulty node may never send its own."""
        if alert.running:
            return self._attempt_for(cluster, alert.attempt, alert.node)
        gap = Gap(what=alert.node, why="it sent its kernel log, but not the job's files")
        facts = JobFacts(gaps=[gap])
        report = NodeReport(node=alert.node, attempt=alert.attempt, job=facts, host=alert.host)
        body = zstandard.compress(report.model_dump_json(exclude_none=True).encode())
        return self.add_report(cluster, report, body, alert_only=True)

    def add_ended(self, cluster: str, ended: AttemptEnded) -> None:
        """Record which nodes an attempt ran on, and count the job for each of them, once."""
        attempt = ended.attempt
        if row := self._announced_row(cluster, attempt):
            if self._add_scheduler_facts(row, ended.scheduler):
                self._schedule_analysis(row)
            return
        row = self._attempt_for(cluster, attempt, node=None)
        row.user = attempt.user
        row.job_name = ended.name
        row.family = ended.family
        row.alias = ended.alias
        row.notify = ended.notify
        row.allows = ended.allows
        row.nodes = ended.nodes
        row.pods = ended.pods
        row.started_at = min(row.started_at, attempt.started_at)
        row.ended_at = attempt.ended_at
        self._add_scheduler_facts(row, ended.scheduler)
        policy_inputs.count_job(self._session, cluster, ended.nodes, attempt.ended_at)
        awaited = [node for node in ended.nodes if not self._has_full_report(row, node)]
        self._sightings.unreported_job(cluster, awaited, ended.alias or attempt.job_id)
        self._end_running(row, attempt)
        self._schedule_analysis(row)

    def all_nodes_reported(self, row: AttemptRow) -> bool:
        if row.nodes is None:
            return False
        # Nodes tend to report in order, so from the end a missing one is found soonest.
        return all(self._has_full_report(row, node) for node in reversed(row.nodes))

    def _end_running(self, row: AttemptRow, attempt: Attempt) -> None:
        """Stop following the attempt, if it had snapshots while it ran."""
        job = (row.cluster, attempt.job_id)
        if job not in self._running_by_job:
            self._running_by_job[job] = identity.running_rows(self._session, *job)
        for running in reversed(self._running_by_job[job]):
            if not running.has_ended and identity.is_end_of(attempt, running, running.taken_at):
                endings.note_end(self._context, self._session, running, row)

    def _announced_row(self, cluster: str, attempt: Attempt) -> AttemptRow | None:
        wanted = (attempt.key, attempt.restart, attempt.ended_at)
        for row in self._attempts_of(cluster, attempt):
            if row.nodes is not None and (row.key, row.restart, row.ended_at) == wanted:
                return row
        return None

    def _add_scheduler_facts(self, row: AttemptRow, facts: SchedulerFacts) -> bool:
        """Store what the scheduler says, and return whether that is news."""
        text = facts.model_dump_json()
        if not facts.events or text == row.scheduler:
            return False
        row.scheduler = text
        row.notable |= facts.lost_a_node
        return True

    def _attempt_for(self, cluster: str, attempt: Attempt, node: str | None) -> AttemptRow:
        """Find or create the row for what a node, or with None the controller, says has ended."""
        rows = self._attempts_of(cluster, attempt)
        if attempt.key:
            matching = _with_key(rows, attempt)
        else:
            matching = [row for row in rows if _overlaps(row, attempt) and self._awaits(row, node)]
        if matching:
            # Prefer an attempt that may have hung, and then the one that ended nearest in time.
            row = min(matching, key=lambda r: (not r.notable, abs(r.ended_at - attempt.ended_at)))
            row.key = attempt.key
            row.restart = attempt.restart
            return row
        row = AttemptRow(cluster=cluster, touched_at=self._clock.now(), **attempt.model_dump())
        rows.append(row)
        self._session.add(row)
        self._session.flush()
        return row

    def _awaits(self, row: AttemptRow, node: str | None) -> bool:
        """Return whether the attempt lacks this node's report, or with None its announcement."""
        if node is None:
            return row.nodes is None
        may_have_run_there = row.nodes is None or node in row.nodes
        return may_have_run_there and not self._has_full_report(row, node)

    def _has_full_report(self, row: AttemptRow, node: str) -> bool:
        report = self._reports_on(row).get(node)
        return report is not None and not report.alert_only

    def _attempts_of(self, cluster: str, attempt: Attempt) -> list[AttemptRow]:
        """Return every stored attempt that has this attempt's job id."""
        job = (cluster, attempt.job_id)
        if job not in self._attempts_by_job:
            rows = select(AttemptRow).filter_by(cluster=cluster, job_id=attempt.job_id)
            self._attempts_by_job[job] = list(self._session.scalars(rows))
        return self._attempts_by_job[job]

    def _reports_on(self, row: AttemptRow) -> dict[str, _StoredReport]:
        """Return the attempt's reports by node."""
        if row.id not in self._reports_by_attempt:
            columns = select(ReportRow.node, ReportRow.id, ReportRow.alert_only)
            stored = self._session.execute(columns.filter_by(attempt_id=row.id))
            self._reports_by_attempt[row.id] = {
                node: _StoredReport(report_id, alert_only) for node, report_id, alert_only in stored
            }
        return self._reports_by_attempt[row.id]

    def _schedule_analysis(self, row: AttemptRow) -> None:
        """Make the attempt due once all nodes have reported, or else at the deadline.

        An attempt that already has a verdict is due again soon after late evidence comes.
        """
        now = self._clock.now()
        row.revision += 1
        row.touched_at = now
        may_have_hung = row.notable or row.stall_id is not None
        if not may_have_hung or row.sealed:
            return
        if self.all_nodes_reported(row):
            row.due_at = now
        elif row.due_at is None and row.cause:
            row.due_at = now + min(self._deadline_s, _LATE_EVIDENCE_SETTLES_S)
        elif row.due_at is None:
            row.due_at = now + self._deadline_s


def _with_key(rows: list[AttemptRow], attempt: Attempt) -> list[AttemptRow]:
    """Return the rows with the attempt's key.

    If there are none, fall back to keyless rows in the same time window. Agents report without a
    key while the operator is down.
    """
    if keyed := [row for row in rows if row.key == attempt.key]:
        return keyed
    latest = attempt.ended_at + _KEYLESS_SLACK_S
    return [row for row in rows if not row.key and attempt.started_at <= row.ended_at <= latest]


def _overlaps(row: AttemptRow, attempt: Attempt) -> bool:
    """Return whether a row may be this keyless attempt. Job ids are reused, so the times decide."""
    return (
        not row.key
        and row.restart == attempt.restart
        and row.started_at <= attempt.ended_at + _CLOCK_SLACK_S
        and row.ended_at >= attempt.started_at - _CLOCK_SLACK_S
    )
