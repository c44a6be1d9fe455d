"""Run the shared cluster's nodes with their agents, or with the hooks alone."""

import contextlib

from tests.slurm.cluster import NODES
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
