"""The command's arguments. slurm_plugin/cli.py imports this, so it must load quickly."""

from functools import partial
from typing import Annotated

import typer

from triage.cli.inspect import Html, Seconds, sample_and_show
from triage.cli.output import AsJson


def inspect(
    job_id: Annotated[str, typer.Argument(metavar="JOBID", help="Such as 1234, or 1234_2.")],
    seconds: Seconds = None,
    as_json: AsJson = False,
    html: Html = None,
    in_step: Annotated[bool, typer.Option("--in-step", hidden=True)] = False,
) -> None:
    """Show what a running job's ranks are doing, on all its nodes. For its owner, or an admin."""
    if in_step:
        from slurm_plugin.inspection.on_node import answer

        answer(job_id, seconds or 2)
        return
    from slurm_plugin.inspection.running_job import find_job
    from slurm_plugin.inspection.steps import sample_job

    sample_and_show(partial(sample_job, find_job(job_id)), f"job {job_id}", seconds, as_json, html)
