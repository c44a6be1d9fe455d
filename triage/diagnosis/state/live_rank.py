"""What the judge has made of each rank of a job that still runs. live/conduct.py decides it.

A Case that is given these takes its ranks' states from them, since a rank that can be watched shows
more than the files of one that has ended.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from triage.model.snapshot import WatchedRank

Conduct = Literal[
    "waiting",  # In an operation, and for the whole wait.
    "still",  # Outside any operation, and doing nothing.
    "stopped",  # By a signal or a debugger, wherever it was.
    "gone",
    "working",  # It begins no operation, but computes, moves data or goes through code.
    "moving",  # It has begun an operation within the wait.
]
# Code in which a healthy rank can be still for minutes.
Grace = Literal["checkpoint", "compiler", "debugger"]


class LiveRank(NamedTuple):
    seen: WatchedRank
    conduct: Conduct
    idle_s: float  # How long ago it last began an operation, by its pulse and its dump together.
    pending: int | None = None  # For a waiting rank, the position of that entry in its dump.
    grace: Grace | None = None

    @property
    def may_go_on(self) -> bool:
        """Whether a wait for this rank may yet end with nobody's help."""
        return self.conduct in ("working", "moving") or self.grace is not None


class LiveJob(NamedTuple):
    world_size: int
    ranks: Mapping[int, LiveRank]  # A rank is missing if no snapshot shows it.
