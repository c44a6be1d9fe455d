"""Read a world's stored snapshots back. They are fetched in a transaction, and parsed after it."""

from typing import NamedTuple

import zstandard
from pydantic import ValidationError
from pydantic_core import from_json
from sqlalchemy import select, update
from sqlalchemy.orm import Session

from triage.model.facts.dump import RankDump
from triage.model.facts.gap import Gap
from triage.model.facts.stack import RankStack
from triage.model.fields import first_problem
from triage.model.snapshot import Snapshot, SnapshotReport, SnapshotReportOutline
from triage.service.store.tables import SnapshotRow
from triage.util.text import printable

_FORGOTTEN = 0  # As `fresh_until`, it marks a snapshot that has been emptied.
_AT_A_TIME = 10_000  # A statement takes only so many values.


class StoredSnapshot(NamedTuple):
    number: int
    node: str
    fresh_until: float
    is_quiet: bool
    rank_count: int
    body: bytes

    def parse(self) -> Snapshot:
        content = from_json(zstandard.ZstdDecompressor().stream_reader(self.body).read())
        try:
            snapshot = SnapshotReport.model_validate(content).snapshot
        except ValidationError as error:  # Only its outline was checked when it came.
            snapshot = Snapshot(**dict(SnapshotReportOutline.model_validate(content).snapshot))
            why = f"could not be read ({printable(first_problem(error))})"
            snapshot.gaps.append(Gap(what=f"the dumps and stacks from {self.node}", why=why))
        facts: list[RankDump | RankStack] = [*snapshot.dumps, *snapshot.stacks]
        for fact in facts:
            fact.host = snapshot.node  # Only this name was checked against the sender's token.
        return snapshot


def of_world(session: Session, world_id: int) -> list[StoredSnapshot]:
    """Return the latest snapshot of each of the world's watchers, however old it is."""
    columns = select(*(getattr(SnapshotRow, name) for name in StoredSnapshot._fields))
    rows = columns.filter_by(world_id=world_id).where(SnapshotRow.fresh_until > _FORGOTTEN)
    in_order = rows.order_by(SnapshotRow.node, SnapshotRow.pod)
    return [StoredSnapshot(*row) for row in session.execute(in_order)]


def forget(session: Session, world_id: int, numbers: list[int]) -> None:
    """Empty these snapshots. Their rows stay, so that a repeat of one is still known as such."""
    emptied = update(SnapshotRow).values(fresh_until=_FORGOTTEN, body=b"")
    for start in range(0, len(numbers), _AT_A_TIME):
        is_listed = SnapshotRow.number.in_(numbers[start : start + _AT_A_TIME])
        session.execute(emptied.where(SnapshotRow.world_id == world_id, is_listed))
