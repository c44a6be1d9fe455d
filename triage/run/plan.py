"""What one `run` is to do, and where its files go.

A launcher such as srun starts one `run` for each task. Those are peers, and share the out folder:

    verdict.json, report.html    The verdict.
    evidence-RUN/TASK/           A failed job's output and dumps, for `analyze`.
    .live-JOB/                   What peers tell each other while the job runs.
"""

import os
import re
import socket
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from triage.model.watch_times import WatchTimes


class Peers(NamedTuple):
    run_id: str  # It is the same for all of them.
    task: int = 0
    task_count: int = 1


@dataclass(frozen=True)
class Plan:
    command: list[str]
    out: Path
    out_is_new: bool  # We chose its name, so it is removed if it stays empty.
    scratch: Path  # A private folder on this node, which is removed at the end.
    ends_a_hang: bool
    times: WatchTimes
    peers: Peers
    started_at: float

    @property
    def node(self) -> str:
        name = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
        return _as_name(name) or "localhost"

    @property
    def pulse_folder(self) -> Path:
        return self.scratch / "pulse"

    @property
    def live_folder(self) -> Path:
        return self.out / f".live-{_as_name(os.environ.get('SLURM_JOB_ID', ''))}"

    @property
    def evidence_folder(self) -> Path:
        return self.out / f"evidence-{self.peers.run_id}"

    @property
    def own_evidence_folder(self) -> Path:
        return self.evidence_folder / f"task{self.peers.task}"


def find_peers(env: Mapping[str, str]) -> Peers:
    """Tell from the launcher's variables whether it has started several of us."""
    is_a_shell = "SLURM_PTY_PORT" in env  # Under `srun --pty`, only one task runs commands.
    launchers = [
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", ["PMIX_NAMESPACE"]),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ["SLURM_JOB_ID", "SLURM_STEP_ID"]),
    ]
    for task_variable, count_variable, id_variables in launchers:
        task, count = env.get(task_variable, ""), env.get(count_variable, "")
        parts = [env.get(name) for name in (*id_variables, "SLURM_RESTART_COUNT")]
        if task.isdecimal() and count.isdecimal() and int(count) > 1 and not is_a_shell:
            return Peers(_as_name(".".join(filter(None, parts))), int(task), int(count))
    return Peers(f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}")


def _as_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]", "_", text).lstrip(".-")[:100]
