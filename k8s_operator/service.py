"""The service's process when the chart has `service.tls`: `nccl-triage k8s serve`.

It differs from `nccl-triage serve` only in taking its certificate from a mounted Secret.
"""

import gc
from pathlib import Path

from k8s_operator import tls
from triage.service import app
from triage.service.context import Context
from triage.service.notify.messengers import slack_for
from triage.settings.schema import Settings


def run(settings: Settings, tls_dir: Path) -> None:
    """Run the service until it is terminated."""
    context = Context(settings)
    messenger = slack_for(settings.slack, context.clock)
    server = app.server(app.create_app(context, messenger), settings.service)
    tls.use_certificate(server.config, tls_dir)
    listener = app.listen(settings.service.host, settings.service.port)
    # Analysing a large job makes many objects and little garbage, so collect seldom.
    gc.freeze()
    gc.set_threshold(50_000)
    server.run([listener])
