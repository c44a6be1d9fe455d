"""Connect the commands `incidents`, `quarantine` and `nodes` to the service, as an admin."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triage.client import Client


def admin_client() -> "Client":
    from triage.client import Client
    from triage.settings.schema import load

    return Client(load(), "admin")
