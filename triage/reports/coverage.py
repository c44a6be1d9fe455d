"""Word the nodes' coverage for a terminal: as the table of `nodes`, and as rows of a check."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from triage.model.facts.host import Check
from triage.model.node_health import STATUSES, NodeCoverage, NodeStatus
from triage.reports.labels import age
from triage.reports.terminal import plain, table
from triage.util.ranges import fold_hosts
from triage.util.text import printable

_START_AGENT = "Run `systemctl start nccl-triage-agent` there, and read its journal."
_FIXES: dict[NodeStatus, str] = {
    "token refused": "Delete its node.token, and install the node again with a new token.",
    "silent": "Run `nccl-triage slurm check` there.",
    "never heard": f"Install the node, if it runs jobs. {_START_AGENT}",
    "agent down": _START_AGENT,
    "kernel log unreadable": "Set node.kernel_log to /dev/kmsg, or to a file that root writes.",
    "disk full": "Free the disk that holds node.state_dir.",
    "no agent": _START_AGENT,
    "not watching": "Copy config.toml there, and run `nccl-triage slurm install`.",
    "ok": "",
}
_KERNEL_LOG = {True: "readable", False: "unreadable", None: "unknown"}


def coverage_table(nodes: Sequence[NodeCoverage]) -> RenderableType:
    rows = [
        (
            name,
            node.status,
            _last_heard(node),
            node.version or "unknown",
            _KERNEL_LOG[node.kernel_log_readable],
            "unknown" if node.spool_waiting is None else node.spool_waiting,
            node.detail,
        )
        for name, node in _named(nodes)
    ]
    return table(["node", "status", "heard", "version", "kernel log", "spool", "detail"], rows)


def totals(nodes: Sequence[NodeCoverage]) -> RenderableType:
    if not nodes:
        return plain("No controller has listed its nodes yet.")
    counts = Counter(node.status for node in nodes)
    words = [f"{counts[status]:,} {status}" for status in STATUSES if counts[status]]
    return plain(f"Nodes: {', '.join(words)}.", "dim")


def coverage_checks(nodes: Sequence[NodeCoverage]) -> Iterator[Check]:
    """Yield a check for each status that some nodes have. A blind spot fails, and the rest warn."""
    alike: dict[NodeStatus, list[NodeCoverage]] = defaultdict(list)
    for node in nodes:
        alike[node.status].append(node)
    for status in STATUSES:
        if not (group := alike[status]):
            continue
        names = printable(fold_hosts({node.name for node in group}), 600)
        if status == "ok":
            versions = ", ".join(sorted({node.version or "unknown" for node in group}))
            yield Check("nodes", "pass", f"{names}: reporting, with version {versions}")
        elif any(node.is_blind_spot for node in group):
            yield Check(f"nodes: {status}", "fail", f"{names}: {group[0].detail}", _FIXES[status])
        else:
            yield Check(f"nodes: {status}", "warn", f"{names}: {group[0].detail}", _FIXES[status])


def _named(nodes: Sequence[NodeCoverage]) -> Iterator[tuple[str, NodeCoverage]]:
    several_clusters = len({node.cluster for node in nodes}) > 1
    for node in nodes:
        yield f"{node.name} ({node.cluster})" if several_clusters else node.name, node


def _last_heard(node: NodeCoverage) -> str:
    if node.last_heard is None:
        return "never"
    return f"{age(time.time() - node.last_heard.timestamp())} ago"
