"""Carry out what admins ask of the quarantine list, by command, on the review page or in Slack."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.admin_api import AdminCommand, AuditAction
from triage.service.context import Context
from triage.service.quarantine import burn_ins, entries, messages, policy_inputs
from triage.service.quarantine.states import transition
from triage.service.store.tables import ClusterRow, QuarantineRow
from triage.util.errors import TriageError
from triage.util.ranges import fold_hosts
from triage.util.text import printable


def carry_out(
    context: Context, session: Session, command: AdminCommand, admin: str
) -> list[QuarantineRow]:
    """Apply the command to each of its hosts, and return their entries.

    Unless it can be done for every host, this raises TriageError and changes nothing.
    """
    note = printable(command.note.strip(), 200)
    if command.verb == "add":
        rows = _rows_to_add(context, session, command, reason=note)
    else:
        rows = _listed_rows(session, command)
    for row in rows:
        if command.verb in ("add", "confirm"):
            _confirm(context, session, row)
        elif command.verb == "dismiss":
            entries.close(context, session, row, f"dismissed by {admin}")
            row.review = "false"
        elif command.verb == "test":
            burn_ins.ask_for(context, session, row, admin)
        else:
            entries.close(context, session, row, f"released by {admin}")
        entries.audit(context, session, admin, command.verb, row, note)
        messages.update(context, session, row)
    return rows


def set_paused(context: Context, session: Session, paused: bool, admin: str, note: str) -> None:
    """Pause or unpause automatic quarantine. The line in the audit log is itself the switch."""
    if paused != policy_inputs.is_paused(session):
        action: AuditAction = "pause" if paused else "unpause"
        entries.audit(context, session, admin, action, None, printable(note))


def _confirm(context: Context, session: Session, row: QuarantineRow) -> None:
    """Mark the entry confirmed, and drain a proposed host unless the policy only observes."""
    row.review = "confirmed"
    if row.state == "proposed" and context.settings.policy.mode == "enforce":
        transition(session, row, "drain", context.clock.now())
        row.guard = None


def _listed_rows(session: Session, command: AdminCommand) -> list[QuarantineRow]:
    """Return the open entries of the command's hosts."""
    wanted = set(command.hosts)
    rows = [row for row in entries.open_rows(session, command.cluster) if row.host in wanted]
    if command.verb == "confirm":
        rows = [row for row in rows if row.state != "releasing"]
    problem = "not on the quarantine list"
    if command.verb == "test":
        problem += ", where `quarantine add` would put it"
    _require_each_once(wanted, [row.host for row in rows], problem)
    return rows


def _rows_to_add(
    context: Context, session: Session, command: AdminCommand, reason: str
) -> list[QuarantineRow]:
    """Return an entry for each of the command's hosts, and open one where there is none."""
    if not reason:
        raise TriageError("a host is added with a reason")
    if context.settings.policy.mode != "enforce":
        raise TriageError("policy.mode is observe, so no host is drained")
    wanted = set(command.hosts)
    found = [
        (cluster.name, host)
        for cluster in session.scalars(select(ClusterRow))
        if command.cluster in (None, cluster.name)
        for host in sorted(wanted & cluster.partitions.keys())
    ]
    _require_each_once(wanted, [host for _, host in found], "not among the scheduler's nodes")
    rows = []
    for cluster, host in found:
        row = entries.open_row(session, cluster, host)
        if row is None or row.state == "releasing":
            row = entries.start_entry(context, session, cluster, host, context.clock.now())
        if row.state == "proposed":
            row.rule = "admin"
            row.reason = reason
        rows.append(row)
    return rows


def _require_each_once(wanted: set[str], found: list[str], problem: str) -> None:
    """Raise TriageError if a wanted host was not found, or was found in several clusters."""
    if unknown := wanted.difference(found):
        raise TriageError(f"{problem}: {printable(fold_hosts(unknown), 200)}; nothing was changed")
    if len(found) > len(wanted):
        raise TriageError("several clusters have a host of that name, so name the cluster")
