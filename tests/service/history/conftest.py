"""Jobs whose times and GPUs are chosen, so that each figure can be worked out by hand."""

from datetime import UTC, datetime

import pytest
import zstandard

from tests.service.live.conftest import NODES, dumps_when_stalled
from triage.client import Client
from triage.model.facts.entries import Entries
from triage.model.node_report import Attempt, AttemptEnded, HostFacts, JobFacts, NodeReport
from triage.model.stats import Stats

HOUR, DAY = 3600, 86400
WEDNESDAY = datetime(2030, 1, 9, tzinfo=UTC).timestamp()


def stalled_at(at, culprit=2):
    """Return each node's facts about a job whose last collective was at that time."""

    dumps = dumps_when_stalled(culprit)
    done = [e.created_ns for dump in dumps.values() for e in dump.entries if e.state == "done"]
    later_ns = int(at * 1e9) - max(done)

    def facts(node):
        dump = dumps[NODES.index(node)]
        entries = [each._replace(created_ns=each.created_ns + later_ns) for each in dump.entries]
        moved = {"entries": Entries.of(entries), "written_ns": int((at + 600) * 1e9)}
        return JobFacts(dumps=[dump.model_copy(update=moved)])

    return facts


def healthy(_node):
    return JobFacts()


class Fleet:
    def __init__(self, site):
        self.site = site
        self.go_to(WEDNESDAY)
        site.context.started_at = WEDNESDAY - DAY

    def go_to(self, at):
        self.site.clock.ahead_s += at - self.site.clock.now()

    def end(self, job_id, at, facts, name="job", user="researcher", restart=0, **more):
        """End a job of three hours. `gpus` is a count for each node, and `start_up_s` a time."""
        self.go_to(at)
        attempt = Attempt(
            job_id=job_id, restart=restart, user=user, started_at=at - 3 * HOUR, ended_at=at
        )
        for node, gpus in zip(NODES, more.get("gpus", [8] * 4), strict=True):
            report = NodeReport(
                node=node,
                attempt=attempt,
                job=facts(node),
                host=HostFacts(),
                gpus=gpus,
                start_up_s=more.get("start_up_s"),
            )
            body = zstandard.compress(report.model_dump_json().encode())
            Client(self.site.cluster.nodes[node], "node").send("POST", "/reports", body)
        ended = AttemptEnded(attempt=attempt, name=name, nodes=NODES, **more.get("announced", {}))
        self.site.scheduler.ended.append(ended)
        self.site.settle()

    def stats(self, **query):
        return self.site.admin.get("/stats", Stats, **query)


@pytest.fixture
def fleet(site):
    site.slack.burst = 1000
    return Fleet(site)
