"""What peers tell each other about one world, through files in the out folder.

    WORLD.RANK.snapshot   The latest snapshot of the peer whose lowest rank that is.
    WORLD.alarm           The alarm that stands. The peer that made this file speaks for all.
    WORLD.end             The hang is confirmed, and every peer is to end its part of the job.

A world whose ranks are all on this node needs no snapshot files. Nodes' clocks may differ, so a
snapshot's age counts from when we saw it change.
"""

import contextlib
import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from triage.diagnosis.live.judge import Hang
from triage.model.snapshot import Snapshot
from triage.run.plan import Plan
from triage.util.atomic_write import atomic_write

_SLACK_S = 10  # For a busy node, and a file server's caches.

RanksByWorld = Mapping[str, set[int]]


class _Alarm(BaseModel):
    run_id: str  # This and `task` say who has raised it.
    task: int
    shared_world: str | None  # None if all of the world's ranks are that task's.
    hang: Hang

    def is_about(self, node: str, our_ranks: RanksByWorld) -> bool:
        """Return whether we have ranks of its world. Another job may use the same out folder."""
        ranks = our_ranks.get(self.shared_world or "", set())
        hosts = self.hang.verdict.details.hosts_by_rank()
        # Two jobs of one size, at the default port, have worlds of one name.
        return bool(ranks) and all(hosts.get(rank, node) == node for rank in ranks)


class _Seen(NamedTuple):
    version: tuple[int, int]  # The file's inode and time.
    at: float
    snapshot: Snapshot


class Exchange:
    def __init__(self, plan: Plan, world: str) -> None:
        self._plan = plan
        self._folder = plan.live_folder
        self._world = world
        self._prefix = hashlib.sha256(self._world.encode()).hexdigest()[:16]
        self._own: _Seen | None = None
        self._own_lowest_rank: int | None = None
        self._is_shared = False
        self._others: dict[int, _Seen] = {}

    def publish(self, snapshot: Snapshot) -> None:
        self._own = _Seen((0, 0), time.monotonic(), snapshot)
        if self._own_lowest_rank is None and snapshot.ranks:
            self._own_lowest_rank = snapshot.ranks[0].rank
            self._is_shared = len(snapshot.ranks) < snapshot.world_size
        if self._is_shared:
            _write(self._snapshot_file(self._own_lowest_rank), snapshot)

    def is_ours_to_judge(self) -> bool:
        """Return whether we have the lowest rank among the peers with a fresh snapshot."""
        if self._own_lowest_rank is None or not _is_fresh(self._own):
            return False
        lower = (rank for rank in self._other_peers() if rank < self._own_lowest_rank)
        return not any(_is_fresh(self._read(rank)) for rank in lower)

    def fresh_snapshots(self) -> list[Snapshot]:
        latest = [self._own, *map(self._read, self._other_peers())]
        return [seen.snapshot for seen in latest if seen and _is_fresh(seen)]

    def raise_alarm(self, hang: Hang) -> bool:
        """Return False if a peer has already raised it."""
        return _write(self._alarm_file(), self._signed(hang), overwrite=not self._is_shared)

    def amend_alarm(self, hang: Hang) -> None:
        _write(self._alarm_file(), self._signed(hang))

    def withdraw_alarm(self) -> None:
        with contextlib.suppress(OSError):
            self._alarm_file().unlink()

    def tell_peers_to_end(self, hang: Hang) -> None:
        if self._is_shared:
            _write(self._folder / f"{self._prefix}.end", self._signed(hang))

    def _signed(self, hang: Hang) -> _Alarm:
        peers = self._plan.peers
        shared_world = self._world if self._is_shared else None
        return _Alarm(run_id=peers.run_id, task=peers.task, shared_world=shared_world, hang=hang)

    def _alarm_file(self) -> Path:
        peers = self._plan.peers
        if self._is_shared:
            return self._folder / f"{self._prefix}.alarm"
        if peers.task_count > 1:  # Any task may come to give the last verdict.
            return self._folder / f"{self._prefix}.{peers.run_id}.{peers.task}.alarm"
        # The out folder may be on the very file server that the job is stuck on.
        return self._plan.scratch / f"{self._prefix}.alarm"

    def _snapshot_file(self, lowest_rank: int | None) -> Path:
        return self._folder / f"{self._prefix}.{lowest_rank}.snapshot"

    def _other_peers(self) -> list[int]:
        if not self._is_shared:
            return []
        paths = self._folder.glob(f"{self._prefix}.*.snapshot")
        ranks = (path.name.split(".")[1] for path in paths)
        numbers = {int(rank) for rank in ranks if rank.isdecimal()}
        return sorted(rank for rank in numbers if rank != self._own_lowest_rank)

    def _read(self, peer: int) -> _Seen | None:
        path = self._snapshot_file(peer)
        # To open the file makes NFS ask its server, which `stat` alone would not.
        with contextlib.suppress(OSError, ValidationError), open(path, "rb") as file:
            status = os.fstat(file.fileno())
            version = (status.st_ino, status.st_mtime_ns)
            if peer not in self._others or self._others[peer].version != version:
                snapshot = Snapshot.model_validate_json(file.read())
                seen_at = time.monotonic() - self._older_than_ours_s(status)
                self._others[peer] = _Seen(version, seen_at, snapshot)
        return self._others.get(peer)

    def _older_than_ours_s(self, status: os.stat_result) -> float:
        """A file may be old when we first look. The file server's own times show that."""
        with contextlib.suppress(OSError):
            ours = self._snapshot_file(self._own_lowest_rank)
            return max(ours.stat().st_mtime - status.st_mtime, 0)
        return 0


def _write(path: Path, value: BaseModel, overwrite: bool = True) -> bool:
    """Return False if the file is there already, and is to stay."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path, overwrite=overwrite) as file:
            file.write(value.model_dump_json().encode())
    except FileExistsError:
        return overwrite
    except OSError:
        pass  # On a full disk, the verdict can still be printed.
    return True


def _is_fresh(seen: _Seen | None) -> bool:
    return seen is not None and time.monotonic() - seen.at < 2 * seen.snapshot.next_in_s + _SLACK_S


def standing_alarm(plan: Plan, our_ranks: RanksByWorld) -> Hang | None:
    """Return this job's alarm, whichever peer has raised it."""
    for _, alarm in _alarms(plan):
        if alarm.run_id == plan.peers.run_id or alarm.is_about(plan.node, our_ranks):
            return alarm.hang
    return None


def withdraw_own_alarms(plan: Plan) -> None:
    for path, alarm in _alarms(plan):
        if (alarm.run_id, alarm.task) == (plan.peers.run_id, plan.peers.task):
            with contextlib.suppress(OSError):
                path.unlink()


def is_told_to_end(plan: Plan, our_ranks: RanksByWorld) -> bool:
    return any(
        order.is_about(plan.node, our_ranks) for _, order in _alarms_in(plan.live_folder, "end")
    )


def _alarms(plan: Plan) -> Iterator[tuple[Path, _Alarm]]:
    yield from _alarms_in(plan.scratch, "alarm")
    yield from _alarms_in(plan.live_folder, "alarm")


def _alarms_in(folder: Path, suffix: str) -> Iterator[tuple[Path, _Alarm]]:
    with contextlib.suppress(OSError):
        # The folder is listed, since NFS would remember for long that a name is missing.
        for path in sorted(folder.glob(f"*.{suffix}")):
            with contextlib.suppress(OSError, ValidationError):
                yield path, _Alarm.model_validate_json(path.read_bytes())
