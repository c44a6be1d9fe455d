"""What the pages' forms share: a field type, a check of their origin, and the way back."""

import re
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Form, HTTPException, Request
from starlette.datastructures import URL

from triage.service.web.dependencies import ServiceContext

FormField = Annotated[str, Form()]


def _require_same_origin(request: Request, context: ServiceContext) -> None:
    """Refuse a form that the browser says was sent from another site."""
    our_hosts = {request.headers.get("host"), urlsplit(context.url).netloc}
    origin = request.headers.get("origin")
    origin_is_ours = origin is None or origin.partition("://")[2] in our_hosts
    fetched_from = request.headers.get("sec-fetch-site", "same-origin")
    if not origin_is_ours or fetched_from not in ("same-origin", "none"):
        raise HTTPException(403, "This form was sent from another site, so nothing was done.")


SAME_ORIGIN = Depends(_require_same_origin)


def admin_address(given: str) -> str:
    """Return the address that a form came from, with its query, if it is an admins' page."""
    is_admin_page = re.fullmatch(r"/admin(/\w[\w.%-]*)*(\?[^\s#]*)?", given, re.ASCII)
    return given if is_admin_page else "/admin"


def address_of(url: URL) -> str:
    """Return a URL's path and query."""
    return f"{url.path}?{url.query}" if url.query else url.path
