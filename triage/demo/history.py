"""Write a simulated history of incidents and quarantines straight into the service's database.

The demo's overview shows a month of it, and the benchmarks use a year. Its incidents are drawn by
chance and were never diagnosed. A few hosts are bad, and a few users have most of the bugs.
"""

import random
from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import func, insert, select
from sqlalchemy.orm import Session

from triage.demo.simulated import GPUS_PER_HOST
from triage.model.policy import AttemptRef, HostEvent
from triage.model.verdict import Blame, Cause, Details, Finding, Verdict
from triage.reports.labels import CAUSES
from triage.service.clock import DAY_S
from triage.service.context import Context
from triage.service.history import index
from triage.service.quarantine import entries, policy_inputs
from triage.service.quarantine.states import new_row, transition
from triage.service.store.tables import (
    AttemptRow,
    AuditRow,
    IncidentHostRow,
    IncidentRow,
    JobCountRow,
)

CLUSTER = "simulated"
_TIMEOUT_S = 600
_AT_A_TIME = 1000
# Each cause with its blame, and how many incidents in a hundred have it.
_CAUSES: list[tuple[Cause, Blame, int]] = [
    ("rank_stalled", "code", 30),
    ("rank_died", "code", 20),
    ("collective_mismatch", "code", 14),
    ("deadlock", "code", 4),
    ("gpu_hang", "machine", 10),
    ("network_fault", "machine", 8),
    ("hardware_fault", "machine", 6),
    ("undetermined", "unknown", 8),
]
_JOB_NAMES = ["pretrain", "finetune", "ablation", "eval", "sweep"]
_FILES = ["train.py", "data.py", "checkpoint.py", "metrics.py"]


class Size(NamedTuple):
    incidents: int
    hosts: int
    days: int
    users: int

    @property
    def host_names(self) -> list[str]:
        return [f"gpu{number:04}" for number in range(1, self.hosts + 1)]


A_MONTH = Size(incidents=160, hosts=64, days=29, users=9)


class _Incident(NamedTuple):
    attempt: AttemptRow
    row: IncidentRow


def write(context: Context, size: Size, seed: int = 1) -> None:
    """Add the history. It ends an hour ago, and its hosts have all been released."""
    chance = random.Random(seed)
    until = context.clock.now() - 3600
    with context.database.transaction() as session:
        _count_jobs(session, chance, size, until)
        first_id = (session.scalar(select(func.max(AttemptRow.id))) or 0) + 1
        times = sorted(until - chance.uniform(0, size.days * DAY_S) for _ in range(size.incidents))
        hosts = size.host_names
        for start in range(0, size.incidents, _AT_A_TIME):
            batch = enumerate(times[start : start + _AT_A_TIME], first_id + start)
            _store(session, [_draw(chance, size, hosts, *each) for each in batch], chance, until)
        if session.get_bind().dialect.name == "postgresql":  # It has not seen these ids being used.
            last_id = first_id + size.incidents
            session.execute(select(func.setval("attempts_id_seq", last_id)))


def _count_jobs(session: Session, chance: random.Random, size: Size, until: float) -> None:
    last_day = int(until // DAY_S)
    hosts = size.host_names
    for day in range(last_day - size.days, last_day + 1):
        counts = [
            {"cluster": CLUSTER, "day": day, "host": host, "jobs": chance.randint(4, 12)}
            for host in hosts
        ]
        session.connection().execute(insert(JobCountRow), counts)


def _draw(
    chance: random.Random, size: Size, hosts: list[str], number: int, ended_at: float
) -> _Incident:
    [(cause, blame, _)] = chance.choices(_CAUSES, [share for *_, share in _CAUSES])
    # A machine's faults keep coming back to a few hosts. A bug's rank may run anywhere.
    place = _mostly_first(chance, size.hosts) * 37 if blame == "machine" else chance.random() * 1e6
    nodes = _nodes_from(hosts, int(place) % size.hosts, chance.choice([1, 2, 2, 4, 4, 8, 16, 32]))
    blamed = [] if blame == "unknown" else nodes[:1]
    user = _mostly_first(chance, size.users) if blame == "code" else chance.randrange(size.users)
    line = f"{chance.choice(_FILES)}:{17 + 23 * user}" if blame == "code" else None
    verdict = _verdict(cause, blame, blamed, line, len(nodes) * GPUS_PER_HOST)
    attempt = AttemptRow(
        id=number,
        cluster=CLUSTER,
        job_id=str(500_000 + number),
        restart=0,
        user=f"user{user + 1:02}",
        job_name=f"simulated-{chance.choice(_JOB_NAMES)}-{chance.randrange(100)}",
        alias="",
        nodes=nodes,
        started_at=ended_at - chance.uniform(3600, DAY_S),
        ended_at=ended_at,
        touched_at=ended_at,
        analysed_at=ended_at,
        notable=True,
        sealed=True,
        is_incident=True,
        cause=cause,
        summary=verdict.summary,
        verdict=verdict.model_dump_json(),
        blamed_hosts=blamed,
        loop_id=number,
    )
    row = index.describe(attempt, verdict)
    _draw_costs(chance, row, verdict.details.world_size)
    return _Incident(attempt, row)


def _mostly_first(chance: random.Random, count: int) -> int:
    """Draw a number below `count`. Small ones come far more often."""
    return int(count * chance.random() ** 4)


def _nodes_from(hosts: list[str], first: int, count: int) -> list[str]:
    return [hosts[(first + step) % len(hosts)] for step in range(min(count, len(hosts)))]


def _verdict(cause: Cause, blame: Blame, hosts: list[str], line: str | None, ranks: int) -> Verdict:
    culprits = [0] if hosts else []
    suspects = hosts if blame == "machine" else []
    where = "".join([f" on {hosts[0]}" if hosts else "", f" at {line}" if line else ""])
    finding = Finding(
        cause=cause,
        confidence="medium",
        ranks=culprits,
        hosts=suspects,
        operation="all_reduce",
        call_site=line,
    )
    return Verdict(
        cause=cause,
        confidence="medium",
        blame=blame,
        summary=f"A simulated incident. {CAUSES[cause]}{where}.",
        culprit_ranks=culprits,
        culprit_hosts=hosts,
        culprit_pods=[],
        candidate_ranks=[],
        straggler_ranks=[],
        suspect_hosts=suspects,
        next_step="investigate",
        evidence=[],
        gaps=[],
        advice=[],
        details=Details(world_size=ranks),
        findings=[finding],
    )


def _draw_costs(chance: random.Random, row: IncidentRow, gpus: int) -> None:
    """Most jobs hang until their timeout. Some are requeued early, and some leave too little."""
    row.gpus = gpus
    row.gpu_source = "guess" if chance.random() < 0.1 else "scheduler"
    row.was_restarted = chance.random() < 0.4
    if row.was_restarted:
        row.hung_s = chance.uniform(90, 130)
        row.saved_s = _TIMEOUT_S - row.hung_s
        row.restart_s = chance.uniform(60, 400)
    elif chance.random() < 0.95:
        row.hung_s = _TIMEOUT_S + chance.expovariate(1 / 1500)


def _store(session: Session, batch: list[_Incident], chance: random.Random, until: float) -> None:
    session.add_all(each.attempt for each in batch)
    session.flush()
    session.add_all(each.row for each in batch)
    session.flush()
    hosts = [
        row for each in batch for row in index.host_rows(each.attempt, each.attempt.nodes or ())
    ]
    session.connection().execute(insert(IncidentHostRow), hosts)
    policy_inputs.add_events(session, CLUSTER, _strikes(batch))
    for attempt, _ in batch:
        if attempt.cause == "hardware_fault":
            _quarantine(
                session, attempt, min(attempt.ended_at + chance.uniform(1, 9) * 3600, until)
            )
    session.flush()
    session.expunge_all()


def _strikes(batch: list[_Incident]) -> Iterator[HostEvent]:
    for attempt, row in batch:
        if row.side == "machine":
            job = AttemptRef(
                attempt.id, attempt.job_id, attempt.user, attempt.started_at, attempt.ended_at
            )
            [host] = attempt.blamed_hosts
            yield HostEvent(
                host, "suspect", "job", row.cause, attempt.summary or "", job, row.ended_at
            )


def _quarantine(session: Session, attempt: AttemptRow, released_at: float) -> None:
    [host] = attempt.blamed_hosts
    row = new_row(CLUSTER, host, attempt.ended_at)
    row.rule = "hardware_evidence"
    row.reason = f"a simulated fault during job {attempt.job_id}"
    row.incident_id = attempt.id
    row.review = "confirmed"
    row.gpus = GPUS_PER_HOST
    row.decided_at = attempt.ended_at
    row.released_at = released_at
    session.add(row)
    session.flush()
    transition(session, row, "drain_done", attempt.ended_at)
    transition(session, row, "resumed_by_hand", released_at, "resumed by hand")
    about = {"cluster": CLUSTER, "host": host, "quarantine_id": row.id}
    session.add(
        AuditRow(at=attempt.ended_at, who=entries.POLICY, what="drain", note=row.reason, **about)
    )
    session.add(AuditRow(at=released_at, who=entries.SOMEONE, what="resume", note="", **about))
