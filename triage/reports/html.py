"""Render a verdict as one HTML page that loads nothing and runs no script.

`analyze --html` writes the page to a file, and the service serves it behind a report link.
"""

from functools import cache
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from triage.model.admin_api import Incident, StallReport
from triage.model.verdict import Verdict
from triage.reports.host_map import cards
from triage.reports.labels import CLUSTER_EVENT, STATES, advice_on, role_names, title
from triage.util.ranges import fold_hosts, name_ranks, shorten

CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_RUNS_NAMED = 6  # `name_ranks` shortens a set that has more runs than this.


class _Report(NamedTuple):
    """A verdict, and what the service knows beside it."""

    verdict: Verdict
    subject: str = ""  # It names the job.
    cluster_event: bool = False
    download_url: str = ""
    evidence_pruned: bool = False


def page(verdict: Verdict, cluster_event: bool = False) -> str:
    """Render a verdict on a job whose name is not known."""
    return _render("report.html", _Report(verdict, cluster_event=cluster_event))


def incident_page(incident: Incident) -> str:
    """Render a stored incident, with its job's name and a link to its evidence."""
    return _render("report.html", _of_incident(incident))


def stall_page(stall: StallReport) -> str:
    """Render the verdict on a job that was still running."""
    return _render("report.html", _of_stall(stall))


def fragment(shown: Incident | StallReport) -> Markup:
    """Render a report and its style, to stand in the body of another page.

    Its headline is an `h1`. Its style applies only inside its wrapper, `div.report`.
    """
    report = _of_incident(shown) if isinstance(shown, Incident) else _of_stall(shown)
    return Markup(_render("report_body.html", report))


def _of_incident(incident: Incident) -> _Report:
    name = f" ({incident.job_name})" if incident.job_name else ""
    subject = f"job {incident.known_as}{name} of {incident.user}, {incident.ended_at:%F %H:%M} UTC"
    download_url = f"{incident.report_url}/dumps.tar"
    return _Report(
        incident.verdict, subject, incident.cluster_event, download_url, incident.evidence_pruned
    )


def _of_stall(stall: StallReport) -> _Report:
    name = f" ({stall.job_name})" if stall.job_name else ""
    subject = f"job {stall.known_as}{name} of {stall.user}, from {stall.since:%F %H:%M} UTC"
    return _Report(stall.verdict, subject)


def _render(template_name: str, report: _Report) -> str:
    verdict = report.verdict
    template = environment("triage.reports").get_template(template_name)
    return template.render(
        verdict=verdict,
        details=verdict.details,
        subject=report.subject,
        headline=title(verdict, report.cluster_event),
        job_state=STATES.get(verdict.state, ""),
        cluster_event=CLUSTER_EVENT if report.cluster_event else "",
        steps=advice_on(verdict, report.cluster_event),
        download_url=report.download_url,
        evidence_pruned=report.evidence_pruned,
        cards=cards(verdict.details),
        roles=role_names(report.cluster_event),
        content_policy=CONTENT_POLICY,
    )


@cache
def environment(package: str) -> Environment:
    """Return a Jinja environment for a package's `templates` folder. It escapes every value."""
    result = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    result.filters.update(ranks=name_ranks, shorten=shorten, hosts=fold_hosts)
    result.globals.update(RUNS_NAMED=_RUNS_NAMED)
    return result
