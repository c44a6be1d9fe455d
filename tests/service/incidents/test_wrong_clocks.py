"""A node whose clock is hours wrong neither splits an incident nor dates it."""

import itertools
import time

import pytest
import zstandard

from tests.service.conftest import on_one_database
from triage.client import Client
from triage.model.facts.host import KernelEvent
from triage.model.node_report import (
    Attempt,
    AttemptEnded,
    FaultAlert,
    HostFacts,
    JobFacts,
    NodeReport,
)
from triage.service.store.tables import AttemptRow, ReportRow

pytestmark = on_one_database

TWO_HOURS = 7200
LENGTH_S = 900


class Run:
    """One run of a job on n1 and n2. Each sender's clock is `ahead_s` ahead of the true time."""

    def __init__(self, site, job_id, ended_at):
        self.site, self.job_id, self.ended_at = site, job_id, ended_at

    def attempt(self, ahead_s):
        end = self.ended_at + ahead_s
        times = {"started_at": end - LENGTH_S, "ended_at": end}
        return Attempt(job_id=self.job_id, restart=0, user="u", **times)

    def report(self, node, ahead_s=0):
        attempt = self.attempt(ahead_s)
        report = NodeReport(node=node, attempt=attempt, job=JobFacts(), host=HostFacts())
        body = zstandard.compress(report.model_dump_json().encode())
        age = {"age_s": self.site.clock.now() - self.ended_at}
        assert self.site.request("POST", "/v1/reports", node, data=body, params=age).ok

    def alert(self, node, ahead_s=0):
        host = HostFacts(boot_id=self.job_id, kernel=[KernelEvent("Xid 79", True, "Xid 79", 1)])
        alert = FaultAlert(node=node, attempt=self.attempt(ahead_s), host=host)
        Client(self.site.cluster.nodes[node], "node").post("/faults", alert, bool)

    def announce(self, ahead_s=0):
        ended = AttemptEnded(attempt=self.attempt(ahead_s), name="job", nodes=["n1", "n2"])
        Client(self.site.cluster.settings, "controller").post("/attempts", ended, bool)

    def stored(self, nodes, ahead_s=0):
        """What `attempts` is to give for this run."""
        end = self.ended_at + ahead_s
        return pytest.approx((end - LENGTH_S, end), abs=120), nodes


def attempts(site, job_id):
    """The times of each stored attempt with this id, and the nodes that have reported on it."""
    with site.context.database.reading() as session:
        reports = session.query(ReportRow).order_by("node").all()
        return [
            ((row.started_at, row.ended_at), [r.node for r in reports if r.attempt_id == row.id])
            for row in session.query(AttemptRow).filter_by(job_id=job_id).order_by("id")
        ]


def test_a_node_with_a_wrong_clock_joins_the_others_in_any_order(site):
    orders = itertools.permutations(["wrong", "right", "controller"])
    cases = itertools.product(orders, [-TWO_HOURS, TWO_HOURS], [Run.report, Run.alert])
    for number, (order, ahead_s, send) in enumerate(cases):
        run = Run(site, str(number), time.time())
        for sender in order:
            if sender == "wrong":
                send(run, "n1", ahead_s)
            elif sender == "right":
                run.report("n2")
            else:
                run.announce()
            [(times, _)] = attempts(site, run.job_id)
            assert (times, []) == run.stored([])
        assert attempts(site, run.job_id) == [run.stored(["n1", "n2"])]


def test_a_late_clock_does_not_put_a_report_in_an_earlier_run_with_its_id(site, later):
    first = Run(site, "1", time.time())
    first.report("n2")
    first.announce()
    later(TWO_HOURS)
    second = Run(site, "1", first.ended_at + TWO_HOURS)
    second.report("n1", ahead_s=-TWO_HOURS)
    second.announce()
    assert attempts(site, "1") == [first.stored(["n2"]), second.stored(["n1"])]


def test_a_report_that_was_held_up_does_not_join_a_later_run_with_its_id(site):
    first, second = Run(site, "1", time.time() - TWO_HOURS), Run(site, "1", time.time())
    first.report("n1", ahead_s=TWO_HOURS)
    second.announce()
    first.report("n2")
    assert attempts(site, "1") == [first.stored(["n1", "n2"]), second.stored([])]


def test_a_cluster_whose_clocks_all_differ_from_the_services_still_agrees(site):
    for job_id, order in [("1", ["n1", None, "n2"]), ("2", [None, "n1", "n2"])]:
        run = Run(site, job_id, time.time())
        for node in order:
            if node:
                run.report(node, TWO_HOURS)
            else:
                run.announce(TWO_HOURS)
        assert attempts(site, job_id) == [run.stored(["n1", "n2"], TWO_HOURS)]
