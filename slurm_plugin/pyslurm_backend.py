"""Change Slurm's nodes and jobs through pyslurm.

Importing a pyslurm that does not match Slurm can end the process, so each call runs in a process of
its own.
"""

import json
import subprocess
import sys
from typing import Any

from slurm_plugin.scontrol import TIME_LIMIT_S, Scontrol, node_state
from triage.model.scheduler import NodeState
from triage.util.errors import TriageError
from triage.util.text import printable


class Pyslurm(Scontrol):
    """What pyslurm lacks is left to scontrol, such as a requeue that spares a cancelled job."""

    def nodes(self) -> list[NodeState]:
        return [node_state(*fields) for fields in _run("nodes")]

    def set_state(self, host: str, state: str, reason: str = "") -> None:
        _run("set_state", host, state, reason)

    def requeue_ended(self, job: str) -> None:
        _run("requeue_ended", job)

    def exclude(self, job: str, hosts: str) -> None:
        _run("exclude", job, hosts)

    def release_job(self, job: str) -> None:
        _run("release_job", job)

    def cancel_job(self, job: str) -> None:
        _run("cancel_job", job)


def _run(*arguments: str) -> list[Any]:
    command = [sys.executable, "-P", "-m", "slurm_plugin.pyslurm_call", *arguments]
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=TIME_LIMIT_S
        )
        if done.returncode == 0:
            return list(json.loads(done.stdout))
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise TriageError(f"pyslurm did not answer: {type(error).__name__}") from error
    raise TriageError(f"pyslurm failed: {printable(done.stderr.strip()[-300:])}")
