"""A real service in a scratch folder, with a token for each role, and nodes that call it."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks import fleet
from benchmarks.measure import TRIAGE
from tests.support.command import REPOSITORY
from tests.support.last_release import importing_from
from tests.support.waiting import eventually
from triage.client import Client
from triage.model.admin_api import IncidentSummary
from triage.service.credentials import Caller, Credentials
from triage.settings.schema import Settings, load
from triage.util.errors import TriageError

_LISTEN_BACKLOG = 2048
SETTINGS = """
url = "http://127.0.0.1:{port}"
capture_stacks = true
service = {{port = {port}, data_dir = "{root}/service", report_deadline_s = {deadline_s}}}
node = {{state_dir = "{root}/node", kernel_log = "{kernel}", token_file = "{root}/node.token"}}
controller = {{state_dir = "{root}/controller", token_file = "{root}/controller.token"}}
admin = {{token_file = "{root}/admin.token"}}
"""


@contextlib.contextmanager
def running_service(
    root: Path, source: Path = REPOSITORY, deadline_s: float = 60
) -> Iterator[tuple[Settings, int]]:
    """Run the service of the code in `source`, and yield its settings and its pid."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (kernel := root / "kernel.log").touch(mode=0o600)
    config = SETTINGS.format(root=root, port=port, kernel=kernel, deadline_s=deadline_s)
    (root / "config.toml").write_text(config)
    os.environ["NCCL_TRIAGE_CONFIG"] = str(root / "config.toml")
    settings = load()
    for role in ("node", "controller", "admin"):
        token = Credentials(settings.service).issue(Caller(role, "default", fleet.host_of(0)))
        (root / f"{role}.token").write_text(token)
    with (
        open(root / "service.log", "w") as log,
        subprocess.Popen([*TRIAGE, "serve"], stderr=log, env=importing_from(source)) as process,
    ):
        try:
            eventually(lambda: incidents(settings) is not None)
            yield settings, process.pid
        finally:
            process.kill()
            del os.environ["NCCL_TRIAGE_CONFIG"]


def incidents(settings: Settings) -> list[IncidentSummary] | None:
    with contextlib.suppress(TriageError):
        return Client(settings, "admin").get("/incidents", list[IncidentSummary])
    return None


def peak_megabytes(pid: int) -> float:
    """Return the most memory that the process has had resident."""
    kibibytes = Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]
    return int(kibibytes) * 1024 / 1e6


def node_request(credentials: Credentials, node: str, path: str, body: bytes) -> bytes:
    """Return the request in which a node posts this body, with the headers that Client sends."""
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: python-requests\r\n"
        "Accept-Encoding: gzip, deflate\r\nAccept: */*\r\nConnection: close\r\n"
        f"Authorization: Bearer {credentials.issue(Caller('node', 'default', node))}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def send_all(port: int, requests: list[bytes]) -> None:
    """Send each request on a connection of its own, with as many at once as the port queues."""
    room = asyncio.Semaphore(_LISTEN_BACKLOG)

    async def send(request: bytes) -> None:
        async with room:
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request)
            answer = await reader.read()
            writer.close()
        assert answer.startswith(b"HTTP/1.1 200"), answer

    await asyncio.gather(*map(send, requests))
