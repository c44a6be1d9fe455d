"""The service under all the reports of one large job, beside the service of release 0.1."""

import asyncio
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import NamedTuple

import psutil
import zstandard

from benchmarks import fleet
from benchmarks.job_reports import node_reports
from benchmarks.measure import Row, memory_row, time_row
from benchmarks.serving import node_request, peak_megabytes, running_service, send_all
from tests.support.command import REPOSITORY
from tests.support.last_release import unpack_release
from tests.support.waiting import eventually
from triage.client import Client
from triage.model.node_report import Attempt, AttemptEnded
from triage.model.verdict import Verdict
from triage.service.credentials import Credentials
from triage.settings.schema import Settings
from triage.util.ranges import MAX_RANKS

SMALL, LARGE = 4096, 40960
_TURNS = {SMALL: 9, LARGE: 3}
_MOST_GROWTH = 12
_DEADLINE_S = 600  # On a slow machine too, the service is to wait for all the reports.


class Reports(NamedTuple):
    """All that the nodes of one job send."""

    attempt: Attempt
    bodies: dict[str, bytes]  # Compressed, by node.
    plain_bytes: int

    @property
    def compressed_bytes(self) -> int:
        return sum(map(len, self.bodies.values()))


def service(root: Path) -> Iterator[Row]:
    """Compare the processor time with the release's, and see how the reports' bytes grow."""
    release = unpack_release(root / "release")
    ours = {world: _reports(world, REPOSITORY) for world in _TURNS}
    theirs = {world: _reports(world, release) for world in _TURNS}
    for world, turns in _TURNS.items():
        now_s, before_s = [], []
        for _ in range(turns):  # A shared machine's speed drifts, so the two take turns.
            now_s.append(_cost_s(root, ours[world], REPOSITORY))
            before_s.append(_cost_s(root, theirs[world], release))
        work = f"the service's processor time, from the reports of {world:,} ranks to the verdict"
        row = time_row(work, median(now_s), "release 0.1", median(before_s), at_most=1 / 3)
        yield row._replace(target="at most a third")
    for form in ("compressed", "plain"):
        yield _growth_row(form, ours, theirs)


def largest_job(root: Path) -> Iterator[Row]:
    """Send two such jobs in turn, since the first must leave no memory taken for the second."""
    jobs = [_reports(MAX_RANKS, REPOSITORY, job_id) for job_id in ("1", "2")]
    with running_service(root, REPOSITORY, _DEADLINE_S) as (settings, pid):
        cpu_s = [_cpu_s_to_verdict(settings, pid, reports) for reports in jobs]
        megabytes = peak_megabytes(pid)
    work = f"the service, from the reports of {MAX_RANKS:,} ranks to the verdict, twice"
    times = f"in {cpu_s[0]:.0f} and {cpu_s[1]:.0f} CPU s"
    yield memory_row(work, megabytes, 2000)._replace(ratio=times)


def _reports(world: int, source: Path, job_id: str = "1") -> Reports:
    now = time.time()
    attempt = Attempt(job_id=job_id, restart=0, user="u", started_at=now - 3600, ended_at=now)
    bodies = {}
    plain_bytes = 0
    for node, text in node_reports(world, attempt, source):
        bodies[node] = zstandard.compress(text)
        plain_bytes += len(text)
    return Reports(attempt, bodies, plain_bytes)


def _cost_s(root: Path, reports: Reports, source: Path) -> float:
    """Return the processor time that a new service takes for this job."""
    with running_service(Path(mkdtemp(dir=root)), source, _DEADLINE_S) as (settings, pid):
        return _cpu_s_to_verdict(settings, pid, reports)


def _cpu_s_to_verdict(settings: Settings, pid: int, reports: Reports) -> float:
    """Send a job's end and all its reports at once, and check the verdict."""
    number = reports.attempt.job_id  # Jobs are numbered as their incidents will be.
    credentials = Credentials(settings.service)
    path = f"/v1/reports?age_s={time.time() - reports.attempt.ended_at}&rebooted=False"
    requests = [
        node_request(credentials, node, path, body) for node, body in reports.bodies.items()
    ]
    ended = AttemptEnded(attempt=reports.attempt, name="large", nodes=list(reports.bodies))
    log = settings.service.data_dir.with_name("service.log")
    admin = Client(settings, "admin")
    before_s = _cpu_s(pid)
    Client(settings, "controller").post("/attempts", ended, bool)
    asyncio.run(send_all(settings.service.port, requests))
    # Asking the service again and again would add to its time, so its log is watched first.
    eventually(lambda: f"incident {number}, job {number}" in log.read_text(), _DEADLINE_S)
    eventually(lambda: len(admin.get("/incidents", list[object])) == int(number))
    cpu_s = _cpu_s(pid) - before_s
    incident = admin.get(f"/incidents/{number}", dict[str, object])
    verdict = Verdict.model_validate(incident["verdict"])
    assert (verdict.cause, verdict.culprit_ranks) == ("rank_stalled", [fleet.CULPRIT])
    assert (verdict.culprit_hosts, verdict.gaps) == ([fleet.host_of(fleet.CULPRIT)], [])
    assert verdict.details.world_size == len(requests) * fleet.TP
    return cpu_s


def _cpu_s(pid: int) -> float:
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def _growth_row(form: str, ours: dict[int, Reports], theirs: dict[int, Reports]) -> Row:
    def size(reports: Reports) -> int:
        return reports.compressed_bytes if form == "compressed" else reports.plain_bytes

    def describe(reports: dict[int, Reports]) -> str:
        small, large = size(reports[SMALL]), size(reports[LARGE])
        return f"{large / small:.1f} times ({small / 1e6:.1f} MB to {large / 1e6:,.0f} MB)"

    work = f"the {form} bytes of all reports, from {SMALL:,} ranks to {LARGE:,}"
    is_met = size(ours[LARGE]) <= _MOST_GROWTH * size(ours[SMALL])
    target = f"at most {_MOST_GROWTH} times"
    return Row(work, describe(ours), f"release 0.1: {describe(theirs)}", target, is_met)
