"""The routes for probes and Prometheus. They need no token, and name no job or user."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import select

from triage.service.web.dependencies import ServiceContext

router = APIRouter()


@router.get("/healthz")
async def alive() -> bool:
    """Answer as long as the process lives."""
    return True


@router.get("/readyz")
def ready(context: ServiceContext) -> bool:
    """Answer as long as the database does."""
    with context.database.transaction() as session:
        return bool(session.scalar(select(1)))


@router.get("/metrics", response_class=Response)
def metrics(request: Request) -> Response:
    text = generate_latest(request.app.state.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)
