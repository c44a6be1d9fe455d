"""Put what a job under `run` has left into the out folder, and see which peers have done so."""

import contextlib
import glob
import json
import os
import shutil
from pathlib import Path

from triage.model.flight_recorder import DUMP_PREFIX
from triage.run.notes import Notes
from triage.run.plan import Plan
from triage.run.process.environment import own_value
from triage.run.process.output import EARLIER_SUFFIX, LOG_NAMES

# A peer's last act is to leave one of these empty files.
_FAILED = ".failed"
_SUCCEEDED = ".succeeded"


def keep(plan: Plan, folder: Path) -> None:
    """Copy this node's part of the evidence to the folder. Raises OSError."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in LOG_NAMES.values():
        parts = [plan.scratch / f"{name}{EARLIER_SUFFIX}", plan.scratch / name]
        if text := b"".join(part.read_bytes() for part in parts if part.exists()):
            (folder / name).write_bytes(text)
    if ranks := _local_ranks(plan):
        (folder / "hosts.json").write_text(json.dumps(dict.fromkeys(ranks, plan.node)))
    if prefix := own_value(DUMP_PREFIX, os.environ):
        for dump in _dumps_under(prefix, ranks, plan.started_at):
            shutil.copy2(dump, folder)


def mark_ended(plan: Plan, has_failed: bool) -> None:
    (plan.own_evidence_folder / (_FAILED if has_failed else _SUCCEEDED)).touch()


def failed_peers(plan: Plan) -> list[Path]:
    return sorted(mark.parent for mark in plan.evidence_folder.glob(f"task*/{_FAILED}"))


def ended_peers(plan: Plan) -> list[Path]:
    succeeded = (mark.parent for mark in plan.evidence_folder.glob(f"task*/{_SUCCEEDED}"))
    return [*failed_peers(plan), *succeeded]


def remove_marks(plan: Plan) -> None:
    """Remove the marks of a job that went well, and the folders that they alone were in."""
    for folder in ended_peers(plan):
        with contextlib.suppress(OSError):
            (folder / _SUCCEEDED).unlink()
            folder.rmdir()


def _local_ranks(plan: Plan) -> list[int]:
    return sorted({rank for ranks in Notes.load(plan).ranks.values() for rank in ranks})


def _dumps_under(prefix: str, ranks: list[int], since: float) -> list[str]:
    """List this run's dumps under a path that the job or the site chose. Peers may share it."""
    paths = [f"{prefix}{rank}" for rank in ranks] or glob.glob(f"{glob.escape(prefix)}[0-9]*")
    return [path for path in paths if os.path.isfile(path) and os.path.getmtime(path) >= since]
