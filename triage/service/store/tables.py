"""The database's tables. A change to a table or a column needs a migration in migrations/versions.

Some classes and attributes have a clearer name in Python than in the database, whose names are
fixed.
"""

from typing import Any, ClassVar

from sqlalchemy import (
    JSON,
    BigInteger,
    Double,
    ForeignKey,
    Index,
    LargeBinary,
    String,
    UniqueConstraint,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship

from triage.model.actions.burn_in import BurnInOutcome
from triage.model.admin_api import (
    ActionKind,
    ActionState,
    AuditAction,
    QuarantineState,
    Review,
    StallState,
)
from triage.model.policy import Guard, HostEventKind, Rule
from triage.model.verdict import Cause


class Base(DeclarativeBase):
    type_annotation_map: ClassVar = {float: Double} | dict.fromkeys(
        (
            *(QuarantineState, Rule, Guard, HostEventKind, Review, AuditAction),
            *(StallState, Cause, ActionKind, ActionState, BurnInOutcome),
        ),
        String,
    )


class AttemptRow(Base):
    """One attempt of one job. It becomes an incident once its verdict shows a hang."""

    __tablename__ = "attempts"
    # A report link is signed over the id, so an id must never be used twice.
    __table_args__ = (Index("attempts_by_job", "cluster", "job_id"), {"sqlite_autoincrement": True})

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

    # Its evidence.
    touched_at: Mapped[float]  # When the last report or announcement came.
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
    # A NodeReport, as zstd of JSON.
    body: Mapped[bytes] = mapped_column(LargeBinary, deferred=True)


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


class AlarmRow(Base):
    """One message to the admins, which gathers an hour's hosts or jobs under one title."""

    __tablename__ = "alarms"

    id: Mapped[int] = mapped_column(primary_key=True)
    cluster: Mapped[str]
    title: Mapped[str]
    advice: Mapped[str]
    items: Mapped[list[str]] = mapped_column(JSON)  # Only the first few are kept.
    total: Mapped[int]
    raised_at: Mapped[float] = mapped_column(index=True)


class MessageRow(Base):
    """A Slack message in the outbox, whether it is waiting or sent."""

    __tablename__ = "messages"

    key: Mapped[str] = mapped_column(primary_key=True)  # Its subject, such as "incident 3".
    user: Mapped[str | None]  # None for a message to the admins.
    notify: Mapped[str] = mapped_column(default="")
    parent: Mapped[str | None]  # The key of the message whose thread it joins.
    body: Mapped[dict[str, Any]] = mapped_column(JSON)
    status: Mapped[str] = mapped_column(default="waiting")
    failing: Mapped[bool] = mapped_column(default=False, index=True)
    created_at: Mapped[float]
    due_at: Mapped[float | None] = mapped_column(index=True)
    tries: Mapped[int] = mapped_column(default=0)
    retried_since: Mapped[float | None]
    posted: Mapped[list[Any] | None] = mapped_column(JSON(none_as_null=True))  # An outbox.Posted.
    posted_dedup_key: Mapped[str | None] = mapped_column("posted_gist")


class OptOutRow(Base):
    """A user who has asked for no messages."""

    __tablename__ = "opt_outs"

    user: Mapped[str] = mapped_column(primary_key=True)


class TokenRow(Base):
    """A token that was issued, used or revoked. The token itself is not stored."""

    __tablename__ = "tokens"
    __table_args__ = (Index("tokens_by_name", "name"),)

    id: Mapped[str] = mapped_column(primary_key=True)
    role: Mapped[str]
    cluster: Mapped[str]
    name: Mapped[str]
    serial: Mapped[str]
    expires_at: Mapped[float | None]
    issued_at: Mapped[float | None]  # None if it became known only by being used.
    last_used_at: Mapped[float | None]
    revoked_at: Mapped[float | None]


class SignInRow(Base):
    """An admin who is signed in to the review pages."""

    __tablename__ = "sign_ins"

    digest: Mapped[str] = mapped_column(primary_key=True)  # Of the cookie.
    admin: Mapped[str]
    expires_at: Mapped[float]
