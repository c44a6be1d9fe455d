"""`nccl-triage incidents fetch`: download an incident's evidence."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from triage.cli.connection import IncidentId, admin_client
from triage.cli.output import AsJson, print_json
from triage.util.errors import TriageError

if TYPE_CHECKING:
    from triage.client import Client

_TIMEOUT_S = 300  # The service merges and diagnoses the incident's reports again.
_ONLY_DUMPS = "This service is too old to give more than the dumps, so `analyze` may say less."


def fetch_incident(
    incident_id: IncidentId,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    as_json: AsJson = False,
) -> None:
    """Download an incident's evidence and raw dumps. `analyze FOLDER` gives its verdict again."""
    from triage.model.admin_api import Incident
    from triage.model.evidence import HOSTS_NAME, SAVED_NAME

    client = admin_client()
    incident = client.get(f"/incidents/{incident_id}", Incident)
    if folder.exists() and any(folder.iterdir()):
        raise TriageError(f"{folder} is not empty")
    saved = _saved_evidence(client, incident_id)
    if saved is None and not incident.nodes_with_dumps:
        raise TriageError(f"no dumps are stored for incident {incident_id}")
    folder.mkdir(parents=True, exist_ok=True)
    if saved is None:
        print(_ONLY_DUMPS, file=sys.stderr)
    else:
        (folder / SAVED_NAME).write_bytes(saved)
    for node in incident.nodes_with_dumps:
        data = client.send("GET", f"/incidents/{incident_id}/dumps/{node}")
        (folder / f"{node}.tar").write_bytes(data)
    (folder / HOSTS_NAME).write_text(json.dumps(incident.verdict.details.hosts_by_rank()))
    if as_json:
        print_json({"files": sorted(map(str, folder.iterdir()))})
    else:
        what = "the dumps" if saved is None else "the evidence, and the raw dumps"
        print(f"Saved {what} of {len(incident.nodes_with_dumps)} nodes in {folder}")


def _saved_evidence(client: "Client", incident_id: int) -> bytes | None:
    """Return the incident's saved evidence, or None if the service is too old to give it."""
    from triage.client import NotFound

    try:
        return client.send("GET", f"/incidents/{incident_id}/evidence", timeout_s=_TIMEOUT_S)
    except NotFound:
        return None
