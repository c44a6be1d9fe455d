"""What the scheduler knows about an attempt, whichever scheduler that is."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from triage.model.fields import Items, Line

MAX_EVENTS = 1000


class SchedulerEvent(BaseModel, frozen=True):
    kind: Literal[
        "cancelled",  # The scheduler ended the job: a user asked it to, or a limit was reached.
        "completed",  # The job exited with 0. So may one that was cancelled, or masked a failure.
        "node_lost",
        "out_of_memory",  # The OOM killer struck within the job.
    ]
    text: Line  # What happened, in the scheduler's own words.
    source: Line  # The scheduler's name, or the log line in which it said so.
    host: Line | None = None
    # A lost node has left the cluster, as a reclaimed spot instance does. That is no fault of its.
    was_removed: bool = False


class SchedulerFacts(BaseModel):
    events: Annotated[Items[SchedulerEvent], Field(max_length=MAX_EVENTS)] = []
    # How a job is kept off some hosts, in words that end where the list of hosts goes.
    exclude_option: Line = ""

    @property
    def lost_a_node(self) -> bool:
        return any(event.kind == "node_lost" for event in self.events)
