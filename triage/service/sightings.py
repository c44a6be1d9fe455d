"""Note what is seen of nodes and tokens, and store the notes in batches.

Every node sends heartbeats, and every request uses a token. A transaction for each would keep the
database busy, so each replica gathers its notes in memory. It stores them once a second, and when
it stops. A crash loses that second's notes. The node's next heartbeat makes up for them, and
coverage.py looks among the stored reports before it calls a node silent.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from types import SimpleNamespace
from typing import cast

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.node_health import Heartbeat
from triage.service.clock import Clock
from triage.service.credentials import Token
from triage.service.store.database import Database, upsert_into
from triage.service.store.tables import ClusterRow, NodeRow
from triage.service.tokens import store_last_uses

# An agent is overdue once it has missed this many heartbeats.
_MISSED_HEARTBEATS = 3
_TOKEN_USE_PRECISION_S = 600
# Anyone can cause a refusal, so only this many wait to be stored.
_MAX_REFUSALS = 20_000
_NAMES_PER_QUERY = 1000
_NODE_COLUMNS = NodeRow.__table__.columns.keys()

_Change = Callable[[NodeRow], None]


class Notes:
    """Changes that are yet to be stored."""

    def __init__(self) -> None:
        # By cluster, then by node, and then by the kind of note. Only the last of a kind matters.
        self.by_cluster: dict[str, dict[str, dict[str, _Change]]] = {}
        self.refusals: dict[tuple[str, str], _Change] = {}
        self.used_tokens: dict[Token, float] = {}

    def note(self, cluster: str, node: str, kind: str, change: _Change) -> None:
        by_kind = self.by_cluster.setdefault(cluster, {}).setdefault(node, {})
        by_kind.pop(kind, None)  # The changes are applied in the order in which they came.
        by_kind[kind] = change

    def note_refusal(self, cluster: str, node: str, change: _Change) -> None:
        if len(self.refusals) < _MAX_REFUSALS:
            self.refusals[cluster, node] = change

    def add(self, later: "Notes") -> None:
        for cluster, by_node in later.by_cluster.items():
            for node, by_kind in by_node.items():
                for kind, change in by_kind.items():
                    self.note(cluster, node, kind, change)
        for (cluster, node), change in later.refusals.items():
            self.note_refusal(cluster, node, change)
        self.used_tokens |= later.used_tokens

    def resolved(self, session: Session) -> "Notes":
        """Return a copy in which each refusal is a note on a listed node."""
        copy = Notes()
        copy.add(self)
        for cluster, node, change in _on_listed_nodes(session, self.refusals):
            copy.note(cluster, node, "refusal", change)
        return copy

    def apply_to(self, row: NodeRow) -> None:
        for change in self.by_cluster.get(row.cluster, {}).get(row.name, {}).values():
            change(row)

    def store(self, session: Session) -> None:
        for cluster, by_node in self.by_cluster.items():
            nodes = _node_values(session, cluster, by_node)
            for node in nodes:
                self.apply_to(cast(NodeRow, node))
            _store_node_values(session, nodes)
        if self.used_tokens:
            store_last_uses(session, self.used_tokens)


class Sightings:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._lock = threading.Lock()
        self._storing = threading.Lock()
        self._fresh = Notes()
        self._taken = Notes()  # Those that `store` is at work on, or has failed to store.
        self._token_noted_at: dict[str, float] = {}

    def heartbeat(self, cluster: str, beat: Heartbeat) -> None:
        now = self._clock.now()

        def change(row: NodeRow) -> None:
            row.heard_at = max(row.heard_at, now)
            row.version = beat.version
            row.spool_waiting = beat.spool_waiting
            row.disk_is_full = beat.disk_is_full
            row.booted_at = None if beat.uptime_s is None else now - beat.uptime_s
            row.kernel_log_problem = beat.kernel_log_problem
            if beat.interval_s is not None:
                row.agent_overdue_at = now + _MISSED_HEARTBEATS * beat.interval_s
                row.agent_watches_jobs = beat.watches_jobs
                return
            if not beat.spool_waiting:  # The hooks work, and owe nothing.
                row.reported_at = max(row.reported_at, now)
            if row.agent_overdue_at is not None and row.agent_overdue_at < now:
                row.agent_overdue_at = None  # The node goes on with its hooks alone.

        self._note(cluster, beat.node, "agent" if beat.interval_s else "flush", change)

    def report(self, cluster: str, node: str) -> None:
        now = self._clock.now()

        def change(row: NodeRow) -> None:
            row.heard_at = max(row.heard_at, now)
            row.reported_at = max(row.reported_at, now)

        self._note(cluster, node, "report", change)

    def unreported_job(self, cluster: str, nodes: Iterable[str], job_id: str) -> None:
        """Note that a job has ended, and that these of its nodes have yet to report."""
        now = self._clock.now()

        def change(row: NodeRow) -> None:
            if row.unreported_at <= row.reported_at:  # Otherwise it owes an earlier report.
                row.unreported_at = now
                row.unreported_job = job_id

        for node in nodes:
            self._note(cluster, node, "job", change)

    def refusal(self, cluster: str, node: str, why: str) -> None:
        """Note that a node's token was refused. `cluster` is empty if the token does not say.

        Nothing proves who sent it, so it is stored only for a node that a scheduler lists.
        """
        now = self._clock.now()

        def change(row: NodeRow) -> None:
            row.refused_at = now
            row.refusal = why

        with self._lock:
            self._fresh.note_refusal(cluster, node, change)

    def token_use(self, token: Token) -> None:
        now = self._clock.now()
        with self._lock:
            if now - self._token_noted_at.get(token.text, 0) >= _TOKEN_USE_PRECISION_S:
                self._token_noted_at[token.text] = now
                self._fresh.used_tokens[token] = now

    def unstored(self, session: Session) -> Notes:
        """Return the notes that may not be stored yet. A reader asks before its first query."""
        notes = Notes()
        with self._lock:
            notes.add(self._taken)
            notes.add(self._fresh)
        return notes.resolved(session)

    def store(self) -> None:
        """Store the notes so far.

        If the database fails, the notes are kept. Otherwise its outage would look like the nodes'.
        """
        with self._storing:
            with self._lock:
                self._taken.add(self._fresh)
                self._fresh = Notes()
            if self._taken.by_cluster or self._taken.refusals or self._taken.used_tokens:
                with self._database.transaction() as session:
                    self._taken.resolved(session).store(session)
                self._taken = Notes()

    def _note(self, cluster: str, node: str, kind: str, change: _Change) -> None:
        with self._lock:
            self._fresh.note(cluster, node, kind, change)


def _on_listed_nodes(
    session: Session, refusals: dict[tuple[str, str], _Change]
) -> Iterator[tuple[str, str, _Change]]:
    """Yield each refusal with its node's cluster. That is the one named, if it lists the node."""
    if not refusals:
        return
    clusters_of = defaultdict(list)
    for cluster in session.scalars(select(ClusterRow)):
        for node in cluster.partitions:
            clusters_of[node].append(cluster.name)
    for (named, node), change in refusals.items():
        for name in [named] if named in clusters_of[node] else clusters_of[node]:
            yield name, node, change


def _node_values(session: Session, cluster: str, names: Collection[str]) -> list[SimpleNamespace]:
    """Return the columns of these nodes' rows, with blank ones for a node that has no row yet.

    They are plain objects, since the ORM's own take several times as long to make and to store.
    """
    ordered = list(names)
    stored: dict[str, dict[str, object]] = {}
    for start in range(0, len(ordered), _NAMES_PER_QUERY):
        among_names = NodeRow.name.in_(ordered[start : start + _NAMES_PER_QUERY])
        rows = select(NodeRow.__table__).where(NodeRow.cluster == cluster, among_names)
        stored |= {row.name: row._asdict() for row in session.execute(rows)}
    blank_row = NodeRow.blank(cluster, "")
    blank = {column: getattr(blank_row, column) for column in _NODE_COLUMNS}
    for name in ordered:
        if name not in stored:
            stored[name] = blank | {"name": name}
    return [SimpleNamespace(**stored[name]) for name in ordered]


def _store_node_values(session: Session, nodes: list[SimpleNamespace]) -> None:
    insert = upsert_into(session, NodeRow)
    keys = ("cluster", "name")
    newer = {column: insert.excluded[column] for column in _NODE_COLUMNS if column not in keys}
    upsert = insert.on_conflict_do_update(index_elements=keys, set_=newer)
    session.connection().execute(upsert, [vars(node) for node in nodes])
