"""Play story.py through the real collector, service and controller."""

import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from triage.controller.loop import Controller
from triage.demo import history
from triage.demo.cluster import SimulatedCluster
from triage.demo.simulated import Delivered, SimulatedSlack
from triage.demo.story import HurriedClock, Story
from triage.model.actions.jobs import HealingSettings
from triage.model.admin_api import (
    BurnIn,
    HostHistory,
    Incident,
    IncidentSummary,
    JobActionView,
    Quarantine,
)
from triage.model.stats import Stats
from triage.service import app
from triage.service.context import Context
from triage.service.notify.outbox import Messenger

HOSTS = ["n1", "n2", "n3", "n4"]
_ROWS_RANKED = 3


class Result(NamedTuple):
    incidents: list[Incident]
    actions: list[JobActionView]
    quarantines: list[Quarantine]
    burn_ins: list[BurnIn]
    drained: list[str]
    messages: list[Delivered]
    stats: Stats
    review_url: str
    admin_token: str
    admin_variables: str  # These point the admin's commands at the demo's service.
    controller: Controller


@contextmanager
def run_demo() -> Iterator[Result]:
    """Yield what came of the sample jobs. The service keeps running until the block ends."""
    with tempfile.TemporaryDirectory() as root, app.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        cluster = SimulatedCluster(Path(root), HOSTS, url)
        cluster.settings.healing = HealingSettings(enabled=True)
        slack = SimulatedSlack()
        clock = HurriedClock()
        story = Story(cluster, clock)
        context = Context(cluster.settings, clock)
        with serving(context, slack, listener):
            story.play(context)
            admin = story.admin
            listed = admin.get("/incidents", list[IncidentSummary])
            listed.sort(key=lambda summary: summary.job_id)
            histories = admin.get("/hosts", list[HostHistory], host=HOSTS)
            history.write(context, history.A_MONTH)
            token_file = cluster.settings.admin.token_file
            yield Result(
                incidents=[admin.get(f"/incidents/{summary.id}", Incident) for summary in listed],
                actions=story.actions(),
                quarantines=admin.get("/quarantines", list[Quarantine]),
                burn_ins=[each for history in histories for each in reversed(history.burn_ins)],
                drained=sorted(cluster.scheduler.reasons),
                messages=slack.messages,
                stats=admin.get("/stats", Stats, top=_ROWS_RANKED),
                review_url=context.review_url(),
                admin_token=token_file.read_text(),
                admin_variables=f"NCCL_TRIAGE_URL={url} NCCL_TRIAGE_ADMIN__TOKEN_FILE={token_file}",
                controller=story.controller,
            )


@contextmanager
def serving(context: Context, messenger: Messenger, listener: socket.socket) -> Iterator[None]:
    """Run the service in a thread while the block runs."""
    server = app.server(app.create_app(context, messenger), context.settings.service)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
