"""Work out how well each of the scheduler's nodes is watched, and raise the alarm for silent ones.

sightings.py stores what this reads. `nccl-triage nodes`, `slurm check`, the review page and the
metrics all show its result.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from triage.model.node_health import NodeCoverage, NodeStatus
from triage.service.context import Context
from triage.service.notify import alarms
from triage.service.sightings import Notes
from triage.service.store.tables import AttemptRow, ClusterRow, NodeRow, ReportRow


def of_all_nodes(context: Context) -> list[NodeCoverage]:
    """Return the coverage of every node that a scheduler lists, in the scheduler's order."""
    with context.database.reading() as session:
        unstored = context.sightings.unstored(session)
        return [node.view() for node in _listed_nodes(context, session, unstored)]


def raise_alarms(context: Context) -> None:
    """Tell the admins of each node that has fallen silent, once until it reports again."""
    context.sightings.store()
    # No node could report while the service was down, and each needs a while to try again.
    has_settled = context.clock.now() - context.started_at > context.report_patience_s
    newly_silent: dict[str, list[str]] = defaultdict(list)
    with context.database.transaction() as session:
        nodes = list(_listed_nodes(context, session))
        _recover_lost_sightings(session, nodes)
        for node in nodes:
            row = node.row
            if not (node.in_service or node.has_jobs):
                row.unreported_at = 0  # It may have crashed, and lost what it had to report.
            if node.silence and has_settled and not row.alarm_raised:
                row.alarm_raised = True
                newly_silent[row.cluster].append(f"{row.name}: {node.status()[1]}")
            elif row.alarm_raised and node.is_reporting:
                row.alarm_raised = False
        for cluster, items in newly_silent.items():
            alarms.nodes_are_silent(context, session, cluster, items)


def _recover_lost_sightings(session: Session, nodes: list["_Node"]) -> None:
    """Mark as reported each node whose overdue report is in fact stored.

    A report is stored at once, and its sighting up to a second later. A crash may come in between.
    """
    by_job: dict[tuple[str, str, float], list[NodeRow]] = defaultdict(list)
    for node in nodes:
        row = node.row
        if node.owes_report and not row.alarm_raised:
            by_job[row.cluster, row.unreported_job, row.unreported_at].append(row)
    for (cluster, job, ended_at), rows in by_job.items():
        reporters = _nodes_that_reported(session, cluster, job, ended_at)
        for row in rows:
            if row.name in reporters:
                row.reported_at = ended_at
                row.heard_at = max(row.heard_at, ended_at)


def _nodes_that_reported(session: Session, cluster: str, job: str, since: float) -> set[str]:
    """Return the nodes with a full report on this job. `since` rules out its earlier runs."""
    nodes = (
        select(ReportRow.node)
        .join(AttemptRow)
        .where(AttemptRow.cluster == cluster, AttemptRow.touched_at >= since)
        .where(or_(AttemptRow.job_id == job, AttemptRow.alias == job), ~ReportRow.alert_only)
    )
    return set(session.scalars(nodes))


class _Node:
    """One listed node, as things stand now."""

    def __init__(self, context: Context, row: NodeRow, has_jobs: bool, in_service: bool) -> None:
        now = context.clock.now()
        self.row = row
        self.has_jobs = has_jobs
        self.in_service = in_service
        self.should_watch_jobs = context.settings.watch_jobs
        self.is_refused = row.refused_at > row.heard_at
        self.has_agent = row.agent_overdue_at is not None and now <= row.agent_overdue_at
        self.agent_is_down = row.agent_overdue_at is not None and not self.has_agent
        self._has_waited_long = now - row.unreported_at > context.report_patience_s

    @property
    def owes_report(self) -> bool:
        return self.row.unreported_at > self.row.reported_at and self._has_waited_long

    @property
    def is_reporting(self) -> bool:
        return not (self.owes_report or self.agent_is_down or self.is_refused)

    @property
    def silence(self) -> str:
        """Say how the node runs jobs without reporting, or return an empty string."""
        if self.owes_report and self.in_service:
            return f"it sent no report on job {self.row.unreported_job}"
        if self.has_jobs and self.agent_is_down:
            return "it runs jobs, and its agent has stopped reporting"
        if self.has_jobs and self.is_refused and not self.row.heard_at:
            return "it runs jobs, and has never been heard"
        return ""

    def status(self) -> tuple[NodeStatus, str]:
        """Return the node's worst problem, and a sentence on it."""
        row = self.row
        if self.is_refused:
            return "token refused", f"its token is refused: {row.refusal}"
        if self.silence:
            return "silent", self.silence
        if not row.heard_at:
            return "never heard", "nothing has come from it"
        if self.agent_is_down:
            return "agent down", "its agent has stopped reporting"
        if row.kernel_log_problem:
            return "kernel log unreadable", row.kernel_log_problem
        if row.disk_is_full:
            return "disk full", "the disk of node.state_dir is full, so jobs can leave no dumps"
        if not self.has_agent:
            return "no agent", "a fault is found only when a job ends"
        if self.should_watch_jobs and not row.agent_watches_jobs:
            return "not watching", "its agent runs without watch_jobs, so hangs there go untold"
        return "ok", ""

    def view(self) -> NodeCoverage:
        row = self.row
        status, detail = self.status()
        log_problem = row.kernel_log_problem
        return NodeCoverage(
            cluster=row.cluster,
            name=row.name,
            status=status,
            detail=detail,
            in_service=self.in_service,
            last_heard=datetime.fromtimestamp(row.heard_at, UTC) if row.heard_at else None,
            version=row.version,
            agent=self.has_agent,
            kernel_log_readable=None if log_problem is None else not log_problem,
            spool_waiting=row.spool_waiting,
            token_refused=self.is_refused,
            silent=bool(self.silence),
        )


def _listed_nodes(
    context: Context, session: Session, unstored: Notes | None = None
) -> Iterator[_Node]:
    # A node that was only just started for its job has had no time for a heartbeat.
    settled = context.clock.now() - context.settings.service.report_deadline_s
    for cluster in session.scalars(select(ClusterRow).order_by(ClusterRow.name)).all():
        stored = session.scalars(select(NodeRow).filter_by(cluster=cluster.name))
        rows = {row.name: row for row in stored}
        with_jobs = {name for name, since in (cluster.with_jobs or {}).items() if since < settled}
        out_of_service = set(cluster.out_of_service or ())
        for name in cluster.partitions:
            row = rows.get(name) or NodeRow.blank(cluster.name, name)
            if unstored:
                unstored.apply_to(row)
            yield _Node(context, row, name in with_jobs, name not in out_of_service)
