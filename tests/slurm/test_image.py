"""Nodes that boot from one image, which was built with no cluster in reach."""

import shlex

import pytest

from tests.slurm import sites
from tests.slurm.cluster import NODES, TRIAGE
from tests.slurm.conftest import running_cluster
from tests.slurm.sites import ETC, NOTHING_CHANGED

pytestmark = pytest.mark.slurm

# systemd does not run in the test cluster. This notes how it would have been called.
SYSTEMCTL_STAND_IN = '#!/bin/sh\necho "$@" >>/run/systemctl-calls\n'


def in_image(cluster, *command, **options):
    """Run a command on a host that has no network, and that Slurm has never heard of."""
    script = f"""
        hostname builder
        mount --rbind {cluster.root}/etc/image/whole /etc
        mount --bind {cluster.root}/lib/image /var/lib
        exec {shlex.join(map(str, command))}
    """
    return cluster.run("unshare", "--net", "--uts", "--mount", "sh", "-ec", script, **options)


def boot_from_image(cluster, node):
    cluster.run("cp", "-a", f"{cluster.root}/etc/image/changes/.", "/etc", node=node)
    cluster.run("cp", "-a", f"{cluster.root}/lib/image/.", "/var/lib", node=node)


@pytest.fixture(scope="module")
def site():
    with running_cluster(bare=True) as cluster:
        printed = sites.install_head(cluster)
        sites.write(cluster, "/run/join.token", cluster.run(*TRIAGE, "token", "join") + "\n")
        settings = cluster.run("cat", f"{ETC}/config.toml")
        in_image(cluster, "install", "-Dm644", "/dev/stdin", f"{ETC}/config.toml", input=settings)
        options = ["--node", "--token-file=/run/join.token", "--slurm-conf=/etc/slurm/slurm.conf"]
        build = [*TRIAGE, "slurm", "install", *options]
        assert f"# write {ETC}/join.token" in in_image(cluster, *build)
        assert in_image(cluster, *build).startswith(NOTHING_CHANGED)
        for node in NODES:
            boot_from_image(cluster, node)
        sites.start_agents(cluster)
        cluster.switch_on(printed)
        yield cluster


def test_each_node_joins_under_its_own_name_and_is_then_watched(site):
    in_the_image = in_image(site, "sh", "-c", f"stat -c '%a %n' {ETC}/*.token")
    assert in_the_image == f"600 {ETC}/join.token"
    for node in NODES:
        assert site.run("cat", f"{ETC}/node.token", node=node).startswith(f"node:default:{node}:")
    assert site.checks_not_passed("n2") == {}
    sites.assert_a_hang_is_diagnosed(site)
    sites.assert_a_fault_drains(site, "n4")


def test_where_systemd_runs_the_agent_is_restarted_only_after_a_change(site):
    def install_on_n1():
        site.run("rm", "-f", "/run/systemctl-calls", node="n1")
        command = ["env", f"PATH=/run/bin:{site.env['PATH']}", *TRIAGE, "slurm", "install"]
        printed = site.run(*command, "--node", node="n1", input=token)
        return printed, site.run("cat", "/run/systemctl-calls", node="n1").splitlines()

    token = site.run("cat", "/run/join.token")
    site.run("mkdir", "-p", "/run/systemd/system", node="n1")
    site.run(
        "install", "-D", "/dev/stdin", "/run/bin/systemctl", node="n1", input=SYSTEMCTL_STAND_IN
    )
    assert install_on_n1() == (NOTHING_CHANGED, ["start nccl-triage-agent"])
    # Ansible puts the token there itself, perhaps with a newline and too open a mode.
    sites.write(site, f"{ETC}/join.token", f"{token}\n", "n1")
    assert install_on_n1()[0] == f"# close {ETC}/join.token to other users"
    assert install_on_n1()[0] == NOTHING_CHANGED

    sites.write(site, f"{ETC}/config.toml", f"{sites.SETTINGS}drain_wait_s = 5\n", "n1")
    assert install_on_n1() == (
        "# write /etc/systemd/system/nccl-triage-agent.service",
        ["daemon-reload", "restart nccl-triage-agent"],
    )
    site.run("rmdir", "/run/systemd/system", node="n1")


@pytest.mark.parametrize(
    ("options", "given", "refusal"),
    [
        (["--node"], "admin:default:admin:0", "expected the output of `nccl-triage token join` or"),
        (
            ["--node"],
            "join:a:b:0\njoin:a:b:1",
            "expected the output of `nccl-triage token join` or",
        ),
        (["--node", "--token-file=/nowhere"], "", "cannot read --token-file (/nowhere)"),
        (["--node", "--slurm-conf=/etc/hosts"], "", "/etc/hosts is not a slurm.conf"),
        (["--controller"], "", "expected the output of `nccl-triage token controller`"),
    ],
)
def test_a_wrong_token_or_file_is_refused_and_changes_nothing(site, options, given, refusal):
    everything = ["sh", "-c", f"find {ETC} /etc/systemd/system -type f -printf '%p %T@\\n'"]
    before = site.run(*everything, node="n3")
    assert refusal in sites.install(site, *options, node="n3", input=given, check=None)
    assert site.run(*everything, node="n3") == before
