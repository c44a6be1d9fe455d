"""Carry out the forms of the admins' pages.

A form's result is stored with what it did, and the admin is sent back to the form's own place to
read it. So a reload sends nothing again, and a second click finds the first one's result.
"""

import hashlib
import re
import secrets
from collections.abc import Callable
from typing import Annotated, get_args

from fastapi import APIRouter, Form
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session
from starlette.datastructures import URL

from triage.model.admin_api import AdminCommand, AdminVerb
from triage.model.fields import NAME_PATTERN
from triage.reports.tables import outcome_lines
from triage.service.context import Context
from triage.service.notify import outbox
from triage.service.quarantine import admin_commands, entries
from triage.service.quarantine.views import with_notes
from triage.service.store.tables import AuditRow, FormResultRow
from triage.service.web.dependencies import ServiceContext
from triage.service.web.pages.admin_page import FormResult
from triage.service.web.pages.forms import admin_address
from triage.service.web.pages.sign_in import FormSender
from triage.util.errors import TriageError
from triage.util.ranges import MAX_RANKS, unfold_hosts
from triage.util.text import printable

_LONGEST_NOTE = 200

router = APIRouter(prefix="/admin", include_in_schema=False)


class SentForm(BaseModel):
    form_key: str = ""
    form_id: str = Field(default_factory=secrets.token_hex)  # Each load of a page has its own.
    back: str = ""
    section: str = ""
    position: int = 0


class OrderForm(SentForm):
    verb: str = ""
    hosts: str = ""
    cluster: str = ""
    note: str = ""
    # What the admin was looking at: the version of one entry, or the audit log up to this line.
    seen: str = ""
    last_change: Annotated[int, Field(ge=0, lt=1 << 31)] | None = None


class PauseForm(SentForm):
    paused: str = ""


@router.post("/orders")
def give_order(
    visitor: FormSender, context: ServiceContext, form: Annotated[OrderForm, Form()]
) -> RedirectResponse:
    def order(session: Session) -> list[str]:
        command = _command_in(form)
        if form.seen:
            _require_same_entry(session, command, form.seen)
        elif form.last_change is not None and command.verb in ("dismiss", "release"):
            _require_no_later_change(session, command, form.last_change)
        done = admin_commands.carry_out(context, session, command, visitor.name)
        return outcome_lines((each.entry.host, each.outcome) for each in done)

    return _once(context, form, order)


@router.post("/pause")
def pause(
    visitor: FormSender, context: ServiceContext, form: Annotated[PauseForm, Form()]
) -> RedirectResponse:
    def switch(session: Session) -> list[str]:
        paused = form.paused == "yes"
        admin_commands.set_paused(context, session, paused, visitor.name, note="")
        return [f"Automatic quarantine is now {'paused' if paused else 'on'}."]

    return _once(context, form, switch)


@router.post("/send-again")
def send_again(
    _: FormSender, context: ServiceContext, form: Annotated[SentForm, Form()]
) -> RedirectResponse:
    """Try the Slack messages that failed once more."""

    def retry(session: Session) -> list[str]:
        outbox.send_again(session, context.clock.now())
        return ["The messages are being sent again."]

    return _once(context, form, retry)


def _once(
    context: Context, form: SentForm, action: Callable[[Session], list[str]]
) -> RedirectResponse:
    """Carry out a form, unless this very one has been. One that failed may be tried again."""
    key = hashlib.sha256(form.model_dump_json().encode()).hexdigest()[:32]
    result = FormResult(lines=[], section=form.section, position=form.position)

    def store(session: Session) -> None:
        session.merge(
            FormResultRow(id=key, at=context.clock.now(), result=result.model_dump_json())
        )

    try:
        with context.database.transaction() as session:
            earlier = session.get(FormResultRow, key)
            if earlier is None or FormResult.model_validate_json(earlier.result).has_failed:
                result.lines = action(session)
                store(session)
    except TriageError as error:
        problem = printable(str(error).removesuffix("; nothing was changed"), 500)
        result.has_failed = True
        result.lines = [f"Nothing was done: {problem}."]
        result.typed = form.model_dump(include={"hosts", "cluster", "note"})
        with context.database.transaction() as session:
            store(session)
    back = URL(admin_address(form.back)).include_query_params(result=key)
    return RedirectResponse(f"{back}#result", 303)


def _command_in(form: OrderForm) -> AdminCommand:
    """Read the form as people type it, and word each slip for them."""
    hosts = [host for given in form.hosts.split() for host in unfold_hosts(given)]
    cluster = form.cluster.strip()
    if form.verb not in get_args(AdminVerb):
        raise TriageError("no button was pressed")
    if not 0 < len(hosts) <= MAX_RANKS:
        raise TriageError(f"name from 1 to {MAX_RANKS:,} hosts")
    for host in hosts:
        if not re.fullmatch(NAME_PATTERN, host):
            raise TriageError(f"{host} is not a host's name; write hosts as in n[1-4],n7")
    if cluster and not re.fullmatch(NAME_PATTERN, cluster):
        raise TriageError(f"{cluster} is not a cluster's name")
    if len(form.note) > _LONGEST_NOTE:
        raise TriageError(f"a note may have {_LONGEST_NOTE} characters at most")
    fields = {"verb": form.verb, "hosts": hosts, "cluster": cluster or None, "note": form.note}
    return AdminCommand.model_validate(fields)


def _require_same_entry(session: Session, command: AdminCommand, seen: str) -> None:
    """Refuse a command from a page that was left open, so that it undoes nothing unseen."""
    host = command.hosts[0]
    row = entries.open_row(session, command.cluster or "", host)
    if row is not None and row.state != "releasing":
        [entry] = with_notes(session, [row])
        if entry.version == seen:
            return
    lines = select(AuditRow).filter_by(host=host, cluster=command.cluster)
    last = session.scalar(lines.order_by(AuditRow.id.desc()).limit(1))
    by_a_person = last is not None and last.who != entries.POLICY
    raise _changed(host, last if by_a_person else None)


def _require_no_later_change(session: Session, command: AdminCommand, last_change: int) -> None:
    hosts = set(command.hosts)
    later = select(AuditRow).where(AuditRow.id > last_change).order_by(AuditRow.id.desc())
    for line in session.scalars(later):
        if line.host in hosts and command.cluster in (None, line.cluster):
            raise _changed(line.host, line)


def _changed(host: str, last: AuditRow | None) -> TriageError:
    how = f" (the last change: {last.what}, by {last.who})" if last else ""
    return TriageError(f"{host} has changed since that page was loaded{how}. Look at it again")
