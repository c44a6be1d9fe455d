"""Which of an attempt's nodes have reported, as intake.py needs to know within one transaction.

A large job's reports come in hundreds of batches. So a batch reads only the rows of its own nodes,
until there are enough rows that all the nodes may have reported.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from triage.service.store.tables import AttemptRow, ReportRow


class StoredReport(NamedTuple):
    id: str
    alert_only: bool


class RollCall:
    def __init__(self, session: Session, row: AttemptRow, senders: Collection[str]) -> None:
        """`senders` are the nodes that will be asked about. Any other has all the rows read."""
        self._session = session
        self._row = row
        self._senders = frozenset(senders)
        self._allocation: frozenset[str] | None = None
        self._has_read_all = not senders
        self._reports = self._read()
        count = select(func.count()).where(ReportRow.attempt_id == row.id)
        self._count = session.execute(count).scalar_one() if senders else len(self._reports)

    def report_of(self, node: str) -> StoredReport | None:
        if node not in self._senders and not self._has_read_all:
            self._has_read_all = True
            self._reports = self._read() | self._reports  # Those added may not be inserted yet.
        return self._reports.get(node)

    def add(self, node: str, report: StoredReport) -> None:
        """Note a report that intake has added, in place of any earlier one."""
        if self.report_of(node) is None:
            self._count += 1
        self._reports[node] = report

    def has_full_report(self, node: str) -> bool:
        report = self.report_of(node)
        return report is not None and not report.alert_only

    def awaits(self, node: str) -> bool:
        """Return whether the attempt may have run on this node, and lacks its report."""
        allocation = self._announced_nodes()
        return (allocation is None or node in allocation) and not self.has_full_report(node)

    def is_complete(self) -> bool:
        allocation = self._announced_nodes()
        if allocation is None or self._count < len(allocation):
            return False
        return all(map(self.has_full_report, allocation))

    def _announced_nodes(self) -> frozenset[str] | None:
        if self._allocation is None and self._row.nodes is not None:
            self._allocation = frozenset(self._row.nodes)
        return self._allocation

    def _read(self) -> dict[str, StoredReport]:
        columns = select(ReportRow.node, ReportRow.id, ReportRow.alert_only)
        rows = columns.filter_by(attempt_id=self._row.id)
        if not self._has_read_all:
            rows = rows.where(ReportRow.node.in_(self._senders))
        return {
            node: StoredReport(report_id, alert_only)
            for node, report_id, alert_only in self._session.execute(rows)
        }
