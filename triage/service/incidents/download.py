"""Save an incident's evidence for download, so that `analyze` gives the service's verdict on it.

Anyone with the report's link can get it, so what is not theirs to see is taken out first.
"""

import json
import logging
import tarfile
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.diagnosis.live.ended_attempt import conclude
from triage.model.evidence import HOSTS_NAME, SAVED_NAME, Evidence
from triage.model.verdict import Verdict
from triage.readers import saved_evidence
from triage.readers.job_log.secrets import masked
from triage.service.context import Context
from triage.service.incidents.attempt_evidence import StoredEvidence
from triage.service.live import views
from triage.service.store.tables import AttemptRow, ReportRow, StallRow
from triage.util.errors import TriageError

_WITHHELD = "(left out of the download)"
_LONGEST_LINE = 1000
# A large job's evidence takes much memory, and anyone with a link can ask for it many times.
_ONE_AT_A_TIME = threading.Lock()

log = logging.getLogger(__name__)


class EvidencePruned(TriageError):
    """The incident's reports and raw dumps have been deleted."""


class Download(NamedTuple):
    saved_evidence: bytes
    nodes: list[str]  # Those whose reports count as the attempt's.


def prepare(context: Context, incident_id: int) -> Download:
    """Return the download of an incident that exists. Raises EvidencePruned if it is too late."""
    with _ONE_AT_A_TIME, context.garbage.collected_after():
        return _save(_evidence_of(context, incident_id))


def as_tar(context: Context, incident_id: int, verdict: Verdict) -> Iterator[bytes]:
    """Return the pieces of a tar file with the saved evidence, the hosts and the raw dumps.

    It raises EvidencePruned at once, and not as the pieces are read.
    """
    saved, nodes = prepare(context, incident_id)
    with context.database.reading() as session:
        reports = session.scalars(select(ReportRow).filter_by(attempt_id=incident_id))
        bundle_of = {row.node: context.bundle_path(row.id) for row in reports}
    # A report that the merge has left out may be of another user's job with the same id.
    bundles = {f"{node}.tar": bundle_of[node] for node in nodes if node in bundle_of}
    hosts = json.dumps(verdict.details.hosts_by_rank()).encode()
    return _tar({SAVED_NAME: saved, HOSTS_NAME: hosts}, bundles)


def _save(evidence: Evidence) -> Download:
    _withhold_what_is_private(evidence, _quoted_from(evidence))
    return Download(saved_evidence.encode(evidence), list(evidence.kernel))


def _tar(files: dict[str, bytes], bundles: dict[str, Path]) -> Iterator[bytes]:
    """Stream a tar file one node's bundle at a time, so that memory stays small at any size."""

    def member(name: str, data: bytes) -> bytes:
        header = tarfile.TarInfo(name)
        header.size = len(data)
        padding = bytes(-len(data) % tarfile.BLOCKSIZE)
        return header.tobuf() + data + padding

    yield from (member(name, data) for name, data in files.items())
    yield from (member(name, path.read_bytes()) for name, path in bundles.items() if path.exists())
    yield bytes(2 * tarfile.BLOCKSIZE)  # Two empty blocks end a tar file.


def _evidence_of(context: Context, incident_id: int) -> Evidence:
    with context.database.reading() as session:
        attempt = session.get_one(AttemptRow, incident_id)
        if attempt.sealed:
            raise EvidencePruned(
                f"the evidence of incident {incident_id} has been deleted, for its age or to make "
                "room; only its verdict is kept"
            )
        stored = StoredEvidence.of(session, attempt)
        alarm = _alarm_that_ended(session, attempt)
    evidence = stored.assemble()
    evidence.alarm = alarm
    evidence.in_cluster_event = attempt.cluster_event
    return evidence


def _alarm_that_ended(session: Session, attempt: AttemptRow) -> Verdict | None:
    """Return the verdict of the stall that the analysis has found the job to have ended in."""
    stall = None if attempt.stall_id is None else session.get(StallRow, attempt.stall_id)
    return views.verdict_of(stall) if stall and stall.incident_id is not None else None


def _quoted_from(evidence: Evidence) -> str:
    """Return all the text that the verdict quotes, which its owner sees in the report anyway."""
    try:
        verdict = conclude(evidence)
    except Exception:  # The download is then the way to find the fault.
        log.exception("the diagnosis failed, so the download quotes no kernel log")
        return ""
    return "\n".join(observation.text for observation in verdict.evidence)


def _withhold_what_is_private(evidence: Evidence, quoted: str) -> None:
    """Take out private text, except where the verdict quotes it and so would change."""
    # On a shared node, a kernel record may name another user's process and uid.
    records = {event.text for events in evidence.kernel.values() for event in events}
    withheld = {text for text in records if text not in quoted}
    for host, events in evidence.kernel.items():
        evidence.kernel[host] = [
            event._replace(text=_WITHHELD) if event.text in withheld else event for event in events
        ]
    for index, line in enumerate(evidence.lines):
        # A known issue's line may be a kernel record. Nodes of release 0.1 masked no secrets.
        text = _WITHHELD if line.text in withheld else masked(line.text)[:_LONGEST_LINE]
        if text != line.text and line.text not in quoted:
            evidence.lines[index] = replace(line, text=text)
    # A site may have pasted its own issue's sample from any user's log. No diagnosis reads these.
    blank = {"sample": _WITHHELD, "patterns": [_WITHHELD]}
    evidence.issues = [issue.model_copy(update=blank) for issue in evidence.issues]
