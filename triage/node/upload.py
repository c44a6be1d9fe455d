"""Send the spool to the service, and hold a faulty node until it is drained."""

import contextlib
import fcntl
import logging
import threading
import time
from pathlib import Path

import zstandard
from pydantic import ValidationError

from triage.client import Client, Refused
from triage.model.node_report import FaultAlert, NodeReport, VerdictStatus
from triage.node import verdict_file
from triage.node.collect.collector import attempt_of, host_facts
from triage.node.connection import connect
from triage.node.host import kmsg
from triage.node.job_folder import JobRecord
from triage.node.spool import BUNDLE, MAX_AGE_S, VERDICT_FILE_REQUEST, Spool
from triage.settings.schema import Settings
from triage.util.errors import TriageError
from triage.util.periodic import periodic

LONGEST_PAUSE_S = 20
_VERDICT_POLL_S = 1
_LONGEST_BUNDLE_DELAY_S = 600  # A bundle that is dated further ahead has met a change of clock.

log = logging.getLogger(__name__)


def send_all(settings: Settings, spool: Spool, node: str = "") -> None:
    """Try each spooled file once. Raises TriageError if the service cannot take them now."""
    if not spool.waiting():
        return
    client = connect(settings, node)
    for path in spool.waiting():
        if path.suffix in (BUNDLE, VERDICT_FILE_REQUEST) and spool.holds_report(path.stem):
            continue  # Its report was spooled during the listing, and must go first.
        try:
            if _send(client, path):
                path.unlink()
        except FileNotFoundError:
            continue  # Another sender was quicker.
        except (Refused, ValidationError, zstandard.ZstdError) as error:
            if isinstance(error, Refused) and _needs_newer_service(client, spool, path):
                problem = f"the service at {settings.url} is too old to read this node's reports"
                raise TriageError(problem) from error
            log.error("%s cannot be delivered, and is set aside: %s", path.name, error)
            spool.set_aside(path)


def keep_sending(settings: Settings, spool: Spool, node: str = "") -> None:
    """Send until the spool is empty. However many jobs end, only one process keeps trying."""
    give_up_at = time.monotonic() + MAX_AGE_S

    def has_work() -> bool:
        return bool(spool.waiting()) and time.monotonic() < give_up_at

    def send_until_done() -> None:
        done = threading.Event()

        def step() -> None:
            if has_work():
                send_all(settings, spool, node)
            if not has_work():
                done.set()

        periodic(
            "sending the spool", step, _VERDICT_POLL_S, longest_backoff_s=LONGEST_PAUSE_S, stop=done
        )

    # A process that finds the lock taken leaves its files to the holder. So the holder must look
    # again after it has let go of the lock.
    while has_work():
        with open(settings.node.state_dir / "sender.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                # The holder may be in a long pause, so try once. It retries, and logs a failure.
                with contextlib.suppress(TriageError):
                    send_all(settings, spool, node)
                return
            send_until_done()


def hold_until_drained(settings: Settings, record: JobRecord) -> None:
    """Report a fatal fault, and wait for the drain, so that no queued job lands here first."""
    client = connect(settings, record.job.node)
    alert = FaultAlert(node=record.job.node, attempt=attempt_of(record), host=host_facts(record))
    deadline = time.monotonic() + settings.node.drain_wait_s
    while True:
        drain_is_pending = client.post("/faults", alert, bool, timeout_s=5)
        if not drain_is_pending or time.monotonic() >= deadline:
            return
        time.sleep(0.2)


def _needs_newer_service(client: Client, spool: Spool, refused: Path) -> bool:
    """Return whether a refused file is a report that the service may take once it is upgraded."""
    return spool.holds_report(refused.stem) and client.service_is_too_old()


def _send(client: Client, path: Path) -> bool:
    """Send one spooled file, and return whether it can now be deleted."""
    if path.suffix == BUNDLE:
        return _send_bundle(client, path)
    if path.suffix == VERDICT_FILE_REQUEST:
        return _fetch_verdict(client, path)
    _send_report(client, path)
    return True


def _send_report(client: Client, path: Path) -> None:
    data = path.read_bytes()
    report = NodeReport.model_validate_json(zstandard.decompress(data))
    # Only the node can tell these without comparing two hosts' clocks.
    freshness = {
        "age_s": max(time.time() - report.attempt.ended_at, 0),
        "rebooted": report.host.boot_id != kmsg.boot_id(),
    }
    client.send("POST", "/reports", data, freshness)


def _send_bundle(client: Client, path: Path) -> bool:
    due_in_s = path.stat().st_mtime - time.time()
    if 0 < due_in_s < _LONGEST_BUNDLE_DELAY_S:
        return False
    client.send("PUT", f"/reports/{path.stem}/dumps", path.read_bytes(), timeout_s=120)
    return True


def _fetch_verdict(client: Client, path: Path) -> bool:
    """Write the verdict beside the job's output if there is one. False means to ask again."""
    request = verdict_file.VerdictFileRequest.model_validate_json(path.read_bytes())
    status = client.get(f"/reports/{path.stem}/verdict", VerdictStatus)
    if status.verdict:
        verdict_file.write(request, status.verdict, status.alias)
    return not status.pending
