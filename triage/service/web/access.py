"""The middleware that authenticates each request and caps its size. routes.py has its rules.

FastAPI reads a typed body before it runs a route's dependencies. So these checks cannot be
dependencies: a caller with no token could make the service read any amount first.
"""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Request
from fastapi.security.utils import get_authorization_scheme_param
from starlette.datastructures import MutableHeaders
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triage.model.node_health import NODE_HEADER
from triage.service.context import Context
from triage.service.credentials import Caller
from triage.service.tokens import TokenRefused
from triage.service.web import errors
from triage.service.web.rate_limit import PER_SECOND, RateLimit

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
BYTES = "application/octet-stream"

# A large upload takes room on the disk while it lasts. So each caller may have only a few at once,
# and none for long. Callers share no limit, or a few that stall would hold up all the others.
LARGE_UPLOADS_AT_ONCE = 3
LARGE_UPLOAD_LIMIT_S = 100


class AccessRule(NamedTuple):
    """Who may call the routes of one router, and what they may send."""

    router: APIRouter
    role: str | None  # The role that the caller's token must have. None needs no token.
    media_type: str
    max_bytes: int
    is_large_upload: bool = False


class AccessControl:
    def __init__(self, app: ASGIApp, context: Context, rules: Sequence[AccessRule]) -> None:
        self._app = app
        self._tokens = context.tokens
        self._sightings = context.sightings
        self._refreshing = asyncio.Lock()
        self._rate_limit = RateLimit(context.clock)
        self._large_uploads: Counter[Caller] = Counter()
        self._routes = [
            (route, rule)
            for rule in rules
            for route in rule.router.routes
            if isinstance(route, Route)
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rule = self._rule_for(scope)
        if rule is None:  # No route will read this request's body.
            await self._app(scope, receive, send)
            return
        request = Request(scope)
        try:
            if rule.role:
                await self._learn_revocations()
                request.state.caller = self._authenticate(request, rule.role)
            _check_declared_size(request, rule.max_bytes)
            if rule.is_large_upload:
                self._check_uploads_of(request.state.caller)
        except HTTPException as refusal:
            response = await errors.answer(request, refusal)
            await response(scope, receive, send)
            return
        # FastAPI chooses a parser by this header, which our nodes and controllers do not send.
        MutableHeaders(scope=scope)["content-type"] = rule.media_type
        receive = _with_size_limit(receive, rule.max_bytes)
        if rule.is_large_upload:
            with self._uploading(request.state.caller):
                await self._app(scope, _with_time_limit(receive, LARGE_UPLOAD_LIMIT_S), send)
        else:
            await self._app(scope, receive, send)

    def _check_uploads_of(self, caller: Caller) -> None:
        if self._large_uploads[caller] >= LARGE_UPLOADS_AT_ONCE:
            limit = f"the limit of {LARGE_UPLOADS_AT_ONCE} uploads at once"
            raise HTTPException(429, f"this token is over {limit}", {"Retry-After": "5"})

    @contextmanager
    def _uploading(self, caller: Caller) -> Iterator[None]:
        self._large_uploads[caller] += 1
        try:
            yield
        finally:
            self._large_uploads[caller] -= 1

    def _rule_for(self, scope: Scope) -> AccessRule | None:
        if scope["type"] == "http":
            for route, rule in self._routes:
                takes_method = scope["method"] in (route.methods or ())
                if takes_method and route.path_regex.match(scope["path"]):
                    return rule
        return None

    async def _learn_revocations(self) -> None:
        """Let one request read the revoked tokens again, while those behind it wait."""
        async with self._refreshing:
            if self._tokens.needs_refresh:
                await asyncio.to_thread(self._tokens.refresh)

    def _authenticate(self, request: Request, role: str) -> Caller:
        """Return the holder of the request's token, if it has this role and is within its rate."""
        scheme, text = get_authorization_scheme_param(request.headers.get("authorization"))
        try:
            token = self._tokens.check(text if scheme.lower() == "bearer" else "")
        except TokenRefused as error:
            self._note_refusal(request, role, text, str(error))
            raise HTTPException(401, str(error), {"WWW-Authenticate": "Bearer"}) from error
        caller = token.caller
        if caller.role != role:
            why = f"this needs a token for the role {role}, not {caller.role}"
            self._note_refusal(request, role, text, why)
            raise HTTPException(403, why)
        self._sightings.token_use(token)
        if not self._rate_limit.allows(caller):
            limit = f"the limit of {PER_SECOND} requests a second"
            raise HTTPException(429, f"this token is over {limit}", {"Retry-After": "1"})
        return caller

    def _note_refusal(self, request: Request, role: str, token: str, why: str) -> None:
        """Note which node was refused. One of release 0.1 names itself only in its token."""
        if role not in ("node", "join"):
            return
        _, cluster, name, *_ = [*token[:1000].split(":"), "", ""]
        node = request.headers.get(NODE_HEADER, name)
        self._sightings.refusal(cluster, node[:300], why)


def too_large(max_bytes: int) -> HTTPException:
    return HTTPException(413, f"the body is over the limit of {max_bytes >> 20} MiB")


def _check_declared_size(request: Request, max_bytes: int) -> None:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > max_bytes:
        raise too_large(max_bytes)


def _with_size_limit(receive: Receive, max_bytes: int) -> Receive:
    """Count the body's bytes as they are read, since a chunked request declares no size."""
    received = 0

    async def limited() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise too_large(max_bytes)
        return message

    return limited


def _with_time_limit(receive: Receive, limit_s: float) -> Receive:
    deadline = asyncio.get_running_loop().time() + limit_s

    async def limited() -> Message:
        try:
            async with asyncio.timeout_at(deadline):
                return await receive()
        except TimeoutError:
            raise HTTPException(408, f"the body took over the limit of {limit_s:g} s") from None

    return limited
