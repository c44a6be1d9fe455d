"""The Scheduler for Slurm. The entry point `nccl_triage.schedulers` names its class.

It reaches the nodes through pyslurm or scontrol. It learns of ended jobs from the notes that
hooks/epilog_slurmctld.sh leaves, so it never has to poll slurmctld for them.
"""

import importlib.util
import logging
import shutil
from collections.abc import Iterator

from slurm_plugin.actions.burn_in_runner import SlurmBurnInRunner
from slurm_plugin.actions.job_verbs import SlurmJobVerbs
from slurm_plugin.failover import Failover
from slurm_plugin.job_comment import consent_in, whom_to_notify
from slurm_plugin.pyslurm_backend import Pyslurm
from slurm_plugin.scontrol import Scontrol
from triage.model.node_report import Attempt, AttemptEnded
from triage.model.scheduler import NodeState
from triage.settings.schema import Settings
from triage.util.errors import TriageError
from triage.util.ranges import unfold_hosts
from triage.util.text import printable

log = logging.getLogger(__name__)


class Slurm:
    def __init__(self, settings: Settings) -> None:
        if shutil.which("scontrol") is None:
            raise TriageError(
                "scontrol is not on PATH; run `nccl-triage slurm install` where it is"
            )
        self._notes = settings.controller.state_dir / "ended"
        self.backend = Pyslurm() if importlib.util.find_spec("pyslurm") else Scontrol()
        self._failover = Failover()
        self.job_verbs = SlurmJobVerbs(lambda: self.backend)
        self.burn_in_runner = SlurmBurnInRunner()

    def is_in_charge(self) -> bool:
        return self._failover.is_in_charge()

    def nodes(self) -> list[NodeState]:
        try:
            return self.backend.nodes()
        except TriageError as error:
            if not isinstance(self.backend, Pyslurm):
                raise
            nodes = Scontrol().nodes()  # If this works, Slurm is up and pyslurm is the problem.
            log.warning("%s; scontrol is used instead", error)
            self.backend = Scontrol()
            return nodes

    def drain(self, host: str, reason: str) -> None:
        self.backend.set_state(host, "DRAIN", reason)

    def release(self, host: str) -> None:
        # RESUME would also clear DOWN, which is not ours to clear.
        self.backend.set_state(host, "UNDRAIN")

    def ended_attempts(self) -> Iterator[AttemptEnded]:
        for note in sorted(self._notes.glob("*.job")):
            try:
                ended = parse_note(note.read_bytes())
            except FileNotFoundError:
                continue  # The folder is shared with a backup's controller, which was quicker.
            except (ValueError, TriageError):
                log.error("%s is not a note of an ended job, and is set aside", note)
                note.rename(note.with_suffix(".bad"))
                continue
            yield ended
            note.unlink(missing_ok=True)


def parse_note(note: bytes) -> AttemptEnded:
    """Read the note on an ended job. Its fields end in NUL, and their order must never change."""
    fields = note.decode(errors="replace").split("\0")
    _version, job_id, restart, user, started_at, ended_at, nodes, name, array, comment, _ = fields
    attempt = Attempt(
        job_id=job_id,
        restart=int(restart),
        user=user,
        started_at=float(started_at),
        ended_at=float(ended_at),
    )
    hosts = [] if nodes == "(null)" else unfold_hosts(nodes)
    array_id, _, task_id = array.partition("_")  # Release 0.1 noted only the array's id.
    return AttemptEnded(
        attempt=attempt,
        name=printable(name, 200),
        family=array_id,
        alias=array if task_id else "",
        notify=whom_to_notify(comment),
        allows=str(consent_in(comment)),
        nodes=hosts,
    )
