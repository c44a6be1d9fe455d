"""Run the burn-ins that the service wants, each on a host that we hold and that has no job."""

import logging
from collections.abc import Callable

from triage.client import Client, NotFound
from triage.controller.turns import Turns
from triage.model.actions.burn_in import BurnInOrder, BurnInReport, BurnInRunner
from triage.model.scheduler import NodeState
from triage.util.errors import TriageError

log = logging.getLogger(__name__)


class BurnIns:
    def __init__(
        self, client: Client, runner: BurnInRunner, nodes: Callable[[], list[NodeState]]
    ) -> None:
        self._client = client
        self._runner = runner
        self._nodes = nodes
        self._orders: list[BurnInOrder] = []
        self._turns = Turns()
        self._rebooted: set[int] = set()  # The orders whose begin the service has yet to hear of.

    def step(self) -> None:
        """End the burn-ins that are no longer wanted, and take the others a step further.

        A burn-in whose host has returned to service is ended even while the service is away.
        """
        try:
            self._orders = self._client.get("/burn-ins", list[BurnInOrder])
        except NotFound:
            return  # The service is of a release that has none.
        finally:
            ours = self._on_hosts_that_we_hold()
            self._runner.stop_all_but(ours)
        problems = []
        for order in self._turns.take(ours):
            try:
                self._advance(order)
            except TriageError as error:
                problems.append(f"the burn-in of {order.host}: {error}")
        if problems:
            raise TriageError("; ".join(problems))

    def stop_on(self, host: str) -> None:
        """End the host's burn-in, if it has one. A job must never share its GPUs with a test."""
        if any(order.host == host for order in self._orders):
            others = [order for order in self._orders if order.host != host]
            self._runner.stop_all_but(others)
            self._orders = others

    def stop_all(self) -> None:
        for order in self._orders:
            self.stop_on(order.host)

    def _on_hosts_that_we_hold(self) -> list[BurnInOrder]:
        held = {node.name for node in self._nodes() if node.drained_by_us} if self._orders else ()
        return [order for order in self._orders if order.host in held]

    def _advance(self, order: BurnInOrder) -> None:
        if self._runner.is_busy(order.host):
            return
        report = self._runner.run(order) if order.has_begun else self._begin(order)
        if report:
            log.info("burn-in of %s: %s", order.host, report.outcome)
            self._client.post(f"/burn-ins/{order.id}/report", report, bool)

    def _begin(self, order: BurnInOrder) -> BurnInReport | None:
        """Ask for the reboot, if there is to be one. A later round starts the tests."""
        if order.reboot_first and order.id not in self._rebooted:
            if refusal := self._runner.reboot(order.host):
                return refusal
            self._rebooted.add(order.id)
        self._client.post(f"/burn-ins/{order.id}/begin", None, bool)
        self._rebooted.discard(order.id)
        return None
