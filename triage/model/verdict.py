"""The verdict: what went wrong, where, and what to do. docs/verdict.md describes each field."""

from typing import Literal, NamedTuple

from pydantic import BaseModel

from triage.model.facts.gap import Gap
from triage.util.ranges import unfold_ranks

Cause = Literal[
    "none",
    "rank_stalled",
    "rank_died",
    "collective_mismatch",
    "argument_mismatch",
    "deadlock",
    "gpu_hang",
    "network_fault",
    "hardware_fault",
    "misconfiguration",
    "undetermined",
]
BUGS: tuple[Cause, ...] = ("collective_mismatch", "argument_mismatch", "deadlock")  # In the code.
Confidence = Literal["high", "medium", "low"]
NextStep = Literal["retry", "retry_elsewhere", "fix_first", "investigate"]
Blame = Literal["code", "machine", "unknown"]
JobState = Literal["hanging", "resumed", "ended"]
Role = Literal["culprit", "candidate", "waiting", "running", "finished", "no_dump"]


class Observation(BaseModel, frozen=True):
    """One piece of evidence, with the file and line that it came from."""

    text: str
    source: str | None = None
    provenance: Literal["job", "host"] = "job"


class Advice(BaseModel, frozen=True):
    kind: Literal["do", "avoid"]
    text: str


class Activity(BaseModel):
    """Ranks that were doing the same thing."""

    ranks: str
    role: Role
    doing: str


class WaitPart(BaseModel):
    """Some of a link's waiters, and exactly whom they wait for."""

    waiters: str
    awaited: str
    # If this is set, each waiter waits for one rank alone: its own number plus this.
    offset: int | None = None


class WaitLink(BaseModel):
    """Ranks that wait in one operation, and the ranks that they wait for."""

    waiters: str
    operation: str
    awaited: str
    parts: list[WaitPart] = []  # Who waits for whom, if the link stands for several operations.
    parts_left_out: int = 0
    in_cycle: bool = False
    odd_ranks: str = ""  # The waiters whose own call is marked in its lane.


class Lane(BaseModel):
    """Ranks that made the same calls in a process group."""

    ranks: str
    cells: list[tuple[str, str]]  # The call and its state, for each sequence number.
    marks: dict[int, str] = {}  # What is odd about a call, by its sequence number.


class GroupHistory(BaseModel):
    """The last few collectives of one process group, as a table of lanes."""

    group: str
    seqs: list[int]
    lanes: list[Lane]
    ranks_left_out: int = 0  # Those whose lanes did not fit.


class StackView(BaseModel):
    """One stack, as the reports show it."""

    ranks: str
    title: str
    frames: list[str]  # The outermost frame comes first.
    parts_at: int | None = None  # The first frame that differs from the stack it is compared with.


class Details(BaseModel):
    """What the reports draw. Nothing else reads it.

    Its layout is not public, but stored verdicts hold it, so a new field needs a default.
    """

    world_size: int = 0
    placement: dict[str, str] = {}  # Each host's ranks, as a folded set.
    activities: list[Activity] = []
    waits: list[WaitLink] = []
    waits_left_out: int = 0
    groups: list[GroupHistory] = []
    stacks: list[StackView] = []

    def hosts_by_rank(self) -> dict[int, str]:
        return {
            rank: host for host, ranks in self.placement.items() for rank in unfold_ranks(ranks)
        }


class Signature(NamedTuple):
    """What makes two jobs' failures the same one."""

    cause: Cause
    operation: str | None
    call_site: str | None


class Finding(BaseModel, frozen=True):
    """One thing that went wrong, for programs to read."""

    cause: Cause
    confidence: Confidence
    ranks: list[int]  # The culprits. It is empty where the evidence singles nobody out.
    hosts: list[str]  # The hosts that it makes suspect.
    operation: str | None  # Such as "all_reduce".
    call_site: str | None  # The user's own line, such as "train.py:19".
    died_silently: bool = False  # The ranks were seen to die, with no traceback and no OOM kill.


class Verdict(BaseModel):
    schema_version: Literal[1] = 1
    cause: Cause
    confidence: Confidence
    blame: Blame | None
    summary: str
    culprit_ranks: list[int]
    culprit_hosts: list[str]
    culprit_pods: list[str]
    candidate_ranks: list[int]
    straggler_ranks: list[int]
    suspect_hosts: list[str]
    next_step: NextStep | None
    evidence: list[Observation]
    gaps: list[Gap]
    advice: list[Advice]
    details: Details
    findings: list[Finding] = []  # The leading one is first. Release 0.1 stored none.
    state: JobState = "ended"

    @property
    def signature(self) -> Signature | None:
        """The failure's signature, by its leading finding."""
        if not self.findings:
            return None
        lead = self.findings[0]
        return Signature(lead.cause, lead.operation, lead.call_site)
