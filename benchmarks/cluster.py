"""The Slurm hooks, a node's report, and the service under a whole large job's reports."""

import asyncio
import os
import time
import venv
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from statistics import median

import zstandard
from pydantic import BaseModel

from benchmarks import fleet
from benchmarks.measure import Row, floor, memory_row, run, time_row, typical
from benchmarks.serving import incidents, running_service
from slurm_plugin.install import hook_scripts
from tests.simulator.job import WATCHDOG
from tests.support.waiting import eventually
from triage.client import Client
from triage.model.admin_api import Incident
from triage.model.facts.dump import RankDump
from triage.model.facts.log import LogLine
from triage.model.node_report import Attempt, AttemptEnded, HostFacts, JobFacts, NodeReport
from triage.readers.dumps.reader import digest
from triage.readers.job_log.reader import JobLog
from triage.readers.known_issues.catalogue import Catalogue
from triage.service.credentials import Caller, Credentials
from triage.util.ranges import fold_ranks

WORLD = 16384


def hooks(root: Path) -> Iterator[Row]:
    root.chmod(0o755)
    with running_service(root) as (settings, _):
        for hook in hook_scripts.HOOKS:
            (root / hook).write_text(hook_scripts.script(hook, settings))
            (root / hook).chmod(0o755)
        times: dict[str, list[float]] = {hook: [] for hook in hook_scripts.HOOKS}
        venv.create(root / "bare", symlinks=True)  # ours has packages that slow its start
        bare = []
        for job in range(1, 12):
            bare.append(typical(3, root / "bare/bin/python", "-c", "pass"))
            for hook in ("PrologSlurmctld", "Prolog", "TaskProlog", "EpilogSlurmctld", "Epilog"):
                times[hook].append(run(root / hook, env=_job(job)).seconds)
            _wait_for_flush(root)
        assert len(list(root.glob("controller/ended/*.job"))) == 11
        bare_s = median(bare)
        for hook, seconds in times.items():
            work = f"{hook}, on a healthy job"
            yield time_row(work, median(seconds), "starting Python", bare_s, at_most=3)

        seconds = [_epilog_with_dumps(root, job) for job in range(20, 25)]
        eight = fleet.write(root / "eight", 512, range(8))
        floor_s = median(floor(eight) for _ in range(9))
        work = "an Epilog with 8 dumps, until its report is acknowledged"
        yield time_row(work, median(seconds), "unpickling", floor_s, at_most=15)


def _job(job: int) -> dict[str, str]:
    fields = {"ID": job, "UID": os.getuid(), "GID": os.getgid(), "NODELIST": fleet.host_of(0)}
    env = {f"SLURM_JOB_{name}": str(value) for name, value in fields.items()}
    return env | {"SLURMD_NODENAME": fleet.host_of(0), "SLURM_STEP_ID": "0"}


def _wait_for_flush(root: Path) -> None:
    eventually(lambda: not [*root.glob("node/ended/*"), *root.glob("node/spool/*")])
    time.sleep(0.3)


def _epilog_with_dumps(root: Path, job: int) -> float:
    run(root / "Prolog", env=_job(job))
    fleet.write(root / f"node/jobs/{job}/user/step0", 512, range(8))
    start = time.perf_counter()
    run(root / "Epilog", env=_job(job))
    while any(root.glob("node/ended/*")) or any(root.glob("node/spool/*.report")):
        time.sleep(0.005)
    seconds = time.perf_counter() - start
    assert not any(root.glob("node/spool/*refused"))
    _wait_for_flush(root)
    return seconds


def service(root: Path) -> Iterator[Row]:
    attempt = Attempt(job_id="1", restart=0, user="u", started_at=1, ended_at=2)
    nodes = [fleet.host_of(rank) for rank in range(0, WORLD, fleet.TP)]
    floor_s = floor(fleet.write(root / "sample", WORLD, range(0, WORLD, 32))) * 32
    with running_service(root) as (settings, pid):
        credentials = Credentials(settings.service)
        requests = [_request(credentials, attempt, index) for index in range(len(nodes))]
        start = time.perf_counter()
        news = AttemptEnded(attempt=attempt, name="large", nodes=nodes)
        Client(settings, "controller").post("/attempts", news, bool)
        asyncio.run(send_all(settings.service.port, requests))
        [found] = eventually(lambda: incidents(settings), 120)
        seconds = time.perf_counter() - start
        megabytes = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 977
        verdict = Client(settings, "admin").get(f"/incidents/{found.id}", Incident).verdict
    assert (verdict.culprit_ranks, verdict.gaps) == ([fleet.CULPRIT], [])
    work = "the service, 2,048 reports at once, until the verdict"
    yield time_row(work, seconds, "unpickling", floor_s, at_most=0.1)
    yield memory_row(work, megabytes, 1000)


@cache
def _digest(part: int, world: int) -> RankDump:
    return digest(fleet.dump(part, world), "")


_folded = cache(fold_ranks)


def _log() -> list[LogLine]:
    """The first node reads the job's log, in which every other rank has timed out."""
    log = JobLog("job.log", Catalogue())
    others = set(range(WORLD)) - {fleet.CULPRIT}
    work = {"local": 0, "seq": 9, "op": "ALLREDUCE", "numel_in": 1, "numel_out": 1}
    log.read((rank, WATCHDOG.format(rank=rank, **work)) for rank in others)
    return log.lines


def dumps_of_node(index: int, world: int = WORLD) -> list[RankDump]:
    """The digests of one node's dumps, in the large job whose rank fleet.CULPRIT has stalled."""
    dumps = []
    for rank in range(index * fleet.TP, (index + 1) * fleet.TP):
        own, like = fleet.groups_of(rank, world), _digest(fleet.part_of(rank), world)
        groups = [
            g._replace(name=own[g.desc][0], members=_folded(own[g.desc][1])) for g in like.groups
        ]
        dumps.append(
            like.model_copy(update={"rank": rank, "source": f"rank_{rank}", "groups": groups})
        )
    return dumps


def _request(credentials: Credentials, attempt: Attempt, index: int) -> bytes:
    dumps, node = dumps_of_node(index), fleet.host_of(index * fleet.TP)
    report = NodeReport(
        node=node,
        attempt=attempt,
        job=JobFacts(dumps=dumps, lines=[] if index else _log()),
        host=HostFacts(),
    )
    return node_request(credentials, node, "/v1/reports", report)


def node_request(credentials: Credentials, node: str, path: str, report: BaseModel) -> bytes:
    body = zstandard.compress(report.model_dump_json(exclude_none=True).encode())
    head = (
        f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        f"Authorization: Bearer {credentials.issue(Caller('node', 'default', node))}\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    return head.encode() + body


async def send_all(port: int, requests: list[bytes]) -> None:
    async def send(request: bytes) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(request)
        answer = await reader.read()
        writer.close()
        assert answer.startswith(b"HTTP/1.1 200"), answer

    await asyncio.gather(*map(send, requests))
