"""Render a verdict as one HTML page that loads nothing and runs no script.

`analyze --html` writes the page to a file, and the service serves it behind a report link.
"""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from triage.model.admin_api import Incident, StallReport
from triage.model.verdict import Verdict
from triage.reports.host_map import cards
from triage.reports.labels import CLUSTER_EVENT, ROLES, STATES, title
from triage.util.ranges import fold_hosts, name_ranks, shorten

CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(
    verdict: Verdict, subject: str = "", cluster_event: bool = False, dumps_url: str = ""
) -> str:
    """Render a verdict. `subject` names the job, where it is known."""
    template = environment("triage.reports").get_template("report.html")
    return template.render(
        verdict=verdict,
        details=verdict.details,
        subject=subject,
        headline=title(verdict, cluster_event),
        job_state=STATES.get(verdict.state, ""),
        notice=CLUSTER_EVENT if cluster_event else "",
        dumps_url=dumps_url,
        cards=cards(verdict.details),
        roles=ROLES,
        content_policy=CONTENT_POLICY,
    )


def incident_page(incident: Incident) -> str:
    """Render a stored incident, with its job's name and a link to its raw dumps."""
    name = f" ({incident.job_name})" if incident.job_name else ""
    subject = f"job {incident.known_as}{name} of {incident.user}, {incident.ended_at:%F %H:%M} UTC"
    dumps_url = f"{incident.report_url}/dumps.tar" if incident.nodes_with_dumps else ""
    return page(incident.verdict, subject, incident.cluster_event, dumps_url)


def stall_page(stall: StallReport) -> str:
    """Render the verdict on a job that was still running."""
    name = f" ({stall.job_name})" if stall.job_name else ""
    subject = f"job {stall.known_as}{name} of {stall.user}, from {stall.since:%F %H:%M} UTC"
    return page(stall.verdict, subject)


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
    return result
