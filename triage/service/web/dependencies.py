"""The parameter types that the routes share. FastAPI fills each in from the request."""

from datetime import date
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Path, Query, Request
from fastapi.security import HTTPBearer
from sqlalchemy import select

from triage.service.context import Context
from triage.service.credentials import Caller
from triage.service.history.days import DEFAULT_DAYS, Days
from triage.service.store.tables import ClusterRow, IncidentRow
from triage.util.errors import TriageError


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _caller(request: Request) -> Caller:
    caller: Caller = request.state.caller
    return caller


ServiceContext = Annotated[Context, Depends(_context)]
# The holder of the request's token, whom the middleware in access.py has authenticated.
TokenHolder = Annotated[Caller, Depends(_caller)]
IncidentId = Annotated[int, Path(ge=0, lt=1 << 31)]
StallId = IncidentId
ActionId = IncidentId
DayCount = Annotated[int, Query(ge=1, le=36_500)]


async def _asked_days(
    context: ServiceContext,
    since: date | None = None,
    until: date | None = None,
    days: DayCount = DEFAULT_DAYS,
) -> Days:
    try:
        return Days.asked_for(context.clock.now(), since, until, days)
    except TriageError as error:
        raise HTTPException(409, str(error)) from error


AskedDays = Annotated[Days, Depends(_asked_days)]


def _asked_cluster(context: ServiceContext, cluster: str = "") -> str:
    """Refuse a cluster that is unknown, or a mistyped name would look like a month with no hang."""
    if not cluster:
        return cluster
    with context.database.reading() as session:
        known = set(session.scalars(select(ClusterRow.name)))
        if cluster not in known:  # Its controller may never have listed its nodes.
            known.update(session.scalars(select(IncidentRow.cluster).distinct()))
    if cluster not in known:
        names = ", ".join(sorted(known)) or "none yet"
        raise HTTPException(404, f"there is no such cluster; the service knows {names}")
    return cluster


AskedCluster = Annotated[str, Depends(_asked_cluster)]


def requires(role: str) -> Any:
    """Return a router's dependency that shows this role's token in the OpenAPI description.

    It also makes the route fail if a request ever reached it without being authenticated.
    """
    bearer = HTTPBearer(scheme_name=role, description=f"nccl-triage token {role}", auto_error=False)

    async def is_authenticated(request: Request, _: Annotated[object, Depends(bearer)]) -> None:
        if request.state.caller.role != role:
            raise RuntimeError(f"a request reached a route for the role {role} without its token")

    return Depends(is_authenticated)
