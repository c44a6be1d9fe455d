"""`nccl-triage stats`: what fails most in a period, and what it costs."""

from enum import StrEnum
from typing import Annotated

import typer

from triage.cli.connection import Since, Until, admin_client
from triage.cli.output import AsJson, print_json, show
from triage.util.errors import TriageError

Table = StrEnum(
    "Table", ["periods", "causes", "blame", "hosts", "users", "call_sites", "incidents"]
)
_EXPORT_LIMIT_S = 300


def stats(
    days: Annotated[
        int | None, typer.Option(min=1, max=36_500, help="The period's length. [default: 30]")
    ] = None,
    since: Since = None,
    until: Until = None,
    cluster: Annotated[str, typer.Option(help="Only this cluster.", show_default=False)] = "",
    top: Annotated[int, typer.Option(min=0, max=10_000, help="The rows of each ranking.")] = 10,
    csv: Annotated[Table | None, typer.Option(help="Print all of this table as CSV.")] = None,
    as_json: AsJson = False,
) -> None:
    """Lost GPU-hours, and the hosts, users and lines that fail most."""
    from triage.model.stats import Stats
    from triage.reports.stats.terminal import render

    if days and since:
        raise TriageError("give either --days or --since")
    if csv and as_json:
        raise TriageError("give either --csv or --json")
    period = {"days": days, "since": since, "until": until, "cluster": cluster}
    client = admin_client()
    if csv:
        text = client.send("GET", f"/stats/{csv}.csv", query=period, timeout_s=_EXPORT_LIMIT_S)
        print(text.decode(), end="")
        return
    figures = client.get("/stats", Stats, top=top, **period)
    if as_json:
        print_json(figures)
    else:
        show(render(figures))
