"""Write a verdict beside the job's output file, as text and as JSON.

The folder is the user's, so a sandboxed worker writes the files with the user's rights.
"""

import itertools
import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from triage.model.verdict import Verdict
from triage.util.atomic_write import atomic_write
from triage.util.errors import TriageError
from triage.util.sandbox import User, run_each

_TIME_LIMIT_S = 20

log = logging.getLogger(__name__)


class VerdictFileRequest(BaseModel):
    """Where a job's verdict should go. It waits in the spool until the service has one."""

    format_version: Literal[1] = 1
    output: Path
    job_id: str
    user: User | None


def write(request: VerdictFileRequest, verdict: Verdict, alias: str = "") -> None:
    """An array task's files get both of its names: its owner knows one, and scripts the other."""
    # rich is slow to import, and most jobs get no verdict.
    from triage.reports.terminal import as_text, render

    texts = {
        "txt": f"{as_text(render(verdict))}\n",
        "json": verdict.model_dump_json(indent=2),  # It is last, since a script may wait for it.
    }

    names = [alias, request.job_id] if alias else [request.job_id]

    def write_beside(output: Path) -> bytes:
        # Whoever may read the job's output may read its verdict.
        mode = output.stat().st_mode & 0o666 if output.exists() else 0o600
        for (suffix, text), name in itertools.product(texts.items(), names):
            path = output.with_name(f"nccl-triage-{name}.{suffix}")
            with atomic_write(path, mode=mode) as file:
                file.write(text.encode())
        return b""

    [(_, answer)] = run_each(write_beside, [request.output], _TIME_LIMIT_S, request.user)
    if isinstance(answer, TriageError):
        log.warning("the verdict on job %s was not written beside it: %s", request.job_id, answer)
