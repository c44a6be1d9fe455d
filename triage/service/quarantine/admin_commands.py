"""Carry out what admins ask of the quarantine list, by command, on the review page or in Slack."""

from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.admin_api import AdminCommand, AuditAction, QuarantineState
from triage.service.context import Context
from triage.service.quarantine import burn_ins, entries, messages, policy_inputs
from triage.service.quarantine.states import transition
from triage.service.store.tables import ClusterRow, QuarantineRow
from triage.util.errors import TriageError
from triage.util.ranges import fold_hosts
from triage.util.text import printable

_AFTER_CONFIRMING: dict[QuarantineState, str] = {
    "proposed": "It stays in service, since the policy only observes.",
    "draining": "It is being drained.",
    "drained": "It stays out of service.",
    "held_by_other": "Our drain applies when someone else's is lifted.",
}


class Done(NamedTuple):
    entry: QuarantineRow
    outcome: str  # What the command did, for the admin to read after the host's name.


def carry_out(context: Context, session: Session, command: AdminCommand, admin: str) -> list[Done]:
    """Apply the command to each of its hosts.

    Unless it can be done for every host, this raises TriageError and changes nothing.
    """
    note = printable(command.note.strip(), 200)
    if command.verb == "add":
        rows = _rows_to_add(context, session, command, reason=note)
    else:
        rows = _listed_rows(session, command)
    done = []
    for row in rows:
        if command.verb == "add":
            outcome = _add(context, session, row)
        elif command.verb == "confirm":
            outcome = f"Confirmed. {_confirm(context, session, row)}"
        elif command.verb == "dismiss":
            outcome = f"Called false. {_close(context, session, row, f'dismissed by {admin}')}"
            row.review = "false"
        elif command.verb == "test":
            burn_ins.ask_for(context, session, row, admin)
            outcome = "A burn-in will run once no job is left there."
        else:
            outcome = _close(context, session, row, f"released by {admin}")
        entries.audit(context, session, admin, command.verb, row, note)
        messages.update(context, session, row)
        done.append(Done(row, outcome))
    return done


def set_paused(context: Context, session: Session, paused: bool, admin: str, note: str) -> None:
    """Pause or unpause automatic quarantine. The line in the audit log is itself the switch."""
    if paused != policy_inputs.is_paused(session):
        action: AuditAction = "pause" if paused else "unpause"
        entries.audit(context, session, admin, action, None, printable(note))


def _add(context: Context, session: Session, row: QuarantineRow) -> str:
    """Keep the host out of service. That is no judgement of a drain that it already has."""
    if row.state == "drained":
        return "Already quarantined. Your reason is kept as a note, and is not a confirmation."
    if row.state == "proposed":
        return f"Added. {_confirm(context, session, row)}"
    # Unless it is confirmed, a guard may yet call off the drain that this entry waits for.
    return f"Already listed, and now confirmed. {_confirm(context, session, row)}"


def _confirm(context: Context, session: Session, row: QuarantineRow) -> str:
    """Mark the entry confirmed, and drain a proposed host unless the policy only observes."""
    row.review = "confirmed"
    if row.state == "proposed" and context.settings.policy.mode == "enforce":
        transition(session, row, "drain", context.clock.now())
        row.guard = None
    return _AFTER_CONFIRMING[row.state]


def _close(context: Context, session: Session, row: QuarantineRow, note: str) -> str:
    """Release the host, and say whether that brings it back into service."""
    cluster = session.get(ClusterRow, row.cluster)
    is_out = cluster is not None and row.host in (cluster.out_of_service or ())
    is_held_by_other = row.state == "held_by_other" or (row.state == "proposed" and is_out)
    if is_held_by_other:
        note += ", but someone else keeps it out of service"
    entries.close(context, session, row, note)
    if is_held_by_other:
        return "Taken off the list, but STILL OUT OF SERVICE: someone else has drained it."
    return "Being released." if row.state == "releasing" else "Closed. It stays in service."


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
