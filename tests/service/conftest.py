"""The real service over HTTP, with real collectors, a simulated scheduler and a stand-in Slack."""

import json
import shutil
import threading
import time

import pytest
import requests

from tests.simulator import Fault, Layout, SimulatedJob
from tests.support.postgres import PROGRAMS, Postgres
from tests.support.slack_standin import TOKEN, SlackStandIn
from tests.support.waiting import eventually
from triage.client import Client
from triage.controller.loop import Controller
from triage.demo.cluster import SimulatedCluster
from triage.model.admin_api import HostHistory, Incident, IncidentSummary, Quarantine
from triage.model.facts.host import KernelEvent
from triage.model.node_report import Attempt, FaultAlert, HostFacts
from triage.service import app
from triage.service.clock import Clock
from triage.service.context import Context
from triage.service.healing import progress, stalled_jobs
from triage.service.incidents import analysis
from triage.service.live import judging
from triage.service.notify import outbox
from triage.service.notify.messengers import slack_for
from triage.service.quarantine import apply_policy
from triage.service.store.database import Database
from triage.settings.schema import ServiceSettings, SlackSettings

REAL_TIME = time.time

# For a test that adds no SQL to what the others have run on both databases.
on_one_database = pytest.mark.parametrize("database_url_file", [None], ids=["sqlite"])


class MovableClock(Clock):
    ahead_s = 0
    _furthest_ahead_s = 0

    def now(self):
        return REAL_TIME() + self.ahead_s

    def monotonic(self):
        self._furthest_ahead_s = max(self._furthest_ahead_s, self.ahead_s)  # It never goes back.
        return time.monotonic() + self._furthest_ahead_s

    def thread_cpu_s(self):
        return 0  # So no world has to rest between two looks.


class Site:
    """The background work is run by `settle`, so that tests need not wait for it."""

    def __init__(self, root, url, slack, database_url_file):
        self.url, self.slack = url, slack
        self.cluster = SimulatedCluster(root, ["n1", "n2", "n3", "n4"], url)
        self.scheduler = self.cluster.scheduler
        (root / "slack.token").write_text(TOKEN)
        self.slack_settings = SlackSettings(
            token_file=root / "slack.token",
            api_url=slack.url,
            email_pattern="{user}@example.org",
            admin_channel="C-ADMINS",
        )
        self.cluster.settings.service = self.cluster.settings.service.model_copy(
            update={"database_url_file": database_url_file}
        )
        self.clock = MovableClock()
        self.context = Context(self.cluster.settings, self.clock)
        self.admin = Client(self.cluster.settings, "admin")
        self.new_controller()

    def new_controller(self, **options):
        client = Client(self.cluster.settings, "controller")
        self.controller = Controller(client, self.scheduler, 0, **options)

    def add_actions(self):
        """Most tests do without, which spares each of their rounds two requests."""
        self.scheduler.add_actions()
        self.queue = self.scheduler.job_verbs.jobs
        self.new_controller(acts_on_jobs=True)

    def configure(self, section, **values):
        changed = getattr(self.context.settings, section).model_copy(update=values)
        setattr(self.context.settings, section, changed)

    def settle(self):
        self.controller.step()
        judging.judge_due(self.context)
        analysis.analyse_due(self.context)
        apply_policy.evaluate_strikes(self.context)
        if self.context.settings.healing.enabled:
            stalled_jobs.on_confirmed_stalls(self.context)
            progress.review(self.context)
        self.controller.step()
        outbox.send_due(self.context, slack_for(self.slack_settings, self.clock))

    def run(self, job_id, sample, name=None, user="researcher", **announced):
        self.cluster.run_job(job_id, name or f"job{job_id}", sample, user)
        self.scheduler.ended[-1] = self.scheduler.ended[-1].model_copy(update=announced)
        self.cluster.upload()
        self.settle()

    def alert(self, node, job_id="9", position=1, code="Xid 79", earlier=(), lasted_s=0, **more):
        """Returns whether the node is told to wait for a drain."""
        times = {"started_at": 1, "ended_at": 1 + lasted_s}
        attempt = Attempt(job_id=job_id, restart=0, user="researcher", **times)
        events = [KernelEvent(code, True, f"NVRM: {code}", at) for at in (*earlier, position)]
        host = HostFacts(boot_id="b", kernel=events)
        message = FaultAlert(node=node, attempt=attempt, host=host, **more)
        return Client(self.cluster.nodes[node], "node").post("/faults", message, bool)

    def order(self, verb, *hosts, note=""):
        self.admin.post("/orders", {"verb": verb, "hosts": hosts, "note": note}, list[Quarantine])
        self.settle()

    def history(self, host):
        return self.admin.get("/hosts", list[HostHistory], host=[host])[0]

    def told_admins(self):
        return [message["text"].splitlines()[0] for message in self.slack.to("C-ADMINS")]

    def incidents(self):
        listed = self.admin.get("/incidents", list[IncidentSummary])
        return [self.admin.get(f"/incidents/{i.id}", Incident) for i in reversed(listed)]

    def quarantines(self):
        return self.admin.get("/quarantines", list[Quarantine])

    def states(self):
        return {quarantine.host: quarantine.state for quarantine in self.quarantines()}

    def request(self, method, path, who=None, headers=None, **options):
        token = who and (self.cluster.root / f"{who}.token").read_text()
        with requests.Session() as session:
            session.trust_env = False
            headers = {"Authorization": f"Bearer {token}"} if who else headers
            return session.request(method, self.url + path, headers=headers, **options)


@pytest.fixture(scope="package")
def postgres():
    if PROGRAMS is None:
        pytest.skip("PostgreSQL is not installed; `make test` as root installs it on Debian")
    with Postgres() as server:
        yield server


def migrated(folder, url_file=None):
    Database(ServiceSettings(data_dir=folder, database_url_file=url_file)).close()


# Each test gets a copy of one of these two, which is much quicker than migrating.
@pytest.fixture(scope="package")
def empty_sqlite(tmp_path_factory):
    migrated(folder := tmp_path_factory.mktemp("empty"))
    return folder / "triage.db"


@pytest.fixture(scope="package")
def empty_postgres(postgres, tmp_path_factory):
    url_file = postgres.new_database(tmp_path_factory.mktemp("empty") / "database.url")
    migrated(url_file.parent, url_file)
    return url_file.read_text().strip().rpartition("/")[2]


@pytest.fixture(params=["sqlite", "postgres"])
def database_url_file(request, tmp_path):
    if request.param == "postgres":
        template = request.getfixturevalue("empty_postgres")
        return request.getfixturevalue("postgres").new_database(tmp_path / "database.url", template)
    return None


@pytest.fixture
def site(tmp_path, database_url_file, empty_sqlite):
    if database_url_file is None:
        (tmp_path / "service").mkdir(mode=0o700)
        shutil.copy(empty_sqlite, tmp_path / "service")
    with app.listen("127.0.0.1", 0) as listener, SlackStandIn() as slack:
        site = Site(
            tmp_path, f"http://127.0.0.1:{listener.getsockname()[1]}", slack, database_url_file
        )
        server = app.server(app.create_api(site.context), site.context.settings.service)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        eventually(lambda: server.started)
        yield site
        server.should_exit = True
        thread.join()
        site.context.database.close()


@pytest.fixture
def later(site, monkeypatch):
    """Set the service's clock ahead, or with `everywhere` also the nodes' and Slack's."""

    def set_ahead(seconds, everywhere=False):
        site.clock.ahead_s = seconds
        if everywhere:
            monkeypatch.setattr(time, "time", site.clock.now)

    return set_ahead


@pytest.fixture
def jobs(tmp_path):
    """Folders of simulated jobs, by name, with one or two ranks on each of n1 to n4."""

    def write(name, kind, rank):
        job = SimulatedJob(Layout(dp=8), Fault(kind, rank))
        job.hosts = {rank: f"n{rank // 2 + 1}" for rank in range(8)}
        return job.write(tmp_path / name)

    (tmp_path / "healthy").mkdir()
    hosts = {rank: f"n{rank + 1}" for rank in range(4)}
    (tmp_path / "healthy/hosts.json").write_text(json.dumps(hosts))
    forged = shutil.copytree(tmp_path / "healthy", tmp_path / "forged")
    (forged / "job.log").write_text(
        "[rank0]: Watchdog caught collective operation timeout\nsrun: error: Node failure on n3"
    )
    return {
        "healthy": tmp_path / "healthy",
        "says n3 failed": forged,
        "dies on n3": write("die", "die", 5),
        "stalls on n1": write("stall", "stall", 0),
    }
