"""Requeue, hold and cancel: what the service asks of a controller, and the verbs that do it.

A requeue has two steps. `stop` ends the attempt and keeps the job from starting. Once the attempt's
evidence is saved, `start_again` lets it go. A hold is the first step alone. The scheduler itself
shows how far an action has come, so a controller that was killed can pick it up from there.
"""

from typing import Annotated, Literal, NamedTuple, Protocol, runtime_checkable

from pydantic import BaseModel, Field

from triage.model.actions.consent import Consent
from triage.model.fields import JobId, Line, Name

JobVerb = Literal["requeue", "hold", "cancel"]


class HealingSettings(BaseModel, extra="forbid", frozen=True):
    """The `[healing]` section of the settings. docs/settings.md describes each field."""

    enabled: bool = False
    max_requeues_per_job: Annotated[int, Field(ge=1, le=1000)] = 10
    max_requeues_per_hour: Annotated[int, Field(ge=1)] = 20


class JobAction(BaseModel):
    """Something that the service wants done to one attempt of a job."""

    id: int
    kind: JobVerb
    job_id: JobId
    restart: int
    key: str  # The same as Attempt.key.
    user: Line
    has_begun: bool = False  # A controller was cleared to act, and may have done so.
    by_click: bool = False  # The owner pressed a button, which is consent enough.
    after_failure: bool = False  # The attempt has died, and does not hang.
    watcher_count: int = 0  # How many nodes or pods run the ranks that hang.
    avoid_hosts: list[Name] = []  # The suspect hosts that are still in service.
    may_start_again: bool = False  # The evidence is saved, and any faulty host is drained.

    def is_allowed_by(self, consent: Consent) -> bool:
        """A hold takes the place of a requeue, so it needs the same consent."""
        return self.by_click or (consent.cancel if self.kind == "cancel" else consent.requeue)

    def would_hit_bystanders(self, part_count: int) -> bool:
        """Return whether a running job has more nodes or pods than take part in its hang."""
        return part_count > self.watcher_count and not (self.by_click or self.after_failure)


class JobOutcome(BaseModel):
    """What came of a JobAction. After `retry`, the action stays open."""

    kind: (
        JobVerb  # As the controller knew it. A requeue may turn into a hold until the last moment.
    )
    result: Literal["done", "left_alone", "retry"]
    detail: Line = ""  # In whole sentences, for the job's owner.


class JobStanding(NamedTuple):
    """How a job stands in its scheduler, as far as one action goes."""

    phase: Literal[
        "untouched",  # It is the attempt that was judged, and the action can be carried out.
        "unsettled",  # It is changing state by itself. The controller looks again.
        "stopping",  # We have stopped it, and its processes are being ended.
        "stopped",  # We have stopped it, and it waits for us.
        "done",
        "out_of_reach",  # It must be left alone.
    ]
    detail: str = ""  # In whole sentences, for the job's owner.


def out_of_reach(why: str) -> JobStanding:
    return JobStanding("out_of_reach", why)


# The reasons for leaving a job alone that every scheduler has.
HAS_ENDED = out_of_reach("It had ended meanwhile.")
HAS_RESTARTED = out_of_reach("It had been restarted meanwhile.")
LACKS_CONSENT = out_of_reach("The job does not allow that any more.")


class JobVerbs(Protocol):
    """Every method raises TriageError if the scheduler cannot be reached, or refuses.

    Those that return a text say in it what the owner should know.
    """

    def look_at(self, action: JobAction) -> JobStanding:
        """Read the job from the scheduler, with its owner's consent."""

    def stop(self, action: JobAction) -> None:
        """End the attempt, and keep the job from starting again."""

    def start_again(self, action: JobAction) -> str:
        """Let a stopped job start, away from `avoid_hosts` where that is possible."""

    def keep_held(self, action: JobAction) -> str:
        """Leave a stopped job for its owner to start."""

    def cancel(self, action: JobAction) -> str:
        """End a running or a stopped job for good."""


@runtime_checkable
class HasJobVerbs(Protocol):
    """What a Scheduler adds if it can act on jobs."""

    job_verbs: JobVerbs
