"""`nccl-triage k8s`. The entry point `nccl_triage.commands` names its `app`."""

from pathlib import Path
from typing import Annotated

import typer

from triage.util.log_format import start_logging

app = typer.Typer(help="What the Helm chart runs.", no_args_is_help=True)


@app.command()
def serve(
    tls_dir: Annotated[Path, typer.Argument(help="Where a TLS Secret is mounted.")],
) -> None:
    """Run the service with the certificate in a Secret, and follow its renewals."""
    from k8s_operator import tls
    from triage.service.app import serve
    from triage.settings.schema import load

    serve(load(), lambda server: tls.use_certificate(server, tls_dir))


@app.command()
def operator() -> None:
    """Follow jobs, cordon nodes, and serve the webhook."""
    from k8s_operator.operator.main import run
    from triage.settings.schema import load

    settings = load()
    start_logging()
    run(settings)


@app.command()
def agent(node: Annotated[str, typer.Argument(help="This node's name.")]) -> None:
    """Capture the dumps and logs of this node's pods, and report them."""
    from k8s_operator.agent.main import run
    from triage.settings.schema import load

    settings = load()
    start_logging()
    run(settings, node)
