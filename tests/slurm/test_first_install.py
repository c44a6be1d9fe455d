"""The steps of docs/slurm.md on a cluster that is in use, with every setting at its default."""

import pytest

from tests.slurm import sites
from tests.slurm.cluster import TRIAGE
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import ALL_IDLE, TIMEOUT_LINE, wait_for_start
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

SETTINGS = "/etc/nccl-triage/config.toml"


def test_the_documented_steps_work_and_a_job_that_began_before_them_ends_as_usual():
    with running_cluster(bare=True) as cluster:
        wait = "touch started-$SLURM_JOB_ID; until [ -e go ]; do sleep .1; done"
        old = cluster.submit(f"srun true; {wait}; srun echo still fine", "--nodes=4")
        wait_for_start(cluster, old)

        assert f"would write {SETTINGS}" in cluster.run(*TRIAGE, "slurm", "install", "--dry-run")
        assert cluster.run("ls", "/etc/nccl-triage", "/var/lib", check=False) == "/var/lib:"
        printed = cluster.run(*TRIAGE, "slurm", "install")
        secret = "/var/lib/nccl-triage/service/secret"
        cluster.run("chown", "root", secret)  # As when root has restored a backup.
        assert f"# give {secret} to nccl-triage\n" in cluster.run(*TRIAGE, "slurm", "install")
        cluster.start_daemon("service")
        cluster.start_daemon("controller")
        settings = cluster.run("cat", SETTINGS)
        assert 'url = "http://ctl:8470"' in settings
        assert "give --node" in sites.install(cluster, node="n1", check=None)
        sites.install_nodes(cluster)
        sites.start_agents(cluster)
        cluster.switch_on(printed)

        (cluster.work / "go").touch()
        cluster.wait_for_end(old)
        assert (cluster.job_state(old), cluster.states()) == ("COMPLETED", ALL_IDLE)
        assert (cluster.work / f"slurm-{old}.out").read_text() == "still fine\n" * 4

        new = cluster.submit(TIMEOUT_LINE)
        eventually(lambda: cluster.incidents(new))
        listed = cluster.triage("incidents", "list")
        assert [(found["job_id"], found["cause"]) for found in listed] == [(new, "undetermined")]
        assert list(cluster.checks_not_passed()) == ["slack"]
        assert cluster.checks_not_passed("n2") == {}
