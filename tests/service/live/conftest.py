"""Simulated running jobs, whose nodes send snapshots to the `site`."""

from functools import cache

import pytest
import zstandard

from tests.simulator import Fault, Layout, SimulatedJob
from triage.client import Client
from triage.model.admin_api import Stall, StallReport
from triage.model.facts.dump import Frame
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.model.facts.stack import RankStack
from triage.model.node_report import Attempt, AttemptEnded, HostFacts, JobFacts, NodeReport
from triage.model.snapshot import Effort, RunningAttempt, Snapshot, SnapshotReport, WatchedRank
from triage.service.live.pacing import SETTLES_S

NODES = ("n1", "n2", "n3", "n4")  # Each runs one rank.
STILL = Effort(span_s=20, cpu_s=0, other_threads_cpu_s=0, io_bytes=0, stack_count=1)
WORKING = STILL.model_copy(update={"cpu_s": 15})
_WAITING = Frame("all_reduce", "/venv/site-packages/torch/distributed/distributed_c10d.py", 2000)


@cache
def dumps_when_stalled(culprit):
    evidence = SimulatedJob(Layout(dp=4), Fault("stall", culprit)).evidence()
    return {dump.rank: dump for dump in evidence.dumps}


class RunningJob:
    """A job of four ranks, whose times are those of the service's clock."""

    def __init__(self, site, job_id="7", world="4/29500", **fields):
        self.site, self.world = site, world
        defaults = {"restart": 0, "user": "researcher", "started_at": site.clock.now()}
        self.attempt = RunningAttempt(job_id=job_id, **defaults | fields)
        self.moved_at = site.clock.now()
        self.wait(30)

    def wait(self, seconds):
        self.site.clock.ahead_s += seconds

    def report(self, node, ranks, **facts):
        snapshot = Snapshot(
            node=node,
            world=self.world,
            world_size=len(NODES),
            taken_at=self.site.clock.now(),
            wait_s=25,
            next_in_s=20,
            ranks=ranks,
            **facts,
        )
        return SnapshotReport(attempt=self.attempt, snapshot=snapshot)

    def quiet(self, node, culprit=2, line=41, effort=STILL):
        """Return the node's snapshot while all ranks wait for one, which is at that line."""
        rank, now = NODES.index(node), self.site.clock.now()
        frames = (_WAITING, Frame("step", "/work/train.py", 30))
        if rank == culprit:
            frames = (Frame("load", "/work/train.py", line),)
        seen = WatchedRank(
            rank=rank,
            process="running",
            quiet_s=now - self.moved_at,
            effort=effort if rank == culprit else STILL,
        )
        stack = RankStack(
            format_version=1, rank=rank, host=node, why="running", at=now, threads=[frames]
        )
        return self.report(node, [seen], dumps=[dumps_when_stalled(culprit)[rank]], stacks=[stack])

    def moving(self, node):
        return self.report(
            node, [WatchedRank(rank=NODES.index(node), process="running", quiet_s=0)]
        )

    def send(self, *reports):
        for report in reports:
            Client(self.site.cluster.nodes[report.snapshot.node], "node").send_snapshot(report)

    def settle(self):
        self.wait(SETTLES_S)
        self.site.settle()

    def hang(self, nodes=NODES, **where):
        self.send(*(self.quiet(node, **where) for node in nodes))
        self.settle()

    def resume(self, nodes=NODES):
        """Move again, and then stay quiet for long enough that the next hang is seen."""
        self.wait(5)
        self.moved_at = self.site.clock.now()
        self.send(*map(self.moving, nodes))
        self.settle()
        self.wait(25)

    def lose_ranks(self):
        self.send(*(self.report(node, []) for node in NODES))
        self.settle()

    def end(self, how="cancelled", announce=True, facts=None, **fields):
        """Have each node report the job's end. Without `facts`, none has a dump or a log line."""
        times = {"ended_at": self.site.clock.now()}
        attempt = Attempt(**self.attempt.model_dump() | times | fields)
        said = SchedulerFacts(events=[SchedulerEvent(kind=how, text=how, source="Slurm")])
        for node in NODES:
            job = facts(node) if facts else JobFacts()
            report = NodeReport(
                node=node, attempt=attempt, job=job, host=HostFacts(), scheduler=said
            )
            body = zstandard.compress(report.model_dump_json().encode())
            Client(self.site.cluster.nodes[node], "node").send("POST", "/reports", body)
        if announce:
            ended = AttemptEnded(
                attempt=attempt, nodes=NODES, **self.attempt.model_dump(include={"name", "allows"})
            )
            self.site.scheduler.ended.append(ended)
        self.settle()


@pytest.fixture
def start(site):
    site.slack.burst = 1000
    return lambda *arguments, **fields: RunningJob(site, *arguments, **fields)


def titles(site, channel="D-U1"):
    return [message["text"].splitlines()[0] for message in site.slack.to(channel)]


def hanging(site):
    return site.admin.get("/stalls", list[Stall])


def stall(site, stall_id=1):
    return site.admin.get(f"/stalls/{stall_id}", StallReport)
