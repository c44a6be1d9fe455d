"""Which Slurm jobs are on this node. The entry point `nccl_triage.nodes` names its class.

It reads the job folders that the Prolog makes, so an idle agent never calls slurmctld.
"""

import os
import socket

from slurm_plugin import jobs_to_watch
from slurm_plugin.scontrol import scontrol, squeue
from triage.model.node_health import RunningJob
from triage.model.snapshot import RunningAttempt
from triage.node import job_folder
from triage.node.local_jobs import JobToWatch
from triage.settings.schema import Settings, read_token


class SlurmJobs:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings.node
        self._name = os.environ.get("SLURMD_NODENAME", "")  # An Epilog's `flush` has it.
        self._to_watch = jobs_to_watch.JobsToWatch(
            settings.node.state_dir / "jobs", settings.healing.enabled
        )

    def node_name(self) -> str:
        """Return Slurm's name for this host, and not simply the name in the node's token.

        A token that was copied from another node must not get that node drained for our faults.
        """
        if not self._name:
            in_token = self._name_in_token()
            aliases = scontrol("show", "aliases").split()
            # A dynamic node has no line in slurm.conf, and so no alias.
            candidates = aliases or [in_token or socket.gethostname().partition(".")[0]]
            self._name = in_token if in_token in candidates else candidates[0]
        return self._name

    def started_before(self, moment: float) -> list[RunningJob]:
        records = job_folder.running_records(self._settings)
        jobs = [record.job for record in records if record.started_at <= moment]
        return [RunningJob(job_id=job.job_id, user=job.user) for job in jobs]

    def allocated_ids(self) -> set[str]:
        return set(squeue(f"--nodelist={self.node_name()}", "--format=%A").split())

    def jobs_to_watch(self) -> list[JobToWatch]:
        return self._to_watch.now()

    def described(self, job: JobToWatch) -> RunningAttempt:
        return jobs_to_watch.described(job)

    def _name_in_token(self) -> str:
        if not self._settings.token_file.exists():
            return ""
        fields = read_token(self._settings.token_file, "node.token_file").split(":")
        return fields[2] if len(fields) > 3 else ""
