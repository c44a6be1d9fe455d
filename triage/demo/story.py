"""What happens in the demo, from a job's hang to its node's burn-in.

Job 1001 hangs, is seen to, and is requeued. Job 1002 has died of a mismatch, and is not. Job 1003
has died of a GPU: its host is drained, and it is requeued. That host then fails a burn-in, is
repaired, passes, and waits for an admin to release it.
"""

import time
from collections.abc import Callable
from pathlib import Path

from triage.client import Client
from triage.controller.loop import Controller
from triage.demo.cluster import USER, SimulatedCluster
from triage.demo.live_job import LiveJob
from triage.demo.simulated_actions import QueuedJob
from triage.model.actions.burn_in import BurnInOutcome, BurnInReport, BurnInTest
from triage.model.admin_api import IncidentSummary, JobActionView, Quarantine, Stall
from triage.model.node_report import AttemptEnded
from triage.model.snapshot import RunningAttempt
from triage.model.watch_times import WatchTimes
from triage.service.clock import Clock
from triage.service.context import Context
from triage.service.notify import outbox
from triage.util.errors import TriageError

SAMPLES = Path(__file__).with_name("samples")
JOBS = {"1001": "stuck-loader", "1002": "extra-gather", "1003": "gpu-off-the-bus"}
_HANGS, _CULPRIT, _FAULTY_HOST = "1001", 2, "n4"
_ALLOWS = "requeue"
_TIME_LIMIT_S = 60


class HurriedClock(Clock):
    """It lets the demo skip the time that it takes to confirm a hang."""

    skipped_s = 0.0

    def now(self) -> float:
        return super().now() + self.skipped_s


class Story:
    def __init__(self, cluster: SimulatedCluster, clock: HurriedClock) -> None:
        """The readers fork, so this must come before any thread starts."""
        self._cluster = cluster
        self._clock = clock
        cluster.scheduler.add_actions()
        self._queue = cluster.scheduler.job_verbs
        self.admin = Client(cluster.settings, "admin")
        client = Client(cluster.settings, "controller")
        self.controller = Controller(client, cluster.scheduler, node_poll_s=0, acts_on_jobs=True)
        started_at = clock.now()
        for job_id, name in JOBS.items():
            cluster.run_job(job_id, name, SAMPLES / name, allows=_ALLOWS)
            self._queue.jobs[job_id] = QueuedJob(_ALLOWS, state="failed")
        self._queue.jobs[_HANGS].state = "running"
        self._endings, cluster.scheduler.ended = cluster.scheduler.ended, []
        attempt = RunningAttempt(
            job_id=_HANGS,
            restart=0,
            user=USER,
            started_at=started_at,
            name=JOBS[_HANGS],
            allows=_ALLOWS,
        )
        self._live = LiveJob(attempt, SAMPLES / JOBS[_HANGS], _CULPRIT, WatchTimes())

    def play(self, context: Context) -> None:
        self._hang()
        self._end_the_jobs()
        self._burn_in("failed", "memory on GPU 3 has the status Fail")
        self._burn_in("passed", "9 of its tests passed")
        self._until(lambda: _all_is_sent(context))

    def _hang(self) -> None:
        times = WatchTimes()
        self._send_snapshots_after(times.wait_s + times.lull_s)
        self._until(lambda: self.admin.get("/stalls", list[Stall]))
        self._send_snapshots_after(times.confirm_s)
        self._until(lambda: self._queue.jobs[_HANGS].state == "held")

    def _send_snapshots_after(self, seconds: float) -> None:
        self._clock.skipped_s += seconds
        for report in self._live.snapshots(self._clock.now()):
            Client(self._cluster.nodes[report.snapshot.node], "node").send_snapshot(report)

    def _end_the_jobs(self) -> None:
        self._cluster.scheduler.ended += map(self._after_its_hang, self._endings)
        self._cluster.upload()
        self._until(lambda: len(self.admin.get("/incidents", list[IncidentSummary])) == len(JOBS))
        self._until(lambda: all(action.state == "done" for action in self.actions()))

    def _after_its_hang(self, ended: AttemptEnded) -> AttemptEnded:
        """Return the job's announcement, with its end moved to the demo's clock.

        A sample is replayed in no time, so the job would otherwise seem to have hung for 0 s.
        """
        attempt = ended.attempt.model_copy(update={"ended_at": self._clock.now()})
        return ended.model_copy(update={"attempt": attempt})

    def actions(self) -> list[JobActionView]:
        return self.admin.get("/job-log", list[JobActionView])[::-1]

    def _burn_in(self, outcome: BurnInOutcome, summary: str) -> None:
        test = BurnInTest(name="dcgmi diag (simulated)", outcome=outcome, summary=summary)
        report = BurnInReport(outcome=outcome, summary=f"{test.name}: {summary}", tests=[test])
        self._cluster.scheduler.burn_in_runner.reports[_FAULTY_HOST] = report
        self.admin.post("/orders", {"verb": "test", "hosts": [_FAULTY_HOST]}, list[Quarantine])

        def is_over() -> bool:
            [entry] = self.admin.get("/quarantines", list[Quarantine])
            return entry.burn_in is not None and entry.burn_in.is_over

        self._until(is_over)

    def _until(self, has_happened: Callable[[], object]) -> None:
        deadline = time.monotonic() + _TIME_LIMIT_S
        self.controller.step()
        while not has_happened():
            if time.monotonic() > deadline:
                raise TriageError(f"the demo did not go on within {_TIME_LIMIT_S} s")
            time.sleep(0.05)
            self.controller.step()


def _all_is_sent(context: Context) -> bool:
    with context.database.transaction() as session:
        return not outbox.count_waiting(session)
