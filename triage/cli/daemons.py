"""The commands that run unattended: `serve`, `controller`, `agent` and `flush`."""

import logging
from typing import Annotated

import typer

from triage.util.log_format import start_logging

log = logging.getLogger(__name__)


def serve() -> None:
    """Run the service."""
    from triage.service import app
    from triage.settings.schema import load

    app.serve(load())


def controller() -> None:
    """Carry the service's decisions out on the scheduler."""
    from triage.client import Client
    from triage.controller.loop import Controller, load_scheduler
    from triage.settings.schema import load

    settings = load()
    client, scheduler = Client(settings, "controller"), load_scheduler(settings)
    start_logging()
    log.info("following %s for %s", settings.controller.scheduler, settings.url)
    Controller(client, scheduler, settings.controller.node_poll_s, settings.healing.enabled).run()


def agent() -> None:
    """On a node: watch the kernel log all the time, and report the node's health."""
    from triage.node.agent import main
    from triage.settings.schema import load

    settings = load()
    start_logging()
    log.info("following %s for %s", settings.node.kernel_log, settings.url)
    main.run(settings)


def flush(
    retry: Annotated[bool, typer.Option("--retry", help="Keep trying until all is sent.")] = False,
) -> None:
    """On a node: collect the jobs that have ended, and send what is spooled."""
    from triage.node import flush
    from triage.settings.schema import load

    settings = load()
    start_logging()
    flush.flush(settings, retry)
