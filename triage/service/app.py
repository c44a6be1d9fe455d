"""Put the service together: its routes, its background workers, and the server that runs them."""

import contextlib
import gc
import logging
import resource
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI
from starlette.types import Lifespan

from triage.service import workers
from triage.service.buttons import socket_mode
from triage.service.clock import Clock
from triage.service.context import Context
from triage.service.incidents.batch_writer import BatchWriter
from triage.service.live.intake import SnapshotWriter
from triage.service.notify import outbox
from triage.service.notify.messengers import slack_for
from triage.service.web import errors
from triage.service.web.access import AccessControl
from triage.service.web.dependencies import requires
from triage.service.web.direct_routes import DirectDispatch
from triage.service.web.metrics import Metrics
from triage.service.web.routes import RULES
from triage.settings.schema import ServiceSettings, Settings
from triage.util.errors import TriageError
from triage.util.log_format import start_logging

log = logging.getLogger(__name__)


def create_app(context: Context, messenger: outbox.Messenger) -> FastAPI:
    """Return the whole service: the routes, and workers that run while it is served."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with workers.running(context, messenger), socket_mode.listening(context):
            yield

    return create_api(context, lifespan)


def create_api(context: Context, lifespan: Lifespan[FastAPI] | None = None) -> FastAPI:
    """Return the routes behind their middleware, with no workers unless `lifespan` runs them."""
    # There is no /docs, because that page loads its scripts from a CDN.
    app = FastAPI(
        title="nccl-triage",
        version=version("nccl-triage"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
    )
    app.state.context = context
    app.state.batch_writer = BatchWriter(context)
    app.state.snapshot_writer = SnapshotWriter(context)
    app.state.metrics = Metrics(context)
    for rule in RULES:
        app.include_router(rule.router, dependencies=[requires(rule.role)] if rule.role else [])
    for kind in errors.ANSWERED:
        app.add_exception_handler(kind, errors.answer)
    # The middleware that is added last runs first, so refused requests are counted too.
    app.add_middleware(DirectDispatch, rules=RULES)
    app.add_middleware(AccessControl, context=context, rules=RULES)
    app.add_middleware(app.state.metrics.count_responses)
    return app


def listen(host: str, port: int) -> socket.socket:
    """Open the service's socket, ready for all the nodes of a large job to connect at once."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        problem = f"cannot listen on {host} port {port} (service.host, service.port)"
        raise TriageError(f"{problem}: {error.strerror}") from error
    # Otherwise each answer's body waits 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server(app: FastAPI, settings: ServiceSettings) -> uvicorn.Server:
    """Return a server for the app, with TLS if the settings name a certificate."""
    if settings.tls_file:
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(settings.tls_file)
        except OSError as error:
            expected = "a PEM file with the private key and the certificate chain"
            raise TriageError(f"wrong setting service.tls_file: expected {expected}") from error
    # There is no access log, because a report link is a secret.
    config = uvicorn.Config(
        app,
        # httptools is quicker. But under it uvicorn buffers headers without limit, and loses the
        # body of a request that offers HTTP/2, as Java's client does.
        http="h11",
        ssl_certfile=settings.tls_file,
        access_log=False,
        log_config=None,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def serve(settings: Settings, adjust: Callable[[uvicorn.Config], None] = lambda _: None) -> None:
    """Run the service until it is terminated. `adjust` may change the server before it starts."""
    clock = Clock()
    messenger = slack_for(settings.slack, clock)  # If it refuses a setting, nothing is stored yet.
    socket_mode.read_app_token(settings.slack)  # The same goes for a wrong app token.
    context = Context(settings, clock)
    http = server(create_app(context, messenger), settings.service)
    adjust(http.config)
    listener = listen(settings.service.host, settings.service.port)
    start_logging()
    log.info("listening on %s port %d", settings.service.host, settings.service.port)
    # Analysing a large job makes many objects that all live until its end, so collect seldom.
    # garbage.py collects them then.
    gc.freeze()
    gc.set_threshold(300_000)
    # A fault alert needs the interpreter hundreds of times, and each time it would wait 5 ms for a
    # thread that draws a chart or exports a table.
    sys.setswitchinterval(0.0002)
    http.run([listener])
