"""Who has asked for no messages, by their link or through the site's settings.

A job can name anyone in `notify`, but it cannot undo their choice.
"""

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.service.context import Context
from triage.service.store.tables import OptOutRow

NOBODY = "none"
OPTED_OUT = "not sent: the owner opted out"


def users(context: Context, session: Session) -> set[str]:
    by_settings = {user for user, to in context.settings.slack.users.items() if to == NOBODY}
    return by_settings.union(session.scalars(select(OptOutRow.user)))


def stop(context: Context, session: Session, user: str, notify: str) -> bool:
    """Return whether a message about this user's job has nobody to go to.

    Only Slack can tell whose an address is, so the bot checks again as it sends one.
    """
    if notify == NOBODY:
        return True
    unwilling = users(context, session)
    return user in unwilling and (not notify or notify in unwilling)
