"""`nccl-triage flush`: collect the jobs that have ended on this node, and send what is spooled.

Each Epilog starts it. So does the agent, for whatever an Epilog has left undone.
"""

import contextlib
import logging

from triage.node import disk, heartbeat, job_folder, job_kernel_log, upload
from triage.node.collect.collector import collect_ended
from triage.node.local_jobs import load_local_jobs
from triage.node.spool import Spool
from triage.settings.schema import Settings
from triage.util.errors import TriageError

log = logging.getLogger(__name__)


def flush(settings: Settings, retry: bool) -> None:
    """With `retry`, go on until all is sent. Without it, a failure to send is raised."""
    spool = Spool(settings.node.state_dir)
    job_folder.end_abandoned(settings.node)
    if disk.is_full(settings.node.state_dir):
        _end_forgotten_jobs(settings)
    collect_ended(settings.node, spool, settings.known_issues_dir)
    if job_kernel_log.bookmark(settings.node) is None:
        job_kernel_log.place_bookmark(settings.node)
    node = _node_name(settings)
    try:
        upload.send_all(settings, spool, node)
    except TriageError:
        if not retry:
            raise
    finally:
        _send_heartbeat(settings, node)
    if retry and spool.waiting():
        upload.keep_sending(settings, spool, node)
        _send_heartbeat(settings, node)


def _end_forgotten_jobs(settings: Settings) -> None:
    """End the folders of jobs that are gone, as a full disk may have kept their Epilogs from it."""
    folders = job_folder.running_folders(settings.node)  # First, so that no new job is among them.
    if not folders:
        return
    try:
        allocated = load_local_jobs(settings).allocated_ids()
    except TriageError as error:
        log.warning("the disk is full, and the scheduler does not say what still runs: %s", error)
        return
    for folder in folders:
        if folder.name not in allocated:
            job_folder.end_forgotten(settings.node, folder)


def _node_name(settings: Settings) -> str:
    """Return this node's name, or an empty string. Reports can be sent without it."""
    try:
        return load_local_jobs(settings).node_name()
    except TriageError as error:
        log.info("this node's name is not known, so it sends no heartbeat: %s", error)
        return ""


def _send_heartbeat(settings: Settings, node: str) -> None:
    if node:
        with contextlib.suppress(TriageError):  # Sending the spool reports the same failures.
            heartbeat.send(settings, node)
