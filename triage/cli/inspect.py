"""`nccl-triage inspect`: show what a running job's ranks are doing. `slurm inspect` shares it."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from triage.cli.output import AsJson, print_json, show, write_page
from triage.util.errors import TriageError

if TYPE_CHECKING:
    from triage.model.facts.gap import Gap
    from triage.model.rank_samples import NodeSamples

_USUAL_S = 5
_LONGER_S = 15

Seconds = Annotated[
    int | None,
    typer.Option(
        min=2,
        max=300,
        metavar="N",
        help=f"Sample for this long. [default: {_USUAL_S}, and {_LONGER_S} more if it is unclear "
        "whether a rank is slow]",
    ),
]
Html = Annotated[Path | None, typer.Option(help="Also write it as one page.", metavar="FILE")]


def inspect(
    pid: Annotated[
        int,
        typer.Argument(
            min=1, max=1 << 30, metavar="PID", help="The launcher, a shell above it, or a rank."
        ),
    ],
    seconds: Seconds = None,
    as_json: AsJson = False,
    html: Html = None,
) -> None:
    """Show what a running job's ranks are doing, and who holds them up. Needs no service."""
    from triage.node.inspection.under_pid import sample_under

    def sample(for_s: int) -> "tuple[list[NodeSamples], list[Gap]]":
        return [sample_under(pid, for_s)], []

    sample_and_show(sample, f"process {pid}", seconds, as_json, html)


def sample_and_show(
    sample: "Callable[[int], tuple[list[NodeSamples], list[Gap]]]",
    subject: str,
    seconds: int | None,
    as_json: bool,
    html: Path | None,
) -> None:
    """`sample` samples the job for some seconds, and also returns a gap for each silent node."""
    from triage.diagnosis.live.inspection.conclude import conclude
    from triage.readers.common_bugs.catalogue import common_bugs
    from triage.reports import inspection as report

    _tell(f"Sampling for {seconds or _USUAL_S} s ...")
    inspection = conclude(*sample(seconds or _USUAL_S), common_bugs())
    if inspection.outcome == "uneven" and seconds is None:
        _tell(f"The ranks wait unevenly. Sampling for {_LONGER_S} s more ...")
        with contextlib.suppress(TriageError):  # The job has ended since.
            inspection = conclude(*sample(_LONGER_S), common_bugs())
    if html is not None:
        write_page(html, report.page(inspection, subject))
    if as_json:
        print_json(inspection)
    else:
        show(report.render(inspection))


def _tell(progress: str) -> None:
    if sys.stderr.isatty():
        print(progress, file=sys.stderr)
