"""Routes that read their own requests, in place of FastAPI's typed parameters.

All the nodes of a job report at once, and FastAPI's work on the parameters costs as much as parsing
a report does. Its routing would take a fifth of each request's time, so that is skipped too. The
middleware in access.py authenticates and limits these requests like any other.
"""

from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, TypeVar

from fastapi import HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from triage.service.web import errors
from triage.service.web.access import BYTES, AccessRule

Query = TypeVar("Query", bound=BaseModel)


class DirectRoute(APIRoute):
    """A route whose function takes only the request, and answers `true` by returning."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        async def handle(request: Request) -> Response:
            await self.endpoint(request)
            return Response(b"true", media_type="application/json")

        return handle


class DirectDispatch:
    """The innermost middleware, which hands the requests for direct routes straight to them.

    Those routes stay in FastAPI's router too, which describes them and refuses other methods.
    """

    def __init__(self, app: ASGIApp, rules: Sequence[AccessRule]) -> None:
        self._app = app
        self._handlers = {
            (method, route.path): route.get_route_handler()
            for rule in rules
            for route in rule.router.routes
            if isinstance(route, DirectRoute)
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        handle = self._handlers.get((scope["method"], scope["path"])) if is_http else None
        if handle is None:
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            response = await handle(request)
        except errors.ANSWERED as error:
            response = await errors.answer(request, error)
        await response(scope, receive, send)


def described(body: str, query: type[BaseModel] | None = None) -> dict[str, Any]:
    """Return what /openapi.json is to say of the body and the query that a route reads itself."""
    schema = {"type": "string", "format": "binary", "description": body}
    fields = query.model_json_schema()["properties"] if query else {}
    return {
        "requestBody": {"required": True, "content": {BYTES: {"schema": schema}}},
        "parameters": [{"name": name, "in": "query", "schema": fields[name]} for name in fields],
    }


def query_of(request: Request, kind: type[Query]) -> Query:
    """Return the request's query, or refuse it as FastAPI would."""
    try:
        return kind.model_validate(dict(request.query_params))
    except ValidationError as error:
        problems = [each | {"loc": ("query", *each["loc"])} for each in error.errors()]
        raise RequestValidationError(problems) from error


async def chunks_of(request: Request) -> AsyncIterator[bytes]:
    """Yield the request's body as it comes."""
    try:
        async for chunk in request.stream():
            yield chunk
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None


async def body_of(request: Request) -> bytes:
    return b"".join([chunk async for chunk in chunks_of(request)])
