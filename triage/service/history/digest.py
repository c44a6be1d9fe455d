"""Tell the admins' channel about the last week, if the site has asked for that.

A worker in workers.py calls `write_if_due`. The message's key names its week, so there is only one.
"""

from datetime import timedelta

from triage.reports.slack.digest import digest_message
from triage.service.context import Context
from triage.service.history import stats
from triage.service.history.days import Days, date_of
from triage.service.notify import outbox
from triage.service.store.tables import MessageRow

_SENT_AT_HOUR = 6  # On Monday, in UTC. By then Sunday's last incidents have been analysed.
_ROWS_SHOWN = 3


def write_if_due(context: Context) -> None:
    if not context.settings.slack.weekly_digest:
        return
    now = context.clock.now()
    today = date_of(now - _SENT_AT_HOUR * 3600)
    sunday = today - timedelta(today.isoweekday())
    week = Days(sunday - timedelta(6), sunday)
    key = f"digest {week.since}"
    with context.database.reading() as session:
        if session.get(MessageRow, key) is not None:
            return
        figures = stats.compute(context, session, week, top=_ROWS_SHOWN)
    url = f"{context.review_url()}/overview?since={week.since}&until={week.until}"
    with context.database.transaction() as session:
        outbox.put(session, now, key, digest_message(figures, url))
