"""Simulated snapshots of a running job, in which one rank stays at a line while the others wait."""

import json
from collections.abc import Iterator
from pathlib import Path

from triage.model.facts.dump import Frame
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Effort, RunningAttempt, Snapshot, SnapshotReport, WatchedRank
from triage.model.watch_times import WatchTimes
from triage.readers.folder.reader import read_paths

_WAITING = (
    Frame("all_reduce", "/srv/job/site-packages/torch/distributed/distributed_c10d.py", 3252),
    Frame("sync_gradients", "/srv/job/train.py", 93),
)
_STUCK = (
    Frame("load_batch", "/srv/job/train.py", 45),
    Frame("train_step", "/srv/job/train.py", 96),
)


class LiveJob:
    def __init__(
        self, attempt: RunningAttempt, sample: Path, culprit: int, times: WatchTimes
    ) -> None:
        """The dumps are those of the sample, which has one rank on each host."""
        self._attempt = attempt
        self._dumps = read_paths([sample]).dumps
        self._hosts = json.loads((sample / "hosts.json").read_text())
        self._culprit = culprit
        self._times = times

    def snapshots(self, now: float) -> Iterator[SnapshotReport]:
        """The job has hung since it started."""
        span_s = self._times.window_s
        at_rest = Effort(span_s=span_s, cpu_s=0, other_threads_cpu_s=0, io_bytes=0, stack_count=1)
        for dump in self._dumps:
            rank, host = dump.rank, self._hosts[str(dump.rank)]
            frames = _STUCK if rank == self._culprit else _WAITING
            stack = RankStack(
                format_version=1, rank=rank, host=host, why="running", at=now, threads=[frames]
            )
            quiet_s = now - self._attempt.started_at
            snapshot = Snapshot(
                node=host,
                world="simulated",
                world_size=len(self._dumps),
                taken_at=now,
                wait_s=self._times.wait_s,
                next_in_s=self._times.window_s,
                ranks=[WatchedRank(rank=rank, process="running", quiet_s=quiet_s, effort=at_rest)],
                dumps=[dump],
                stacks=[stack],
            )
            yield SnapshotReport(attempt=self._attempt, snapshot=snapshot)
