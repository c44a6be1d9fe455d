"""`nccl-triage analyze`: read a job's files, diagnose them, and print the verdict."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from triage.cli.output import AsJson, print_json, progress_bar, show, write_page


def analyze(
    paths: Annotated[
        list[Path],
        typer.Argument(
            help="Dumps, job logs, dmesg-<host>.log, hosts.json, or folders or archives of them. "
            "Or an incident's download. - is a log on standard input.",
            metavar="PATH...",
            readable=False,
        ),
    ],
    as_json: AsJson = False,
    html: Annotated[
        Path | None, typer.Option(help="Also write the report as one page.", metavar="FILE")
    ] = None,
    known_issues: Annotated[
        Path | None, typer.Option(help="A folder of your own known issues.", metavar="FOLDER")
    ] = None,
) -> None:
    """Give a verdict from a job's files. Needs no service."""
    # The modules below and a large job's facts are many objects, and none of them is garbage.
    gc.set_threshold(50_000)
    from triage.diagnosis.live.ended_attempt import conclude
    from triage.readers.folder.reader import read_paths
    from triage.settings.file import known_issues_dir

    with progress_bar() as progress:
        evidence = read_paths(paths, known_issues or known_issues_dir(), progress)
        verdict = conclude(evidence)
    if html is not None:
        from triage.reports.html import page

        write_page(html, page(verdict, evidence.in_cluster_event))
    if as_json:
        print_json(verdict)
    else:
        from triage.reports.terminal import render

        show(render(verdict, evidence.in_cluster_event))
