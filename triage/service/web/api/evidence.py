"""The routes behind `incidents fetch`. They need an admin's token."""

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse
from sqlalchemy import select

from triage.service.store.tables import ReportRow
from triage.service.web.dependencies import IncidentId, ServiceContext

router = APIRouter(prefix="/v1")


@router.get("/incidents/{incident_id}/dumps/{node}")
def fetch_dumps(incident_id: IncidentId, node: str, context: ServiceContext) -> FileResponse:
    """Download one node's raw dumps of an incident, as a tar file."""
    with context.database.reading() as session:
        report = session.scalar(select(ReportRow).filter_by(attempt_id=incident_id, node=node))
    if report is None or not context.bundle_path(report.id).exists():
        raise HTTPException(404, "no dumps are stored for that incident and node")
    return FileResponse(context.bundle_path(report.id), media_type="application/x-tar")
