"""A cluster with a backup slurmctld, through a failover and back."""

import contextlib
import json

import pytest

from tests.slurm import sites
from tests.slurm.cluster import TRIAGE
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import (
    ALL_IDLE,
    RANK_2_STALLED,
    STARTED,
    culprit,
    replay,
    verdicts,
    wait_for_start,
)
from tests.slurm.sites import ETC
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


def actions_of(cluster, daemon):
    lines = (cluster.root / f"{daemon}.log").read_text().splitlines()
    messages = [json.loads(line)["message"] for line in lines]
    return [message for message in messages if message.startswith(("drain ", "release "))]


def wait_until_saved(cluster, job, drain_reason):
    """slurmctld saves its state only every few seconds, and a backup knows nothing newer."""

    def is_saved(name, text):
        with contextlib.suppress(FileNotFoundError):
            return text.encode() in (cluster.root / "state" / name).read_bytes()

    # The job's comment is saved no earlier than its start.
    cluster.run("scontrol", "update", f"JobId={job}", "Comment=has-started")
    eventually(
        lambda: is_saved("job_state", "has-started") and is_saved("node_state", drain_reason)
    )


def release(cluster, node):
    cluster.triage("quarantine", "release", node)
    eventually(lambda: cluster.states() == ALL_IDLE and not cluster.triage("quarantine", "list"))


def test_the_controller_beside_the_slurmctld_in_control_acts_and_the_other_does_not():
    with running_cluster(bare=True, options=["backup"]) as cluster:
        # A job whose end was not announced would get its verdict only at this deadline.
        settings = sites.SETTINGS.replace("[service]", "[service]\nreport_deadline_s = 3600")
        sites.write(cluster, f"{ETC}/config.toml", settings)
        printed = sites.install(cluster)
        assert "`nccl-triage slurm install --controller` on: ctl2\n" in printed
        cluster.start_daemon("service")
        cluster.start_daemon("controller")
        sites.install_nodes(cluster)

        sites.copy_settings(cluster, "ctl2")
        assert "give --controller" in sites.install(cluster, node="ctl2", check=None)
        token = cluster.run(*TRIAGE, "token", "controller", "ctl2")
        sites.install(cluster, "--controller", node="ctl2", input=token)
        assert sites.install(cluster, node="ctl2").startswith(sites.NOTHING_CHANGED)
        assert sites.tokens_on(cluster, "ctl2") == ["controller"]
        assert cluster.units("ctl2") == {"nccl-triage-controller.service"}
        cluster.start_daemon("backup-controller")
        cluster.switch_on(printed)  # This restarts both slurmctlds.
        sites.start_agents(cluster, ["n1", "n2"])
        eventually(lambda: cluster.checks_not_passed("ctl2") == {})

        wait = "until [ -e go ]; do sleep .1; done"
        spanning = cluster.submit(f"{STARTED}; {wait}; {replay()}", "--nodes=4")
        wait_for_start(cluster, spanning)
        cluster.triage("quarantine", "add", "n4", "--reason=a test")
        eventually(lambda: cluster.states()["n4"] == "draining")
        wait_until_saved(cluster, spanning, "a test")

        # The primary's controller runs on, and can still reach Slurm through the backup.
        with cluster.primary_down():
            (cluster.work / "go").touch()
            [verdict] = verdicts(cluster, spanning)
            assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])
            release(cluster, "n4")
            sites.assert_a_hang_is_diagnosed(cluster)
            sites.assert_a_fault_drains(cluster, "n2")
            assert list(cluster.checks_not_passed("ctl2")) == ["failover"]

        release(cluster, "n2")
        assert actions_of(cluster, "controller") == ["drain n4: done", "release n2: done"]
        assert actions_of(cluster, "backup-controller") == ["release n4: done", "drain n2: done"]
