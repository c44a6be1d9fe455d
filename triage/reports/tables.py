"""The tables that the commands `incidents`, `quarantine` and `token` print in a terminal."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import TypeVar

from rich.console import Group, RenderableType
from rich.text import Text

from triage.model.actions.burn_in import BurnInTest
from triage.model.admin_api import (
    AuditEntry,
    BurnIn,
    HostEventView,
    HostHistory,
    IncidentSummary,
    JobActionView,
    PolicyStatus,
    Quarantine,
    ReplayRow,
    Stall,
    TokenInfo,
)
from triage.reports.labels import BURN_IN_STATES, age, burn_in_line
from triage.reports.terminal import plain, table
from triage.util.ranges import fold_hosts
from triage.util.text import printable

T = TypeVar("T")
_OUTPUT_LINES = 20


def quarantine_table(entries: Sequence[Quarantine]) -> RenderableType:
    if not entries:
        return Text("No host is quarantined.")
    several_clusters = len({entry.cluster for entry in entries}) > 1
    rows = []
    for entry in entries:
        host = f"{entry.host} ({entry.cluster})" if several_clusters else entry.host
        review = entry.review or ("unconfirmed" if entry.automatic else "")
        listed_for = age(time.time() - entry.created_at.timestamp())
        burn_in = burn_in_line(entry.burn_in) if entry.burn_in else ""
        notes = [f"{line.who}: {line.note}" for line in entry.notes]
        reason = "; ".join(filter(None, [entry.reason, entry.note, *notes, burn_in]))
        rows.append((host, entry.state, review, listed_for, entry.incident_id or "", reason))
    return table(["host", "state", "review", "age", "incident", "reason"], rows)


def outcome_lines(outcomes: Iterable[tuple[str, str]]) -> list[str]:
    """Word what a command did to each host, with one line for all that fared alike."""
    hosts_by_outcome = defaultdict(list)
    for host, outcome in outcomes:
        hosts_by_outcome[outcome].append(host)
    return [
        f"{printable(fold_hosts(hosts), 300)}: {outcome}"
        for outcome, hosts in hosts_by_outcome.items()
    ]


def status_lines(status: PolicyStatus) -> Iterator[Text]:
    """Yield what an admin should know about the policy, to print under the list."""
    if status.mode == "observe":
        yield plain(
            "The policy only observes: no host is drained, and no job is acted on.", "yellow"
        )
    if status.paused:
        yield plain("Automatic quarantine is paused, and no job is acted on.", "yellow")
    if status.automatic:
        yield plain(
            f"Automatic quarantines: {status.automatic} in all, {status.confirmed} confirmed, "
            f"{status.false} called false.",
            "dim",
        )
    if status.proposals:
        yield plain(
            f"Proposals: {status.proposals} in all, {status.proposals_confirmed} confirmed, "
            f"{status.proposals_false} called false.",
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


def job_action_table(actions: Sequence[JobActionView]) -> RenderableType:
    if not actions:
        return Text("No job has been acted on.")
    rows = [
        (_when(a.at), a.known_as, a.user, a.kind, a.state, f"{a.reason} {a.detail}")
        for a in actions
    ]
    return table(["when", "job", "user", "action", "state", "why, and what came of it"], rows)


def burn_in_table(tests: Sequence[BurnInTest]) -> RenderableType:
    rows = [(test.name, BURN_IN_STATES[test.outcome], test.summary) for test in tests]
    return table(["test", "outcome", "summary"], rows)


def host_history(history: HostHistory) -> RenderableType:
    title = f"{history.host} (cluster {history.cluster}), {history.jobs:,} recent jobs"
    total = history.totals.get
    return Group(
        plain(title, "bold"),
        _section("Entries", history.quarantines, total("quarantines"), quarantine_table),
        _section("Burn-ins", history.burn_ins, total("burn_ins"), _burn_in_list),
        _section("Evidence against it", history.signs, total("signs"), _event_table),
        _section(
            "Incidents of jobs that ran on it",
            history.incidents,
            total("incidents"),
            incident_table,
        ),
        _section("Changes", history.log, total("log"), _audit_table),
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
    name: str,
    items: Sequence[T],
    total: int | None,
    make_table: Callable[[Sequence[T]], RenderableType],
) -> RenderableType:
    if total and total > len(items):
        name += f" (the newest {len(items)} of {total:,})"
    return Group(Text(f"\n{name}", "bold"), make_table(items) if items else Text("None."))


def _burn_in_list(burn_ins: Sequence[BurnIn]) -> RenderableType:
    """List the burn-ins, the newest one's tests, and the output of those that did not pass."""
    rows = [(_when(each.asked_at), each.who, burn_in_line(each)) for each in burn_ins]
    parts: list[RenderableType] = [table(["asked", "by", "outcome"], rows)]
    if tests := burn_ins[0].tests:
        parts += [Text(" "), burn_in_table(tests)]
    for test in tests:
        if test.outcome != "passed" and test.output:
            parts.append(plain(f"The end of the output of {test.name}:", "bold"))
            parts += map(plain, test.output.splitlines()[-_OUTPUT_LINES:])
    return Group(*parts)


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
