"""`nccl-triage incidents fetch`: download an incident's evidence."""

import json
from pathlib import Path
from typing import Annotated

import typer

from triage.cli.connection import IncidentId, admin_client
from triage.cli.output import AsJson, print_json
from triage.util.errors import TriageError


def fetch_incident(
    incident_id: IncidentId,
    folder: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    as_json: AsJson = False,
) -> None:
    """Download an incident's raw dumps, as `analyze` takes them."""
    from triage.model.admin_api import Incident

    client = admin_client()
    incident = client.get(f"/incidents/{incident_id}", Incident)
    if not incident.nodes_with_dumps:
        raise TriageError(f"no dumps are stored for incident {incident_id}")
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise TriageError(f"{folder} is not empty")
    for node in incident.nodes_with_dumps:
        data = client.send("GET", f"/incidents/{incident_id}/dumps/{node}")
        (folder / f"{node}.tar").write_bytes(data)
    (folder / "hosts.json").write_text(json.dumps(incident.verdict.details.hosts_by_rank()))
    if as_json:
        print_json({"files": sorted(map(str, folder.iterdir()))})
    else:
        print(f"Saved the dumps of {len(incident.nodes_with_dumps)} nodes in {folder}")
