"""Read a world's stored snapshots back. They are fetched in a transaction, and parsed after it."""

from typing import NamedTuple

import zstandard
from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.facts.dump import RankDump
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Snapshot, SnapshotReport
from triage.service.store.tables import SnapshotRow


class StoredSnapshot(NamedTuple):
    number: int
    node: str
    fresh_until: float
    is_quiet: bool
    rank_count: int
    body: bytes

    def parse(self) -> Snapshot:
        text = zstandard.ZstdDecompressor().stream_reader(self.body).read()
        snapshot = SnapshotReport.model_validate_json(text).snapshot
        facts: list[RankDump | RankStack] = [*snapshot.dumps, *snapshot.stacks]
        for fact in facts:
            fact.host = snapshot.node  # Only this name was checked against the sender's token.
        return snapshot


def of_world(session: Session, world_id: int) -> list[StoredSnapshot]:
    """Return the latest snapshot of each of the world's watchers, however old it is."""
    columns = select(*(getattr(SnapshotRow, name) for name in StoredSnapshot._fields))
    rows = columns.filter_by(world_id=world_id).order_by(SnapshotRow.node, SnapshotRow.pod)
    return [StoredSnapshot(*row) for row in session.execute(rows)]
