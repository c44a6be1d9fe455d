"""Render the service's own pages from the files in templates/, with strict security headers."""

from datetime import UTC, datetime, timedelta

from fastapi.responses import HTMLResponse
from jinja2 import pass_context
from jinja2.runtime import Context as TemplateContext

from triage.reports.html import CONTENT_POLICY, environment
from triage.reports.labels import BURN_IN_STATES, CAUSES, age, burn_in_line
from triage.reports.stats import words
from triage.service.context import Context
from triage.util.text import printable

_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_POLICY}; form-action 'self'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def render(context: Context, template: str, status: int = 200, **values: object) -> HTMLResponse:
    defaults = {"visitor": None, "problem": "", "hint": "", "now": context.clock.now()}
    page = _ENVIRONMENT.get_template(template).render(defaults | values)
    return HTMLResponse(page, status, _HEADERS)


def _as_datetime(at: datetime | float) -> datetime:
    return at if isinstance(at, datetime) else datetime.fromtimestamp(at, UTC)


@pass_context
def _age(page: TemplateContext, at: datetime | float) -> str:
    return age(page["now"] - _as_datetime(at).timestamp())


def _utc(at: datetime | float) -> str:
    return f"{_as_datetime(at):%F %H:%M} UTC"


_ENVIRONMENT = environment("triage.service.web.pages")
_ENVIRONMENT.filters.update(age=_age, utc=_utc, printable=printable, burn_in_line=burn_in_line)
_ENVIRONMENT.filters.update(hours=words.hours, counted=words.counted, number="{:,}".format)
_ENVIRONMENT.filters.update(duration=lambda seconds: timedelta(seconds=round(seconds)))
_ENVIRONMENT.globals.update(BURN_IN_STATES=BURN_IN_STATES, CAUSES=CAUSES, words=words)
