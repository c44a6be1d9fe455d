"""Install on a bare cluster step by step, as docs/slurm.md says to, and see that it works."""

from tests.slurm.cluster import NODES, TRIAGE
from tests.slurm.jobs import RANK_2_STALLED, culprit, log_in_kernel, replay, verdicts
from tests.support.waiting import eventually

ETC = "/etc/nccl-triage"
NOTHING_CHANGED = "# Nothing had to change."
# Every path is the default, except that a file stands in for the kernel's log.
SETTINGS = """
url = "http://ctl:8470"
capture_stacks = true
[service]
host = "0.0.0.0"
[controller]
node_poll_s = 1
[node]
kernel_log = "/var/tmp/kernel.log"
heartbeat_s = 2
"""


def slack_settings(cluster, api_url="http://127.0.0.1:8471/api"):
    return (
        f'[slack]\ntoken_file = "{cluster.root}/slack.token"\napi_url = "{api_url}"\n'
        'email_pattern = "{user}@example.org"\nadmin_channel = "C-ADMINS"\n'
    )


def write(cluster, path, text, node=None):
    cluster.run("install", "-D", "-m", "644", "/dev/stdin", path, node=node, input=text)


def install(cluster, *options, **where):
    return cluster.run(*TRIAGE, "slurm", "install", *options, **where)


def install_head(cluster, more_settings=""):
    """Returns what `install` printed."""
    write(cluster, f"{ETC}/config.toml", SETTINGS + more_settings)
    printed = install(cluster)
    cluster.start_daemon("service")
    cluster.start_daemon("controller")
    return printed


def copy_settings(cluster, host):
    write(cluster, f"{ETC}/config.toml", cluster.run("cat", f"{ETC}/config.toml"), host)


def install_nodes(cluster):
    """Returns what `install` printed on the last node."""
    token = cluster.run(*TRIAGE, "token", "join")
    for node in NODES:
        copy_settings(cluster, node)
        printed = install(cluster, "--node", node=node, input=token)
    return printed


def slurm_conf_lines(printed):
    return [line for line in printed.splitlines() if not line.startswith("#")]


def tokens_on(cluster, host):
    names = cluster.run("ls", ETC, node=host).split()
    return [name.removesuffix(".token") for name in names if name.endswith(".token")]


def start_agents(cluster, nodes=NODES):
    """Start them, and wait until the service has heard that each can read its kernel log."""
    for node in nodes:
        cluster.start_agent(node)

    def heard():
        return {node["name"] for node in cluster.triage("nodes") if node["status"] == "ok"}

    eventually(lambda: heard() >= set(nodes))
    for node in nodes:
        eventually((cluster.root / "lib" / node / "nccl-triage/node/agent.json").exists)


def assert_a_hang_is_diagnosed(cluster):
    """That takes every hook: the nodes' dumps, the script's log and slurmctld's note."""
    job = cluster.submit(replay(), "--nodes=4")
    [verdict] = verdicts(cluster, job)
    assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])
    assert f"slurm-{job}.out" in str(verdict["evidence"])
    return job


def assert_a_fault_drains(cluster, node):
    """The node's agent must be running."""
    log_in_kernel(cluster, node)
    eventually(lambda: cluster.states().get(node) == "drained")
    assert cluster.reason(node) == "nccl-triage: Xid 79 in the kernel log"
