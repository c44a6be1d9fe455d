"""The Scheduler protocol, and what a controller exchanges with the service.

slurm_plugin and k8s_operator each implement the protocol, and triage/controller calls it.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, Protocol

from pydantic import BaseModel, Field

from triage.model.fields import GpuCount, Items, Line, Name
from triage.model.node_report import AttemptEnded

# The reason of each of our drains begins with this. That is how we tell them from other people's.
REASON_PREFIX = "nccl-triage:"


class NodeName(BaseModel):
    name: Name


class NodeState(NodeName):
    """One node, as its scheduler lists it."""

    in_service: bool
    reason: Line = ""  # Why it is out of service.
    partitions: Items[Line] = []
    has_jobs: bool = False  # False too if the scheduler does not say.
    redrained: Line = ""  # When and why the Scheduler put our drain back after a tool undid it.
    gpus: GpuCount | None = None

    @property
    def drained_by_us(self) -> bool:
        return not self.in_service and self.reason.startswith(REASON_PREFIX)


class Action(BaseModel):
    """Something that the service wants a controller to do to a host."""

    quarantine_id: Annotated[int, Field(ge=0, lt=1 << 31)]
    kind: Literal["drain", "release"]
    host: Name
    reason: Line


class Outcome(BaseModel):
    """What came of an Action."""

    action: Action
    result: Literal["done", "held_by_other", "unknown_host", "failed"]
    detail: Line = ""


class Scheduler(Protocol):
    """What the controller needs from Slurm, Kubernetes or another scheduler.

    Every method raises TriageError if the scheduler cannot be reached, or refuses.
    """

    def nodes(self) -> list[NodeState]:
        """List every node of the cluster."""

    def drain(self, host: str, reason: str) -> None:
        """Stop new work from starting on the host. Running work goes on."""

    def release(self, host: str) -> None:
        """Undo our drain of the host."""

    def ended_attempts(self) -> Iterator[AttemptEnded]:
        """Yield the attempts that have ended and were not yet announced.

        An attempt counts as announced only once the caller asks for the next one. So an attempt
        that the service did not receive is yielded again by a later call.
        """
