"""The tables of clusters and their hosts, with the jobs and the evidence against each."""

from sqlalchemy import (
    JSON,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column

from triage.model.policy import HostEventKind
from triage.service.store.tables.base import Base


class ClusterRow(Base):
    """A cluster, as its controller last listed it."""

    __tablename__ = "clusters"

    name: Mapped[str] = mapped_column(primary_key=True)
    partitions: Mapped[dict[str, list[str]]] = mapped_column(JSON)  # By host, for every host.
    with_jobs: Mapped[dict[str, float] | None] = mapped_column(JSON)  # And since when.
    out_of_service: Mapped[list[str] | None] = mapped_column(JSON)
    heard_at: Mapped[float]


class NodeRow(Base):
    """What has been seen of one node. A time of 0 means never."""

    __tablename__ = "nodes"

    cluster: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    heard_at: Mapped[float]
    reported_at: Mapped[float]  # When it last reported at the end of a job.
    agent_overdue_at: Mapped[float | None]  # None if it runs no agent.

    # From its last Heartbeat. None if it has sent none.
    version: Mapped[str | None]
    kernel_log_problem: Mapped[str | None]
    spool_waiting: Mapped[int | None]
    disk_is_full: Mapped[bool]
    booted_at: Mapped[float | None]
    agent_watches_jobs: Mapped[bool | None]

    refused_at: Mapped[float]
    refusal: Mapped[str]
    # The first job that ended on it after its last report, and when that was announced.
    unreported_at: Mapped[float]
    unreported_job: Mapped[str]
    alarm_raised: Mapped[bool]

    @classmethod
    def blank(cls, cluster: str, name: str) -> "NodeRow":
        """Return the row of a node of which nothing has been seen."""
        return cls(
            cluster=cluster,
            name=name,
            heard_at=0,
            reported_at=0,
            disk_is_full=False,
            refused_at=0,
            refusal="",
            unreported_at=0,
            unreported_job="",
            alarm_raised=False,
        )


class JobCountRow(Base):
    """How many jobs ended on a host on one day. It gives the host's share of jobs."""

    __tablename__ = "job_counts"
    __table_args__ = (Index("job_counts_by_host", "cluster", "host", "day", "jobs"),)

    cluster: Mapped[str] = mapped_column(primary_key=True)
    day: Mapped[int] = mapped_column(primary_key=True)  # Days since 1970, in UTC.
    host: Mapped[str] = mapped_column(primary_key=True)
    jobs: Mapped[int]


class HostEventRow(Base):
    """A HostEvent. It has no foreign key, because it can outlive a healthy attempt."""

    __tablename__ = "signs"
    __table_args__ = (Index("signs_by_host", "cluster", "host"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    cluster: Mapped[str]
    host: Mapped[str]
    kind: Mapped[HostEventKind]
    from_host: Mapped[bool]
    code: Mapped[str]
    text: Mapped[str]
    fingerprint: Mapped[str]
    stale: Mapped[str]
    attempt_id: Mapped[int] = mapped_column(index=True)
    job_id: Mapped[str]
    user: Mapped[str]
    started_at: Mapped[float]
    ended_at: Mapped[float]
    seen_at: Mapped[float] = mapped_column(index=True)
    # Whether the policy has decided on it. Strikes and stalls wait `policy.burst_s` for that.
    evaluated: Mapped[bool] = mapped_column("weighed", index=True)
