"""The JobAttempt object, in which the operator records one attempt of a job.

It is the operator's memory across restarts. It also tells the agents that an attempt has ended, and
which container runs belonged to it.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pydantic import BaseModel

from k8s_operator import names
from k8s_operator.kube.client import Json
from triage.model.facts.scheduler import MAX_EVENTS, SchedulerEvent, SchedulerFacts
from triage.model.node_report import Attempt, AttemptEnded
from triage.model.snapshot import RunningAttempt

PLURAL = "jobattempts"
# A container that outlives its attempt may still time out because of that attempt. By default that
# takes ten minutes, and one more to abort. If it lives longer, it is part of the next attempt.
ADOPTED_AFTER_S = 700


class RunPlacement(NamedTuple):
    """Where one container run was, and its pod's place in the job.

    A JobAttempt stores it as a JSON array, so the order of its fields must never change.
    """

    pod: str
    node: str
    order: int
    runs_ranks: bool


class JobAttempt(BaseModel):
    """The object's `spec`. Objects outlive an upgrade, so no field can be renamed."""

    format_version: Literal[1] = 1
    name: str
    # An `alarm` is an agent's word that a job shows a timeout, though nothing has ended yet.
    phase: Literal["running", "ended", "alarm"]
    group: str  # The same as Pod.group.
    job_id: str
    restart: int = 0
    started_at: float = 0
    ended_at: float = 0
    cancelled: bool = False
    only_lost_a_peer: bool = False  # For an alarm: no operation was seen to time out.
    lost_nodes: list[str] = []  # They went down while its containers ran on them.
    removed_nodes: list[str] = []  # Those of the lost nodes that have left the cluster.
    announced: bool = False  # The service has been told that it ended.
    runs: dict[str, RunPlacement] = {}  # By run id. The attempt ends when these do.
    survivors: dict[str, RunPlacement] = {}  # The runs that live on from an earlier attempt.
    succeeded: list[str] = []
    gpus: int = 0  # The most that its pods were seen to hold together.
    notify: str = ""
    allows: str = ""
    owner: Json | None = None  # The object that gets the Event with the verdict.

    @property
    def members(self) -> dict[str, RunPlacement]:
        return self.survivors | self.runs

    def attempt(self) -> Attempt:
        """Describe the attempt for the service.

        The namespace stands for the user. One person can write any annotation, and so pass for
        several.
        """
        return Attempt(
            job_id=self.job_id,
            key=self.name,
            restart=self.restart,
            user=self.job_id.partition("/")[0],
            started_at=self.started_at,
            ended_at=self.ended_at,
        )

    def as_running(self) -> RunningAttempt:
        return RunningAttempt(
            **self.attempt().model_dump(exclude={"ended_at"}),
            name=self.job_id.partition("/")[2],
            notify=self.notify,
            allows=self.allows,
        )

    def as_ended(self) -> AttemptEnded:
        places = sorted(self.members.values(), key=lambda place: (place.order, place.pod))
        return AttemptEnded(
            attempt=self.attempt(),
            name=self.job_id.partition("/")[2],
            family=self.group,
            notify=self.notify,
            allows=self.allows,
            nodes=list(dict.fromkeys(place.node for place in places)),
            pods={place.pod: place.node for place in places if place.runs_ranks},
            gpus=self.gpus or None,
            scheduler=SchedulerFacts(events=list(self._events())),
        )

    def _events(self) -> Iterator[SchedulerEvent]:
        """Yield what only the operator knows. The agents report cancels and OOM kills."""
        for node in self.lost_nodes[:MAX_EVENTS]:
            was_removed = node in self.removed_nodes
            what = "left the cluster" if was_removed else "stopped being ready"
            yield SchedulerEvent(
                kind="node_lost",
                text=f"node {node} {what} while the job ran on it",
                source=names.SCHEDULER,
                host=node,
                was_removed=was_removed,
            )
        if self.runs and self.members.keys() <= set(self.succeeded):
            text = "all of the job's containers exited with 0"
            yield SchedulerEvent(kind="completed", text=text, source=names.SCHEDULER)

    def as_object(self) -> Json:
        labels = {names.PHASE: self.phase, names.JOB_GROUP: self.group}
        return {
            "apiVersion": names.GROUP,
            "kind": "JobAttempt",
            "metadata": {"name": self.name, "labels": labels},
            "spec": self.model_dump(mode="json"),
        }


def first_recipient(annotated: Iterable[str]) -> str:
    """Return the first usable value among those of the owner's annotation, or an empty text."""
    return next((value for value in annotated if re.fullmatch(r"[\w.+@-]{1,200}", value)), "")


def read_attempt(item: Json) -> JobAttempt:
    return JobAttempt.model_validate(item["spec"])
