"""`nccl-triage incidents`: list the hung jobs that the service stores, and fetch their dumps."""

from pathlib import Path
from typing import Annotated

import typer

from triage.cli.connection import IncidentId, Since, Until, admin_client
from triage.cli.fetch import fetch_incident
from triage.cli.output import AsJson, print_json, show, write_page
from triage.util.errors import TriageError

app = typer.Typer(help="List and inspect hung jobs.", no_args_is_help=True)


@app.command("list")
def list_incidents(
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many of the newest.")] = 50,
    user: Annotated[str, typer.Option(help="Only this user's.", show_default=False)] = "",
    host: Annotated[
        str, typer.Option(help="Only jobs that ran on these hosts.", show_default=False)
    ] = "",
    blamed_on: Annotated[
        str, typer.Option(help="Only verdicts that point at these hosts.", show_default=False)
    ] = "",
    search: Annotated[
        str, typer.Option(help="A job's id or name, or an incident's number.", show_default=False)
    ] = "",
    since: Since = None,
    until: Until = None,
    cause: Annotated[str, typer.Option(help="Such as gpu_hang.", show_default=False)] = "",
    as_json: AsJson = False,
) -> None:
    """The newest incidents."""
    from triage.model.admin_api import IncidentSummary
    from triage.reports.labels import CAUSES
    from triage.reports.tables import incident_table

    if cause and cause not in CAUSES:
        raise TriageError(f"{cause} is not a cause; expected one of {', '.join(CAUSES)}")
    filters: dict[str, object] = {"limit": limit, "user": user, "host": host, "cause": cause}
    filters |= {"blamed_on": blamed_on, "search": search, "since": since, "until": until}
    found = admin_client().get("/incidents", list[IncidentSummary], **filters)
    if as_json:
        print_json(found)
    else:
        show(incident_table(found))
        if len(found) == limit:
            typer.echo(f"These are the newest {limit:,}. `--limit` shows more.", err=True)


@app.command("hanging")
def list_hanging(as_json: AsJson = False) -> None:
    """The running jobs that seem stuck now. They are not incidents yet."""
    from triage.model.admin_api import Stall
    from triage.reports.tables import stall_table

    found = admin_client().get("/stalls", list[Stall])
    if as_json:
        print_json(found)
    else:
        show(stall_table(found))


@app.command("actions")
def list_actions(
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many of the newest.")] = 50,
    as_json: AsJson = False,
) -> None:
    """The newest requeues, holds and cancels, and those that a guard withheld."""
    from triage.model.admin_api import JobActionView
    from triage.reports.tables import job_action_table

    found = admin_client().get("/job-log", list[JobActionView], limit=limit)
    if as_json:
        print_json(found)
    else:
        show(job_action_table(found))


@app.command("show")
def show_incident(
    incident_id: IncidentId,
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write the report as one page.", metavar="FILE")
    ] = None,
) -> None:
    """One incident's verdict."""
    from triage.model.admin_api import Incident
    from triage.reports.tables import job_action_table
    from triage.reports.terminal import plain, render

    incident = admin_client().get(f"/incidents/{incident_id}", Incident)
    if html is not None:
        from triage.reports.html import incident_page

        write_page(html, incident_page(incident))
    if as_json:
        print_json(incident)
        return
    show(plain(f"Job {incident.known_as} ({incident.job_name}) of {incident.user}"))
    show(
        render(incident.verdict, incident.cluster_event),
        plain(f"Slack message: {incident.message_status}"),
    )
    if incident.actions:
        show(job_action_table(incident.actions))
    print(f"Report: {incident.report_url}")


app.command("fetch")(fetch_incident)
