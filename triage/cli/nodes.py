"""`nccl-triage nodes`: show how well each of the scheduler's nodes is watched."""

from typing import Annotated

import typer

from triage.cli.connection import admin_client
from triage.cli.output import AsJson, print_json, show


def nodes(
    problems: Annotated[
        bool, typer.Option("--problems", help="Leave out the nodes that are ok.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Each node that the scheduler lists: when it was last heard, and what it cannot see."""
    from triage.model.node_health import NodeCoverage
    from triage.reports.coverage import coverage_table, totals

    every = admin_client().get("/coverage", list[NodeCoverage])
    shown = [node for node in every if not (problems and node.status == "ok")]
    if as_json:
        print_json(shown)
    elif shown:
        show(coverage_table(shown), totals(every))
    else:
        show(totals(every))
