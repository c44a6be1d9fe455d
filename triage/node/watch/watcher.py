"""The Watcher: it reads a job's pulses on one node, and takes snapshots while ranks are quiet.

It judges nothing, since the rank that the others wait for may be on another node. It must run as
the job's user, in a process with no other threads, since it reads dumps in the sandbox.
"""

import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from triage.model.snapshot import MAX_WATCHED_RANKS, Snapshot
from triage.model.watch_times import WatchTimes
from triage.node.watch import processes
from triage.node.watch.pulse_files import PulseFiles, list_pulses
from triage.node.watch.sampling import take_samples
from triage.node.watch.tracked_rank import TrackedRank
from triage.node.watch.world import Place, World


class Watcher:
    def __init__(
        self, folder: Path, place: Place, times: WatchTimes, is_of_job: Callable[[int], bool]
    ) -> None:
        """`folder` holds the pulses. No process is read unless `is_of_job` accepts its pid."""
        self._folder = folder
        self._place = place
        self._times = times
        self._is_of_job = is_of_job
        self._ranks: dict[PulseFiles, TrackedRank] = {}
        self._strangers: set[PulseFiles] = set()  # Those that name no live process of the job.
        self._worlds: dict[str, World] = {}
        self._sampled_at = 0.0

    @property
    def interval_s(self) -> float:
        """How long to sleep between two steps."""
        return min(self._times.sample_every_s, 1)

    @property
    def ranks(self) -> list[TrackedRank]:
        return sorted(self._ranks.values(), key=lambda rank: rank.pulse.rank)

    def step(self) -> list[Snapshot]:
        """Look at the ranks once, and return a snapshot of each world that has news."""
        self._find_new_ranks()
        for rank in self.ranks:
            rank.refresh(time.monotonic())
        self._forget_ended_ranks()
        self._sample()
        by_world: dict[str, list[TrackedRank]] = defaultdict(list)
        for rank in self.ranks:
            by_world[rank.pulse.world].append(rank)
        for name, ranks in by_world.items():
            if name not in self._worlds:
                self._worlds[name] = World(ranks, self._place, self._times)
        snapshots = [world.look(by_world.get(name, [])) for name, world in self._worlds.items()]
        self._worlds = {name: self._worlds[name] for name in by_world}
        return [snapshot for snapshot in snapshots if snapshot]

    def _find_new_ranks(self) -> None:
        listed = list_pulses(self._folder)
        self._strangers.intersection_update(listed)
        for files in listed:
            is_known = files in self._ranks or files in self._strangers
            if is_known or len(self._ranks) >= MAX_WATCHED_RANKS or not (pulse := files.read()):
                continue
            pid = processes.find(pulse.pid, pulse.started_tick, self._is_of_job)
            if pid is None or processes.state_of(pid, pulse.started_tick) is None:
                self._strangers.add(files)
                files.remove_all()
            else:
                self._ranks[files] = TrackedRank(files, pulse, pid, self._times)

    def _forget_ended_ranks(self) -> None:
        """Forget a rank that is gone once it has a successor, or nobody has missed it for long."""
        now = time.monotonic()
        live = [rank.pulse for rank in self.ranks if rank.process != "gone"]
        live_worlds = {pulse.world for pulse in live}
        for rank in self.ranks:
            if rank.process != "gone":
                continue
            has_successor = any(pulse.rank == rank.pulse.rank for pulse in live)
            is_long_gone = now - rank.pulse.at > self._times.forgotten_after_s
            if has_successor or (is_long_gone and rank.pulse.world not in live_worlds):
                del self._ranks[rank.files]
                rank.files.remove_all()

    def _sample(self) -> None:
        now = time.monotonic()
        in_a_lull = [rank for rank in self.ranks if rank.is_in_a_lull(now)]
        is_due = now - self._sampled_at >= self._times.sample_every_s
        wanted = {rank.pid: rank for rank in in_a_lull if is_due or not rank.samples}
        if not wanted:
            return
        if is_due:
            self._sampled_at = now
        pulse_threads = {pid: rank.pulse.thread_id for pid, rank in wanted.items()}
        for pid, sample in take_samples(pulse_threads, self._is_of_job).items():
            wanted[pid].add_sample(sample)
