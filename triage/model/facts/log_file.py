"""What a node knows of a log apart from its lines: who wrote it, and when."""

from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from triage.model.fields import AsArray, Line, Rank, Timestamp
from triage.util.ranges import MAX_RANKS


class Span(NamedTuple):
    """When a file was open, by the node's clock.

    Reports store it as a JSON array, so the order of its fields must never change.
    """

    opened_at: Timestamp
    closed_at: Timestamp


class LogFile(BaseModel, frozen=True):
    name: Line  # The `file` of its lines.
    identity: Line  # It is the same on all nodes that have read this very file.
    # The batch script's own log has none, since it covers the whole job.
    span: AsArray[Span] | None = None
    # The one srun task, or else the one worker of torchrun, that wrote it on this node.
    task: Rank | None = None
    rank: Rank | None = None
    size: Annotated[int, Field(ge=0, le=MAX_RANKS)] | None = None  # How many of those there were.
