"""What peers tell each other about one world, through files in the out folder.

    WORLD.RANK.snapshot   The latest snapshot of the peer whose lowest rank that is.
    WORLD.alarm           The alarm that stands. The peer that made this file speaks for all.
    end                   The hang is confirmed, and every peer is to end its part of the job.

A world whose ranks are all on this node needs no snapshot files. Nodes' clocks may differ, so a
snapshot's age counts from when we saw it change.
"""

import contextlib
import hashlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from triage.diagnosis.live.judge import Hang
from triage.model.snapshot import Snapshot
from triage.util.atomic_write import atomic_write

_SLACK_S = 10  # For a busy node, and a file server's caches.


class _Seen(NamedTuple):
    version: tuple[int, int]  # The file's inode and time.
    at: float
    snapshot: Snapshot


class Exchange:
    def __init__(self, folder: Path, world: str) -> None:
        self._folder = folder
        self._prefix = hashlib.sha256(world.encode()).hexdigest()[:16]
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
            self._write(f"{self._prefix}.{self._own_lowest_rank}.snapshot", snapshot)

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
        return self._write(f"{self._prefix}.alarm", hang, overwrite=not self._is_shared)

    def amend_alarm(self, hang: Hang) -> None:
        self._write(f"{self._prefix}.alarm", hang)

    def withdraw_alarm(self) -> None:
        with contextlib.suppress(OSError):
            (self._folder / f"{self._prefix}.alarm").unlink()

    def _other_peers(self) -> list[int]:
        if not self._is_shared:
            return []
        paths = self._folder.glob(f"{self._prefix}.*.snapshot")
        ranks = (path.name.split(".")[1] for path in paths)
        numbers = {int(rank) for rank in ranks if rank.isdecimal()}
        return sorted(rank for rank in numbers if rank != self._own_lowest_rank)

    def _read(self, peer: int) -> _Seen | None:
        path = self._folder / f"{self._prefix}.{peer}.snapshot"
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
            ours = self._folder / f"{self._prefix}.{self._own_lowest_rank}.snapshot"
            return max(ours.stat().st_mtime - status.st_mtime, 0)
        return 0

    def _write(self, name: str, value: Snapshot | Hang, overwrite: bool = True) -> bool:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with atomic_write(self._folder / name, overwrite=overwrite) as file:
                file.write(value.model_dump_json().encode())
        except FileExistsError:
            return False
        except OSError:
            pass  # On a full disk, the verdict can still be printed.
        return True


def _is_fresh(seen: _Seen | None) -> bool:
    return seen is not None and time.monotonic() - seen.at < 2 * seen.snapshot.next_in_s + _SLACK_S


def standing_alarm(folder: Path) -> Hang | None:
    for path in sorted(folder.glob("*.alarm")):
        with contextlib.suppress(OSError, ValidationError):
            return Hang.model_validate_json(path.read_bytes())
    return None


def tell_peers_to_end(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / "end").touch()


def is_told_to_end(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return "end" in os.listdir(folder)  # NFS would remember for long that a name is missing.
    return False
