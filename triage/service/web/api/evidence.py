"""The routes behind `incidents fetch`. They need an admin's token."""

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse
from sqlalchemy import select

from triage.service.incidents import download
from triage.service.store.tables import AttemptRow, ReportRow
from triage.service.web.dependencies import IncidentId, ServiceContext

router = APIRouter(prefix="/v1")


@router.get("/incidents/{incident_id}/evidence")
def fetch_evidence(incident_id: IncidentId, context: ServiceContext) -> Response:
    """Download all that an incident's verdict rests on, as one file that `analyze` reads."""
    with context.database.reading() as session:
        attempt = session.get(AttemptRow, incident_id)
    if attempt is None or not attempt.is_incident:
        raise HTTPException(404, f"there is no incident {incident_id}")
    try:
        saved = download.prepare(context, incident_id).saved_evidence
    except download.EvidencePruned as error:
        raise HTTPException(410, str(error)) from error
    return Response(saved, media_type="application/zstd")


@router.get("/incidents/{incident_id}/dumps/{node}")
def fetch_dumps(incident_id: IncidentId, node: str, context: ServiceContext) -> FileResponse:
    """Download one node's raw dumps of an incident, as a tar file."""
    with context.database.reading() as session:
        report = session.scalar(select(ReportRow).filter_by(attempt_id=incident_id, node=node))
    if report is None or not context.bundle_path(report.id).exists():
        raise HTTPException(404, "no dumps are stored for that incident and node")
    return FileResponse(context.bundle_path(report.id), media_type="application/x-tar")
