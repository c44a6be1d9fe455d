"""A rank's Python stacks, from py-spy or from the capture module. A `.stack` file holds one."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from triage.model.facts.dump import Stack
from triage.model.fields import Items, Line, Rank, Timestamp

SUFFIX = ".stack"
MAX_FRAMES = 100
MAX_STACKS = 32

_Stacks = Items[Annotated[Stack, Field(max_length=MAX_FRAMES)]]


def is_the_pulse(thread: Stack) -> bool:
    """Return whether this is our own thread in a watched rank, which says nothing of the job."""
    return bool(thread) and thread[-1].file.endswith("nccl_triage_pulse.py")


class RankStack(BaseModel):
    format_version: Literal[1]
    rank: Rank
    host: Line  # As the rank gave it. The service replaces it with the reporting node's name.
    pod: Line | None = None
    # A `running` rank was looked at from outside, with no sign yet that its job had failed.
    why: Literal["raised", "terminated", "timeout", "running"]
    at: Timestamp
    # One stack for each thread. The main thread's comes first.
    threads: Annotated[_Stacks, Field(min_length=1, max_length=MAX_STACKS)]
    # The different stacks of its child processes, such as a DataLoader's workers.
    children: Annotated[_Stacks, Field(max_length=MAX_STACKS)] = []
    source: Line = ""
