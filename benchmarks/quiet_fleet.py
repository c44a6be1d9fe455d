"""The service, when all nodes of a very large running job go quiet at once."""

import asyncio
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import zstandard

from benchmarks import fleet
from benchmarks.measure import Row, duration, floor, memory_row
from benchmarks.serving import incidents, node_request, peak_megabytes, running_service, send_all
from tests.support.waiting import eventually
from triage.client import Client
from triage.model.admin_api import Stall, StallReport
from triage.model.facts.dump import Frame, RankDump
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Effort, RunningAttempt, Snapshot, SnapshotReport, WatchedRank
from triage.model.watch_times import DEFAULT_WAIT_S
from triage.readers.dumps.reader import digest
from triage.service.credentials import Credentials
from triage.util.ranges import fold_ranks, fold_strides

WORLD = 16384
TARGET_S = 15
_STUCK_IN = Frame("load_batch", "/work/train.py", 77)
_STILL = Effort(span_s=20, cpu_s=0, other_threads_cpu_s=0, io_bytes=0, stack_count=1)
_SPINNING = _STILL.model_copy(update={"cpu_s": 20})  # As a rank that waits on NCCL does.
_IDLE_THREAD = tuple(Frame("wait", "/usr/lib/python3.11/threading.py", 300 + n) for n in range(4))


def quiet_fleet(root: Path, world: int = WORLD) -> Iterator[Row]:
    floor_s = (
        floor(fleet.write(root / "sample", world, range(0, world, 32)), collect_garbage=True) * 32
    )
    with running_service(root) as (settings, pid):
        credentials = Credentials(settings.service)
        admin = Client(settings, "admin")
        requests = [
            node_request(credentials, report.snapshot.node, "/v1/snapshots", _compressed(report))
            for report in _reports(world)
        ]
        first_sent_at = time.perf_counter()
        asyncio.run(send_all(settings.service.port, requests))
        last_stored_at = time.perf_counter()
        [stall] = eventually(lambda: admin.get("/stalls", list[Stall]), 300)
        seconds = time.perf_counter() - last_stored_at
        megabytes = peak_megabytes(pid)
        time.sleep(5)  # A second verdict would come by then.
        assert admin.get("/stalls", list[Stall]) == [stall] and incidents(settings) == []
        verdict = admin.get(f"/stalls/{stall.id}", StallReport).verdict
    assert (stall.id, stall.culprit_ranks, stall.call_site) == (1, [fleet.CULPRIT], "train.py:77")
    assert (verdict.cause, verdict.gaps, verdict.details.world_size) == ("rank_stalled", [], world)
    work = f"the service, {len(requests):,} nodes go quiet at once, from the last to the verdict"
    whole_s = seconds + last_stored_at - first_sent_at
    compared = (
        f"{duration(whole_s)} from the first, "
        f"which is {whole_s / floor_s:.3g} times unpickling ({duration(floor_s)})"
    )
    yield Row(work, duration(seconds), compared, f"within {TARGET_S} s", seconds <= TARGET_S)
    yield memory_row(work, megabytes, 1000)


def _reports(world: int) -> Iterator[SnapshotReport]:
    now = time.time()
    attempt = RunningAttempt(job_id="1", restart=0, user="u", started_at=now - 3600)
    for index in range(world // fleet.TP):
        node = fleet.host_of(index * fleet.TP)
        dumps = _dumps_of_node(index, world)
        snapshot = Snapshot(
            node=node,
            world=f"{world}/29500",
            world_size=world,
            taken_at=now,
            wait_s=DEFAULT_WAIT_S,
            next_in_s=80,
            ranks=[_watched(dump.rank) for dump in dumps],
            dumps=dumps,
            stacks=[_stack(dump, node, now) for dump in dumps],
        )
        yield SnapshotReport(attempt=attempt, snapshot=snapshot)


def _compressed(report: SnapshotReport) -> bytes:
    return zstandard.compress(report.model_dump_json(exclude_none=True).encode())


@cache
def _digest(part: int, world: int) -> RankDump:
    return digest(fleet.dump(part, world), "")


@cache
def _folded(members: range) -> str:
    return fold_strides(fold_ranks(members))


def _dumps_of_node(index: int, world: int) -> list[RankDump]:
    """The digests of one node's dumps, in the large job whose rank fleet.CULPRIT has stalled."""
    dumps = []
    for rank in range(index * fleet.TP, (index + 1) * fleet.TP):
        own, like = fleet.groups_of(rank, world), _digest(fleet.part_of(rank), world)
        groups = [
            g._replace(name=own[g.desc][0], members=_folded(own[g.desc][1])) for g in like.groups
        ]
        dumps.append(
            like.model_copy(update={"rank": rank, "source": f"rank_{rank}", "groups": groups})
        )
    return dumps


def _watched(rank: int) -> WatchedRank:
    effort = _STILL if rank == fleet.CULPRIT else _SPINNING
    return WatchedRank(rank=rank, process="running", quiet_s=DEFAULT_WAIT_S + 1, effort=effort)


def _stack(dump: RankDump, node: str, now: float) -> RankStack:
    """A rank is where it made its last call, 40 frames deep. The culprit has gone on from there."""
    main = dump.stacks[dump.calls[dump.entries.calls[-1]].stack]
    if dump.rank == fleet.CULPRIT:
        main = (_STUCK_IN, main[-1])
    threads = [main, _IDLE_THREAD, _IDLE_THREAD]
    return RankStack(
        format_version=1, rank=dump.rank, host=node, why="running", at=now, threads=threads
    )
