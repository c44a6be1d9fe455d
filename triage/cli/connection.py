"""What the commands that call the service as an admin share: its client, and some arguments."""

from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from triage.client import Client

IncidentId = Annotated[
    int, typer.Argument(metavar="ID", help="As `incidents list` shows it.", min=0)
]


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        raise typer.BadParameter("expected a day such as 2026-12-31") from None


Since = Annotated[
    date | None, typer.Option(parser=_day, metavar="DAY", help="The first day, in UTC.")
]
Until = Annotated[
    date | None, typer.Option(parser=_day, metavar="DAY", help="The last day, in UTC.")
]


def admin_client() -> "Client":
    from triage.client import Client
    from triage.settings.schema import load

    return Client(load(), "admin")
