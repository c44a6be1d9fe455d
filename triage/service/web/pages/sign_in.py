"""Sign admins in to the review pages.

An admin's token is traded for a cookie. Every form then carries a key that is tied to that cookie,
so that another site cannot submit one in the admin's name.
"""

import re
import secrets
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from sqlalchemy import delete

from triage.service.context import Context
from triage.service.credentials import Token, same_secret
from triage.service.store.tables import SignInRow
from triage.service.tokens import TokenRefused
from triage.service.web.dependencies import ServiceContext
from triage.service.web.pages.forms import SAME_ORIGIN, FormField, address_of, admin_address
from triage.service.web.pages.render import render

COOKIE = "nccl_triage_admin"
LASTS_S = 12 * 3600

router = APIRouter(prefix="/admin", include_in_schema=False)


class Visitor(NamedTuple):
    """An admin who is signed in."""

    name: str
    form_key: str


class NotSignedIn(Exception):
    """The request has no valid cookie. `ask_to_sign_in` answers it."""


def ask_to_sign_in(request: Request) -> HTMLResponse:
    """Show the sign-in form, which then leads on to the page that was wanted."""
    context = request.app.state.context
    if request.method == "GET":
        return render(context, "sign_in.html", 401, back=address_of(request.url))
    back = re.sub(r"^https?://[^/]*", "", request.headers.get("referer", ""))
    problem = "Your sign-in had expired, so nothing was done. Sign in, and then try again."
    return render(context, "sign_in.html", 401, back=back, problem=problem)


def _visitor(request: Request, context: ServiceContext) -> Visitor:
    cookie = request.cookies.get(COOKIE, "")
    with context.database.reading() as session:
        row = session.get(SignInRow, context.credentials.cookie_digest(cookie))
    if row is None or row.expires_at < context.clock.now():
        raise NotSignedIn
    return Visitor(row.admin, context.credentials.form_key(cookie))


SignedIn = Annotated[Visitor, Depends(_visitor)]


def _form_sender(
    visitor: SignedIn, _: Annotated[None, SAME_ORIGIN], form_key: FormField = ""
) -> Visitor:
    if not same_secret(form_key, visitor.form_key):
        raise HTTPException(
            403, "That page is from an earlier sign-in, so nothing was done. Load it again."
        )
    return visitor


# A signed-in admin who has sent a form from one of our own pages.
FormSender = Annotated[Visitor, Depends(_form_sender)]


@router.post("/sign-in", dependencies=[SAME_ORIGIN])
def sign_in(context: ServiceContext, token: FormField = "", back: FormField = "") -> Response:
    valid = _admins_token(context, token.strip())
    if valid is None:
        problem = "That is not an admin's token, or it has expired or been revoked."
        return render(context, "sign_in.html", 401, back=back, problem=problem)
    cookie = secrets.token_urlsafe(32)
    digest = context.credentials.cookie_digest(cookie)
    expires_at = context.clock.now() + LASTS_S
    expires_at = min(expires_at, valid.expires_at or expires_at)
    with context.database.transaction() as session:
        session.add(SignInRow(digest=digest, admin=valid.caller.name, expires_at=expires_at))
    response = RedirectResponse(admin_address(back), 303)
    secure = context.url.startswith("https:")
    # With `lax`, a link in Slack opens the page, but another site's form gets no cookie.
    response.set_cookie(
        COOKIE, cookie, LASTS_S, path="/admin", secure=secure, httponly=True, samesite="lax"
    )
    return response


def _admins_token(context: Context, text: str) -> Token | None:
    if context.tokens.needs_refresh:
        context.tokens.refresh()
    try:
        token = context.tokens.check(text)
    except TokenRefused:
        return None
    context.sightings.token_use(token)
    return token if token.caller.role == "admin" else None


@router.post("/sign-out")
def sign_out(_: FormSender, request: Request, context: ServiceContext) -> Response:
    digest = context.credentials.cookie_digest(request.cookies[COOKIE])
    with context.database.transaction() as session:
        session.execute(delete(SignInRow).filter_by(digest=digest))
    response = RedirectResponse("/admin", 303)
    response.delete_cookie(COOKIE, path="/admin")
    return response
