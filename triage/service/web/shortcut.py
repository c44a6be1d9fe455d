"""The innermost middleware, which hands the requests for direct routes straight to them.

All the nodes of a job report at once, and FastAPI's routing would take a fifth of each request's
time. Those routes stay in the router too, which describes them and refuses other methods.
"""

from collections.abc import Sequence

from fastapi import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from triage.service.web import errors
from triage.service.web.access import AccessRule
from triage.service.web.direct_routes import DirectRoute


class Shortcut:
    def __init__(
        self, app: ASGIApp, rules: Sequence[AccessRule], answered: tuple[type[Exception], ...]
    ) -> None:
        """`answered` are the errors that errors.py turns into responses."""
        self._app = app
        self._answered = answered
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
        except self._answered as error:
            response = await errors.answer(request, error)
        await response(scope, receive, send)
