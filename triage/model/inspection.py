"""What `inspect` concludes of a running job. docs/inspect.md describes each field."""

from typing import Literal

from pydantic import BaseModel

from triage.model.facts.gap import Gap
from triage.model.verdict import Advice, Cause, Confidence, Finding, Observation

Outcome = Literal[
    "stuck",  # Ranks wait, and nobody who could end that wait does anything.
    "held_up",  # Ranks waited throughout, for one that works.
    "slow",  # The job moves, and the others keep waiting for the same ranks.
    "uneven",  # Some waited more than others, but not steadily enough to name a rank.
    "moving",
    "idle",
    "unknown",  # Too little could be read.
    "no_ranks",
]
RankActivity = Literal["waiting", "working", "still", "stopped", "holding_gil", "unknown"]


class InspectedRank(BaseModel):
    rank: int | None  # None for a Python process that is no rank.
    rank_is_guess: bool
    host: str
    pid: int
    activity: RankActivity
    waiting_share: float
    samples: int


class StackGroup(BaseModel):
    """Ranks that were doing the same thing in the same place."""

    ranks: list[int]
    hosts: list[str]
    pids: list[int]
    activity: RankActivity
    call_site: str | None  # The user's own line, such as "train.py:19".
    function: str | None
    call: str | None  # What that line had called, such as "all_reduce" or "DataLoader".
    share: float  # Of the time, at that line.
    worker_call_site: str | None  # The line that the awaited DataLoader worker was in.
    worker_function: str | None
    frames: list[str]  # The user's own, innermost first.
    worker_frames: list[str]


class ProfileRow(BaseModel):
    call_site: str | None
    function: str | None
    call: str | None
    share: float
    peers_share: float


class Straggler(BaseModel):
    """Ranks that the others wait for, and where they spend that time."""

    ranks: list[int]
    hosts: list[str]
    delay_share: float  # The share of the time that the others wait for them.
    step_ms: float | None
    delay_ms_per_step: float | None
    delay_ms_per_collective: float | None
    profile: list[ProfileRow]  # The line that most sets them apart comes first.
    worker_call_site: str | None
    worker_function: str | None


class Inspection(BaseModel):
    schema_version: Literal[1] = 1
    outcome: Outcome
    summary: str
    # These mean what they do in a verdict.
    state: Literal["hanging", "running"] = "running"
    cause: Cause = "none"
    confidence: Confidence = "medium"
    culprit_ranks: list[int] = []
    culprit_hosts: list[str] = []
    candidate_ranks: list[int] = []
    straggler_ranks: list[int] = []
    findings: list[Finding] = []
    evidence: list[Observation] = []
    advice: list[Advice] = []
    gaps: list[Gap] = []

    sampled_s: float = 0
    world_size: int = 0
    stragglers: list[Straggler] = []
    groups: list[StackGroup] = []
    ranks: list[InspectedRank] = []
