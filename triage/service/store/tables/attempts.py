"""The tables of attempts that have ended, and of their nodes' reports."""

from sqlalchemy import (
    JSON,
    BigInteger,
    ForeignKey,
    Index,
    LargeBinary,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column

from triage.service.store.tables.base import Base


class AttemptRow(Base):
    """One attempt of one job. It becomes an incident once its verdict shows a hang."""

    __tablename__ = "attempts"
    # A report link is signed over the id, so an id must never be used twice.
    __table_args__ = (
        Index("attempts_by_job", "cluster", "job_id"),
        Index("attempts_by_user", "cluster", "user", "ended_at"),
        Index("attempts_by_end", "may_be_shared", "cluster", "ended_at"),
        {"sqlite_autoincrement": True},
    )

    # Which attempt it is. The fields of Attempt and AttemptEnded explain these.
    id: Mapped[int] = mapped_column(primary_key=True)
    cluster: Mapped[str]
    job_id: Mapped[str]
    key: Mapped[str] = mapped_column(default="")
    restart: Mapped[int]
    user: Mapped[str]
    job_name: Mapped[str] = mapped_column(default="")
    family: Mapped[str] = mapped_column(default="")
    alias: Mapped[str] = mapped_column(default="", server_default="")
    notify: Mapped[str] = mapped_column(default="")
    allows: Mapped[str] = mapped_column(default="", server_default="")
    # None until the controller has announced the attempt.
    nodes: Mapped[list[str] | None] = mapped_column(JSON(none_as_null=True))
    pods: Mapped[dict[str, str]] = mapped_column(JSON, default=dict, deferred=True)
    scheduler: Mapped[str | None]  # The announcement's SchedulerFacts as JSON, if it had any.
    started_at: Mapped[float]
    ended_at: Mapped[float]
    gpus: Mapped[int | None]  # If the announcement gave their number.
    start_up_s: Mapped[float | None]  # The longest that a node's report gave.

    # Its evidence.
    touched_at: Mapped[float] = mapped_column(index=True)  # When the last evidence came.
    notable: Mapped[bool] = mapped_column(default=False)  # Some report hints at a hang.
    evidence_bytes: Mapped[int] = mapped_column(BigInteger, default=0)  # Reports and raw dumps.
    sealed: Mapped[bool] = mapped_column(default=False)  # Those are pruned: the verdict is final.

    # Its analysis.
    is_incident: Mapped[bool] = mapped_column(default=False)
    revision: Mapped[int] = mapped_column(default=0)  # Rises with each piece of evidence.
    due_at: Mapped[float | None] = mapped_column(index=True)  # When to analyse it next.
    analysed_at: Mapped[float | None] = mapped_column(index=True)
    cause: Mapped[str | None]
    summary: Mapped[str | None]
    verdict: Mapped[str | None] = mapped_column(deferred=True)  # A Verdict, as JSON.
    blamed_hosts: Mapped[list[str]] = mapped_column(JSON, default=list)

    # What the policy and the owner's messages need of its verdict.
    loop_id: Mapped[int | None] = mapped_column(index=True)  # Its crash loop's first incident.
    may_be_shared: Mapped[bool] = mapped_column(default=False, index=True)
    struck_host: Mapped[str | None]
    cluster_event: Mapped[bool] = mapped_column(default=False)

    # If it was watched while it ran.
    stall_id: Mapped[int | None]  # The stall that had not resumed when it ended.
    message_key: Mapped[str | None]  # That stall's message, if the incident has taken it over.


class ReportRow(Base):
    """One node's report on one attempt."""

    __tablename__ = "reports"
    __table_args__ = (UniqueConstraint("attempt_id", "node"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    attempt_id: Mapped[int] = mapped_column(ForeignKey("attempts.id", ondelete="CASCADE"))
    node: Mapped[str]
    # True for a FaultAlert that stands in until the node's full report replaces it.
    alert_only: Mapped[bool] = mapped_column(default=False)
    gpus: Mapped[int | None]  # How many the job had on this node, if the node was told.
    # A NodeReport, as zstd of JSON.
    body: Mapped[bytes] = mapped_column(LargeBinary, deferred=True)
