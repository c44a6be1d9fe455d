"""The routes behind `nccl-triage stats`. They need an admin's token."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from triage.model.stats import CsvTable, Stats
from triage.service.history import export, stats
from triage.service.web.dependencies import AskedCluster, AskedDays, ServiceContext

router = APIRouter(prefix="/v1")


@router.get("/stats")
def show_stats(
    context: ServiceContext,
    days: AskedDays,
    cluster: AskedCluster,
    top: Annotated[int, Query(ge=0, le=10_000)] = 10,
) -> Stats:
    """Sum up a period's incidents and lost GPU-hours, and rank what fails most."""
    with context.database.reading() as session:
        return stats.compute(context, session, days, cluster, top)


@router.get("/stats/{table}.csv", response_class=Response)
def export_stats(
    table: CsvTable, context: ServiceContext, days: AskedDays, cluster: AskedCluster
) -> Response:
    """Export all rows of one table."""
    with context.database.reading() as session:
        text = export.as_csv(context, session, table, days, cluster)
    return Response(text, media_type="text/csv")
