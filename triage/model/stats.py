"""What fails most, and what it costs. docs/stats.md defines each figure.

`stats --json` prints these, so the field names are public.
"""

from datetime import date
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel

from triage.model.verdict import Cause

# A verdict's blame, except that an incident in a cluster event is the cluster's.
Side = Literal["code", "machine", "cluster", "unknown"]
By = Literal["cause", "blame"]
GpuSource = Literal["scheduler", "guess", "unknown"]
RankingName = Literal["hosts", "users", "call_sites"]
CsvTable = Literal["periods", "causes", "blame", RankingName, "incidents"]

Ranked = TypeVar("Ranked")


class Losses(BaseModel):
    """Some incidents, and the GPU-hours that they are known to have cost."""

    incidents: int = 0
    hung_gpu_hours: float = 0
    restart_gpu_hours: float = 0

    @property
    def gpu_hours(self) -> float:
        return self.hung_gpu_hours + self.restart_gpu_hours

    def add(self, other: "Losses") -> None:
        self.incidents += other.incidents
        self.hung_gpu_hours += other.hung_gpu_hours
        self.restart_gpu_hours += other.restart_gpu_hours


class Period(Losses):
    """Some whole days in UTC, with the incidents that ended in them."""

    since: date
    until: date  # The last day that is included.
    quarantine_gpu_hours: float = 0
    quarantine_host_hours: float = 0
    by_cause: dict[Cause, Losses] = {}
    by_blame: dict[Side, Losses] = {}

    def grouped(self, by: By) -> dict[Cause, Losses] | dict[Side, Losses]:
        return self.by_cause if by == "cause" else self.by_blame


class Doubts(BaseModel):
    """How many incidents or quarantines the sums guess at, or have to leave out."""

    gpus_guessed: int = 0
    gpus_unknown: int = 0
    hung_time_unknown: int = 0
    restart_time_unknown: int = 0
    quarantine_gpus_unknown: int = 0


class HostRank(Losses):
    """The incidents whose verdicts point at one host."""

    cluster: str
    host: str
    machine_incidents: int  # Those that blame a machine. In the rest it only ran the culprit.
    users: int
    jobs: int | None  # How many ended on it. None if too few were counted to be believed.

    @property
    def share(self) -> float | None:
        return self.incidents / self.jobs if self.jobs else None


class UserRank(Losses):
    user: str
    code_incidents: int


class CallSiteRank(Losses):
    call_site: str
    users: int


class Ranking(BaseModel, Generic[Ranked]):
    total: int  # How many rows it has in all.
    rows: list[Ranked]


class Stats(Period):
    cluster: str | None  # None for all of them.
    # If the period begins earlier than this, retention has deleted most incidents before it.
    kept_since: date | None
    saved_gpu_hours: float  # An estimate.
    ended_early: int  # The incidents that the estimate rests on.
    doubts: Doubts
    periods: list[Period]  # The whole period in steps of a day, a week or more.
    hosts: Ranking[HostRank]
    users: Ranking[UserRank]
    call_sites: Ranking[CallSiteRank]


class IncidentCost(BaseModel):
    """One line of the table `incidents`, as it is exported."""

    id: int
    ended_at: str
    cluster: str
    job_id: str
    job_name: str
    user: str
    cause: Cause
    blame: Side
    call_site: str
    blamed_hosts: str
    gpus: int | None
    gpu_source: GpuSource
    hung_gpu_hours: float | None
    restart_gpu_hours: float | None
    saved_gpu_hours: float | None
