"""Decide whether a job can spare the suspect hosts that a requeue would keep it off.

Slurm accepts an exclusion that leaves a job too few nodes, and the job then waits for ever. Slurm
cannot be asked beforehand. So only nodes of a suspect's own kind are trusted to take its place.
"""

import re
from collections import Counter
from collections.abc import Collection

from slurm_plugin.actions.queue import Component
from slurm_plugin.scontrol import node_records, scontrol, squeue


def can_spare(component: Component, suspects: Collection[str], others: Collection[str]) -> bool:
    """Return whether the job would have enough nodes of each suspect's kind without the suspects.

    `others` are the nodes of the job's partitions that it could still use.
    """
    if not suspects:
        return True
    if _asks_for(component, "%v"):  # A reservation may hold no more nodes than the job needs.
        return False
    has_constraint = _asks_for(component, "%f")
    kind_of = node_kinds(scontrol("--all", "show", "nodes"), with_features=has_constraint)
    left = Counter(kind_of.get(node) for node in others)
    return all(left[kind_of.get(suspect)] >= component.node_count for suspect in suspects)


def node_kinds(shown: str, with_features: bool) -> dict[str, frozenset[str]]:
    """Return each node's GPUs and other resources, and its features if those matter.

    `shown` is the output of `scontrol show nodes`.
    """
    fields = "Gres|AvailableFeatures" if with_features else "Gres"
    kinds = {}
    for name, record in node_records(shown).items():
        lists = ",".join(re.findall(rf"^ +(?:{fields})=(\S+)", record, re.MULTILINE))
        without_sockets = re.sub(r"\([^)]*\)", "", lists)
        kinds[name] = frozenset(filter(None, without_sockets.split(",")))
    return kinds


def _asks_for(component: Component, field: str) -> bool:
    """Return whether the job has this field of squeue's set."""
    listed = squeue("--states=all", f"--jobs={component.name}", f"--format={field}")
    return any(line.strip() not in ("", "(null)") for line in listed.splitlines())
