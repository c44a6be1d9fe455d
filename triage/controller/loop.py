"""The controller's loop, which connects the service to one cluster's Scheduler.

Each round tells the service the nodes' states, carries out its pending actions, and announces the
jobs that have ended. `nccl-triage controller` runs it for Slurm, and the operator for Kubernetes.
If the Scheduler can, the round also acts on jobs (job_actions.py) and runs burn-ins (burn_ins.py).

A cluster may have several controllers. One that is not in charge only announces jobs.
"""

import logging
import time
from importlib.metadata import entry_points
from typing import Protocol, runtime_checkable

from triage.client import Client, Refused
from triage.controller.burn_ins import BurnIns
from triage.controller.job_actions import JobActions
from triage.model.actions.burn_in import HasBurnIn
from triage.model.actions.jobs import HasJobVerbs
from triage.model.scheduler import Action, NodeState, Outcome, Scheduler
from triage.settings.schema import Settings
from triage.util.errors import TriageError
from triage.util.periodic import periodic

# The pause between rounds. It does not grow after a failure: one part of a round may keep failing
# while a faulty node waits for its drain.
INTERVAL_S = 0.5
# The most that a round spends on announcing, so that a backlog of jobs never delays a drain.
ANNOUNCING_S = 1
NODE_POLL_RETRY_S = 5
JOB_POLL_S = 2
BURN_IN_POLL_S = 5
STANDS_IN_AFTER_S = 120  # Beyond two missed listings of the nodes.

log = logging.getLogger(__name__)


@runtime_checkable
class HasBackups(Protocol):
    """What a Scheduler adds if a controller runs beside each of the scheduler's own replicas."""

    def is_in_charge(self) -> bool:
        """Return whether this controller is the one to act. At most one is, at any time."""


class _LostCharge(Exception):
    """Another controller has taken over during this round."""


def load_scheduler(settings: Settings) -> Scheduler:
    """Make the Scheduler that the settings name. Each is registered as an entry point."""
    known = {point.name: point for point in entry_points(group="nccl_triage.schedulers")}
    if settings.controller.scheduler not in known:
        raise TriageError(f"wrong setting controller.scheduler: expected one of {', '.join(known)}")
    scheduler: Scheduler = known[settings.controller.scheduler].load()(settings)
    return scheduler


class Controller:
    def __init__(
        self, client: Client, scheduler: Scheduler, node_poll_s: float, acts_on_jobs: bool = False
    ) -> None:
        self.client = client
        self.scheduler = scheduler
        self.node_poll_s = node_poll_s
        self._nodes_due_at = 0.0
        self._listed_at = 0.0
        self._stands_in = False
        self._unreported: Outcome | None = None
        self._due_at: dict[str, float] = {}  # For the parts that are not in every round.
        self._job_actions = None
        if isinstance(scheduler, HasJobVerbs):
            self._job_actions = JobActions(
                client, scheduler.job_verbs, acts_on_jobs, self._require_charge
            )
        self._burn_ins = None
        if isinstance(scheduler, HasBurnIn):
            self._burn_ins = BurnIns(client, scheduler.burn_in_runner, self._nodes)

    def run(self) -> None:
        """Repeat `step` for as long as the process lives."""
        periodic("the controller's round", self.step, INTERVAL_S, longest_backoff_s=INTERVAL_S)

    def step(self) -> None:
        """Do one round. If a part fails, the others still run, and then a TriageError is raised.

        The parts share one thread on purpose. A list of nodes from before a drain, sent after the
        drain's outcome, would look like an admin's resume.
        """
        problems = []
        parts = [self._report_outcome, self._announce_ended]
        try:
            if self._is_in_charge():
                parts = [self._send_node_states, self._carry_out_actions, self._announce_ended]
                parts += [self._act_on_jobs, self._run_burn_ins]
            elif self._burn_ins:
                self._burn_ins.stop_all()  # The controller in charge starts them again.
        except TriageError as error:
            problems.append(str(error))
        for part in parts:
            try:
                part()
            except _LostCharge:
                self._nodes_due_at = 0.0
            except (TriageError, OSError) as error:
                problems.append(str(error))
        if problems:
            raise TriageError("; ".join(dict.fromkeys(problems)))

    def _is_in_charge(self) -> bool:
        if not isinstance(self.scheduler, HasBackups) or self.scheduler.is_in_charge():
            self._stands_in = False
            return True
        # The replica in control may have no controller. So stand in until another one is heard.
        since_our_listing_s = time.monotonic() - self._listed_at
        silence_s = self.client.get("/silence", float)
        ours_was_last = self._stands_in and silence_s >= since_our_listing_s
        self._stands_in = ours_was_last or silence_s > 2 * self.node_poll_s + STANDS_IN_AFTER_S
        return self._stands_in

    def _nodes(self) -> list[NodeState]:
        """List the nodes. That waits out a failover, after which the other controller must act."""
        nodes = self.scheduler.nodes()
        self._require_charge()
        return nodes

    def _require_charge(self) -> None:
        if not self._is_in_charge():
            raise _LostCharge

    def _send_node_states(self) -> None:
        if time.monotonic() < self._nodes_due_at:
            return
        # The first time stands only if the call fails, so that it is tried again soon.
        self._nodes_due_at = time.monotonic() + min(self.node_poll_s, NODE_POLL_RETRY_S)
        self.client.post("/nodes", self._nodes(), bool)
        self._listed_at = time.monotonic()
        self._nodes_due_at = self._listed_at + self.node_poll_s

    def _carry_out_actions(self) -> None:
        self._report_outcome()
        for action in self.client.get("/actions", list[Action]):
            try:
                outcome = self._carry_out(action)
                log.info("%s %s: %s", action.kind, action.host, outcome.result)
            except TriageError as error:
                outcome = Outcome(action=action, result="failed", detail=str(error)[:500])
            self._unreported = outcome
            self._report_outcome()

    def _report_outcome(self) -> None:
        """Send the last action's outcome, if the service does not have it yet.

        No other action is taken until this succeeds. The service would list the action again, and a
        drain that is done twice could undo an admin's resume.
        """
        if self._unreported:
            self.client.post("/outcomes", self._unreported, bool)
            self._unreported = None

    def _carry_out(self, action: Action) -> Outcome:
        """Read the node's state again, and drain or release it unless someone else holds it."""
        node = next((node for node in self._nodes() if node.name == action.host), None)
        if node is None:
            return Outcome(action=action, result="unknown_host")
        if not node.in_service and not node.drained_by_us:
            return Outcome(action=action, result="held_by_other", detail=node.reason)
        if action.kind == "drain" and node.in_service:
            self.scheduler.drain(node.name, action.reason)
        elif action.kind == "release" and not node.in_service:
            if self._burn_ins:
                self._burn_ins.stop_on(node.name)
            self.scheduler.release(node.name)
        return Outcome(action=action, result="done")

    def _act_on_jobs(self) -> None:
        if self._job_actions and self._is_due("jobs", JOB_POLL_S):
            self._job_actions.step()

    def _run_burn_ins(self) -> None:
        if self._burn_ins and self._is_due("burn-ins", BURN_IN_POLL_S):
            self._burn_ins.step()

    def _is_due(self, part: str, interval_s: float) -> bool:
        now = time.monotonic()
        if now < self._due_at.get(part, 0):
            return False
        self._due_at[part] = now + min(interval_s, self.node_poll_s)
        return True

    def _announce_ended(self) -> None:
        """Tell the service which attempts have ended, so that it knows which nodes to wait for."""
        stop_at = time.monotonic() + ANNOUNCING_S
        for ended in self.scheduler.ended_attempts():
            if time.monotonic() > stop_at:
                return
            try:
                self.client.post("/attempts", ended, bool)
            except Refused as error:
                log.error("job %s was not announced: %s", ended.attempt.job_id, error)
