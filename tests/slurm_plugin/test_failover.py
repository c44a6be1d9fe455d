"""The moments of a failover that a real cluster passes too quickly to test."""

import socket
import struct
import subprocess

import pytest

from slurm_plugin import failover
from slurm_plugin.install.hook_scripts import script
from slurm_plugin.scheduler import Slurm
from slurm_plugin.slurm_config import SlurmConfig
from triage.controller.loop import Controller
from triage.demo.simulated import SimulatedScheduler
from triage.demo.simulated_actions import QueuedJob
from triage.model.actions.jobs import JobAction
from triage.model.scheduler import Action
from triage.settings.schema import Settings
from triage.util.errors import TriageError

DRAIN = Action(quarantine_id=1, kind="drain", host="n1", reason="nccl-triage: a fault")


@pytest.fixture
def in_charge(tmp_path, monkeypatch):
    """Says which hosts' controllers are in charge, that many seconds later."""
    hosts = {name: failover.Failover() for name in ("ctl", "ctl2")}
    settings = [("StateSaveLocation", str(tmp_path)), *(("SlurmctldHost", name) for name in hosts)]
    now = [0.0]
    monkeypatch.setattr(SlurmConfig, "from_slurmctld", lambda: SlurmConfig(settings))
    monkeypatch.setattr(failover.time, "monotonic", lambda: now[0])

    def ask(later_s=0):
        now[0] += later_s
        answers = []
        for name, host in hosts.items():
            monkeypatch.setattr(socket, "gethostname", lambda name=name: name)
            if host.is_in_charge():
                answers.append(name)
        return answers

    return ask


def test_the_charge_follows_slurms_heartbeat_with_a_pause_in_between(in_charge, tmp_path):
    assert (in_charge(), in_charge(failover.HANDOVER_S)) == ([], ["ctl"])
    for index, host in ((1, "ctl2"), (0, "ctl")):
        (tmp_path / "heartbeat").write_bytes(struct.pack("!QQ", 1_700_000_000, index))
        assert (in_charge(), in_charge(failover.HANDOVER_S)) == ([], [host])


def test_a_controller_that_cannot_read_the_heartbeat_does_not_guess(in_charge, tmp_path):
    (tmp_path / "heartbeat").mkdir()
    with pytest.raises(TriageError, match="which slurmctld is in control"):
        in_charge()


REQUEUE = JobAction(id=1, kind="requeue", job_id="7", restart=0, key="", user="researcher")


class FailsOverWhileListing(SimulatedScheduler):
    def __init__(self, at_listing):
        super().__init__(["n1"])
        self.listings_left = at_listing

    def is_in_charge(self):
        return self.listings_left > 0

    def nodes(self):
        self.listings_left -= 1
        return super().nodes()


class ServiceWithADrain:
    def __init__(self):
        self.posted = []

    def get(self, path, kind):
        on_job = {"/job-actions": [REQUEUE], "/burn-ins": []}
        return {"/actions": [DRAIN], "/silence": 0, **on_job}[path]

    def post(self, path, body, kind):
        self.posted.append(path)


@pytest.mark.parametrize(
    ("at_listing", "posted", "drained"),
    [
        (0, [], []),
        (1, [], []),
        (2, ["/nodes"], []),
        (3, ["/nodes", "/outcomes", "/job-actions/1/begin"], ["n1"]),
    ],
)
def test_a_controller_that_lost_the_charge_while_it_waited_does_nothing_more(
    at_listing, posted, drained
):
    service, scheduler = ServiceWithADrain(), FailsOverWhileListing(at_listing)
    scheduler.add_actions()
    scheduler.job_verbs.jobs["7"] = QueuedJob("requeue")
    Controller(service, scheduler, node_poll_s=30, acts_on_jobs=True).step()
    assert (service.posted, list(scheduler.reasons)) == (posted, drained)


def test_two_controllers_can_share_one_folder_of_notes(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.which", lambda name, path=None: f"/usr/bin/{name}")
    settings = Settings(controller={"state_dir": tmp_path})
    for job_id in "123":
        job = {"SLURM_JOB_ID": job_id, "SLURM_JOB_USER": "researcher", "SLURM_JOB_NODELIST": "n1"}
        subprocess.run(["sh", "-c", script("EpilogSlurmctld", settings)], env=job, check=True)
    slow = Slurm(settings).ended_attempts()
    assert next(slow).attempt.job_id == "1"
    assert [ended.attempt.job_id for ended in Slurm(settings).ended_attempts()] == ["1", "2", "3"]
    assert list(slow) == list((tmp_path / "ended").iterdir()) == []
