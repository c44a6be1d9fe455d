"""The admins' pages with a year of history, and a node's fault alert beside the slowest of them."""

import contextlib
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from statistics import median
from unittest import mock

import requests
from sqlalchemy import select

from benchmarks.measure import Row, in_turns, time_row
from benchmarks.serving import running_service
from tests.support.postgres import Postgres
from triage.demo import history
from triage.model.facts.host import KernelEvent
from triage.model.node_report import Attempt, FaultAlert, HostFacts
from triage.service.context import Context
from triage.service.credentials import Caller
from triage.service.store.tables import AttemptRow
from triage.settings.schema import Settings

SMALL = history.Size(incidents=500, hosts=2000, days=360, users=300)
LARGE = SMALL._replace(incidents=50_000)
_URL_FILE = "NCCL_TRIAGE_SERVICE__DATABASE_URL_FILE"
_ALERTS = 40
_A_WEEK_AGO = date.today() - timedelta(7)
_BAD_HOST = "gpu0001"

# Each request, and for a search which of the stored attempts it must find.
_REQUESTS: dict[str, Callable[[AttemptRow], bool] | None] = {
    "/admin": None,
    "/admin/nodes": None,
    "/admin/log": None,
    "/admin/incidents/7": None,
    f"/admin/hosts/{history.CLUSTER}/{_BAD_HOST}": None,
    "/admin/overview": None,
    "/admin/overview?days=365": None,
    "/admin/overview/hosts?days=365": None,
    "/admin/overview/hosts?days=365&order=share": None,
    "/admin/overview/users?days=365": None,
    "/admin/overview/call_sites?days=365": None,
    "/admin/quarantines?days=365": None,
    "/admin/incidents": lambda row: True,
    "/admin/incidents?found_page=999999": lambda row: True,
    "/admin/incidents?search=FineTune-4": lambda row: "finetune-4" in row.job_name,
    "/admin/incidents?search=500007": lambda row: row.job_id == "500007",
    "/admin/incidents?user=USER07": lambda row: row.user == "user07",
    "/admin/incidents?host=GPU[0001-0064]": lambda row: min(row.nodes or ()) <= "gpu0064",
    "/admin/incidents?blamed_on=gpu[0001-0064]": lambda row: (
        min(row.blamed_hosts, default="none") <= "gpu0064"
    ),
    f"/admin/incidents?since={_A_WEEK_AGO}&cause=gpu_hang": lambda row: (
        row.cause == "gpu_hang"
        and time.strftime("%F", time.gmtime(row.ended_at)) >= str(_A_WEEK_AGO)
    ),
    "/v1/stats": None,
    "/v1/stats?days=365": None,
    "/v1/incidents": None,
    "/metrics": None,
}
_SLOW_QUERIES = {
    "a year's overview": "/admin/overview?days=365",
    "the export of every incident": "/v1/stats/incidents.csv?days=365",
}


def history_on_sqlite(root: Path) -> Iterator[Row]:
    yield from _measure(root, "SQLite", None)


def history_on_postgres(root: Path) -> Iterator[Row]:
    with Postgres() as postgres:
        yield from _measure(root, "PostgreSQL", postgres)


def _measure(root: Path, database: str, postgres: Postgres | None) -> Iterator[Row]:
    with (
        _site(root / "small", SMALL, postgres) as small,
        _site(root / "large", LARGE, postgres) as large,
    ):
        times = {
            path: in_turns(7, lambda p=path: small.time(p), lambda p=path: large.time(p))
            for path in _REQUESTS
        }
        if os.environ.get("BENCH_EACH_PAGE"):
            for path, (small_s, large_s) in times.items():
                yield time_row(path, large_s, "500 incidents", small_s, at_most=10)
        worst = max(times, key=lambda path: times[path][1] / times[path][0])
        work = f"{database}, 50,000 incidents: the worst of {len(times)} requests, `{worst}`"
        yield time_row(work, times[worst][1], "500 incidents", times[worst][0], at_most=10)
        for name, path in _SLOW_QUERIES.items():
            idle_s, busy_s = in_turns(3, large.alerts, lambda p=path: large.alerts_beside(p))
            work = f"{database}, 50,000 incidents: a fault alert beside {name}"
            yield time_row(work, busy_s, "an idle service", idle_s, at_most=2)


@contextlib.contextmanager
def _site(root: Path, size: history.Size, postgres: Postgres | None) -> Iterator["_Site"]:
    root.mkdir()
    with contextlib.ExitStack() as stack:
        if postgres:
            os.environ[_URL_FILE] = str(postgres.new_database(root / "database.url"))
        stack.enter_context(mock.patch.dict(os.environ))  # Two services run at once.
        settings, _ = stack.enter_context(running_service(root))
        os.environ.pop(_URL_FILE, None)
        yield _Site(settings, size)
        os.environ["NCCL_TRIAGE_CONFIG"] = ""


class _Site:
    """A running service with a simulated history, whose answers have been checked."""

    def __init__(self, settings: Settings, size: history.Size) -> None:
        self._url = settings.url
        self._context = Context(settings)
        self._hosts = itertools.cycle(size.host_names)
        history.write(self._context, size)
        if self._context.database.engine.name == "postgresql":
            self._vacuum()
        nodes = [{"name": host, "in_service": True} for host in size.host_names]
        self._session("controller").post(f"{self._url}/v1/nodes", json=nodes).raise_for_status()
        self._admin = self._session("admin")
        token = self._admin.headers["Authorization"].removeprefix("Bearer ")
        self._admin.post(f"{self._url}/admin/sign-in", {"token": token}).raise_for_status()
        self._check_answers()

    def time(self, path: str) -> float:
        start = time.perf_counter()
        self._get(path)
        return time.perf_counter() - start

    def alerts(self) -> float:
        """Return the median time to answer a fault alert. Each comes from another host."""
        return median(self._alert(next(self._hosts)) for _ in range(_ALERTS))

    def alerts_beside(self, path: str) -> float:
        done = threading.Event()

        def keep_asking() -> None:
            while not done.is_set():
                self._get(path)

        with ThreadPoolExecutor() as pool:
            asking = pool.submit(keep_asking)
            try:
                return self.alerts()
            finally:
                done.set()
                asking.result()

    def _alert(self, host: str) -> float:
        now = time.time()
        attempt = Attempt(job_id=host, restart=0, user="u", started_at=now - 60, ended_at=now)
        fault = KernelEvent("Xid 79", True, "NVRM: Xid 79", 1)
        alert = FaultAlert(node=host, attempt=attempt, host=HostFacts(kernel=[fault]), running=True)
        session = self._session("node", host)
        time.sleep(0.05)
        start = time.perf_counter()
        session.post(f"{self._url}/v1/faults", alert.model_dump_json()).raise_for_status()
        return time.perf_counter() - start

    def _check_answers(self) -> None:
        with self._context.database.reading() as session:
            stored = session.scalars(select(AttemptRow)).all()
        for path, matches in _REQUESTS.items():
            if matches:
                total = re.search(r'total">([\d,]+)<', self._get(path).text)
                assert total and total[1] == f"{sum(map(matches, stored)):,}", path
        stats = self._get("/v1/stats?days=365").json()
        worst = stats["hosts"]["rows"][0]
        blamed = sum(row.blamed_hosts == [_BAD_HOST] for row in stored)
        assert stats["incidents"] == len(stored)
        assert (worst["host"], worst["incidents"]) == (_BAD_HOST, blamed)

    def _vacuum(self) -> None:
        """Do what PostgreSQL would have done by itself in the course of a year."""
        engine = self._context.database.engine
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql("VACUUM ANALYZE")

    def _get(self, path: str) -> requests.Response:
        answer = self._admin.get(self._url + path)
        answer.raise_for_status()
        return answer

    def _session(self, role: str, name: str = "bench") -> requests.Session:
        session = requests.Session()
        session.trust_env = False
        token = self._context.credentials.issue(Caller(role, history.CLUSTER, name))
        session.headers["Authorization"] = f"Bearer {token}"
        return session
