"""The routes for probes and Prometheus. They need no token, and name no job or user."""

import shutil
import tempfile

from fastapi import APIRouter, HTTPException, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from triage.service.store.tables import MarkRow
from triage.service.web.dependencies import ServiceContext

_LEAST_FREE_BYTES = 1 << 20

router = APIRouter()


@router.get("/healthz")
async def alive() -> bool:
    """Answer as long as the process lives."""
    return True


@router.get("/readyz")
def ready(context: ServiceContext) -> bool:
    """Answer as long as a report could be stored: in the database, and on the disk of the dumps."""
    # A small write can still succeed on a disk that has no room for a report.
    if shutil.disk_usage(context.dumps_dir).free < _LEAST_FREE_BYTES:
        raise HTTPException(503, "the disk of service.data_dir is full")
    with tempfile.TemporaryFile(dir=context.dumps_dir, buffering=0) as file:
        file.write(b"ready")
    with context.database.transaction() as session:
        # Anyone may ask, so this stores nothing new more than once a second.
        session.merge(MarkRow(name="ready", at=int(context.clock.now())))
    return True


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
