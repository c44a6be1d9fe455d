"""Carry out the service's requeues, holds and cancels, a step in each round.

Each step begins by reading the job from the scheduler. So nothing is done twice, and a controller
that was killed half way leaves nothing that its successor cannot finish.
"""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from triage.client import Client, NotFound
from triage.controller.turns import Turns
from triage.model.actions.jobs import JobAction, JobOutcome, JobStanding, JobVerbs
from triage.util.errors import TriageError
from triage.util.text import printable

# A stopped job waits no longer than this for its evidence, or for a service that is away.
LONGEST_STOP_S = 120
_SWITCHED_OFF = "The setting healing.enabled is off where the controller runs."

log = logging.getLogger(__name__)


class _Begun(NamedTuple):
    action: JobAction
    since: float


class JobActions:
    def __init__(
        self, client: Client, verbs: JobVerbs, is_enabled: bool, require_charge: Callable[[], None]
    ) -> None:
        """Without `is_enabled`, nothing is begun, whatever the service asks for.

        `require_charge` raises if another controller has taken over.
        """
        self._require_charge = require_charge
        self._client = client
        self._verbs = verbs
        self._is_enabled = is_enabled
        self._turns = Turns()
        # These are by the action's id.
        self._begun: dict[int, _Begun] = {}
        self._unreported: dict[int, JobOutcome] = {}

    def step(self) -> None:
        try:
            self._report()
            listed = self._client.get("/job-actions", list[JobAction])
        except NotFound:
            return  # The service is of a release that acts on no job.
        except TriageError:
            self._advance_all([begun.action for begun in self._begun.values()])
            raise
        self._begun = {action.id: self._with_time(action) for action in listed if action.has_begun}
        self._advance_all(listed)
        self._report()

    def _with_time(self, action: JobAction) -> _Begun:
        known = self._begun.get(action.id)
        return _Begun(action, known.since if known else time.monotonic())

    def _advance_all(self, actions: list[JobAction]) -> None:
        for action in self._turns.take(actions):
            try:
                outcome = self._advance(action)
            except TriageError as error:
                outcome = JobOutcome(kind=action.kind, result="retry", detail=_line(f"{error}."))
            if outcome is None:
                continue
            self._unreported[action.id] = outcome
            if outcome.result != "retry":
                log.info("%s job %s: %s", action.kind, action.job_id, outcome.result)
                self._begun.pop(action.id, None)

    def _advance(self, action: JobAction) -> JobOutcome | None:
        """Take the action's next step. Return None while it is under way."""
        standing = self._look_at(action)
        match standing.phase:
            case "done":
                return _done(action, standing.detail)
            case "out_of_reach":
                return _left_alone(action, standing.detail)
            case "untouched":
                return self._begin(action)
            case "stopping" | "stopped":
                return self._finish(action, has_stopped=standing.phase == "stopped")
            case "unsettled":
                return None

    def _look_at(self, action: JobAction) -> JobStanding:
        """Reading a job waits out a failover, after which the other controller must act."""
        standing = self._verbs.look_at(action)
        self._require_charge()
        return standing

    def _begin(self, action: JobAction) -> JobOutcome | None:
        if not self._is_enabled:
            return _left_alone(action, _SWITCHED_OFF)
        if not self._client.post(f"/job-actions/{action.id}/begin", None, bool):
            return None
        action = action.model_copy(update={"has_begun": True})
        self._begun[action.id] = _Begun(action, time.monotonic())
        # The service may have been slow to answer, and no scheduler's verb names an attempt.
        if self._look_at(action).phase != "untouched":
            return None
        if action.kind == "cancel":
            return _done(action, self._verbs.cancel(action))
        self._verbs.stop(action)
        return None

    def _finish(self, action: JobAction, has_stopped: bool) -> JobOutcome | None:
        stopped_for_s = time.monotonic() - self._with_time(action).since
        if not (has_stopped and action.may_start_again) and stopped_for_s < LONGEST_STOP_S:
            return None
        last_step = {
            "requeue": self._verbs.start_again,
            "hold": self._verbs.keep_held,
            "cancel": self._verbs.cancel,
        }
        return _done(action, last_step[action.kind](action))

    def _report(self) -> None:
        for action_id, outcome in list(self._unreported.items()):
            self._client.post(f"/job-actions/{action_id}/outcome", outcome, bool)
            del self._unreported[action_id]


def _done(action: JobAction, detail: str) -> JobOutcome:
    return JobOutcome(kind=action.kind, result="done", detail=_line(detail))


def _left_alone(action: JobAction, why: str) -> JobOutcome:
    return JobOutcome(kind=action.kind, result="left_alone", detail=_line(why))


def _line(text: str) -> str:
    return printable(text, 700)
