"""What admins are shown of each node, and the alarm for one that runs jobs and does not report."""

from importlib.metadata import version

import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from tests.support.command import SAMPLES
from tests.support.waiting import eventually
from triage.model.node_health import NodeCoverage
from triage.model.scheduler import NodeState
from triage.node import heartbeat
from triage.reports.coverage import coverage_checks, coverage_table
from triage.reports.terminal import as_text
from triage.service import coverage, workers
from triage.service.context import Context
from triage.service.notify.messengers import slack_for
from triage.service.store.tables import NodeRow
from triage.util.errors import TriageError

HOSTS = ["n1", "n2", "n3", "n4"]
ALARM = "Nodes run jobs and do not report"


def shown(site):
    return {node.name: node for node in site.admin.get("/coverage", list[NodeCoverage])}


def statuses(site):
    return [node.status for node in shown(site).values()]


def beat(site, *hosts, interval_s=60):
    for host in hosts:
        heartbeat.send(site.cluster.nodes[host], host, interval_s)


def alarms(site):
    coverage.raise_alarms(site.context)
    site.settle()
    texts = [message["text"].splitlines() for message in site.slack.to("C-ADMINS")]
    return [lines[1:-1] for lines in texts if lines[0].startswith(ALARM)]


def list_nodes(site, **states):
    nodes = [NodeState(**{"name": h, "in_service": True, **states.get(h, {})}) for h in HOSTS]
    site.scheduler.nodes = lambda: nodes
    site.settle()


@pytest.fixture
def one_of_each(site):
    """n1 is well, n2 cannot read its kernel log, n3's token is refused, and n4 is not installed."""
    site.settle()
    site.cluster.run_job("1", "job", SAMPLES / "stuck-loader")
    site.cluster.nodes["n2"].node.kernel_log.unlink()
    site.cluster.nodes["n3"].node.token_file.write_text("a-token-of-another-site")
    beat(site, "n1", "n2")
    with pytest.raises(TriageError, match="401"):
        beat(site, "n3")


def test_each_listed_node_is_shown_with_its_health(site, one_of_each):
    fields = {"status", "version", "agent", "kernel_log_readable", "spool_waiting", "token_refused"}
    ours = version("nccl-triage")
    assert [list(node.model_dump(include=fields).values()) for node in shown(site).values()] == [
        ["ok", ours, True, True, 3, False],
        ["kernel log unreadable", ours, True, False, 2, False],
        ["token refused", None, False, None, None, True],
        ["never heard", None, False, None, None, False],
    ]
    assert [node.last_heard is not None for node in shown(site).values()] == [1, 1, 0, 0]
    rows = as_text(coverage_table(list(shown(site).values()))).splitlines()
    assert rows[1].split() == ["n1", "ok", "0", "min", "ago", ours, "readable", "3"]


def test_a_blind_spot_fails_the_check_and_a_node_that_was_never_heard_warns(site, one_of_each):
    checks = coverage_checks(list(shown(site).values()))
    assert [(check.name, check.status, check.detail[:2]) for check in checks] == [
        ("nodes: token refused", "fail", "n3"),
        ("nodes: never heard", "warn", "n4"),
        ("nodes: kernel log unreadable", "fail", "n2"),
        ("nodes", "pass", "n1"),
    ]


def test_an_agent_that_has_missed_the_switch_to_watching_is_a_warning(site):
    site.settle()
    site.context.settings.watch_jobs = True
    for host in HOSTS:
        site.cluster.nodes[host] = site.cluster.nodes[host].model_copy(
            update={"watch_jobs": host != "n4"}
        )
    beat(site, *HOSTS)
    site.cluster.nodes["n4"].watch_jobs = True  # The file has changed, and the agent runs on.
    beat(site, "n4", interval_s=None)
    assert statuses(site) == ["ok", "ok", "ok", "not watching"]
    checks = coverage_checks(list(shown(site).values()))
    assert [check[:2] for check in checks] == [("nodes: not watching", "warn"), ("nodes", "pass")]

    beat(site, "n4")
    assert statuses(site) == ["ok"] * 4


def test_the_metrics_show_each_node(site, one_of_each):
    lines = site.request("GET", "/metrics").text.splitlines()

    def values(name):
        found = [line for line in lines if line.startswith(f"nccl_triage_node_{name}{{")]
        return {line.split('node="')[1][:2]: float(line.split()[-1]) for line in found}

    assert values("info") == dict.fromkeys(HOSTS, 1)
    assert values("kernel_log_readable") == {"n1": 1, "n2": 0}
    assert values("spool_waiting") == {"n1": 3, "n2": 2}
    assert values("token_refused") == {"n1": 0, "n2": 0, "n3": 1, "n4": 0}
    assert values("agent_up") == {"n1": 1, "n2": 1, "n3": 0, "n4": 0}
    assert values("silent") == dict.fromkeys(HOSTS, 0)
    heard = values("last_heard_timestamp_seconds")
    assert heard["n4"] == 0 and heard["n1"] == pytest.approx(site.clock.now(), abs=600)


def test_a_node_of_the_first_release_is_heard_by_its_reports_and_known_by_its_token(site):
    site.run("1", SAMPLES / "stuck-loader")
    assert statuses(site) == ["no agent"] * 4
    for name in ("n2", "no-such-node"):
        headers = {"Authorization": f"Bearer node:simulated:{name}:{'0' * 40}"}
        assert site.request("POST", "/v1/reports", headers=headers).status_code == 401
    assert statuses(site) == ["no agent", "token refused", "no agent", "no agent"]


def test_a_node_that_keeps_running_jobs_without_reporting_raises_one_alarm(site, jobs, later):
    def run_without_n3(job_id):
        site.cluster.run_job(job_id, "job", jobs["healthy"])
        site.cluster.upload("n1", "n2", "n4")
        site.settle()

    run_without_n3("1")
    assert alarms(site) == []
    later(100)
    run_without_n3("2")
    assert alarms(site) == []
    later(130)
    assert alarms(site) == [["n3: it sent no report on job 1"]]
    assert statuses(site) == ["no agent", "no agent", "silent", "no agent"]
    later(7200)
    run_without_n3("3")
    later(7400)
    assert len(alarms(site)) == 1

    site.cluster.upload("n3")
    assert len(alarms(site)) == 1 and statuses(site) == ["no agent"] * 4
    run_without_n3("4")
    later(7600)
    assert alarms(site)[1:] == [["n3: it sent no report on job 4"]]


def test_a_report_that_comes_after_the_announcement_raises_no_alarm(site, jobs, later):
    site.cluster.run_job("1", "job", jobs["healthy"])
    site.settle()
    later(30)
    site.cluster.upload()
    later(1000)
    assert (alarms(site), statuses(site)) == ([], ["no agent"] * 4)


def test_a_node_that_went_down_under_its_job_raises_no_alarm(site, jobs, later):
    site.cluster.run_job("1", "job", jobs["healthy"])
    site.cluster.upload("n1", "n2", "n4")
    list_nodes(site, n3={"in_service": False})
    later(1000)
    assert alarms(site) == []
    list_nodes(site)
    assert (alarms(site), shown(site)["n3"].status) == ([], "never heard")


def test_a_stopped_agent_raises_the_alarm_only_where_jobs_run(site, later):
    beat(site, *HOSTS)
    list_nodes(site, n1={"has_jobs": True}, n2={"has_jobs": True})
    later(200)
    beat(site, "n1", "n3")
    assert statuses(site) == ["ok", "silent", "ok", "agent down"]
    assert alarms(site) == [["n2: it runs jobs, and its agent has stopped reporting"]]
    beat(site, "n2", interval_s=None)  # Its job has ended, and the hooks have reported.
    assert (shown(site)["n2"].status, len(alarms(site))) == ("no agent", 1)


def test_the_services_own_outage_raises_no_alarm(site, later):
    beat(site, *HOSTS)
    list_nodes(site, n1={"has_jobs": True})
    site.context.sightings.store()
    later(3600)
    site.context = Context(site.cluster.settings, site.clock)
    assert alarms(site) == []
    later(3800)
    assert len(alarms(site)) == 1


def test_what_was_heard_just_before_the_service_stopped_is_known_after_its_restart(site):
    def stored_nodes():
        with site.context.database.reading() as session:
            return session.scalars(select(NodeRow.name)).all()

    site.settle()
    with workers.running(site.context, slack_for(site.slack_settings, site.clock)):
        beat(site, "n1")
        eventually(stored_nodes)  # The next second's sightings now wait in memory.
        beat(site, "n2", interval_s=None)
    restarted = Context(site.cluster.settings, site.clock)
    statuses = [node.status for node in coverage.of_all_nodes(restarted)]
    assert statuses == ["ok", "no agent", "never heard", "never heard"]


@pytest.mark.parametrize("alias", ["", "7_2"])
def test_a_crash_just_after_reports_were_stored_raises_no_alarm_for_them(site, jobs, later, alias):
    site.run("1", jobs["healthy"], alias=alias)  # An earlier run with this id, which n3 reported.
    later(7200, everywhere=True)
    site.cluster.run_job("1", "job", jobs["healthy"])
    site.scheduler.ended[-1] = site.scheduler.ended[-1].model_copy(update={"alias": alias})
    site.settle()
    site.context.sightings.store()
    site.cluster.upload("n1", "n2", "n4")
    site.context = Context(site.cluster.settings, site.clock)
    later(7400)
    assert alarms(site) == [[f"n3: it sent no report on job {alias or 1}"]]
    statuses = [node.status for node in coverage.of_all_nodes(site.context)]
    assert statuses == ["no agent", "no agent", "silent", "no agent"]


def test_the_databases_outage_raises_no_alarm(site, later, monkeypatch):
    def fail():
        raise OperationalError("", {}, Exception("the database is down"))

    beat(site, *HOSTS)
    list_nodes(site, n1={"has_jobs": True})
    site.context.sightings.store()
    later(1000)
    beat(site, *HOSTS)
    with monkeypatch.context() as outage, pytest.raises(OperationalError):
        outage.setattr(site.context.database, "transaction", fail)
        site.context.sightings.store()
    assert (alarms(site), statuses(site)) == ([], ["ok"] * 4)


def test_a_node_that_is_woken_for_a_job_has_time_for_its_first_heartbeat(site, later):
    beat(site, *HOSTS)
    later(86400)
    list_nodes(site, n1={"has_jobs": True}, n2={"has_jobs": True})
    assert alarms(site) == []
    later(86400 + 61)
    beat(site, "n1")
    assert alarms(site) == [["n2: it runs jobs, and its agent has stopped reporting"]]


def test_heartbeats_do_not_hide_reports_that_never_get_through(site, jobs, later):
    site.cluster.run_job("1", "job", jobs["healthy"])
    site.cluster.upload("n1", "n2", "n4")
    site.settle()
    later(200)
    beat(site, "n3", interval_s=None)
    beat(site, "n3")
    assert alarms(site) == [["n3: it sent no report on job 1"]]
