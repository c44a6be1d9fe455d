"""Export one table of a period's statistics as CSV, with all of its rows."""

from collections.abc import Iterator
from datetime import UTC, datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.stats import CallSiteRank, CsvTable, HostRank, IncidentCost, UserRank
from triage.reports.stats import spreadsheet
from triage.service.context import Context
from triage.service.history import rankings, stats
from triage.service.history.days import Days
from triage.service.history.search import in_period
from triage.service.store.tables import AttemptRow, IncidentRow

_ROWS_AT_A_TIME = 100


def as_csv(context: Context, session: Session, table: CsvTable, days: Days, cluster: str) -> str:
    whole = rankings.Part(days, cluster)
    match table:
        case "periods":
            return spreadsheet.of_periods(stats.compute(context, session, days, cluster, top=0))
        case "causes" | "blame":
            figures = stats.compute(context, session, days, cluster, top=0)
            return spreadsheet.of_groups(figures, "cause" if table == "causes" else "blame")
        case "hosts":
            return spreadsheet.of_rows(HostRank, rankings.hosts(session, whole).rows)
        case "users":
            return spreadsheet.of_rows(UserRank, rankings.users(session, whole).rows)
        case "call_sites":
            return spreadsheet.of_rows(CallSiteRank, rankings.call_sites(session, whole).rows)
        case "incidents":
            return spreadsheet.of_rows(IncidentCost, _incidents(context, session, days, cluster))


def _incidents(
    context: Context, session: Session, days: Days, cluster: str
) -> Iterator[IncidentCost]:
    rows = (
        select(IncidentRow, AttemptRow.job_id, AttemptRow.job_name, AttemptRow.blamed_hosts)
        .join(AttemptRow)
        .where(*in_period(days, cluster))
        .order_by(IncidentRow.ended_at, IncidentRow.id)
        .execution_options(yield_per=_ROWS_AT_A_TIME)
    )
    pause = context.database.pause_for_writers(every=_ROWS_AT_A_TIME)
    for row, job_id, job_name, blamed_hosts in session.execute(rows):
        pause()
        yield IncidentCost(
            id=row.id,
            ended_at=datetime.fromtimestamp(row.ended_at, UTC).isoformat(timespec="seconds"),
            cluster=row.cluster,
            job_id=job_id,
            job_name=job_name,
            user=row.user,
            cause=row.cause,
            blame=row.side,
            call_site=row.call_site,
            blamed_hosts=" ".join(blamed_hosts),
            gpus=row.gpus,
            gpu_source=row.gpu_source,
            hung_gpu_hours=_gpu_hours(row.gpus, row.hung_s),
            restart_gpu_hours=_gpu_hours(row.gpus, row.restart_s if row.was_restarted else 0),
            saved_gpu_hours=_gpu_hours(row.gpus, row.saved_s),
        )


def _gpu_hours(gpus: int | None, seconds: float | None) -> float | None:
    return None if gpus is None or seconds is None else gpus * seconds / 3600
