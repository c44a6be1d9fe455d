"""The tables of what was decided and done: the quarantine list, actions and the audit log."""

from sqlalchemy import (
    JSON,
    ForeignKey,
    Index,
)
from sqlalchemy.orm import Mapped, mapped_column, relationship

from triage.model.actions.burn_in import BurnInOutcome
from triage.model.admin_api import (
    ActionKind,
    ActionState,
    AuditAction,
    QuarantineState,
    Review,
)
from triage.model.policy import Guard, Rule
from triage.service.store.tables.base import Base


class QuarantineRow(Base):
    """One entry of the quarantine list. Only quarantine/states.py may write its `state`."""

    __tablename__ = "quarantines"
    __table_args__ = (Index("quarantines_by_host", "cluster", "host"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    cluster: Mapped[str]
    host: Mapped[str]
    state: Mapped[QuarantineState] = mapped_column(index=True)
    rule: Mapped[Rule]
    reason: Mapped[str]
    evidence: Mapped[list[str]] = mapped_column(JSON, default=list)
    guard: Mapped[Guard | None]
    note: Mapped[str] = mapped_column(default="")
    review: Mapped[Review | None]
    incident_id: Mapped[int | None] = mapped_column(ForeignKey("attempts.id"))
    created_at: Mapped[float]
    changed_at: Mapped[float]  # When it last made a transition.
    # When the policy drained the host, or in observe mode would have. An entry that has this is
    # automatic, and counts against the cap and the hourly rate.
    decided_at: Mapped[float | None]
    not_before: Mapped[float] = mapped_column(default=0)  # When to retry an action that failed.
    # When a person or a burn-in released the host. Evidence from before that no longer counts.
    released_at: Mapped[float | None]
    drained_at: Mapped[float | None]  # When our own drain took hold. It lasts until `released`.
    gpus: Mapped[int | None]  # The host's, if its scheduler has said.
    released_by_burn_in: Mapped[bool | None]
    alarm_id: Mapped[int | None]  # The last alarm that proposed it, which has its buttons.
    burn_in_id: Mapped[int | None]  # The action of its latest burn-in.
    last_burn_in: Mapped["ActionRow | None"] = relationship(
        primaryjoin="foreign(QuarantineRow.burn_in_id) == ActionRow.id"
    )

    @property
    def automatic(self) -> bool:
        return self.decided_at is not None


class ActionRow(Base):
    """Something that a controller is to do, or has done. Only actions.py may write its `state`."""

    __tablename__ = "actions"
    # A scheduler may still hold what an earlier action left, so an id must never be used twice.
    __table_args__ = (
        Index("actions_by_target", "cluster", "target"),
        {"sqlite_autoincrement": True},
    )

    id: Mapped[int] = mapped_column(primary_key=True)
    key: Mapped[str] = mapped_column(unique=True)  # Its decision, such as "incident 3".
    cluster: Mapped[str]
    kind: Mapped[ActionKind]
    target: Mapped[str]  # A host, or a job's id.
    state: Mapped[ActionState] = mapped_column(index=True)
    who: Mapped[str] = mapped_column(default="")  # For a drain or a release, the audit log says.
    detail: Mapped[str] = mapped_column(default="")  # What came of it, or what holds it up.
    created_at: Mapped[float] = mapped_column(index=True)
    begun_at: Mapped[float | None]
    changed_at: Mapped[float]
    is_overdue: Mapped[bool] = mapped_column(default=False)  # The admins have been told so.

    # If it is on a host.
    quarantine_id: Mapped[int | None] = mapped_column(index=True)
    outcome: Mapped[BurnInOutcome | None]
    report: Mapped[str | None] = mapped_column(deferred=True)  # A BurnInReport, as JSON.

    # If it is on a job: which attempt.
    restart: Mapped[int] = mapped_column(default=0)
    attempt_key: Mapped[str] = mapped_column(default="")
    user: Mapped[str] = mapped_column(default="")
    job_name: Mapped[str] = mapped_column(default="")
    alias: Mapped[str] = mapped_column(default="")
    notify: Mapped[str] = mapped_column(default="")
    stall_id: Mapped[int | None] = mapped_column(index=True)  # None if the attempt had died.
    incident_id: Mapped[int | None] = mapped_column(index=True)  # Set once its end is analysed.

    # And why.
    by_click: Mapped[bool] = mapped_column(default=False)
    reason: Mapped[str] = mapped_column(default="")
    signature: Mapped[str] = mapped_column(default="")  # The failure's Signature, as JSON.
    watcher_count: Mapped[int] = mapped_column(default=0)
    suspect_hosts: Mapped[list[str]] = mapped_column(JSON, default=list)
    hosts: Mapped[list[str]] = mapped_column(JSON, default=list)  # Where the attempt ran.


class AuditRow(Base):
    """The audit log: who did what, and when. Rows are only ever added."""

    __tablename__ = "acts"
    __table_args__ = (Index("acts_by_host", "host", "cluster"),)

    id: Mapped[int] = mapped_column(primary_key=True)
    at: Mapped[float]
    who: Mapped[str]
    what: Mapped[AuditAction]
    cluster: Mapped[str]  # This and the host are empty for a pause or an unpause.
    host: Mapped[str]
    note: Mapped[str]
    quarantine_id: Mapped[int | None]
