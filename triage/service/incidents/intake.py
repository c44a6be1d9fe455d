"""File node reports and the controller's announcements under the attempt that they describe.

They may come in any order, late or twice. Whichever comes first creates the attempt's row. Intake
also sets when the attempt is due, and analysis.py picks it up from there.
"""

from collections.abc import Collection

import zstandard
from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from triage.model.facts.gap import Gap
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.node_report import Attempt, AttemptEnded, FaultAlert, JobFacts, NodeReport
from triage.service.context import Context
from triage.service.incidents.dating import DatedAttempt, dated
from triage.service.incidents.roll_call import RollCall, StoredReport
from triage.service.live import endings, identity
from triage.service.quarantine import policy_inputs
from triage.service.store.tables import AttemptRow, ReportRow, RunningRow

_CLOCK_SLACK_S = 3600  # How far apart the times of one attempt may be, once they are corrected.
_SAME_LENGTH_S = 600  # How far two accounts of one attempt may differ on how long it ran.
_KEYLESS_SLACK_S = 60
_LATE_EVIDENCE_SETTLES_S = 2


class Intake:
    """Files reports within one transaction.

    It caches what it has read about each job, because the reports of a job's nodes come together.
    """

    def __init__(self, context: Context, session: Session, senders: Collection[str] = ()) -> None:
        """`senders` are the nodes whose reports will be added, if the caller knows them."""
        self._senders = senders
        self._context = context
        self._session = session
        self._clock = context.clock
        self._sightings = context.sightings
        self._deadline_s = context.settings.service.report_deadline_s
        self._attempts_by_job: dict[tuple[str, str], list[AttemptRow]] = {}
        self._running_by_job: dict[tuple[str, str], list[RunningRow]] = {}
        self._roll_calls: dict[AttemptRow, RollCall] = {}
        self._new_reports: dict[str, dict[str, object]] = {}  # Their columns, by id.

    def add_report(
        self,
        cluster: str,
        report: NodeReport,
        body: bytes,
        age_s: float | None = None,
        alert_only: bool = False,
    ) -> AttemptRow:
        """Store a report's compressed body, in place of the node's earlier one on the attempt.

        `age_s` is how long ago the attempt ended, if the node has said so. The caller must call
        `insert_reports` before it commits.
        """
        attempt = dated(report.attempt, age_s, self._clock.now())
        row = self._attempt_for(cluster, attempt, report.node)
        roll_call = self._roll_call(row)
        if earlier := roll_call.report_of(report.node):
            if row.key and earlier.id > report.id:
                return row  # The node's own amendment has overtaken this report.
            self._new_reports.pop(earlier.id, None)
            self._session.execute(delete(ReportRow).filter_by(id=earlier.id))
        self._new_reports[report.id] = {
            "id": report.id,
            "attempt_id": row.id,
            "node": report.node,
            "alert_only": alert_only,
            "gpus": report.gpus,
            "body": body,
        }
        roll_call.add(report.node, StoredReport(report.id, alert_only))
        row.notable |= report.notable
        row.evidence_bytes += len(body)
        if report.start_up_s is not None:  # The first collective waits for the last node.
            row.start_up_s = max(row.start_up_s or 0, report.start_up_s)
        self._end_running(row, attempt)
        self._schedule_analysis(row)
        return row

    def insert_reports(self) -> None:
        """Write the reports that have been added so far, in one statement."""
        if self._new_reports:
            self._session.connection().execute(insert(ReportRow), list(self._new_reports.values()))
            self._new_reports.clear()

    def add_alert(self, cluster: str, alert: FaultAlert) -> AttemptRow:
        """Store an alert as a report with no job files. A faulty node may never send its own.

        A node sends its alert at once, so the alert has no age.
        """
        if alert.running:
            attempt = dated(alert.attempt, age_s=0, now=self._clock.now())
            return self._attempt_for(cluster, attempt, alert.node)
        gap = Gap(what=alert.node, why="it sent its kernel log, but not the job's files")
        facts = JobFacts(gaps=[gap])
        report = NodeReport(node=alert.node, attempt=alert.attempt, job=facts, host=alert.host)
        body = zstandard.compress(report.model_dump_json(exclude_none=True).encode())
        row = self.add_report(cluster, report, body, age_s=0, alert_only=True)
        self.insert_reports()
        return row

    def add_ended(self, cluster: str, ended: AttemptEnded) -> None:
        """Record which nodes an attempt ran on, and count the job for each of them, once."""
        attempt = ended.attempt
        if row := self._announced_row(cluster, attempt):
            if self._add_scheduler_facts(row, ended.scheduler):
                self._schedule_analysis(row)
            return
        announced = dated(attempt, age_s=None, now=self._clock.now())
        row = self._attempt_for(cluster, announced, node=None)
        row.user = attempt.user
        row.job_name = ended.name
        row.family = ended.family
        row.alias = ended.alias
        row.notify = ended.notify
        row.allows = ended.allows
        row.nodes = ended.nodes
        row.pods = ended.pods
        row.gpus = ended.gpus
        on_one_clock = row.key or _overlaps(row, attempt)
        reported_start = row.started_at if on_one_clock else attempt.started_at
        row.started_at = min(reported_start, attempt.started_at)
        row.ended_at = attempt.ended_at
        self._add_scheduler_facts(row, ended.scheduler)
        policy_inputs.count_job(self._session, cluster, ended.nodes, attempt.ended_at)
        awaited = list(filter(self._roll_call(row).awaits, ended.nodes))
        self._sightings.unreported_job(cluster, awaited, ended.alias or attempt.job_id)
        self._end_running(row, announced)
        self._schedule_analysis(row)

    def all_nodes_reported(self, row: AttemptRow) -> bool:
        return self._roll_call(row).is_complete()

    def _end_running(self, row: AttemptRow, attempt: DatedAttempt) -> None:
        """Stop following the attempt, if it had snapshots while it ran.

        Their times may be by this node's clock or by another's, so both datings are tried.
        """
        job = (row.cluster, row.job_id)
        if job not in self._running_by_job:
            self._running_by_job[job] = identity.running_rows(self._session, *job)
        for running in reversed(self._running_by_job[job]):
            is_its_end = any(identity.is_end_of(end, running, running.taken_at) for end in attempt)
            if is_its_end and not running.has_ended:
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

    def _attempt_for(self, cluster: str, ended: DatedAttempt, node: str | None) -> AttemptRow:
        """Find or create the row for what a node, or with None the controller, says has ended."""
        attempt = ended.corrected
        rows = self._attempts_of(cluster, attempt)
        if attempt.key:
            matching = _with_key(rows, attempt)
        else:
            matching = [row for row in rows if _overlaps(row, attempt) and self._awaits(row, node)]
            matching = matching or self._on_another_clock(rows, ended, node)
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

    def _on_another_clock(
        self, rows: list[AttemptRow], ended: DatedAttempt, node: str | None
    ) -> list[AttemptRow]:
        """Return the rows that are this attempt if the controller's clock is not the service's.

        An announcement has no age, so its times cannot be corrected as a report's are.
        """
        attempt = ended.as_sent
        if node is None:
            # The nodes have reported a run that was as long, and that has only just ended.
            since = self._clock.now() - _CLOCK_SLACK_S
            alike = [row for row in rows if row.ended_at >= since and _is_as_long(row, attempt)]
        else:
            # The node's clock agrees with the controller's. An earlier run with this id may seem to
            # agree too, but the last word of that one came long before this one ended.
            since = ended.corrected.ended_at - _CLOCK_SLACK_S
            announced = [row for row in rows if row.nodes is not None and row.touched_at >= since]
            alike = [row for row in announced if _overlaps(row, attempt)]
        return [row for row in alike if self._awaits(row, node)]

    def _awaits(self, row: AttemptRow, node: str | None) -> bool:
        """Return whether the attempt lacks this node's report, or with None its announcement."""
        if node is None:
            return row.nodes is None
        return self._roll_call(row).awaits(node)

    def _attempts_of(self, cluster: str, attempt: Attempt) -> list[AttemptRow]:
        """Return every stored attempt that has this attempt's job id."""
        job = (cluster, attempt.job_id)
        if job not in self._attempts_by_job:
            rows = select(AttemptRow).filter_by(cluster=cluster, job_id=attempt.job_id)
            self._attempts_by_job[job] = list(self._session.scalars(rows))
        return self._attempts_by_job[job]

    def _roll_call(self, row: AttemptRow) -> RollCall:
        if row not in self._roll_calls:
            self._roll_calls[row] = RollCall(self._session, row, self._senders)
        return self._roll_calls[row]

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


def _is_as_long(row: AttemptRow, attempt: Attempt) -> bool:
    """Return whether a row may be this keyless attempt by its length, which no clock changes."""
    difference_s = (row.ended_at - row.started_at) - (attempt.ended_at - attempt.started_at)
    return not row.key and row.restart == attempt.restart and abs(difference_s) <= _SAME_LENGTH_S


def _overlaps(row: AttemptRow, attempt: Attempt) -> bool:
    """Return whether a row may be this keyless attempt. Job ids are reused, so the times decide."""
    return (
        not row.key
        and row.restart == attempt.restart
        and row.started_at <= attempt.ended_at + _CLOCK_SLACK_S
        and row.ended_at >= attempt.started_at - _CLOCK_SLACK_S
    )
