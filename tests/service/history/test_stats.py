"""The hours that hangs cost, the rankings, their export and the weekly digest."""

import csv
import io
import json

import pytest
from pytest import approx

from tests.service.conftest import on_one_database
from tests.service.healing.conftest import QueuedRunningJob
from tests.service.history.conftest import DAY, HOUR, WEDNESDAY, healthy, stalled_at
from tests.service.live.conftest import RunningJob
from tests.support.command import triage
from triage.client import Client
from triage.model.facts.host import KernelEvent
from triage.model.facts.log import LogLine
from triage.model.node_report import Attempt, AttemptEnded, FaultAlert, HostFacts, JobFacts
from triage.model.stats import Doubts
from triage.service.credentials import Caller
from triage.service.healing.progress import CATCHING_UP_S
from triage.service.history import digest, rankings, restarts
from triage.service.history.costs import count_gpus
from triage.util.errors import TriageError

NOON = WEDNESDAY + 12 * HOUR
FORMULA = '=HYPERLINK("http://x";1)'


def timed_out(node):
    text = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, Timeout(ms)=1800000)"
    return JobFacts(lines=[LogLine(kind="timeout", text=text, file=f"{node}.log")], logs_read=1)


def lost_a_peer(_node):
    return JobFacts(lines=[LogLine(kind="node_failed", text="Node failure", file="job.log")])


def exported(site, table):
    return list(csv.DictReader(io.StringIO(site.admin.send("GET", f"/stats/{table}.csv").decode())))


def test_the_hours_hung_restarting_and_quarantined_are_given_apart(site, fleet):
    fleet.end("1", NOON, stalled_at(NOON - HOUR))  # 32 GPUs hang for an hour.
    fleet.end("1", NOON + 4 * HOUR, healthy, restart=1, start_up_s=900)
    fleet.end("2", NOON + 5 * HOUR, stalled_at(NOON + 3 * HOUR), user="user2", gpus=[None] * 4)
    fleet.end("2", NOON + 9 * HOUR, healthy, user="user2", restart=1)
    fleet.go_to(NOON + 10 * HOUR)
    site.order("add", "n4", note="fans")
    fleet.end("3", NOON + 13 * HOUR, timed_out, announced={"gpus": 10})
    fleet.end("4", NOON + 14 * HOUR, lost_a_peer, gpus=[None] * 4)
    fleet.go_to(NOON + 15 * HOUR)
    site.order("release", "n4")
    fleet.go_to(NOON + 20 * HOUR)
    restarts.note_restarts(site.context)

    stats = fleet.stats(days=2)
    hours = [
        (p.incidents, p.hung_gpu_hours, p.restart_gpu_hours, p.quarantine_gpu_hours)
        for p in (stats, *stats.periods)
    ]
    # Job 2 has 4 ranks, which hang for 2 hours. Job 3's 10 GPUs hang for their timeout at least.
    expected = [(4, 32 + 8 + 5, 8, 40), (2, 32 + 8, 8, 16), (2, 5, 0, 24)]
    assert hours == [approx(each, abs=0.1) for each in expected]
    assert stats.doubts == Doubts(
        gpus_guessed=1, gpus_unknown=1, hung_time_unknown=1, restart_time_unknown=1
    )
    assert (stats.by_cause["rank_stalled"].gpu_hours, stats.by_blame["code"].incidents) == (48, 2)
    [host] = stats.hosts.rows
    assert (host.host, host.incidents, host.users, host.jobs) == ("n3", 2, 2, 6)
    assert [(u.user, u.incidents) for u in stats.users.rows] == [("researcher", 3), ("user2", 1)]
    [line] = stats.call_sites.rows
    assert (line.call_site, line.incidents) == (site.incidents()[0].verdict.signature.call_site, 2)

    for cost, jobs in [("hung", "321"), ("restart", "1"), ("restart_time_unknown", "2")]:
        assert [found["job_id"] for found in site.admin.get("/incidents", list, cost=cost)] == [
            *jobs
        ]
    thursday = fleet.stats(since="2030-01-10", until="2030-01-10")
    assert (thursday.incidents, thursday.quarantine_host_hours) == (2, approx(3, abs=0.01))
    year = fleet.stats(days=365)
    assert len(year.periods) == 53 and sum(period.incidents for period in year.periods) == 4
    assert (year.kept_since, str(fleet.stats(days=400).kept_since)) == (None, "2029-01-10")
    assert fleet.stats(cluster="simulated").incidents == 4
    with pytest.raises(TriageError, match="there is no such cluster; the service knows simulated"):
        fleet.stats(cluster="another")
    another = site.cluster.credentials.issue(Caller("controller", "another", "controller"))
    listed = [{"name": "a1", "in_service": True}]
    site.request("POST", "/v1/nodes", headers={"Authorization": f"Bearer {another}"}, json=listed)
    assert fleet.stats(cluster="another").incidents == 0


def test_a_hosts_users_are_those_whose_incidents_blame_it_in_the_period(fleet, monkeypatch):
    fleet.end("0", NOON, stalled_at(NOON - HOUR), user="user0")
    for job, (user, culprit) in enumerate([("user1", 2), ("user1", 2), ("user2", 2), ("user3", 1)]):
        at = NOON + DAY + job * HOUR
        fleet.end(str(job + 1), at, stalled_at(at - HOUR, culprit), user=user)

    def ranked(top):
        hosts = fleet.stats(days=1, top=top).hosts
        assert hosts.total == 2
        return [(row.host, row.incidents, row.users) for row in hosts.rows]

    expected = [("n3", 3, 2), ("n2", 1, 1)]
    assert [ranked(top) for top in range(3)] == [[], expected[:1], expected]
    monkeypatch.setattr(rankings, "_MOST_HOSTS_NAMED", 1)
    assert ranked(top=2) == expected


@pytest.mark.parametrize(
    ("announced", "by_node", "ranks", "expected"),
    [
        (16, [], 4, (16, "scheduler")),
        (None, [8, 4], 4, (12, "scheduler")),
        (None, [8], 4, (16, "guess")),
        (None, [], 4, (4, "guess")),
        (None, [], 0, (None, "unknown")),
    ],
)
def test_the_gpus_of_a_job_on_two_nodes(announced, by_node, ranks, expected):
    assert count_gpus(announced, by_node, nodes=2, world_size=ranks) == expected


@on_one_database
def test_a_job_that_is_ended_early_saves_the_rest_of_its_timeout(site, fleet):
    site.add_actions()
    site.configure("healing", enabled=True)
    site.context.started_at -= CATCHING_UP_S
    job = QueuedRunningJob(site)
    job.hang_for_long()
    site.settle()
    hung_s = site.clock.now() - job.moved_at
    job.end("completed")
    stats = fleet.stats()
    gpu_seconds = (stats.hung_gpu_hours * HOUR, stats.saved_gpu_hours * HOUR)
    assert stats.ended_early == 1 and sum(gpu_seconds) == approx(4 * 600)
    assert gpu_seconds[0] == approx(4 * hung_s, rel=0.1)


@on_one_database
def test_a_watched_job_that_leaves_no_dumps_still_has_a_guess_at_its_gpus(site, fleet):
    job = RunningJob(site)
    job.hang()
    attempt = Attempt(**job.attempt.model_dump(), ended_at=site.clock.now())
    fault = HostFacts(boot_id="b", kernel=[KernelEvent("Xid 79", True, "NVRM: Xid 79", 1)])
    alert = FaultAlert(node="n3", attempt=attempt, host=fault)
    Client(site.cluster.nodes["n3"], "node").post("/faults", alert, bool)
    ended = AttemptEnded(attempt=attempt, name="job", nodes=["n3"])
    site.scheduler.ended.append(ended)
    site.clock.ahead_s += site.context.settings.service.report_deadline_s
    site.settle()
    [row] = exported(site, "incidents")
    assert (row["cause"], row["gpus"], row["gpu_source"]) == ("hardware_fault", "4", "guess")


def test_in_an_export_a_users_text_stays_text(site, fleet):
    fleet.end("1", NOON, stalled_at(NOON - HOUR), name=FORMULA, user=" @x\x1b[2J,é")
    [incident] = exported(site, "incidents")
    assert (incident["job_name"], incident["user"]) == (f"'{FORMULA}", "' @x,é")
    assert (incident["gpus"], incident["hung_gpu_hours"]) == ("32", "32.0")
    losses = {"incidents": "1", "hung_gpu_hours": "32.0", "restart_gpu_hours": "0.0"}
    assert exported(site, "users") == [{"user": "' @x,é", "code_incidents": "1", **losses}]
    day = {"since": "2030-01-09", "until": "2030-01-09"}
    assert exported(site, "causes") == [day | {"cause": "rank_stalled"} | losses]
    assert exported(site, "blame") == [day | {"blame": "code"} | losses]
    assert exported(site, "periods")[-1].items() > (day | losses).items()
    assert [row["host"] for row in exported(site, "hosts")] == ["n3"]
    assert [row["users"] for row in exported(site, "call_sites")] == ["1"]


@on_one_database
def test_the_command_prints_words_json_or_csv(site, fleet):
    def stats(*options):
        token_file = str(site.cluster.settings.admin.token_file)
        env = {"NCCL_TRIAGE_URL": site.url, "NCCL_TRIAGE_ADMIN__TOKEN_FILE": token_file}
        return triage("stats", *options, env=env)

    fleet.end("1", NOON, stalled_at(NOON - HOUR), gpus=[None] * 4)
    said = " ".join(stats().stdout.split())
    assert "1 incident, and at least 4.0 GPU-hours lost: 4.0 hung, 0 restarting" in said
    assert "The GPU count is a guess for 1 incident." in said and "n3 1 0 1 1 100.0% 4.0" in said
    printed = json.loads(stats("--json", "--since", "2030-01-09").stdout)
    assert (printed["hung_gpu_hours"], len(printed["periods"])) == (4, 1)
    assert stats("--csv", "users").stdout.splitlines()[1] == '"researcher",1,1,4.0,0.0'
    backwards = stats("--since", "2030-02-01")
    assert backwards.returncode == 2 and "after its last day, 2030-01-09" in backwards.stderr


@on_one_database
def test_the_digest_is_sent_once_a_week_if_it_is_asked_for(site, fleet):
    def on(day, hour):
        fleet.go_to(WEDNESDAY + day * DAY + hour * HOUR)
        digest.write_if_due(site.context)
        site.settle()
        return site.told_admins()

    fleet.end("1", NOON, stalled_at(NOON - HOUR), user="<!channel>")
    assert on(day=5, hour=7) == []
    site.configure("slack", weekly_digest=True)
    first = ["Hung jobs from 2030-01-07 to 2030-01-13"]
    assert on(day=5, hour=7) == on(day=12, hour=5) == first
    assert on(day=12, hour=7) == [*first, "Hung jobs from 2030-01-14 to 2030-01-20"]
    text = site.slack.to("C-ADMINS")[0]["text"]
    assert "at least 32 GPU-hours lost" in text and "Hosts blamed most: n3 1 of 1 job." in text
    assert "Users: &lt;!channel&gt; 1." in text
