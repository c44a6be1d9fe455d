"""The tables that the commands `incidents`, `quarantine` and `token` print in a terminal."""

import time
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from triage.model.admin_api import (
    AuditEntry,
    HostEventView,
    HostHistory,
    IncidentSummary,
    PolicyStatus,
    Quarantine,
    ReplayRow,
    Stall,
    TokenInfo,
)
from triage.reports.labels import age
from triage.reports.terminal import plain, table

T = TypeVar("T")


def quarantine_table(entries: Sequence[Quarantine]) -> RenderableType:
    if not entries:
        return Text("No host is quarantined.")
    several_clusters = len({entry.cluster for entry in entries}) > 1
    rows = []
    for entry in entries:
        host = f"{entry.host} ({entry.cluster})" if several_clusters else entry.host
        review = entry.review or ("unconfirmed" if entry.automatic else "")
        listed_for = age(time.time() - entry.created_at.timestamp())
        reason = f"{entry.reason}; {entry.note}" if entry.note else entry.reason
        rows.append((host, entry.state, review, listed_for, entry.incident_id or "", reason))
    return table(["host", "state", "review", "age", "incident", "reason"], rows)


def status_lines(status: PolicyStatus) -> Iterator[Text]:
    """Yield what an admin should know about the policy, to print under the list."""
    if status.mode == "observe":
        yield plain("The policy only observes: no host is drained.", "yellow")
    if status.paused:
        yield plain("Automatic quarantine is paused.", "yellow")
    if status.automatic:
        yield plain(
            f"Automatic quarantines: {status.automatic} in all, {status.confirmed} confirmed, "
            f"{status.false} called false.",
            "dim",
        )


def incident_table(incidents: Sequence[IncidentSummary]) -> RenderableType:
    if not incidents:
        return Text("No incidents.")
    rows = [(i.id, _when(i.ended_at), i.known_as, i.user, i.cause, i.summary) for i in incidents]
    return table(["id", "ended", "job", "user", "cause", "summary"], rows)


def stall_table(stalls: Sequence[Stall]) -> RenderableType:
    if not stalls:
        return Text("No watched job seems stuck now.")
    rows = [(_when(s.since), s.known_as, s.user, s.cause, s.summary) for s in stalls]
    return table(["since", "job", "user", "cause", "summary"], rows)


def host_history(history: HostHistory) -> RenderableType:
    title = f"{history.host} (cluster {history.cluster}), {history.jobs:,} recent jobs"
    return Group(
        plain(title, "bold"),
        _section("Entries", history.quarantines, quarantine_table),
        _section("Evidence against it", history.signs, _event_table),
        _section("Incidents of jobs that ran on it", history.incidents, incident_table),
        _section("Changes", history.log, _audit_table),
        Text(" "),
    )


def replay_table(rows: Sequence[ReplayRow]) -> RenderableType:
    """Show what was done beside what the other policy would have done, and then the totals."""
    if not rows:
        return Text("Neither policy would have listed a host.")
    cells = []
    for row in rows:
        why = "; ".join(filter(None, [row.reason, row.note]))
        cells.append((_when(row.at), row.host, row.actual, row.review or "", row.replayed, why))
    actual = sum(row.actual == "drain" for row in rows)
    replayed = sum(row.replayed == "drain" for row in rows)
    false = sum(row.replayed == "drain" and row.review == "false" for row in rows)
    total = f"Drains: {replayed} with this policy, {false} of them called false; {actual} in fact."
    return Group(table(["when", "host", "was", "review", "would", "why"], cells), Text(total))


def token_table(tokens: Sequence[TokenInfo]) -> RenderableType:
    if not tokens:
        return Text("No token has been issued or used.")
    rows = []
    for token in tokens:
        holder = token.name if token.cluster == "default" else f"{token.name} ({token.cluster})"
        used = _when(token.last_used_at) if token.last_used_at else "never"
        expires = _when(token.expires_at) if token.expires_at else "never"
        rows.append((token.id, token.role, holder, token.status, used, expires))
    return table(["id", "role", "name", "status", "last used", "expires"], rows)


def _section(
    name: str, items: Sequence[T], make_table: Callable[[Sequence[T]], RenderableType]
) -> RenderableType:
    return Group(Text(f"\n{name}", "bold"), make_table(items) if items else Text("None."))


def _event_table(events: Sequence[HostEventView]) -> RenderableType:
    rows = []
    for event in events:
        kind = f"{event.kind} (counts)" if event.counts else event.kind
        rows.append((_when(event.at), kind, event.provenance, event.job_id, event.user, event.text))
    return table(["when", "kind", "from", "job", "user", "what"], rows)


def _audit_table(log: Sequence[AuditEntry]) -> RenderableType:
    rows = [(_when(entry.at), entry.who, entry.what, entry.note) for entry in log]
    return table(["when", "who", "what", "note"], rows)


def _when(at: datetime) -> str:
    return f"{at.astimezone():%F %H:%M}"
