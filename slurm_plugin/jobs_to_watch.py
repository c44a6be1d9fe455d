"""Describe a running Slurm job to the agent's watch, from the folder that its Prolog made."""

import contextlib
import json
import os
import re
from pathlib import Path

from slurm_plugin import node_hook
from slurm_plugin.job_comment import consent_in, whom_to_notify
from slurm_plugin.scontrol import squeue
from triage.model.snapshot import RunningAttempt
from triage.node.host import kmsg
from triage.node.job_folder import PULSE_FOLDER, QUIET_MARK, JobRecord
from triage.node.job_processes import JobProcesses
from triage.node.job_user import user_of
from triage.node.local_jobs import JobToWatch
from triage.util.text import printable

_HETEROGENEOUS = "heterogeneous"  # The TaskProlog leaves this file among such a job's pulses.


class JobsToWatch:
    """The agent asks each second, so a folder is read again only if it has changed."""

    def __init__(self, jobs_folder: Path, heals: bool = False) -> None:
        self._heals = heals
        self._jobs_folder = jobs_folder
        self._known: dict[tuple[str, int], JobToWatch | None] = {}

    def now(self) -> list[JobToWatch]:
        known = {}
        with contextlib.suppress(FileNotFoundError), os.scandir(self._jobs_folder) as folders:
            for folder in folders:
                with contextlib.suppress(FileNotFoundError):  # The job has just ended.
                    key = folder.path, folder.stat().st_mtime_ns
                    known[key] = self._known.get(key) or _job_in(Path(folder.path), self._heals)
        self._known = known
        return [job for job in known.values() if job]


def described(job: JobToWatch) -> RunningAttempt:
    """Ask slurmctld for what the Prolog is not told."""
    job_id = job.attempt.job_id
    # It may list an array's other tasks too. The ids are asked for apart from the owner's texts.
    rows = squeue(f"--jobs={job_id}", "--format=%A %i").splitlines()
    shown_as = next((row.split()[-1] for row in rows if row.startswith(f"{job_id} ")), job_id)
    first_component = shown_as.partition("+")[0] if "+" in shown_as else ""
    texts = squeue(f"--jobs={first_component or shown_as}", "--format=%j\x1f%k\x1e")
    name, _, comment = texts.partition("\x1e")[0].partition("\x1f")
    found = {
        "job_id": first_component or job_id,
        "name": printable(name, 200),
        "alias": shown_as if "_" in shown_as else "",
        "notify": whom_to_notify(comment) or job.attempt.notify,
        "allows": str(consent_in(comment)),
    }
    return job.attempt.model_copy(update=found)


def _job_in(folder: Path, heals: bool) -> JobToWatch | None:
    """Return None while the Prolog is still at work, and for a job from before a reboot."""
    try:
        record = JobRecord.load(folder)
        notes = json.loads((folder / node_hook.NOTES).read_text())
    except (OSError, ValueError, TypeError):
        return None
    if record.boot_id != kmsg.boot_id():
        return None
    job = record.job
    ids = "|".join(map(re.escape, filter(None, (job.job_id, notes["sluid"]))))
    pulse_folder = folder / PULSE_FOLDER
    return JobToWatch(
        id=f"{job.job_id}@{record.started_at}",
        attempt=RunningAttempt(
            job_id=job.job_id,
            restart=job.restart,
            user=job.user,
            started_at=record.started_at,
            notify=whom_to_notify(notes["comment"]),
            allows=str(consent_in(notes["comment"])),
        ),
        # Each component of a heterogeneous job has its own id, and is reported under the first's.
        unsure_id_mark=pulse_folder / _HETEROGENEOUS,
        quiet_mark=folder / QUIET_MARK if heals else None,
        node=job.node,
        user=user_of(job),
        # From Slurm 26.05 a cgroup is named by the SLUID. Without cgroups, a step's processes are
        # below one with a title such as `slurmstepd: [12.0]`.
        processes=JobProcesses(
            cgroup=rf"/(?:job_)?(?:{ids})/step_", ancestor=rf"slurmstepd: \[(?:{ids})[.+]"
        ),
        pulse_folder=pulse_folder if pulse_folder.exists() else None,
        stack_folder=folder / "user",
        stack_folder_has_steps=True,
        log_script=folder / node_hook.LOG_SCRIPT,
    )
