"""The root command. This is the one place where an error becomes a message and an exit code."""

import gc
import os
import sys
from collections.abc import Callable
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import Annotated

import typer

from triage.cli import (
    analyze,
    burn_in,
    daemons,
    demo,
    doctor,
    incidents,
    inspect,
    nodes,
    quarantine,
    run,
    stats,
    token,
)
from triage.settings.file import PATH_VARIABLE
from triage.util.errors import TriageError
from triage.util.text import printable

app = typer.Typer(
    help="Name the rank and the cause behind an NCCL timeout, and quarantine bad hosts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    *(inspect.inspect, analyze.analyze, demo.demo, doctor.doctor, burn_in.burn_in, nodes.nodes),
    stats.stats,
    *(daemons.serve, daemons.controller, daemons.agent, daemons.flush),
]
app.command(context_settings=run.CONTEXT)(run.run)
for command in _COMMANDS:
    app.command()(command)
app.add_typer(token.app, name="token")
app.add_typer(incidents.app, name="incidents")
app.add_typer(quarantine.app, name="quarantine")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("nccl-triage"))
        raise typer.Exit


@app.callback()
def options(
    config: Annotated[
        Path | None, typer.Option(help="The settings file. [default: /etc/nccl-triage/config.toml]")
    ] = None,
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", is_eager=True, callback=_print_version
        ),
    ] = False,
) -> None:
    if config is not None:
        os.environ[PATH_VARIABLE] = str(config.absolute())


def main() -> None:
    """Run the command line. slurm_plugin and k8s_operator add theirs through entry points."""
    for plugin in entry_points(group="nccl_triage.commands"):
        app.add_typer(plugin.load(), name=plugin.name)
    if sys.stdout:  # It is None if it was closed.
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app()
    except (TriageError, OSError) as error:
        print(f"nccl-triage: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    except Exception as error:
        if os.environ.get("NCCL_TRIAGE_DEBUG"):
            raise
        what = printable(f"{type(error).__name__}: {error}", 300)
        hint = "NCCL_TRIAGE_DEBUG=1 shows where"
        print(f"nccl-triage: internal error ({what}); {hint}", file=sys.stderr)
        sys.exit(1)
    finally:
        gc.freeze()  # Otherwise Python spends a tenth of a second on collecting as it exits.
