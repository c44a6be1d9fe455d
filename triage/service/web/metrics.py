"""The Prometheus metrics behind `/metrics`. They name nodes, but no job or user."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import Executable, func, literal, select
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from triage.model.node_health import NodeCoverage
from triage.service import coverage
from triage.service.context import Context
from triage.service.live.views import HANGING_NOW
from triage.service.store.tables import (
    AttemptRow,
    ClusterRow,
    IncidentRow,
    MessageRow,
    QuarantineRow,
    RunningRow,
)


class _Gauge(NamedTuple):
    name: str
    help: str
    labels: list[str]
    query: Executable  # Each of its rows holds the labels' values, and then the gauge's.


# A node that has not said is left out of a gauge.
_NODE_GAUGES: dict[str, tuple[str, Callable[[NodeCoverage], float | None]]] = {
    "last_heard_timestamp_seconds": (
        "When the node was last heard, or 0 if never.",
        lambda node: node.last_heard.timestamp() if node.last_heard else 0,
    ),
    "agent_up": ("1 if the node's agent sends its heartbeats.", lambda node: node.agent),
    "kernel_log_readable": (
        "1 if the node can read its kernel log.",
        lambda node: node.kernel_log_readable,
    ),
    "spool_waiting": ("The files that the node has yet to send.", lambda node: node.spool_waiting),
    "token_refused": ("1 if the node's token is refused.", lambda node: node.token_refused),
    "silent": ("1 if the node runs jobs and does not report.", lambda node: node.silent),
}


class Metrics(Collector):
    """The gauges are read from the database on each scrape, so every replica shows the same."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.registry = CollectorRegistry()
        self._responses = Counter(
            "nccl_triage_responses",
            "Responses of this replica.",
            ["status"],
            registry=self.registry,
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def count_responses(self, app: ASGIApp) -> ASGIApp:
        """Wrap the app in a middleware that counts its responses by status."""

        async def counted_app(scope: Scope, receive: Receive, send: Send) -> None:
            async def count_and_send(message: Message) -> None:
                if message["type"] == "http.response.start":
                    self._responses.labels(message["status"]).inc()
                await send(message)

            await app(scope, receive, count_and_send)

        return counted_app

    def collect(self) -> Iterator[GaugeMetricFamily]:
        gauges = _gauges(self._context.clock.now())
        with self._context.database.reading() as session:
            results: list[Any] = [session.execute(gauge.query).all() for gauge in gauges]
        for gauge, rows in zip(gauges, results, strict=True):
            family = GaugeMetricFamily(f"nccl_triage_{gauge.name}", gauge.help, labels=gauge.labels)
            for *label_values, value in rows:
                family.add_metric(label_values, float(value or 0))
            yield family
        yield from _node_gauges(coverage.of_all_nodes(self._context))


def _node_gauges(nodes: list[NodeCoverage]) -> Iterator[GaugeMetricFamily]:
    info = GaugeMetricFamily(
        "nccl_triage_node_info",
        "Always 1, for each node that a scheduler lists.",
        labels=["cluster", "node", "version"],
    )
    for node in nodes:
        info.add_metric([node.cluster, node.name, node.version or ""], 1)
    yield info
    for name, (text, value_of) in _NODE_GAUGES.items():
        family = GaugeMetricFamily(f"nccl_triage_node_{name}", text, labels=["cluster", "node"])
        for node in nodes:
            if (value := value_of(node)) is not None:
                family.add_metric([node.cluster, node.name], value)
        yield family


def _gauges(now: float) -> list[_Gauge]:
    count = func.count()
    incidents = select(IncidentRow.cause, count)
    open_entries = select(QuarantineRow.state, count).where(QuarantineRow.state != "released")
    overdue_s = func.coalesce(now - func.min(AttemptRow.due_at), literal(0.0))
    return [
        _Gauge("incidents", "Stored incidents.", ["cause"], incidents.group_by(IncidentRow.cause)),
        _Gauge(
            "hanging_jobs",
            "Running jobs that seem stuck now.",
            [],
            HANGING_NOW.with_only_columns(func.count(RunningRow.id.distinct())),
        ),
        _Gauge(
            "quarantines",
            "Open entries of the quarantine list.",
            ["state"],
            open_entries.group_by(QuarantineRow.state),
        ),
        _Gauge(
            "messages_waiting",
            "Slack messages that are still to be sent.",
            [],
            select(count).where(MessageRow.due_at > 0),
        ),
        _Gauge(
            "analysis_delay_seconds",
            "How long the most overdue attempt has waited for its analysis.",
            [],
            select(overdue_s).where(AttemptRow.due_at < now),
        ),
        _Gauge(
            "evidence_bytes",
            "The size of the stored reports and raw dumps.",
            [],
            select(func.sum(AttemptRow.evidence_bytes)),
        ),
        _Gauge(
            "controller_silence_seconds",
            "How long ago the cluster's controller last listed its nodes.",
            ["cluster"],
            select(ClusterRow.name, now - ClusterRow.heard_at),
        ),
    ]
