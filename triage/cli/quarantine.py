"""`nccl-triage quarantine`: show the quarantine list, and change it through the service."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from triage.cli.connection import admin_client
from triage.cli.output import AsJson, print_json, show
from triage.util.errors import TriageError

if TYPE_CHECKING:
    from triage.model.admin_api import AdminVerb, Quarantine

app = typer.Typer(help="Review, add, test and release hosts.", no_args_is_help=True)
Hosts = Annotated[list[str], typer.Argument(help="Names, or ranges such as n[1-4].")]
Cluster = Annotated[str | None, typer.Option(help="If two clusters share a host name.")]
Note = Annotated[str, typer.Option(help="For the log.", show_default=False)]
_CONTROLLER_WAIT_S = 10
_BURN_IN_POLL_S = 2


@app.command("list")
def list_entries(
    everything: Annotated[bool, typer.Option("--all", help="Include released hosts.")] = False,
    as_json: AsJson = False,
) -> None:
    """Hosts that are quarantined, or proposed for it."""
    from triage.model.admin_api import PolicyStatus, Quarantine
    from triage.reports.tables import quarantine_table, status_lines

    client = admin_client()
    found = client.get("/quarantines", list[Quarantine], released=everything)
    if as_json:
        print_json(found)
    else:
        show(quarantine_table(found), *status_lines(client.get("/standing", PolicyStatus)))


@app.command("show")
def show_hosts(hosts: Hosts, cluster: Cluster = None, as_json: AsJson = False) -> None:
    """A host's entries, the evidence against it, its incidents, and who did what."""
    from triage.model.admin_api import HostHistory
    from triage.reports.tables import host_history
    from triage.util.ranges import fold_hosts

    names = _host_names(hosts)
    if len(names) > 100:
        raise TriageError("show takes at most 100 hosts at a time")
    found = admin_client().get("/hosts", list[HostHistory], host=names, cluster=cluster)
    if unknown := set(names) - {history.host for history in found}:
        raise TriageError(f"not among the scheduler's nodes: {fold_hosts(unknown)}")
    if as_json:
        print_json(found)
    else:
        show(*map(host_history, found))


@app.command()
def add(
    hosts: Hosts,
    reason: Annotated[str, typer.Option(help="The scheduler shows it.")],
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Quarantine hosts yourself. No cap applies."""
    _send_command("add", hosts, cluster, reason, as_json)


@app.command()
def confirm(
    hosts: Hosts, note: Note = "", cluster: Cluster = None, as_json: AsJson = False
) -> None:
    """Agree. A proposed host is drained; a quarantined one stops counting against the cap."""
    _send_command("confirm", hosts, cluster, note, as_json)


@app.command()
def dismiss(
    hosts: Hosts, note: Note = "", cluster: Cluster = None, as_json: AsJson = False
) -> None:
    """Call it false. A quarantined host returns to service."""
    _send_command("dismiss", hosts, cluster, note, as_json)


@app.command()
def release(
    hosts: Hosts, note: Note = "", cluster: Cluster = None, as_json: AsJson = False
) -> None:
    """Return hosts to service, as after a repair."""
    _send_command("release", hosts, cluster, note, as_json)


@app.command()
def test(
    hosts: Hosts,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the outcome, and exit with 1 unless all pass.")
    ] = False,
    note: Note = "",
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Run a burn-in on quarantined hosts, once their jobs have ended. They stay out of service."""
    entries = _order("test", hosts, cluster, note)
    while wait and not all(entry.burn_in and entry.burn_in.is_over for entry in entries):
        time.sleep(_BURN_IN_POLL_S)
        entries = _as_they_are_now(entries)
    _print_entries(entries, as_json)
    if not wait:
        typer.echo("`quarantine show` will have the outcome, and the admins are told.", err=True)
    elif not all(entry.burn_in and entry.burn_in.state == "passed" for entry in entries):
        raise typer.Exit(1)


@app.command()
def pause(note: Note = "", as_json: AsJson = False) -> None:
    """Only propose from now on, and act on no job. What is quarantined stays so."""
    _set_paused(True, note, as_json)


@app.command()
def unpause(note: Note = "", as_json: AsJson = False) -> None:
    """Drain on new evidence again. What was proposed meanwhile stays proposed."""
    _set_paused(False, note, as_json)


@app.command()
def replay(
    config: Annotated[Path, typer.Option(help="A settings file with the [policy] to try.")],
    days: Annotated[int, typer.Option(min=1, max=90, help="How far back.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Show what another policy would have done on the stored history. Changes nothing."""
    from triage.model.admin_api import ReplayRow
    from triage.reports.tables import replay_table
    from triage.settings.schema import load_policy

    policy = load_policy(config)
    found = admin_client().post(f"/replay?days={days}", policy, list[ReplayRow], timeout_s=600)
    if as_json:
        print_json(found)
    else:
        show(replay_table(found))


def _host_names(hosts: list[str]) -> list[str]:
    """Unfold ranges such as `n[1-4]` into distinct names, and refuse what is no host name."""
    import re

    from triage.model.fields import NAME_PATTERN
    from triage.util.ranges import unfold_hosts

    names = list(dict.fromkeys(host for given in hosts for host in unfold_hosts(given)))
    if not names:
        raise TriageError("'' is not a host name")
    for name in names:
        if not re.fullmatch(NAME_PATTERN, name):
            raise TriageError(f"{name!r} is not a host name")
    return names


def _send_command(
    verb: "AdminVerb", hosts: list[str], cluster: str | None, note: str, as_json: bool
) -> None:
    """Send an admin's command, wait a little for the controller, and print the hosts' entries."""
    entries = _order(verb, hosts, cluster, note)
    deadline = time.monotonic() + _CONTROLLER_WAIT_S

    def waits_for_controller() -> bool:
        return any(entry.state in ("draining", "releasing") for entry in entries)

    while waits_for_controller() and time.monotonic() < deadline:
        time.sleep(0.3)
        entries = _as_they_are_now(entries)
    _print_entries(entries, as_json)
    if waits_for_controller():
        typer.echo("It is recorded, and waits for the controller.", err=True)


def _order(
    verb: "AdminVerb", hosts: list[str], cluster: str | None, note: str
) -> "list[Quarantine]":
    from triage.model.admin_api import Quarantine

    command = {"verb": verb, "hosts": _host_names(hosts), "cluster": cluster, "note": note}
    return admin_client().post("/orders", command, list[Quarantine])


def _as_they_are_now(entries: "list[Quarantine]") -> "list[Quarantine]":
    from triage.model.admin_api import Quarantine

    outcomes = {entry.id: entry.outcome for entry in entries}
    listed = admin_client().get("/quarantines", list[Quarantine], released=True)
    return [
        entry.model_copy(update={"outcome": outcomes[entry.id]})
        for entry in listed
        if entry.id in outcomes
    ]


def _print_entries(entries: "list[Quarantine]", as_json: bool) -> None:
    from triage.reports.tables import outcome_lines, quarantine_table
    from triage.reports.terminal import plain

    if as_json:
        print_json(entries)
    else:
        outcomes = outcome_lines((entry.host, entry.outcome) for entry in entries)
        show(*map(plain, outcomes), quarantine_table(entries))


def _set_paused(paused: bool, note: str, as_json: bool) -> None:
    from triage.model.admin_api import PolicyStatus

    status = admin_client().post("/pause", {"paused": paused, "note": note}, PolicyStatus)
    if as_json:
        print_json(status)
    else:
        print(f"Automatic quarantine is {'paused' if status.paused else 'on'}.")
