"""`nccl-triage token`: issue, list and revoke tokens, where the service's data is."""

import re
import sys
import time
from typing import TYPE_CHECKING, Annotated

import typer

from triage.cli.output import AsJson, print_json, show
from triage.util.errors import TriageError

if TYPE_CHECKING:
    from triage.service.credentials import Caller
    from triage.service.tokens import TokenRegister
    from triage.settings.schema import ServiceSettings

app = typer.Typer(
    help="Issue, list and revoke credentials. Run it where the service's data is.",
    no_args_is_help=True,
)
Cluster = Annotated[
    str | None, typer.Option(help="For a service with several clusters.  [default: default]")
]
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_ROLE_HELP = {
    "node": "Print the token of one node, by its name in the scheduler.",
    "join": "Print a token that any of the cluster's nodes can trade for its own.",
    "controller": "Print the token of a cluster's controller.",
    "admin": "Print an admin's token.",
}


@app.callback()
def options(
    context: typer.Context, cluster: Annotated[str, typer.Option(hidden=True)] = "default"
) -> None:
    context.obj = cluster  # Release 0.1 also took this option before the role.


def issue(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Its holder.", show_default=False)] = "",
    cluster: Cluster = None,
    expires_in: Annotated[
        str | None, typer.Option(help="Such as 90d, 12h or 30m.  [default: never]", metavar="TIME")
    ] = None,
) -> None:
    from triage.service.credentials import Credentials
    from triage.settings.schema import load

    caller = _caller(context.info_name or "", cluster or context.obj, name)
    expires_at = None if expires_in is None else round(time.time()) + _seconds(expires_in)
    settings = load().service
    credentials = Credentials(settings)
    try:
        register = _register(settings)
    except (TriageError, OSError) as error:
        if expires_at is not None:
            raise  # Only a token with no expiry can be revoked without ever having been listed.
        # The secret alone is enough to sign, as in the operator's pod, which has no database.
        print(f"The token will be listed once it is used, because: {error}", file=sys.stderr)
        print(credentials.issue(caller))
    else:
        print(register.issue(caller, expires_at))


for _role, _help in _ROLE_HELP.items():
    app.command(_role, help=_help)(issue)


@app.command("list")
def list_tokens(as_json: AsJson = False) -> None:
    """The tokens that were issued or used, without their secret part."""
    from triage.reports.tables import token_table
    from triage.settings.schema import load

    tokens = _register(load().service).listing()
    if as_json:
        print_json(tokens)
    else:
        show(token_table(tokens))


@app.command()
def revoke(
    context: typer.Context,
    which: Annotated[
        str, typer.Argument(metavar="ID|ROLE", help="An id from `token list`, a token, or a role.")
    ],
    name: Annotated[
        str, typer.Argument(help="After a role: revoke all of this holder's.", show_default=False)
    ] = "",
    cluster: Cluster = None,
    as_json: AsJson = False,
) -> None:
    """Refuse a token from now on. Its holder can be given a new one."""
    from triage.reports.tables import token_table
    from triage.service.tokens import REVOCATIONS_CACHED_S
    from triage.settings.schema import load

    register = _register(load().service)
    if which in _ROLE_HELP:
        caller = _caller(which, cluster or context.obj, name)
        is_known = register.knows(caller)
        revoked = register.revoke_all_of(caller)
        if not is_known:
            note = f"No token of {caller.name} in cluster {caller.cluster} was listed; check both."
            print(note, file=sys.stderr)
    elif name:
        raise TriageError(f"a name can follow only a role: one of {', '.join(_ROLE_HELP)}")
    else:
        revoked = register.revoke(which.strip())
    if not revoked:
        raise TriageError("there is no such token; give an id from `token list`, or ROLE NAME")
    time.sleep(REVOCATIONS_CACHED_S)  # After this, every replica of the service refuses it.
    if as_json:
        print_json(revoked)
    else:
        show(token_table(revoked))


def _register(settings: "ServiceSettings") -> "TokenRegister":
    from triage.service.clock import Clock
    from triage.service.credentials import Credentials
    from triage.service.store.database import Database
    from triage.service.tokens import TokenRegister

    if not (settings.secret_file or settings.data_dir.is_dir()):
        raise TriageError(f"there is no {settings.data_dir}; run this on the service's host")
    return TokenRegister(Credentials(settings), Database(settings), Clock())


def _caller(role: str, cluster: str, name: str) -> "Caller":
    from triage.model.fields import NAME_PATTERN
    from triage.service.credentials import Caller

    if role == "node" and not name:
        raise TriageError("a node's token needs its name: nccl-triage token node NAME")
    caller = Caller(role, cluster, name or role)
    for field in caller:
        if not re.fullmatch(NAME_PATTERN, field):
            raise TriageError(f"{field} is not a name: use letters, digits, '.', '_' and '-'")
    return caller


def _seconds(duration: str) -> int:
    given = re.fullmatch(r"([1-9][0-9]{0,4}) ?([smhd])", duration.strip().lower())
    if given is None:
        raise TriageError("--expires-in should be a number and a unit, such as 90d, 12h or 30m")
    return int(given[1]) * _SECONDS_IN[given[2]]
