"""An upgrade from release 0.1 by the steps of docs/slurm.md, on a cluster that is in use.

The release comes from git's history. Each host has its own copy, so they are upgraded one by one.
"""

import shutil
import site
import subprocess
import sys
import venv

import pytest

from tests.slurm import sites
from tests.slurm.cluster import NODES
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import (
    ALL_IDLE,
    OWNER,
    RANK_2_STALLED,
    STARTED,
    STUCK_AT,
    culprit,
    ddp,
    replay,
    wait_for_start,
)
from tests.slurm.sites import ETC, NOTHING_CHANGED
from tests.support.command import REPOSITORY
from tests.support.last_release import as_installed, unpack_release
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

INSTALLED = ["/var/lib/venv/bin/python", "-I", "-m", "triage.cli"]
WAIT = "until [ -e go ]; do sleep .1; done"
GET = "import sys, urllib.request; print(urllib.request.urlopen(sys.argv[1]).read().decode())"
NODE_UNITS = {
    f"{folder}nccl-triage-{name}.service"
    for folder in ("", "multi-user.target.wants/")
    for name in ("agent", "flush")
}
HEAD_UNITS = {"nccl-triage.service", "nccl-triage-controller.service"}


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return unpack_release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return as_installed(REPOSITORY, tmp_path_factory.mktemp("installed"))


def put_package(cluster, host, package):
    """Stand in for `pip install`. The dependencies are those of the tests' own environment."""
    folder = cluster.root / "lib" / (host or "ctl") / "venv"
    if not folder.exists():
        venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    for part in package.iterdir():
        shutil.rmtree(packages / part.name, ignore_errors=True)
        # As under pip, a process that is running may write bytecode here meanwhile.
        shutil.copytree(part, packages / part.name, dirs_exist_ok=True)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)


def install(cluster, *options, **where):
    return cluster.run(*INSTALLED, "slurm", "install", *options, **where)


def old_options(cluster):
    """On Slurm 26.05, the release finds a job's log only with its SPANK plugin."""
    return ["--spank"] if cluster.release() >= "26.05" else []


def install_old_head(cluster, old):
    put_package(cluster, None, old)
    settings = sites.SETTINGS.replace("heartbeat_s = 2\n", "") + sites.slack_settings(cluster)
    sites.write(cluster, f"{ETC}/config.toml", settings)
    return install(cluster, *old_options(cluster))


def install_old_node(cluster, old, node):
    put_package(cluster, node, old)
    sites.copy_settings(cluster, node)
    token = cluster.run(*INSTALLED, "token", "node", node)
    install(cluster, "--node", *old_options(cluster), node=node, input=token)


def upgrade(cluster, host, new):
    put_package(cluster, host, new)
    printed = install(cluster, node=host)
    assert sites.slurm_conf_lines(printed) == []
    return printed


def all_tokens(cluster):
    return [cluster.run("sh", "-c", f"cat {ETC}/*.token", node=host) for host in (None, *NODES)]


def test_an_upgrade_with_jobs_running_loses_nothing_and_harms_no_job(old, new):
    with running_cluster(bare=True) as cluster:
        printed = install_old_head(cluster, old)
        for node in NODES:
            install_old_node(cluster, old, node)
        for name in ("slack", "service", "controller"):
            cluster.start_daemon(name)
        cluster.switch_on(printed)
        tokens = all_tokens(cluster)

        earlier = sites.assert_a_hang_is_diagnosed(cluster)
        eventually(lambda: cluster.messages(earlier, OWNER))
        [before] = cluster.incidents(earlier)
        # These tasks have the old release's variables, and hang only after the upgrade.
        gate = f"sh -c 'touch started-$SLURM_JOB_ID; {WAIT}; "
        torch = ddp("--stuck 2 --timeout=5").replace("sh -c '", f"--kill-on-bad-exit {gate}")
        hangs = cluster.submit(torch, "-w", "n[1-3]")
        healthy = cluster.submit(f"{STARTED}; {WAIT}; srun echo still fine", "--nodes=4")
        wait_for_start(cluster, hangs)
        wait_for_start(cluster, healthy)

        cluster.stop_daemon("service")
        spooled = cluster.submit(replay(), "--nodes=4")
        eventually(lambda: len(list(cluster.root.glob("lib/*/*/node/spool/*.report"))) >= 4)
        # On n2 the old sender is gone, as after a reboot, so the new release must send its spool.
        senders = cluster.run("pgrep", "-f", "triage.cli flush", node="n2").split()
        cluster.run("kill", "-KILL", *senders, node="n2", check=False)

        cluster.stop_daemon("controller")
        upgrade(cluster, None, new)
        cluster.start_daemon("service")
        cluster.start_daemon("controller")
        for node in NODES[:2]:
            upgrade(cluster, node, new)
        sites.start_agents(cluster, NODES[:2])
        halfway = cluster.submit(replay(), "--nodes=4")
        eventually(lambda: cluster.messages(halfway, OWNER))
        for node in NODES[2:]:
            upgrade(cluster, node, new)
        sites.start_agents(cluster, NODES[2:])
        assert cluster.job_state(hangs) == cluster.job_state(healthy) == "RUNNING"

        (cluster.work / "go").touch()
        later = sites.assert_a_hang_is_diagnosed(cluster)
        cluster.wait_for_end(healthy)
        cluster.wait_for_end(hangs)
        assert (cluster.job_state(healthy), cluster.states()) == ("COMPLETED", ALL_IDLE)
        assert (cluster.work / f"slurm-{healthy}.out").read_text() == "still fine\n" * 4
        hung = [earlier, hangs, spooled, halfway, later]
        eventually(lambda: all(cluster.messages(job, OWNER) for job in hung))
        assert sorted(found["job_id"] for found in cluster.triage("incidents", "list")) == sorted(
            hung
        )
        for job in (spooled, halfway):
            [incident] = cluster.incidents(job)
            verdict = incident["verdict"]
            assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])
            assert incident["nodes_with_dumps"] == NODES
        [incident] = cluster.incidents(hangs)
        assert culprit(incident["verdict"]) == RANK_2_STALLED and STUCK_AT in incident["summary"]
        assert [len(cluster.messages(job, OWNER)) for job in hung] == [1] * 5

        assert cluster.incidents(earlier) == [before]
        assert "Rank 2 on n3" in cluster.run(sys.executable, "-c", GET, before["report_url"])
        assert all_tokens(cluster) == tokens
        assert [sites.tokens_on(cluster, node) for node in NODES] == [["node"]] * 4
        assert cluster.triage("quarantine", "list") == cluster.files_on_nodes() == []
        for host in (None, "n2"):
            cluster.run(*INSTALLED, "slurm", "check", node=host)
        sites.assert_a_fault_drains(cluster, "n3")


def test_each_host_keeps_its_roles_and_a_node_that_was_made_a_head_is_mended(old, new):
    with running_cluster(bare=True) as cluster:
        install_old_head(cluster, old)
        install(cluster, "--node", input=cluster.run(*INSTALLED, "token", "node", "ctl"))
        for node in ("n1", "n2"):
            install_old_node(cluster, old, node)
        install(cluster, node="n2")  # That release's own upgrade step.
        assert sites.tokens_on(cluster, "n2") == ["admin", "controller", "node"]
        put_package(cluster, "n2", new)
        assert "role" not in cluster.checks_not_passed("n2")  # Only the real head can tell.
        cluster.start_daemon("service")
        assert "role" in cluster.checks_not_passed("n2")

        for host in (None, "n1", "n2"):
            put_package(cluster, host, new)
            assert ("by mistake" in install(cluster, node=host)) == (host == "n2")
            assert install(cluster, node=host).startswith(NOTHING_CHANGED)
        for node in ("n1", "n2"):
            assert (sites.tokens_on(cluster, node), cluster.units(node)) == (["node"], NODE_UNITS)
        assert sites.tokens_on(cluster, None) == ["admin", "controller", "node"]
        assert cluster.units() == HEAD_UNITS | NODE_UNITS

        cluster.run(*INSTALLED, "slurm", "uninstall", "--head")
        install(cluster)
        assert (sites.tokens_on(cluster, None), cluster.units()) == (["node"], NODE_UNITS)
        install(cluster, "--head")
        assert cluster.units() == HEAD_UNITS | NODE_UNITS

        # Away from slurmctld, a head gets no controller, which would fight with the one there.
        sites.copy_settings(cluster, "n3")
        assert "--controller` on: ctl\n" in sites.install(cluster, "--head", node="n3")
        assert sites.install(cluster, node="n3").startswith(NOTHING_CHANGED)
        assert cluster.units("n3") == {"nccl-triage.service"}

        # Nor is a head taken for a mistake when its node token is from a secret that is gone.
        sites.install(cluster, "--node", node="n3", input=f"node:default:n3:{'0' * 40}")
        controller = "/etc/systemd/system/nccl-triage-controller.service"
        sites.write(cluster, controller, cluster.run("cat", controller), "n3")
        assert "by mistake" not in sites.install(cluster, node="n3")
        assert cluster.units("n3") == HEAD_UNITS | NODE_UNITS
