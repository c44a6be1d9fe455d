"""What `inspect` has sampled on one node. triage/node/inspection makes it.

A node sends it to the `slurm inspect` that asked, and it is never stored. All of it comes from the
job's own processes, so anything may be in it.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, model_validator

from triage.model.facts.dump import Frame, RankDump, Stack
from triage.model.facts.gap import Gap
from triage.model.facts.stack import MAX_FRAMES, MAX_STACKS
from triage.model.fields import Line, Name, Rank, Timestamp
from triage.model.snapshot import MAX_WATCHED_RANKS, Amount, Effort
from triage.util.ranges import MAX_RANKS

MAX_SAMPLES = 2000  # Of one rank.

_Stack = Annotated[Stack, Field(max_length=MAX_FRAMES)]
_Stacks = Annotated[list[_Stack], Field(max_length=MAX_STACKS)]
# `collective` is a wait for other ranks. `device` is a backward pass or a wait for the GPU, either
# of which may hide one.
PlaceKind = Literal["collective", "device", "loader", "own"]
Device = Literal["cpu", "gpu", "unknown"]


class Place(BaseModel, frozen=True):
    """A line of the user's code, with what it had called."""

    site: Frame | None
    kind: PlaceKind
    call: Line = ""  # Such as `all_reduce`, `backward`, or a library's function.

    @property
    def is_a_wait(self) -> bool:
        return self.kind in ("collective", "device")


class RankSamples(BaseModel):
    rank: Rank
    pid: int
    is_guess: bool = False
    world: Line = ""
    world_size: Annotated[int, Field(gt=0, le=MAX_RANKS)] | None = None
    taken_at: Timestamp = 0
    device: Device = "unknown"
    is_stopped: bool = False
    gil_is_held: bool = False  # At the start and at the end.
    effort: Effort
    wakeups: int = 0  # How often its main thread slept and woke.
    gloo_has_run: bool = False  # It ran a collective on Gloo, however short.
    # These are of its main thread. The timeline has an index into `places` for each sample.
    places: Annotated[list[Place], Field(max_length=MAX_SAMPLES)] = []
    timeline: Annotated[list[int], Field(max_length=MAX_SAMPLES)] = []
    has_one_stack: bool = False
    # The main thread's commonest stack at its commonest place, and then the other threads' stacks.
    threads: _Stacks = []
    # Where its DataLoader's workers were, if it waited for them. The commonest comes first.
    workers: _Stacks = []
    # Only a pulse gives these.
    operations: int | None = None  # How many it began.
    quiet_s: Amount | None = None  # How long ago it last began one.
    pulse_is_stale: bool = False
    dump: RankDump | None = None

    @model_validator(mode="after")
    def _check_timeline(self) -> Self:
        if not all(0 <= index < len(self.places) for index in self.timeline):
            raise ValueError("a sample names a place that is not there")
        return self


class NodeSamples(BaseModel):
    format_version: Literal[1] = 1
    node: Name
    # False if no rank was found. `ranks` then holds Python processes, which are numbered in order.
    are_ranks: bool = True
    ranks: Annotated[list[RankSamples], Field(max_length=MAX_WATCHED_RANKS)] = []
    gaps: Annotated[list[Gap], Field(max_length=4 * MAX_WATCHED_RANKS)] = []
