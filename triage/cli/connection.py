"""Connect the commands `incidents`, `quarantine` and `nodes` to the service, as an admin."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from triage.client import Client

IncidentId = Annotated[
    int, typer.Argument(metavar="ID", help="As `incidents list` shows it.", min=0)
]


def admin_client() -> "Client":
    from triage.client import Client
    from triage.settings.schema import load

    return Client(load(), "admin")
