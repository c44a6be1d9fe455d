"""The database's tables. A change to a table or a column needs a migration in migrations/versions.

Some classes and attributes have a clearer name in Python than in the database, whose names are
fixed.
"""

from triage.service.store.tables.access import FormResultRow, SignInRow, TokenRow
from triage.service.store.tables.actions import ActionRow, AuditRow, QuarantineRow
from triage.service.store.tables.attempts import AttemptRow, ReportRow
from triage.service.store.tables.base import Base
from triage.service.store.tables.history import IncidentHostRow, IncidentRow, MarkRow
from triage.service.store.tables.hosts import ClusterRow, HostEventRow, JobCountRow, NodeRow
from triage.service.store.tables.live import RunningRow, SnapshotRow, StallRow, WorldRow
from triage.service.store.tables.messages import AlarmRow, MessageRow, OptOutRow

__all__ = [
    "ActionRow",
    "AlarmRow",
    "AttemptRow",
    "AuditRow",
    "Base",
    "ClusterRow",
    "FormResultRow",
    "HostEventRow",
    "IncidentHostRow",
    "IncidentRow",
    "JobCountRow",
    "MarkRow",
    "MessageRow",
    "NodeRow",
    "OptOutRow",
    "QuarantineRow",
    "ReportRow",
    "RunningRow",
    "SignInRow",
    "SnapshotRow",
    "StallRow",
    "TokenRow",
    "WorldRow",
]
