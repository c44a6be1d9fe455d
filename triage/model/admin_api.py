"""The bodies of the admins' API: what the service shows them, and what they ask of it.

The commands print these with `--json`, so the field names are public.
"""

import hashlib
from datetime import datetime
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from triage.model.actions.burn_in import BurnInOutcome, BurnInTest
from triage.model.actions.jobs import JobVerb
from triage.model.fields import Items, Name
from triage.model.policy import Guard, HostEventKind, Rule
from triage.model.verdict import Cause, Verdict
from triage.util.ranges import MAX_RANKS

# service/quarantine/states.py has the transitions between these.
QuarantineState = Literal[
    "proposed",  # The host is still in service, and an admin should judge it.
    "draining",  # A drain is decided, and waits for the controller.
    "drained",
    "held_by_other",  # Someone else has drained the host. Ours applies if theirs is lifted.
    "releasing",  # A release is decided, and waits for the controller.
    "released",
]
Review = Literal["confirmed", "false"]  # An admin's judgement of an entry.
AdminVerb = Literal["add", "confirm", "dismiss", "release", "test"]
# service/live/stalls.py explains these.
StallState = Literal["hanging", "unheard", "gone", "resumed"]
AuditAction = Literal[AdminVerb, "drain", "propose", "withdraw", "resume", "pause", "unpause"]
# service/actions.py explains these.
ActionKind = Literal["drain", "release", "burn_in", JobVerb]
ActionState = Literal["waiting", "begun", "done", "left_alone", "withheld", "failed"]
BurnInState = Literal["waiting", "running", BurnInOutcome]


class BurnInSummary(BaseModel):
    """One burn-in of a host, from the moment that an admin asked for it."""

    id: int
    state: BurnInState
    summary: str
    who: str
    asked_at: datetime

    @property
    def is_over(self) -> bool:
        return self.state not in ("waiting", "running")


class BurnIn(BurnInSummary):
    """A burn-in with the output of its tests."""

    quarantine_id: int
    tests: list[BurnInTest]


class AuditEntry(BaseModel):
    """One line of the audit log: who did what to which host."""

    at: datetime
    who: str
    what: AuditAction
    cluster: str
    host: str
    note: str


class Quarantine(BaseModel):
    """One entry of the quarantine list."""

    id: int
    cluster: str
    host: str
    state: QuarantineState
    rule: Rule
    reason: str
    evidence: list[str]
    guard: Guard | None
    note: str
    automatic: bool
    review: Review | None
    incident_id: int | None
    created_at: datetime
    burn_in: BurnInSummary | None = None  # The latest one.
    notes: list[AuditEntry] = []  # What admins have written about it, the oldest first.
    outcome: str = ""  # In the answer to an admin's command: what that did.

    @property
    def version(self) -> str:
        """A hash that changes with the entry's grounds, with its drain, and with any judgement.

        A form and a Slack button carry it, to show what the admin was looking at.
        """
        burn_in_id = self.burn_in.id if self.burn_in else 0
        grounds = (self.rule, self.evidence, self.state == "proposed")
        judgements = (self.review, len(self.notes), burn_in_id)
        return hashlib.sha256(repr((self.id, grounds, judgements)).encode()).hexdigest()[:16]


class AdminCommand(BaseModel):
    """An admin's change to the quarantine list. It applies to all of its hosts or to none."""

    verb: AdminVerb
    hosts: Annotated[Items[Name], Field(min_length=1, max_length=MAX_RANKS)]
    cluster: Name | None = None
    note: Annotated[str, Field(max_length=200)] = ""


class PauseRequest(BaseModel):
    """An admin's request to pause automatic quarantine, or to resume it."""

    paused: bool
    note: Annotated[str, Field(max_length=200)] = ""


class HostEventView(BaseModel):
    """A host event as admins see it. `counts` says whether it adds to a repeat offence now."""

    at: datetime
    kind: HostEventKind
    provenance: Literal["host", "job"]
    code: str
    text: str
    job_id: str
    user: str
    counts: bool


class AboutAJob(BaseModel):
    """What an incident and a stall both say of their job. Each kind has ids of its own."""

    id: int
    cluster: str
    job_id: str
    restart: int
    job_name: str
    user: str
    alias: str = ""  # Such as `1234_2` for an array task, whose `job_id` is another number.

    @property
    def known_as(self) -> str:
        """What the job's owner calls it."""
        return self.alias or self.job_id


class JobActionView(AboutAJob):
    """A requeue, a hold or a cancel, whether or not it was carried out."""

    kind: JobVerb
    state: ActionState
    at: datetime  # When it came to that state.
    who: str
    reason: str
    detail: str
    stall_id: int | None
    incident_id: int | None


class Stall(AboutAJob):
    """An alarm about a job that was still running, as lists show it."""

    state: StallState
    since: datetime
    cause: Cause
    summary: str
    culprit_ranks: list[int]
    call_site: str | None
    report_url: str


class StallReport(Stall):
    """A stall with its whole verdict."""

    verdict: Verdict
    incident_id: int | None  # Set if the job ended in this stall.
    message_status: str


class IncidentSummary(AboutAJob):
    """One attempt of a job that hung, as lists show it."""

    ended_at: datetime
    cause: Cause
    summary: str
    blamed_hosts: list[str]
    cluster_event: bool
    stall_id: int | None = None  # The alarm that stood when the job ended.


class Incident(IncidentSummary):
    """An incident with its whole verdict."""

    verdict: Verdict
    report_url: str
    nodes_with_dumps: list[str]
    message_status: str
    actions: list[JobActionView] = []
    evidence_pruned: bool = False  # Its reports and raw dumps have been deleted.


class PublishedVerdict(BaseModel):
    """A verdict, for a scheduler to show beside the job."""

    id: int
    job_id: str
    key: str
    restart: int
    analysed_at: float
    verdict: Verdict


class HostHistory(BaseModel):
    """All that the service knows about one host."""

    cluster: str
    host: str
    jobs: int  # How many ran on the host within the policy's strike window.
    quarantines: list[Quarantine]
    signs: list[HostEventView]
    incidents: list[IncidentSummary]
    log: list[AuditEntry]
    burn_ins: list[BurnIn] = []
    totals: dict[str, int] = {}  # Each list has only its newest items. This says of how many.


class PolicyStatus(BaseModel):
    """The policy's switches, and how admins have judged its automatic quarantines."""

    mode: Literal["enforce", "observe"]
    paused: bool
    automatic: int
    confirmed: int
    false: int
    # The same for the hosts that the policy only proposed.
    proposals: int = 0
    proposals_confirmed: int = 0
    proposals_false: int = 0


class TokenInfo(BaseModel):
    """A token, as `token list` shows it."""

    id: str
    role: str
    cluster: str
    name: str
    status: Literal["valid", "expired", "revoked"] = "valid"
    issued_at: datetime | None  # None if it became known only by being used.
    last_used_at: datetime | None  # To within ten minutes.
    expires_at: datetime | None
    revoked_at: datetime | None


class ReplayRow(BaseModel):
    """What was done to one host between two releases, beside what another policy would do."""

    cluster: str
    host: str
    at: datetime
    actual: Literal["drain", "propose", "nothing"] = "nothing"
    replayed: Literal["drain", "propose", "nothing"] = "nothing"
    reason: str
    note: str = ""
    review: Review | None = None
