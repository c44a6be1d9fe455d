"""Slurm under its own prefix, on a cluster that reaches Slack only through a proxy."""

import json
import sys

import pytest

from tests.slurm import sites
from tests.slurm.cluster import SYSTEMD_PATH, TRIAGE
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import ADMINS, OWNER, log_in_kernel, wait_for_start
from tests.slurm.sites import ETC, NOTHING_CHANGED
from tests.support.command import REPOSITORY
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

PASSWORD = "sesame"
PROXY_CONF = f"Port 3128\nListen 127.0.0.11\nBasicAuth triage open-{PASSWORD}\n"
SLACK_WITH_TLS = """
import pathlib, ssl, sys
sys.path.append(sys.argv[1])
from tests.support.slack_standin import SlackStandIn
server = SlackStandIn(8471, pathlib.Path(sys.argv[2], "messages.json"))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(f"{sys.argv[2]}/slack.pem", f"{sys.argv[2]}/slack.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def site():
    with running_cluster(bare=True, options=["prefix"]) as cluster:
        slack = sites.slack_settings(cluster, "https://slack.test:8471/api")
        printed = sites.install_head(cluster, slack)
        sites.install_nodes(cluster)
        cluster.switch_on(printed)
        # A node with no agent sends one heartbeat after a job. Wait for it before any restart.
        eventually(lambda: {node["status"] for node in cluster.triage("nodes")} == {"no agent"})
        yield cluster


def without_profile(*command):
    return ["env", "--unset=SLURM_CONF", f"PATH={SYSTEMD_PATH}", *command]


def start_slack_behind_a_proxy(cluster):
    """Only n1, which runs the proxy, knows the name of the Slack stand-in."""
    root = cluster.root
    cluster.run(
        *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=slack.test"),
        *(
            "-addext",
            "subjectAltName=DNS:slack.test",
            "-addext",
            "keyUsage=keyCertSign,digitalSignature",
        ),
        *("-keyout", root / "slack.key", "-out", root / "slack.pem"),
    )
    cluster.run("sh", "-c", "echo 127.0.0.1 slack.test >>/etc/hosts", node="n1")
    (root / "proxy.conf").write_text(PROXY_CONF)
    slack = [sys.executable, "-c", SLACK_WITH_TLS, REPOSITORY, root]
    cluster.daemons["slack"] = cluster.spawn("slack", *slack)
    proxy = ["tinyproxy", "-d", "-c", root / "proxy.conf"]
    cluster.daemons["proxy"] = cluster.spawn("proxy", *proxy, node="n1")


def restart_with_proxy(cluster, password):
    variables = (
        f"HTTPS_PROXY=http://triage:{password}@n1:3128\nSSL_CERT_FILE={cluster.root}/slack.pem\n"
    )
    sites.write(cluster, f"{ETC}/proxy.env", variables)
    cluster.restart_service()


def test_slack_is_reached_through_a_proxy_whose_password_stays_private(site):
    start_slack_behind_a_proxy(site)
    assert f"set HTTPS_PROXY in {ETC}/proxy.env" in site.checks_not_passed()["slack"]

    restart_with_proxy(site, f"not-{PASSWORD}")
    checks = site.run(*TRIAGE, "slurm", "check", "--json", check=False)
    failed = {c["name"]: c["detail"] for c in json.loads(checks) if c["status"] == "fail"}
    assert "Tunnel connection failed" in failed.pop("slack")
    assert failed == {"proxy": f"other users can open {ETC}/proxy.env"}

    restart_with_proxy(site, f"open%2D{PASSWORD}")
    assert sites.install(site).startswith(f"# close {ETC}/proxy.env to other users\n")
    eventually(lambda: list(site.checks_not_passed()) == ["nodes: no agent"])
    assert json.loads((site.root / "messages.json").read_text())[-1]["channel"] == ADMINS
    job = sites.assert_a_hang_is_diagnosed(site)
    [message] = eventually(lambda: site.messages(job, OWNER))
    assert "Rank 2 on n3" in message

    search = ["grep", "-rls", PASSWORD, ETC, "/etc/systemd/system", "/var/lib/nccl-triage"]
    assert site.run(*search) == f"{ETC}/proxy.env"
    assert site.run(*search, user="researcher", check=False) == ""
    assert PASSWORD not in checks + (site.root / "service.log").read_text()


def test_a_later_install_from_a_shell_with_no_profile_still_finds_slurm(site):
    assert "scontrol" in site.run(*without_profile("sh", "-c", "scontrol ping"), check=None)
    for host in (None, "n2"):
        printed = site.run(*without_profile(*TRIAGE, "slurm", "install"), node=host)
        assert printed.startswith(NOTHING_CHANGED)
    site.run(*without_profile(*TRIAGE, "slurm", "check"), node="n2")
    printed = site.run(*without_profile(*TRIAGE, "slurm", "install", "--spank", "--dry-run"))
    assert printed.startswith(f"# would write {ETC}/hooks/nccl_triage.so\n")


def test_the_hooks_the_agent_and_the_controller_all_find_slurm(site):
    # With no agent, it is the Epilog's flush that asks Slurm for the node's name, and joins.
    eventually(lambda: sites.tokens_on(site, "n4") == ["join", "node"])
    # Before Slurm 23.02, the Epilog of a job that ran no step here asks when the job began.
    job = site.submit("touch started-$SLURM_JOB_ID; until [ -e go ]; do sleep .1; done", "-N4")
    wait_for_start(site, job)
    log_in_kernel(site, "n4")
    (site.work / "go").touch()
    site.wait_for_end(job)
    assert site.reason("n4").startswith(f"nccl-triage: Xid 79 during job {job}")
    site.triage("quarantine", "release", "n4")

    sites.start_agents(site, ["n3"])
    sites.assert_a_fault_drains(site, "n3")
