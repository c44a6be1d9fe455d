"""Configless Slurm, whose nodes fetch slurm.conf and plugstack.conf from slurmctld."""

import pytest

from tests.slurm import sites
from tests.slurm.cluster import NODES, TRIAGE
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import ALL_IDLE
from tests.slurm.sites import ETC, NOTHING_CHANGED
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

# What Pyxis does to a task's variables, and in the same callback: it writes the image's over them.
PYXIS_STAND_IN = """
#include <slurm/spank.h>
SPANK_PLUGIN(pyxis, 1)
int slurm_spank_task_init(spank_t task, int count, char **arguments) {
    spank_setenv(task, "PYTHONPATH", "/of/the/image", 1);
    return 0;
}
"""


def can_send_hooks(cluster):
    """Whether this Slurm sends a hook to its nodes, and takes a second line for ours."""
    return cluster.release() >= "24.05"


def python_path(cluster):
    job = cluster.submit("srun printenv PYTHONPATH", "-w", "n2")
    cluster.wait_for_end(job)
    shown = (cluster.work / f"slurm-{job}.out").read_text().split()[-1]
    return shown.replace(f"/{job}/", "/JOB/")


def set_plugstack(cluster, text):
    (cluster.root / "plugstack.conf").write_text(text)
    cluster.reconfigure([])
    for node in NODES:
        fetched = cluster.root / "spool" / node / "conf-cache/plugstack.conf"
        eventually(lambda fetched=fetched: fetched.exists() and fetched.read_text() == text)


def test_without_pyxis_the_hooks_serve_beside_an_epilog_that_slurmctld_sends():
    with running_cluster(bare=True, options=["configless"]) as cluster:
        assert not cluster.run("ls", "/etc/slurm/slurm.conf", node="n1", check=False)
        epilog_lines = [f"Epilog={ETC}/hooks/epilog-then{cluster.root}/epilog"]
        if can_send_hooks(cluster):
            cluster.reconfigure(["Epilog=epilog"])
            epilog_lines = [f"Epilog={ETC}/hooks/epilog", "Epilog=epilog"]
        printed = sites.install_head(cluster)
        assert sites.slurm_conf_lines(printed) == [
            f"TaskProlog={ETC}/hooks/task_prolog",
            *epilog_lines,
            f"PrologSlurmctld={ETC}/hooks/prolog_slurmctld",
            f"EpilogSlurmctld={ETC}/hooks/epilog_slurmctld",
        ]
        on_a_node = sites.install_nodes(cluster)
        assert sites.slurm_conf_lines(on_a_node) == sites.slurm_conf_lines(printed)
        sites.start_agents(cluster)
        cluster.switch_on(printed)

        job = sites.assert_a_hang_is_diagnosed(cluster)
        cluster.wait_for_end(job)
        assert (cluster.work / f"site-{job}").read_text().split().count("epilog") == 4
        assert sites.install(cluster, node="n2") == NOTHING_CHANGED
        assert (cluster.checks_not_passed("n2"), cluster.states()) == ({}, ALL_IDLE)
        sites.assert_a_fault_drains(cluster, "n2")


def test_with_pyxis_every_node_builds_the_plugin_and_its_place_is_checked():
    with running_cluster(bare=True, options=["configless"]) as cluster:
        built = cluster.root / "spank_pyxis.so"
        cluster.run("cc", "-shared", "-fPIC", "-xc", "-o", built, "-", input=PYXIS_STAND_IN)
        pyxis = f"required {built}\n"
        set_plugstack(cluster, pyxis)
        printed = sites.install_head(cluster)

        # Before slurmd has fetched anything, a node must not take it that there is no Pyxis.
        cluster.run("mv", "/run/slurm", "/run/away", node="n1")
        command = ["env", "SLURM_CONF_SERVER=ctl", *TRIAGE, "slurm", "install", "--node"]
        refusal = cluster.run(*command, "--url=http://ctl", node="n1", input="join:", check=None)
        assert "start slurmd first, or give --slurm-conf" in refusal
        cluster.run("mv", "/run/away", "/run/slurm", node="n1")

        on_a_node = sites.install_nodes(cluster)
        ours = f"optional {ETC}/hooks/nccl_triage.so /var/lib/nccl-triage/node/jobs\n"
        assert f"# Add as the last line of /etc/slurm/plugstack.conf: {ours}" in printed
        assert f"# Add as the last line of slurmctld's plugstack.conf: {ours}" in on_a_node
        assert "TaskProlog" not in printed + on_a_node
        cluster.switch_on(printed)
        sites.assert_a_hang_is_diagnosed(cluster)
        assert python_path(cluster) == "/var/lib/nccl-triage/node/jobs/JOB/python:/of/the/image"
        assert cluster.checks_not_passed("n2") == {}
        assert sites.install(cluster, node="n2") == NOTHING_CHANGED

        set_plugstack(cluster, ours + pyxis)
        assert python_path(cluster) == "/of/the/image"
        assert cluster.checks_not_passed("n2") == {
            "plugin order": "Move our line to the end of slurmctld's plugstack.conf."
        }
