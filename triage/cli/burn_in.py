"""`nccl-triage burn-in`: test this host. `quarantine test` has the scheduler run it there."""

import signal
import sys
from typing import Annotated

import typer

from triage.cli.output import AsJson, show


def burn_in(
    as_json: AsJson = False,
    lifeline: Annotated[bool, typer.Option("--lifeline", hidden=True)] = False,
) -> None:
    """Test this host's GPUs under full load, so run no job beside it. Exits 1 unless it passes."""
    from triage.node.burn_in import run
    from triage.node.burn_in.tools import Tools
    from triage.node.checks.probe import HostProbe
    from triage.reports.labels import BURN_IN_STATES
    from triage.reports.tables import burn_in_table
    from triage.reports.terminal import plain
    from triage.settings.schema import load

    settings = load()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the tool that runs is ended too.
    tools = Tools(settings.burn_in.time_limit_s, sys.stdin.fileno() if lifeline else None)
    report = run.burn_in(settings.burn_in, HostProbe(settings.node.host_root), tools)
    if as_json:
        print(report.model_dump_json())  # On one line, by which a controller finds it in a log.
    else:
        outcome = f"Burn-in {BURN_IN_STATES[report.outcome]}: {report.summary}"
        show(burn_in_table(report.tests), plain(outcome, "bold"))
    if report.outcome != "passed":
        raise typer.Exit(1)
