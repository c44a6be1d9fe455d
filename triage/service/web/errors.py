"""Answer a request that failed: with JSON for a program, and with a page for a person."""

import logging

from fastapi import Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from sqlalchemy import exc
from starlette.exceptions import HTTPException

from triage.service.web.json_bodies import refuse_invalid_request
from triage.service.web.pages import sign_in
from triage.service.web.pages.render import render

# The caller should try again after one of these. The last means that every connection is in use.
OUTAGES = (exc.OperationalError, exc.InterfaceError, OSError, exc.TimeoutError)
# The errors that `answer` turns into responses. Any other is a bug.
ANSWERED = (RequestValidationError, HTTPException, sign_in.NotSignedIn, *OUTAGES)
_FOR_PROGRAMS = ("/v1", "/healthz", "/readyz", "/metrics", "/openapi.json")
_OPENS_NOTHING = "This link opens nothing."
_WHY_NOT = (
    "It may have been cut off as it was copied: open it from the message itself. "
    "A report is also deleted in time, usually after a year."
)

log = logging.getLogger(__name__)


async def answer(request: Request, error: Exception) -> Response:
    if isinstance(error, sign_in.NotSignedIn):
        return sign_in.ask_to_sign_in(request)
    if isinstance(error, OUTAGES):
        log.error("a request failed: %r", getattr(error, "orig", error))
        detail = "the service's database or disk is failing; nothing was stored"
        error = HTTPException(503, detail, {"Retry-After": "5"})
    if not request.url.path.startswith(_FOR_PROGRAMS):
        return _as_page(request, error)
    if isinstance(error, HTTPException):
        return await http_exception_handler(request, error)
    return await refuse_invalid_request(request, error)


def _as_page(request: Request, error: Exception) -> Response:
    is_for_admins = request.url.path.startswith("/admin")
    status, problem = _status_and_problem(error)
    if status == 405 and is_for_admins:  # A form's address was loaded as if it were a page.
        return RedirectResponse("/admin", 303)
    hint = _WHY_NOT if status == 404 and not is_for_admins else ""
    values = {"problem": problem, "hint": hint, "is_for_admins": is_for_admins}
    return render(request.app.state.context, "error.html", status, **values)


def _status_and_problem(error: Exception) -> tuple[int, str]:
    if isinstance(error, RequestValidationError):
        part, *_, name = error.errors()[0]["loc"]
        if part == "path":
            return 404, _OPENS_NOTHING
        return 422, f"The value of {name} in this address is not valid."
    assert isinstance(error, HTTPException)
    if error.detail == "Not Found":
        return 404, _OPENS_NOTHING
    return error.status_code, f"{error.detail[:1].upper()}{error.detail[1:].rstrip('.')}."
