"""Simulated running jobs that are also in the simulated scheduler's queue."""

from functools import cache

import pytest

from tests.service.live.conftest import NODES, STILL, RunningJob
from tests.simulator import Fault, Layout, SimulatedJob
from triage.demo.simulated_actions import QueuedJob
from triage.model.admin_api import JobActionView
from triage.model.facts.dump import Frame
from triage.service.healing.progress import CATCHING_UP_S

CONFIRM_S = 75
_WAITING = Frame("all_reduce", "/venv/site-packages/torch/distributed/distributed_c10d.py", 2000)


@cache
def mismatched_dumps():
    evidence = SimulatedJob(Layout(dp=4), Fault("branch", 1)).evidence()
    return {dump.rank: dump for dump in evidence.dumps}


class QueuedRunningJob(RunningJob):
    def __init__(self, site, job_id="7", allows="requeue", **fields):
        super().__init__(site, job_id, allows=allows, **fields)
        self.queued = site.queue.setdefault(job_id, QueuedJob(allows))
        self.queued.state, self.queued.restart = "running", self.attempt.restart

    def hang_for_long(self, **where):
        self.hang(**where)
        self.go_on_hanging(**where)

    def go_on_hanging(self, seconds=CONFIRM_S, **where):
        self.wait(seconds)
        self.hang(**where)

    def mismatch(self):
        """Have every rank wait, in calls that differ."""
        reports = [self.quiet(node, culprit=0, effort=STILL) for node in NODES]
        for rank, report in enumerate(reports):
            report.snapshot.dumps = [mismatched_dumps()[rank]]
            report.snapshot.stacks[0].threads = [(_WAITING, Frame("step", "/work/train.py", 30))]
        self.send(*reports)
        self.settle()

    def next_attempt(self):
        """End this attempt, which must have been stopped, and start the next."""
        self.end()
        assert self.queued.state == "pending"
        attempt = self.attempt
        return QueuedRunningJob(
            self.site, attempt.job_id, attempt.allows, restart=attempt.restart + 1
        )


@pytest.fixture
def start(site):
    site.slack.burst = 1000
    site.add_actions()
    site.configure("healing", enabled=True)
    site.context.started_at -= CATCHING_UP_S
    return lambda *arguments, **fields: QueuedRunningJob(site, *arguments, **fields)


def done(site):
    """Each action on a job, oldest first."""
    listed = site.admin.get("/job-log", list[JobActionView])
    return [(action.job_id, action.kind, action.state) for action in reversed(listed)]


def last_message(site, channel="D-U1"):
    return site.slack.to(channel)[-1]["text"]
