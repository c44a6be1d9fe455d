"""The tables that searches and statistics read. service/history/index.py writes them.

They repeat a few columns of `attempts`, whose rows hold whole verdicts and are slow to scan.
"""

from sqlalchemy import ForeignKey, Index, String
from sqlalchemy.orm import Mapped, mapped_column

from triage.model.stats import GpuSource, Side
from triage.model.verdict import Cause
from triage.service.store.tables.base import Base

_SUMMED = ("day", "cluster", "gpus", "hung_s", "restart_s")


class IncidentRow(Base):
    """What is searched for and summed up of one incident."""

    __tablename__ = "incidents"
    # Each holds all that one of the statistics reads, so that it need not sort the incidents.
    __table_args__ = (
        Index("incidents_by_cause", "cause", "side", *_SUMMED),
        Index("incidents_by_user", "user", "side", *_SUMMED),
        Index("incidents_by_call_site", "call_site", "user", *_SUMMED),
    )

    id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"), primary_key=True)
    cluster: Mapped[str]
    ended_at: Mapped[float] = mapped_column(index=True)
    day: Mapped[int]  # When it ended, in days since 1970, in UTC.
    user: Mapped[str]
    cause: Mapped[Cause]
    side: Mapped[Side] = mapped_column(String)
    call_site: Mapped[str]  # Empty if it has none.

    # These are case-folded here, since SQLite can do that only for ASCII.
    user_key: Mapped[str]
    job_key: Mapped[str]
    alias_key: Mapped[str]
    name_key: Mapped[str]

    # What it cost. None means that it is not known.
    gpus: Mapped[int | None]
    gpu_source: Mapped[GpuSource] = mapped_column(String)
    hung_s: Mapped[float | None]
    saved_s: Mapped[float] = mapped_column(default=0)
    was_restarted: Mapped[bool] = mapped_column(default=False)
    restart_s: Mapped[float | None]


class IncidentHostRow(Base):
    """One host that an incident's job ran on, or that its verdict points at."""

    __tablename__ = "incident_hosts"
    __table_args__ = (
        Index("incident_hosts_by_host", "host_key", "is_blamed", "incident_id"),
        Index("incident_hosts_by_blame", "incident_id", "is_blamed", "host"),
    )

    incident_id: Mapped[int] = mapped_column(
        ForeignKey("incidents.id", ondelete="CASCADE"), primary_key=True
    )
    host: Mapped[str] = mapped_column(primary_key=True)
    host_key: Mapped[str]  # Case-folded.
    is_blamed: Mapped[bool]


class MarkRow(Base):
    """A time that the service notes about itself, by name."""

    __tablename__ = "marks"

    name: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[float]
