"""Write the messages about an entry to the admins, and rewrite them as it changes.

An automatic drain has a message of its own. A proposal is one item of an alarm. Where Slack can
send us clicks, either also has the entry's buttons, and says who has done what.
"""

from typing import get_args

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.admin_api import AdminVerb, AuditEntry
from triage.reports.slack.admins import entry_controls, quarantine_message
from triage.reports.slack.message import Block
from triage.service.context import Context
from triage.service.notify import alarms, outbox
from triage.service.quarantine.views import entry_view
from triage.service.store.tables import AlarmRow, AuditRow, MessageRow, QuarantineRow

HOSTS_WITH_BUTTONS = 10  # Of one alarm. A message holds 50 blocks.
_DEEDS_SHOWN = 4


def write(context: Context, session: Session, row: QuarantineRow) -> None:
    message = quarantine_message(entry_view(row), context.host_url(row.cluster, row.host))
    if context.has_buttons:
        message.blocks += _controls(session, row, is_named=False)
    outbox.put(session, context.clock.now(), _key(row), message)


def propose(context: Context, session: Session, row: QuarantineRow) -> None:
    row.alarm_id = alarms.host_proposed(context, session, row).id
    _update_alarm(context, session, row)


def update(context: Context, session: Session, row: QuarantineRow) -> None:
    """Edit the messages that the entry has."""
    if session.get(MessageRow, _key(row)) is not None:
        write(context, session, row)
    _update_alarm(context, session, row)


def _update_alarm(context: Context, session: Session, row: QuarantineRow) -> None:
    alarm = session.get(AlarmRow, row.alarm_id) if context.has_buttons and row.alarm_id else None
    if alarm is None:
        return
    proposed = select(QuarantineRow).filter_by(alarm_id=alarm.id).order_by(QuarantineRow.id)
    controls = []
    for entry in session.scalars(proposed.limit(HOSTS_WITH_BUTTONS)).all():
        controls += _controls(session, entry, is_named=True)
    alarms.write(context, session, alarm, controls)


def _controls(session: Session, row: QuarantineRow, is_named: bool) -> list[Block]:
    of_entry = select(AuditRow).filter_by(host=row.host, quarantine_id=row.id)
    newest = of_entry.where(AuditRow.what.in_(get_args(AdminVerb))).order_by(AuditRow.id.desc())
    lines = reversed(session.scalars(newest.limit(_DEEDS_SHOWN)).all())
    log = [AuditEntry.model_validate(line, from_attributes=True) for line in lines]
    return entry_controls(entry_view(row), log, is_named)


def _key(row: QuarantineRow) -> str:
    return f"quarantine {row.id}"
