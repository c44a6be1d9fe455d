"""Tell the service of this node's own health, so that a blind spot shows."""

import time
from functools import cache
from importlib.metadata import version

from triage.model.node_health import Heartbeat
from triage.node import disk
from triage.node.connection import connect
from triage.node.host import kmsg
from triage.node.spool import Spool
from triage.settings.schema import Settings
from triage.util.text import printable


def send(settings: Settings, node: str, interval_s: float | None = None) -> None:
    """Send one heartbeat. The agent gives `interval_s`, to say when the next one is due."""
    beat = Heartbeat(
        node=node,
        version=_our_version(),
        interval_s=interval_s,
        kernel_log_problem=_kernel_log_problem(settings),
        spool_waiting=len(Spool(settings.node.state_dir).waiting()),
        disk_is_full=disk.is_full(settings.node.state_dir),
        uptime_s=time.monotonic(),
        watches_jobs=settings.watch_jobs,
    )
    connect(settings, node).post("/heartbeats", beat, bool, timeout_s=5)


@cache
def _our_version() -> str:
    """Return the version that is running, which an upgrade on disk does not change."""
    return version("nccl-triage")


def _kernel_log_problem(settings: Settings) -> str:
    source = settings.node.kernel_log
    try:
        kmsg.require_readable(source)
    except OSError as error:
        return printable(f"cannot read {source}: {error.strerror or error}", 300)
    return ""
