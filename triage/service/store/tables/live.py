"""The tables of attempts that still run: their snapshots and their stalls."""

from sqlalchemy import (
    JSON,
    ForeignKey,
    Index,
    LargeBinary,
    UniqueConstraint,
)
from sqlalchemy.orm import Mapped, mapped_column

from triage.model.admin_api import (
    StallState,
)
from triage.model.verdict import Cause
from triage.service.store.tables.base import Base


class RunningRow(Base):
    """An attempt that has had a snapshot. It is apart from the AttemptRow that its end makes."""

    __tablename__ = "running_attempts"
    __table_args__ = (Index("running_attempts_by_job", "cluster", "job_id"),)

    # Which attempt it is. The fields of RunningAttempt explain these.
    id: Mapped[int] = mapped_column(primary_key=True)
    cluster: Mapped[str]
    job_id: Mapped[str]
    key: Mapped[str] = mapped_column(default="")
    restart: Mapped[int]
    user: Mapped[str]
    job_name: Mapped[str] = mapped_column(default="")
    alias: Mapped[str] = mapped_column(default="")
    notify: Mapped[str] = mapped_column(default="")
    allows: Mapped[str] = mapped_column(default="", server_default="")
    started_at: Mapped[float]

    taken_at: Mapped[float]  # When its last snapshot was taken, by the nodes' clocks.
    heard_at: Mapped[float]  # When that came, by the service's.
    has_ended: Mapped[bool] = mapped_column(default=False)
    known_pauses: Mapped[list[str]] = mapped_column(JSON, default=list)  # Where it has resumed.


class WorldRow(Base):
    """The ranks of a running attempt that are judged together. It lasts while snapshots come."""

    __tablename__ = "worlds"
    __table_args__ = (UniqueConstraint("running_id", "name"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(primary_key=True)
    running_id: Mapped[int] = mapped_column(ForeignKey("running_attempts.id", ondelete="CASCADE"))
    name: Mapped[str]
    size: Mapped[int]
    heard_at: Mapped[float]
    revision: Mapped[int] = mapped_column(default=0)  # The number of its last snapshot.
    due_at: Mapped[float | None] = mapped_column(index=True)  # Since when it has had news.
    judged_at: Mapped[float | None]
    cost_s: Mapped[float] = mapped_column(default=0)  # The processor time of its last look.
    rests_until: Mapped[float] = mapped_column(default=0)


class SnapshotRow(Base):
    """One watcher's latest snapshot of one world."""

    __tablename__ = "snapshots"

    world_id: Mapped[int] = mapped_column(
        ForeignKey("worlds.id", ondelete="CASCADE"), primary_key=True
    )
    node: Mapped[str] = mapped_column(primary_key=True)
    pod: Mapped[str] = mapped_column(primary_key=True)  # Empty on Slurm.
    number: Mapped[int]  # A world's snapshots are numbered as they come.
    taken_at: Mapped[float]  # By the node's clock. The other times are by the service's.
    fresh_until: Mapped[float]
    changed_at: Mapped[float]  # When the watcher began to send, or its ranks to be quiet or not.
    is_quiet: Mapped[bool]
    rank_count: Mapped[int]
    body: Mapped[bytes] = mapped_column(LargeBinary)  # A SnapshotReport, as zstd of JSON.


class StallRow(Base):
    """One alarm about one world. Only live/stalls.py may write its `state`."""

    __tablename__ = "stalls"
    # A report link is signed over the id, so an id must never be used twice.
    __table_args__ = ({"sqlite_autoincrement": True},)

    id: Mapped[int] = mapped_column(primary_key=True)
    running_id: Mapped[int] = mapped_column(
        ForeignKey("running_attempts.id", ondelete="CASCADE"), index=True
    )
    world: Mapped[str]  # The name of a WorldRow, which it outlives.
    state: Mapped[StallState] = mapped_column(index=True)
    began_at: Mapped[float]  # When the ranks went quiet.
    raised_at: Mapped[float] = mapped_column(index=True)
    seen_at: Mapped[float]  # When it was last seen to stand, or was seen to be over.
    expires_at: Mapped[float]  # When the snapshots that show it will all be out of date.
    moved_on_at: Mapped[float | None]  # Since when its culprits have been seen at other lines.
    messages_left: Mapped[int]  # What the owner's caps allowed when it was raised.
    incident_id: Mapped[int | None]  # The attempt that ended in it.

    # If its job may be acted on. live/confirming.py explains the first two.
    worked_at: Mapped[float | None]
    confirmed_at: Mapped[float | None]
    decided_at: Mapped[float | None]  # The last `confirmed_at` that has been decided on.
    answer: Mapped[str | None]  # Which of its message's buttons the owner has pressed.

    # Its verdict.
    rank_count: Mapped[int]  # How many ranks the judge had snapshots of.
    silent_nodes: Mapped[list[str]] = mapped_column(JSON, default=list)
    cause: Mapped[Cause]
    summary: Mapped[str]
    culprit_ranks: Mapped[str]  # A folded set.
    call_site: Mapped[str | None]
    hang: Mapped[str] = mapped_column(deferred=True)  # The judge's Hang, as JSON.
