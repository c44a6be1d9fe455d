"""Snapshots for the judge's tests: recorded ones, and ones that are made from NCCL's dumps."""

from functools import cache

from tests.simulator import Fault, Layout, SimulatedJob
from tests.support.command import REPOSITORY
from triage.diagnosis.live.judge import judge
from triage.model.facts.dump import Frame
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Effort, Snapshot, WatchedRank
from triage.readers.common_bugs.catalogue import common_bugs

RECORDED = REPOSITORY / "tests/data/live"
PACKAGES = "/opt/venv/lib/python3.12/site-packages"
PYTHON = "/usr/lib/python3.12"
STILL = Effort(span_s=20, cpu_s=0, other_threads_cpu_s=0, io_bytes=0, stack_count=1)
SPINNING = STILL.model_copy(update={"cpu_s": 20})
WRITING = STILL.model_copy(update={"io_bytes": 1e9})
WANDERING = STILL.model_copy(update={"stack_count": 6})
# These are past half of NCCL's timeout, and of Gloo's.
LONG_S, GLOO_LONG_S = 301, 901


def stack(*frames):
    """Make a stack from `path:function:line` frames, innermost first, under the script's own."""
    parts = (frame.split(":") for frame in (*frames, "/srv/job/train.py:<module>:500"))
    return tuple(Frame(function, file, int(line)) for file, function, line in parts)


LOADING = stack("/srv/job/train.py:load:41")
AT_ITEM = stack("/srv/job/train.py:log_loss:77")
IN_BARRIER = stack(
    f"{PACKAGES}/torch/distributed/distributed_c10d.py:barrier:4000", "/srv/job/train.py:sync:60"
)


def line(mark):
    """Return the place in tests/jobs/stuck.py that has this mark."""
    lines = (REPOSITORY / "tests/jobs/stuck.py").read_text().splitlines()
    [number] = [at for at, text in enumerate(lines, 1) if text.endswith(f"  # <{mark}>")]
    return f"stuck.py:{number}"


def named(hang):
    verdict = hang.verdict
    return hang.reason, verdict.cause, verdict.culprit_ranks, verdict.findings[0].call_site


class Running:
    """A running job, which a test changes rank by rank. Each change returns the job."""

    def __init__(self, snapshots):
        first = snapshots[0]
        self.fields = first.model_dump(include={"world", "world_size", "wait_s", "next_in_s"})
        self.now = first.taken_at
        self.nodes = {seen.rank: each.node for each in snapshots for seen in each.ranks}
        self.seen = {seen.rank: seen for each in snapshots for seen in each.ranks}
        self.dumps = {dump.rank: dump for each in snapshots for dump in each.dumps}
        self.stacks = {saved.rank: saved for each in snapshots for saved in each.stacks}

    def change(self, *ranks, main=None, threads=(), children=(), **fields):
        for rank in ranks:
            self.seen[rank] = self.seen[rank].model_copy(update=fields)
            if main:
                saved = {"threads": [main, *threads], "children": list(children)}
                self.stacks[rank] = self.stacks[rank].model_copy(update=saved)
            if self.seen[rank].process != "running" or self.seen[rank].holds_gil:
                self.dumps.pop(rank, None)
        return self

    def move(self, *ranks):
        for rank in ranks:
            self.seen[rank] = WatchedRank(rank=rank, process="running", quiet_s=0.5)
            self.dumps.pop(rank, None)
            self.stacks.pop(rank, None)
        return self

    def hide(self, *ranks):
        for rank in ranks:
            del self.seen[rank]
        return self

    def spread(self):
        """Give each rank a node of its own."""
        self.nodes = {rank: f"n{rank}" for rank in self.nodes}
        return self

    def wait(self, seconds):
        self.now += seconds
        for rank, seen in self.seen.items():
            if seen.effort or seen.process == "gone":
                times = {"quiet_s": seen.quiet_s + seconds, "any_operation_s": None}
                self.seen[rank] = seen.model_copy(update=times)
        for rank, dump in self.dumps.items():
            written_ns = dump.written_ns + int(seconds * 1e9)
            self.dumps[rank] = dump.model_copy(update={"written_ns": written_ns})
        return self

    def snapshots(self):
        by_node = {}
        for rank in self.seen:
            by_node.setdefault(self.nodes[rank], []).append(rank)
        return [
            Snapshot(
                node=node,
                taken_at=self.now,
                ranks=[self.seen[rank] for rank in ranks],
                dumps=[self.dumps[rank] for rank in ranks if rank in self.dumps],
                stacks=[self.stacks[rank] for rank in ranks if rank in self.stacks],
                **self.fields,
            )
            for node, ranks in by_node.items()
        ]

    def judge(self, known_pauses=()):
        return judge(self.snapshots(), common_bugs(), known_pauses)


def recorded(name):
    return Running([Snapshot.model_validate_json((RECORDED / f"{name}.json").read_bytes())])


def on_nccl(dumps, hosts, age_s=30):
    """Ranks with something pending spin at a later line, as on NCCL. The others are still."""
    now_ns = max(max(dump.entries.created_ns, default=0) for dump in dumps) + int(age_s * 1e9)
    snapshots = []
    for dump in dumps:
        is_waiting = dump.entries.first_unfinished is not None
        rank, node = dump.rank, hosts[dump.rank]
        effort, main = (SPINNING, AT_ITEM) if is_waiting else (STILL, LOADING)
        saved = RankStack(
            format_version=1, rank=rank, host=node, why="running", at=now_ns / 1e9, threads=[main]
        )
        snapshot = Snapshot(
            node=node,
            world=f"{len(dumps)}/29500",
            world_size=len(dumps),
            taken_at=now_ns / 1e9,
            wait_s=25,
            next_in_s=20,
            ranks=[WatchedRank(rank=rank, process="running", quiet_s=30, effort=effort)],
            dumps=[dump.model_copy(update={"written_ns": now_ns})],
            stacks=[saved],
        )
        snapshots.append(snapshot)
    return Running(snapshots)


@cache
def _evidence(layout, faults):
    return SimulatedJob(layout, *faults).evidence()


def simulated(*faults, age_s=30, **layout):
    evidence = _evidence(Layout(**layout), faults)
    return on_nccl(evidence.dumps, evidence.hosts, age_s)


def stalled(*ranks, **options):
    return simulated(*(Fault("stall", rank) for rank in ranks), **options)
