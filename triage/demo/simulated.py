"""A scheduler and a Slack that exist only in memory. The demo and the service's tests use them."""

from collections.abc import Iterator
from dataclasses import dataclass

from triage.demo.simulated_actions import SimulatedBurnIns, SimulatedQueue
from triage.model.node_report import AttemptEnded
from triage.model.scheduler import NodeState
from triage.reports.slack.message import Message
from triage.service.notify.outbox import Posted, Recipient

GPUS_PER_HOST = 8


class SimulatedScheduler:
    # It has these two only after `add_actions`, since a scheduler need not have them.
    job_verbs: SimulatedQueue
    burn_in_runner: SimulatedBurnIns

    def __init__(self, hosts: list[str]) -> None:
        self.hosts = hosts
        self.reasons: dict[str, str] = {}  # By host, for the hosts that are out of service.
        self.partitions: dict[str, list[str]] = {}
        self.ended: list[AttemptEnded] = []

    def add_actions(self) -> None:
        """Let it act on jobs and run burn-ins, for the controllers that are made from now on."""
        self.job_verbs = SimulatedQueue()
        self.burn_in_runner = SimulatedBurnIns()

    def nodes(self) -> list[NodeState]:
        return [
            NodeState(
                name=host,
                in_service=host not in self.reasons,
                reason=self.reasons.get(host, ""),
                partitions=self.partitions.get(host, []),
                gpus=GPUS_PER_HOST,
            )
            for host in self.hosts
        ]

    def drain(self, host: str, reason: str) -> None:
        self.reasons[host] = reason

    def release(self, host: str) -> None:
        del self.reasons[host]

    def ended_attempts(self) -> Iterator[AttemptEnded]:
        while self.ended:
            yield self.ended[0]
            del self.ended[0]


@dataclass
class Delivered:
    to: str
    text: str


class SimulatedSlack:
    has_threads = True

    def __init__(self) -> None:
        self.messages: list[Delivered] = []

    def post(self, to: Recipient, message: Message, thread: Posted | None) -> Posted:
        self.messages.append(Delivered(f"@{to.user}" if to.user else "#admins", message.text))
        return Posted("simulated", str(len(self.messages) - 1))

    def edit(self, posted: Posted, message: Message) -> None:
        self.messages[int(posted.ts)].text = message.text
