"""Hundreds of incidents through real service processes, while everything around them fails."""

import contextlib
import itertools
import json
import random
import re
import resource
import subprocess
import sys
import time
from collections import Counter
from functools import partial

import zstandard
from sqlalchemy import select

from tests.support.command import SAMPLES
from tests.support.postgres import free_port
from tests.support.slack_standin import TOKEN, SlackStandIn
from triage.client import Client
from triage.controller.loop import Controller
from triage.demo.cluster import SimulatedCluster
from triage.demo.live_job import LiveJob
from triage.demo.simulated import SimulatedScheduler
from triage.demo.simulated_actions import QueuedJob, SimulatedQueue
from triage.model.actions.burn_in import BurnInReport
from triage.model.facts.host import KernelEvent
from triage.model.node_report import Attempt, AttemptEnded, HostFacts, JobFacts, NodeReport
from triage.model.snapshot import RunningAttempt
from triage.model.watch_times import WatchTimes
from triage.node.host.kmsg import boot_id
from triage.node.spool import Spool
from triage.node.upload import send_all
from triage.readers.folder.reader import read_paths
from triage.service.store.database import Database
from triage.service.store.tables import ActionRow, AttemptRow, MessageRow, ReportRow
from triage.util.errors import TriageError

INCIDENTS, HOSTS, CAP = 200, [f"n{i}" for i in range(1, 17)], 4
LOOPS, REQUEUED, CANCELLED = 0, "1000", "1001"  # The first fails again whenever it is requeued.
ENDED = INCIDENTS + 2
SETTINGS = """
service = {{data_dir = "{root}/service", report_deadline_s = 2 {database}}}
policy = {{max_quarantined_share = 0.25, same_fault_hosts = 99, cluster_event_users = 99}}
healing = {{enabled = true, max_requeues_per_hour = 99}}
[slack]
token_file = "{root}/slack.token"
api_url = "{slack}"
users = {{u = "U1"}}
admin_channel = "C-ADMINS"
"""


class Replica:
    def __init__(self, root):
        self.root, self.port = root, free_port()
        self.start()

    def start(self):
        env = {
            "NCCL_TRIAGE_CONFIG": f"{self.root}/config.toml",
            "NCCL_TRIAGE_SERVICE__PORT": str(self.port),
        }
        command = [sys.executable, "-m", "triage.cli", "serve"]
        self.process = subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def set_disk_full(self, full):
        """Every write to a file fails, with no need for root."""
        limit = 0 if full else resource.RLIM_INFINITY
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(
                self.process.pid, resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY)
            )


class Weather:
    """It stands between every client and the replicas, and breaks things by a seeded chance."""

    def __init__(self, replicas, postgres, slack):
        self.replicas, self.postgres, self.slack = replicas, postgres, slack
        self.chance, self.calm = random.Random(8), False
        self.happened, self.acknowledged, self.delayed, self.full_for = Counter(), set(), [], 0

    def strikes(self, what, odds):
        struck = not self.calm and self.chance.random() < odds
        self.happened[what] += struck
        return struck

    def send(self, real, client, *arguments, **options):
        replica = self.chance.choice(self.replicas)
        client.url = f"http://127.0.0.1:{replica.port}"
        is_upload = arguments[1].startswith(("/reports", "/attempts"))
        if self.strikes("dropped", 0.04):
            raise TriageError("dropped")
        if is_upload and self.strikes("delayed", 0.04):
            self.delayed.append((client, arguments, options))
            raise TriageError("timed out")
        answer = real(client, *arguments, **options)
        if arguments[1] == "/reports":
            self.acknowledged.add(json.loads(zstandard.decompress(arguments[2]))["id"])
        if is_upload and self.strikes("repeated", 0.04):
            real(client, *arguments, **options)
        if self.strikes("answer lost", 0.04):
            raise TriageError("the answer was lost")
        self._break_something(replica)
        return answer

    def pass_time(self, real):
        self.full_for -= 1
        for replica in self.replicas:
            if replica.process.poll() is not None:
                replica.start()
            if self.full_for == 0:
                replica.set_disk_full(False)
        if self.delayed and self.chance.random() < 0.3:
            client, arguments, options = self.delayed.pop(0)
            with contextlib.suppress(TriageError):
                real(client, *arguments, **options)

    def _break_something(self, replica):
        if self.strikes("killed", 0.004):  # a moment later, so within some other piece of work
            kill = (
                f"sleep {self.chance.random() / 4:.3f}; kill -9 {replica.process.pid} 2>/dev/null"
            )
            subprocess.Popen(["sh", "-c", kill])
        if self.postgres and self.strikes("database restarted", 0.002):
            self.postgres.crash_and_recover()
        if self.strikes("disk full", 0.004):
            replica.set_disk_full(True)
            self.full_for = 4
        if self.strikes("Slack failed", 0.005):
            self.slack.failures.append((503, {}, "down"))


class FailingQueue(SimulatedQueue):
    """Each verb may be carried out with no answer, or with the controller killed just after."""

    def __init__(self, weather):
        super().__init__()
        self.weather, self.done = weather, Counter()
        for verb in ("stop", "start_again", "cancel"):
            setattr(self, verb, partial(self._carry_out, getattr(self, verb)))

    def _carry_out(self, verb, action):
        answer = verb(action)
        self.done[action.job_id, verb.__name__] += 1
        if self.weather.strikes("scheduler failed", 0.3):
            raise TriageError("it was done, and no answer came")
        if self.weather.strikes("controller killed", 0.3):
            raise ControllerKilled
        return answer


class ControllerKilled(BaseException):
    pass


class FailingScheduler(SimulatedScheduler):
    def __init__(self, weather):
        super().__init__(HOSTS)
        self.weather, self.drained = weather, []
        self.add_actions()
        self.job_verbs = FailingQueue(weather)

    def nodes(self):
        if self.weather.strikes("scheduler failed", 0.2):
            raise TriageError("the scheduler is away")
        return super().nodes()

    def drain(self, host, reason):
        super().drain(host, reason)
        self.drained.append(host)
        if self.weather.strikes("scheduler failed", 0.3):
            raise TriageError("it was done, and no answer came")


class HungJobs:
    """Two running jobs, which hang until they are acted on."""

    def __init__(self, cluster, scheduler):
        self.cluster, self.scheduler, self.sent_at, self.live = cluster, scheduler, 0, {}
        for job_id, allows in ((REQUEUED, "requeue"), (CANCELLED, "cancel")):
            scheduler.job_verbs.jobs[job_id] = QueuedJob(allows)
            fields = {"restart": 0, "user": "other", "started_at": time.time() - 10}
            attempt = RunningAttempt(job_id=job_id, allows=allows, **fields)
            job = LiveJob(attempt, SAMPLES / "stuck-loader", culprit=2, times=WatchTimes(2))
            self.live[job_id] = attempt, job

    def step(self):
        if time.time() < self.sent_at + 2:
            return
        self.sent_at = time.time()
        for job_id, (running, job) in list(self.live.items()):
            if self.scheduler.job_verbs.jobs[job_id].state != "running":
                attempt = Attempt(**running.model_dump(), ended_at=time.time())
                self.scheduler.ended.append(AttemptEnded(attempt=attempt, name="", nodes=HOSTS[:4]))
                del self.live[job_id]
                continue
            for report in job.snapshots(time.time()):
                with contextlib.suppress(TriageError):
                    Client(self.cluster.nodes[report.snapshot.node], "node").send_snapshot(report)


def end_a_job(cluster, scheduler, job, evidence):
    """A recorded stall on four of the hosts. In every tenth, the culprit's has a fault."""
    nodes = [HOSTS[(job + rank) % len(HOSTS)] for rank in range(4)]
    queued = scheduler.job_verbs.jobs.setdefault(str(job), QueuedJob("requeue"))
    queued.state = "failed"
    times = {"started_at": time.time(), "ended_at": time.time()}
    attempt = Attempt(job_id=str(job), restart=queued.restart, user="u", **times)
    for rank, node in enumerate(nodes):
        faults = [KernelEvent("Xid 79", True, "Xid 79", job)] * (job % 10 == 0 and rank == 2)
        facts = JobFacts(
            dumps=[evidence.dumps[rank]], lines=[] if rank else evidence.lines, logs_read=1
        )
        report = NodeReport(
            node=node, attempt=attempt, job=facts, host=HostFacts(boot_id=boot_id(), kernel=faults)
        )
        spool = Spool(cluster.nodes[node].node.state_dir)
        spool.add_report(report)
        if rank == 0:
            spool.add_bundle(report, b"dumps")
    scheduler.ended.append(
        AttemptEnded(attempt=attempt, name=f"job{job}", nodes=nodes, allows="requeue")
    )


def test_nothing_is_lost_or_done_twice_whatever_breaks(
    tmp_path, database_url_file, request, monkeypatch
):
    postgres = database_url_file and request.getfixturevalue("postgres")
    cluster, evidence = (
        SimulatedCluster(tmp_path, HOSTS, "http://127.0.0.1"),
        read_paths([SAMPLES / "stuck-loader"]),
    )
    service = cluster.settings.service.model_copy(update={"database_url_file": database_url_file})
    database = Database(service)
    (tmp_path / "slack.token").write_text(TOKEN)

    def stored(*columns):
        with database.transaction() as session:
            return session.execute(select(*columns)).all()

    def hosts_that_passed():
        outcomes = stored(ActionRow.target, ActionRow.outcome)
        return {host for host, outcome in outcomes if outcome == "passed"}

    with SlackStandIn() as slack, contextlib.ExitStack() as ending:
        slack.burst = 10_000
        outside = f', database_url_file = "{database_url_file}"' if postgres else ""
        (tmp_path / "config.toml").write_text(
            SETTINGS.format(root=tmp_path, slack=slack.url, database=outside)
        )
        replicas = [Replica(tmp_path) for _ in range(2 if postgres else 1)]
        ending.callback(lambda: [replica.kill() for replica in replicas])
        weather, real = Weather(replicas, postgres, slack), Client.send
        monkeypatch.setattr(Client, "send", lambda *a, **o: weather.send(real, *a, **o))
        scheduler = FailingScheduler(weather)
        queue, hung = scheduler.job_verbs, HungJobs(cluster, scheduler)
        admin, tested = Client(cluster.settings, "admin"), set()
        passed = BurnInReport(outcome="passed", summary="all")
        scheduler.burn_in_runner.reports = dict.fromkeys(HOSTS, passed)
        new_controller = partial(Controller, Client(cluster.settings, "controller"), scheduler, 0)
        controller = new_controller(acts_on_jobs=True)
        jobs, deadline = iter(range(INCIDENTS)), time.monotonic() + 600

        while True:
            assert time.monotonic() < deadline, weather.happened
            backlog = len(scheduler.ended) + len(list(tmp_path.glob("n*/spool/*")))
            for job in itertools.islice(jobs, 2 if backlog < 40 else 0):
                end_a_job(cluster, scheduler, job, evidence)
                weather.calm = job == INCIDENTS - 1
            for settings in cluster.nodes.values():
                with contextlib.suppress(TriageError):
                    send_all(settings, Spool(settings.node.state_dir))
            if queue.jobs[str(LOOPS)].state == "pending":
                end_a_job(cluster, scheduler, LOOPS, evidence)
                continue
            hung.step()
            with contextlib.suppress(TriageError):
                for host in sorted(scheduler.reasons.keys() - tested):
                    admin.post("/orders", {"verb": "test", "hosts": [host]}, list)
                    tested.add(host)
            try:
                controller.step()
            except TriageError:
                pass
            except ControllerKilled:
                controller = new_controller(acts_on_jobs=True)
            weather.pass_time(real)
            assert len(scheduler.reasons) <= CAP
            if weather.calm and not backlog and not weather.delayed and weather.full_for < 0:
                due = stored(AttemptRow.due_at) + stored(MessageRow.due_at)
                is_acting = {("waiting",), ("begun",)} & set(stored(ActionRow.state))
                if not is_acting:
                    # Jobs fail on drained hosts here. That looks like a resume, and ends a burn-in.
                    tested &= hosts_that_passed()
                has_ended = not (hung.live or scheduler.ended) and len(tested) == CAP
                if set(due) == {(None,)} and has_ended and not is_acting:
                    break
            time.sleep(0.02)

    assert all(weather.happened.values()), weather.happened
    assert weather.acknowledged == {name for (name,) in stored(ReportRow.id)}
    assert (
        len(weather.acknowledged)
        == 4 * len(list(tmp_path.glob("service/dumps/*.tar")))
        == 4 * ENDED
    )
    found = sorted(
        (int(job), cause, json.loads(verdict)["culprit_ranks"])
        for job, cause, verdict in stored(AttemptRow.job_id, AttemptRow.cause, AttemptRow.verdict)
    )
    jobs = sorted([*range(INCIDENTS), LOOPS, LOOPS])
    expected = [(job, "rank_stalled" if job % 10 else "hardware_fault", [2]) for job in jobs]
    assert found == expected + [(int(job), "rank_stalled", [2]) for job in (REQUEUED, CANCELLED)]
    requeued = [*map(str, range(10, INCIDENTS, 10)), REQUEUED]
    assert queue.done == {
        (job, verb): 1 for job in requeued for verb in ("stop", "start_again")
    } | {
        (str(LOOPS), "stop"): 3,
        (str(LOOPS), "start_again"): 2,
        (CANCELLED, "cancel"): 1,
    }
    assert [job for job, queued in queue.jobs.items() if queued.state == "held"] == [str(LOOPS)]
    assert hosts_that_passed() == scheduler.reasons.keys()
    assert len(scheduler.drained) == len(set(scheduler.drained)) == CAP
    texts = [message["text"] for message in slack.to("D-U1")]
    told = Counter(re.findall(r"(?m)^Job (\d+)(?: was (\w+)$)?", text)[0] for text in texts)
    # A message is repeated only if the service fails between sending it and recording that.
    failures = sum(weather.happened[what] for what in ("killed", "database restarted", "disk full"))
    once = Counter((str(job), "") for job in jobs)
    once.update((job, "requeued") for job in [*requeued[:-1], str(LOOPS), str(LOOPS)])
    once[str(LOOPS), "held"] = 1
    assert told >= once and told.keys() == once.keys() and (told - once).total() <= failures
