"""Run the shared cluster's nodes with their agents or with the hooks alone, and other settings."""

import contextlib

from tests.slurm.cluster import NODES, TRIAGE
from tests.support.waiting import eventually


def cursor_file(cluster, node):
    return cluster.root / "disk" / node / "nccl-triage/agent.json"


@contextlib.contextmanager
def hooks_alone(cluster, nodes=NODES):
    """Afterwards the agents start as new ones, to which the faults of this time are old."""
    had_agents, cluster.with_agents = cluster.with_agents, False
    for node in set(nodes) & cluster.agents.keys():
        cluster.stop_agent(node)
    try:
        yield
    finally:
        for node in nodes:
            cursor_file(cluster, node).unlink(missing_ok=True)
        cluster.with_agents = had_agents
        cluster.start_stopped_agents()
        if had_agents:
            eventually(lambda: all(cursor_file(cluster, node).exists() for node in nodes))


def install_again(cluster, nodes):
    """Install and restart the agents, as an admin does after changing a setting that they read."""
    for node in nodes:
        cluster.run(*TRIAGE, "slurm", "install", "--node", node=node)
        if node in cluster.agents:
            cluster.stop_agent(node)
    cluster.start_stopped_agents()


@contextlib.contextmanager
def watching(cluster, nodes, wait_s=3):
    """Switch `watch_jobs` on as an admin would, with a short wait. The nodes share their hooks."""
    config = cluster.root / "config.toml"
    lines = f"watch_jobs = true\nwatch_wait_s = {wait_s}\n"
    config.write_text(lines + config.read_text())
    try:
        install_again(cluster, nodes)
        yield
    finally:
        config.write_text(config.read_text().replace(lines, ""))
        install_again(cluster, nodes)


@contextlib.contextmanager
def configured(cluster, lines):
    """Give the service and the controller these settings too, each as a dotted key."""
    config = cluster.root / "config.toml"

    def restart():
        for name in ("service", "controller"):
            cluster.stop_daemon(name)
            cluster.start_daemon(name)

    config.write_text(lines + config.read_text())
    try:
        restart()
        yield
    finally:
        config.write_text(config.read_text().replace(lines, ""))
        restart()
