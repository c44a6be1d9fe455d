"""The spool: the files that this node has yet to send. upload.py sends them.

Each is named `<report id><suffix>`, and is kept until the service acknowledges it. A spool can
outlive an upgrade, so the suffixes must never change.
"""

import contextlib
import logging
import os
import random
import time
from pathlib import Path
from typing import NamedTuple

import zstandard

from triage.model.node_report import NodeReport
from triage.node.verdict_file import VerdictFileRequest
from triage.util.atomic_write import DRAFT_SUFFIX, atomic_write

NOTABLE_REPORT = ".report"  # A report that hints at a hang.
QUIET_REPORT = ".quiet"
BUNDLE = ".dumps"  # A report's raw dumps.
VERDICT_FILE_REQUEST = ".wish"
_SENDING_ORDER = (NOTABLE_REPORT, QUIET_REPORT, BUNDLE, VERDICT_FILE_REQUEST)

MAX_FILES = 2000
MAX_BYTES = 512 << 20
MAX_AGE_S = 7 * 86400
_LARGE_JOB_RANKS = 64

log = logging.getLogger(__name__)


class _SpooledFile(NamedTuple):
    """These sort in the order in which a full spool drops them."""

    is_precious: bool
    written_at: float
    size: int
    path: Path


class Spool:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "spool"

    def add_report(self, report: NodeReport) -> None:
        suffix = NOTABLE_REPORT if report.notable else QUIET_REPORT
        text = report.model_dump_json(exclude_none=True)
        self._add(report.id + suffix, zstandard.compress(text.encode()))

    def add_bundle(self, report: NodeReport, data: bytes) -> None:
        """Add a report's raw dumps.

        A large job's bundles are dated ahead, and are not sent before that time. Otherwise they
        would delay the other nodes' reports, and so the verdict.
        """
        name = report.id + BUNDLE
        self._add(name, data)
        ranks = max((dump.world_size or 0 for dump in report.job.dumps), default=0)
        if ranks > _LARGE_JOB_RANKS:
            due_at = time.time() + min(ranks / 200, 300) * random.uniform(0.5, 1.5)
            os.utime(self.folder / name, (due_at, due_at))

    def add_verdict_file_request(self, report: NodeReport, request: VerdictFileRequest) -> None:
        self._add(report.id + VERDICT_FILE_REQUEST, request.model_dump_json().encode())

    def waiting(self) -> list[Path]:
        """Return the files that are still to be sent, in the order in which to send them."""
        return [
            path for suffix in _SENDING_ORDER for path in sorted(self.folder.glob(f"*{suffix}"))
        ]

    def holds_report(self, report_id: str) -> bool:
        names = (report_id + NOTABLE_REPORT, report_id + QUIET_REPORT)
        return any((self.folder / name).exists() for name in names)

    def set_aside(self, path: Path) -> None:
        """Keep a file that the service refused, for an admin to look at, but send it no more."""
        path.rename(f"{path}-refused")

    def _add(self, name: str, data: bytes) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._make_room(len(data))
        with atomic_write(self.folder / name, durable=True) as file:
            file.write(data)

    def _make_room(self, new_bytes: int) -> None:
        """Drop files until one more fits the limits: the oldest first, and hang reports last."""
        files = []
        for path in self.folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # It was sent meanwhile.
                status = path.stat()
                is_precious = path.suffix in (NOTABLE_REPORT, DRAFT_SUFFIX)
                files.append(_SpooledFile(is_precious, status.st_mtime, status.st_size, path))
        count = len(files) + 1
        size = sum(file.size for file in files) + new_bytes
        for file in sorted(files):
            if count > MAX_FILES or size > MAX_BYTES or time.time() - file.written_at > MAX_AGE_S:
                log.warning("the spool is at its limit: dropping %s", file.path.name)
                file.path.unlink(missing_ok=True)
                count -= 1
                size -= file.size
