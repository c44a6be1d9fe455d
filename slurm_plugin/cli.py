"""`nccl-triage slurm`. The entry point `nccl_triage.commands` names its `app`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from slurm_plugin.inspection.command import inspect
from triage.cli.output import AsJson, report_checks
from triage.util.errors import TriageError

app = typer.Typer(
    help="Install and check the Slurm integration, or inspect a job.", no_args_is_help=True
)
app.command()(inspect)

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")]


@app.command()
def install(
    node: Annotated[
        bool, typer.Option("--node", help="Make this a compute node. Takes a join or node token.")
    ] = False,
    controller: Annotated[
        bool,
        typer.Option(
            "--controller", help="Run only a controller, as on a backup. Takes a controller token."
        ),
    ] = False,
    head: Annotated[
        bool, typer.Option("--head", help="Run the service here, whatever the host is.")
    ] = False,
    token_file: Annotated[
        Path | None, typer.Option(help="Read the token here, and not from standard input.")
    ] = None,
    slurm_conf: Annotated[
        Path | None, typer.Option(help="Read this slurm.conf, and do not ask slurmctld.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="The service, for a new settings file.")] = None,
    spank: Annotated[
        bool, typer.Option("--spank", help="A SPANK plugin for the TaskProlog, as with Pyxis.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Write the hooks, settings, credentials and systemd units. Print the slurm.conf lines.

    A host keeps the roles that it has. A new host with no option becomes the head.
    """
    from slurm_plugin.install import installer, slurm_location
    from slurm_plugin.install.file_changes import FileChanges
    from slurm_plugin.install.roles import Roles

    _need_root(dry_run)
    roles = Roles(head=head, controller=controller, node=node)
    if sum(roles) > 1:
        raise TriageError("give one of --node, --controller and --head; a second run adds a role")
    token = None
    if node or controller:
        token = _read_token(token_file, ("join", "node") if node else ("controller",))
    elif token_file:
        raise TriageError("--token-file goes with --node or --controller")
    slurm_location.adopt()
    request = installer.Request(roles, token, url, spank, slurm_conf)
    installer.install(FileChanges(dry_run), request)


@app.command()
def uninstall(
    head: Annotated[
        bool, typer.Option("--head", help="Remove only the service and the controller.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Remove the hooks, credentials and units, once Slurm no longer uses them. Data is kept."""
    from slurm_plugin.install import installer, slurm_location
    from slurm_plugin.install.file_changes import FileChanges

    _need_root(dry_run)
    slurm_location.adopt()
    if head:
        installer.uninstall_head(FileChanges(dry_run))
    else:
        installer.uninstall(FileChanges(dry_run))


@app.command()
def check(as_json: AsJson = False) -> None:
    """Test the whole path from this host. Sends a Slack message; exits 1 if a check fails."""
    from slurm_plugin.install import slurm_location
    from slurm_plugin.install.check import run_checks
    from triage.settings.schema import load

    slurm_location.adopt()
    report_checks(list(run_checks(load())), as_json)


def _need_root(dry_run: bool) -> None:
    if os.geteuid() != 0 and not dry_run:
        raise TriageError("run this as root, or with --dry-run")


def _read_token(path: Path | None, roles: tuple[str, ...]) -> str | None:
    """Read a token for one of these roles, from the file or else standard input, if it has any."""
    from triage.settings.schema import read_token

    if path:
        token = read_token(path, "--token-file")
    else:
        token = "" if sys.stdin.isatty() else sys.stdin.read(1000).strip()
    if not token:
        return None
    if token.partition(":")[0] not in roles or len(token.split()) > 1 or not token.isascii():
        commands = " or ".join(f"`nccl-triage token {role}`" for role in roles)
        raise TriageError(f"expected the output of {commands} in {path or 'standard input'}")
    return token
