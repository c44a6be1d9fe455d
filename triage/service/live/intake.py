"""File each snapshot under its running attempt and its world, in place of its watcher's last one.

Snapshots may come late, twice or out of order. A world with a new one is due, and judging.py picks
it up from there. Only then are the dumps and stacks parsed, which is most of the work.
"""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

from sqlalchemy import case, func, select
from sqlalchemy.orm import Session

from triage.model.snapshot import SnapshotReportOutline
from triage.service.context import Context
from triage.service.live import identity
from triage.service.store.batches import Batches
from triage.service.store.database import upsert_into
from triage.service.store.tables import AttemptRow, RunningRow, SnapshotRow, WorldRow
from triage.util.errors import TriageError

MAX_WORLDS = 1000  # Of one attempt, at one time.
MAX_BYTES_OF_A_NODE = 32 << 20  # Of one attempt's stored snapshots, in all of its worlds.
# A snapshot counts until its watcher has missed two turns, and a little longer.
_TURNS_MISSED = 2
_SLACK_S = 15
_LONGEST_TURN_S = 900  # The largest job's watchers take 11 minutes.


class SnapshotUpload(NamedTuple):
    """A SnapshotReport as it came in, still compressed."""

    cluster: str
    body: bytes
    parse: Callable[[bytes], SnapshotReportOutline]  # It raises if the snapshot is to be refused.


class SnapshotWriter(Batches[SnapshotUpload, SnapshotReportOutline]):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context

    def _parse(self, upload: SnapshotUpload) -> SnapshotReportOutline:
        return upload.parse(upload.body)

    def _commit(self, parsed: list[tuple[SnapshotUpload, SnapshotReportOutline]]) -> None:
        with self._context.database.transaction() as session:
            intake = _Intake(session, self._context.clock.now())
            for upload, report in parsed:
                intake.add(upload.cluster, report, upload.body)
            intake.store()


class _Intake:
    """Files one batch. It caches what it has read, since a job's snapshots come together."""

    def __init__(self, session: Session, now: float) -> None:
        self._session = session
        self._now = now
        self._running: dict[tuple[str, str], list[RunningRow]] = {}
        self._ended: dict[tuple[str, str], list[AttemptRow]] = {}
        self._worlds: dict[tuple[int, str], WorldRow] = {}
        self._latest: dict[tuple[int, str, str], dict[str, Any]] = {}  # By world and watcher.
        self._bytes_in_other_worlds: dict[int, dict[str, int]] = {}  # By world, and then by node.

    def add(self, cluster: str, report: SnapshotReportOutline, body: bytes) -> None:
        running = self._running_row(cluster, report)
        if running is None:
            return
        self._learn(running, report)
        snapshot = report.snapshot
        world = self._world(running, _world_name(report), snapshot.world_size)
        if snapshot.is_quiet:  # Word that the ranks move again is small, and must get through.
            self._require_room(running, world, snapshot.node, len(body))
        world.revision += 1
        world.due_at = world.due_at or self._now
        world.heard_at = self._now
        watcher = (world.id, snapshot.node, snapshot.pod or "")
        if watcher in self._latest and self._latest[watcher]["taken_at"] >= snapshot.taken_at:
            return
        fresh_for_s = _TURNS_MISSED * min(snapshot.next_in_s, _LONGEST_TURN_S) + _SLACK_S
        self._latest[watcher] = {
            "world_id": world.id,
            "node": snapshot.node,
            "pod": snapshot.pod or "",
            "number": world.revision,
            "taken_at": snapshot.taken_at,
            "fresh_until": self._now + fresh_for_s,
            "changed_at": self._now,
            "is_quiet": snapshot.is_quiet,
            "rank_count": len(snapshot.ranks),
            "body": body,
        }

    def store(self) -> None:
        """Write each snapshot, unless its watcher's stored one was taken later."""
        if not self._latest:
            return
        insert = upsert_into(self._session, SnapshotRow)
        new = insert.excluded
        is_as_before = (SnapshotRow.is_quiet == new.is_quiet) & (
            SnapshotRow.fresh_until > self._now
        )
        columns = ("number", "taken_at", "fresh_until", "is_quiet", "rank_count", "body")
        changed_at = case((is_as_before, SnapshotRow.changed_at), else_=new.changed_at)
        upsert = insert.on_conflict_do_update(
            index_elements=["world_id", "node", "pod"],
            set_={column: new[column] for column in columns} | {"changed_at": changed_at},
            where=SnapshotRow.taken_at < new.taken_at,
        )
        self._session.execute(upsert, list(self._latest.values()))

    def _running_row(self, cluster: str, report: SnapshotReportOutline) -> RunningRow | None:
        """Find or create the snapshot's attempt. Return None if that has ended."""
        attempt = report.attempt
        job = (cluster, attempt.job_id)
        if job not in self._running:
            self._running[job] = identity.running_rows(self._session, *job)
            self._ended[job] = identity.ended_rows(self._session, *job)
        taken_at = report.snapshot.taken_at
        if any(identity.is_end_of(ended, attempt, taken_at) for ended in self._ended[job]):
            return None
        if row := identity.row_of(report, self._running[job], self._now):
            return None if row.has_ended else row
        row = RunningRow(
            cluster=cluster,
            job_id=attempt.job_id,
            restart=attempt.restart,
            user=attempt.user,
            started_at=attempt.started_at,
            taken_at=taken_at,
            heard_at=self._now,
        )
        self._running[job].append(row)
        self._session.add(row)
        self._session.flush()
        return row

    def _learn(self, row: RunningRow, report: SnapshotReportOutline) -> None:
        """Keep what this node knows of the attempt. Others may know less."""
        attempt = report.attempt
        if attempt.key:
            row.key = attempt.key
            row.restart = attempt.restart
        row.job_name = attempt.name or row.job_name
        row.alias = attempt.alias or row.alias
        row.notify = attempt.notify or row.notify
        row.allows = attempt.allows or row.allows
        row.started_at = min(row.started_at, attempt.started_at)
        row.taken_at = max(row.taken_at, report.snapshot.taken_at)
        row.heard_at = self._now

    def _require_room(self, running: RunningRow, world: WorldRow, node: str, size: int) -> None:
        """A job's user can make up worlds, and fill each one's snapshot with dumps."""
        if world.id not in self._bytes_in_other_worlds:
            by_node = (
                select(SnapshotRow.node, func.sum(func.length(SnapshotRow.body)))
                .join(WorldRow)
                .where(WorldRow.running_id == running.id, WorldRow.id != world.id)
                .group_by(SnapshotRow.node)
            )
            rows = self._session.execute(by_node)
            self._bytes_in_other_worlds[world.id] = dict(rows.all())
        if self._bytes_in_other_worlds[world.id].get(node, 0) + size > MAX_BYTES_OF_A_NODE:
            limit = f"{MAX_BYTES_OF_A_NODE >> 20} MiB of snapshots from one node"
            raise TriageError(f"job {running.job_id} is over the limit of {limit}")

    def _world(self, running: RunningRow, name: str, size: int) -> WorldRow:
        if (running.id, name) not in self._worlds:
            stored = select(WorldRow).filter_by(running_id=running.id, name=name)
            world = self._session.scalar(stored) or self._new_world(running, name, size)
            self._worlds[running.id, name] = world
        return self._worlds[running.id, name]

    def _new_world(self, running: RunningRow, name: str, size: int) -> WorldRow:
        count = select(func.count()).where(WorldRow.running_id == running.id)
        if (self._session.scalar(count) or 0) >= MAX_WORLDS:
            raise TriageError(f"job {running.job_id} is over the limit of {MAX_WORLDS:,} worlds")
        world = WorldRow(running_id=running.id, name=name, size=size, heard_at=self._now)
        self._session.add(world)
        self._session.flush()
        return world


def _world_name(report: SnapshotReportOutline) -> str:
    """Name a world so that all its snapshots agree on its size, and any database can hold it."""
    snapshot = report.snapshot
    return hashlib.sha256(f"{snapshot.world_size} {snapshot.world}".encode()).hexdigest()[:32]
