"""The agent's work, which is the same on every scheduler.

It sends each fatal fault in the kernel log at once, and a heartbeat now and then. It also watches
the running jobs. On Slurm, `nccl-triage agent` runs it. On Kubernetes, k8s_operator/agent runs it
beside its work on pods.
"""

from collections.abc import Callable

from triage.client import Unauthorized
from triage.node import heartbeat
from triage.node.agent import leftovers
from triage.node.agent.faults import FaultWatch
from triage.node.agent.watching.sender import SnapshotSender
from triage.node.agent.watching.supervisor import Supervisor
from triage.node.local_jobs import LocalJobs, WatchableJobs, load_local_jobs
from triage.settings.schema import Settings
from triage.util.periodic import periodic, start_periodic

KERNEL_LOG_INTERVAL_S = 0.5
_JOBS_INTERVAL_S = 1
_LONGEST_HEARTBEAT_BACKOFF_S = 20


def start(
    settings: Settings, jobs: LocalJobs, on_refusal: Callable[[], None] = lambda: None
) -> None:
    """Start the agent's threads. `on_refusal` is called whenever the node's token is refused."""
    faults = FaultWatch(settings, jobs)
    heartbeat_s = settings.node.heartbeat_s

    def send_heartbeat() -> None:
        heartbeat.send(settings, jobs.node_name(), heartbeat_s)

    def noting_refusals(work: Callable[[], None]) -> None:
        try:
            work()
        except Unauthorized:
            on_refusal()
            raise

    start_periodic(
        "watching the kernel log", lambda: noting_refusals(faults.step), KERNEL_LOG_INTERVAL_S
    )
    start_periodic(
        "sending the heartbeat",
        lambda: noting_refusals(send_heartbeat),
        heartbeat_s,
        longest_backoff_s=min(heartbeat_s, _LONGEST_HEARTBEAT_BACKOFF_S),
    )
    if isinstance(jobs, WatchableJobs) and (settings.watch_jobs or settings.stacks_at_timeout):
        sender = SnapshotSender(settings)
        supervisor = Supervisor(settings, jobs, sender)
        start_periodic("watching jobs", supervisor.step, _JOBS_INTERVAL_S)
        start_periodic("sending snapshots", lambda: noting_refusals(sender.step), 0)


def run(settings: Settings) -> None:
    """Run the agent beside a scheduler's hooks, for as long as the process lives."""
    start(settings, load_local_jobs(settings))
    undone = leftovers.Leftovers(settings)
    periodic("flushing", undone.step, leftovers.INTERVAL_S, longest_backoff_s=60)
