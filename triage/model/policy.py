"""The quarantine policy's settings, and the facts that it decides on.

triage/policy holds the rules, and docs/quarantine.md explains them to admins.
"""

from functools import cached_property
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, Field

from triage.model.fields import FewUnknownFields, Items
from triage.util.errors import TriageError
from triage.util.ranges import unfold_hosts

Rule = Literal["hardware_evidence", "repeat_offender", "repeated_stalls", "suspect_host", "admin"]
# A guard is a reason to only propose a host that a rule would drain.
Guard = Literal["stale", "exempt", "paused", "widespread", "cap", "rate", "observe"]
HostEventKind = Literal[
    "fault",  # The host's own kernel log or checks show that it is broken.
    "strike",  # The host may have caused a job's failure.
    "stall",  # A rank stalled on the host.
    "suspect",  # The host is worth a person's look, and no more.
]


def _host_range(folded: str) -> str:
    try:
        unfold_hosts(folded)
    except TriageError as error:
        raise ValueError(str(error)) from error
    return folded


class Policy(FewUnknownFields, BaseModel, extra="forbid", frozen=True):
    """The `[policy]` section of the settings. docs/settings.md describes each field."""

    mode: Literal["enforce", "observe"] = "enforce"
    max_quarantined_share: Annotated[float, Field(ge=0, le=1)] = 0.05
    max_drains_per_hour: Annotated[int, Field(ge=1)] = 10
    exempt_hosts: Items[Annotated[str, AfterValidator(_host_range)]] = []
    exempt_partitions: Items[str] = []
    strikes: Annotated[int, Field(ge=2)] = 3
    strike_users: Annotated[int, Field(ge=2)] = 2  # One user's files never drain a node.
    strike_days: Annotated[float, Field(gt=0, le=30)] = 7
    strike_luck: Annotated[float, Field(ge=0, le=1)] = 0.1  # The highest p-value that drains.
    burst_s: Annotated[float, Field(ge=0, le=86400)] = 600
    cluster_event_users: Annotated[int, Field(ge=2)] = 3
    same_fault_hosts: Annotated[int, Field(ge=2)] = 4

    @cached_property
    def exempt_names(self) -> frozenset[str]:
        return frozenset(host for folded in self.exempt_hosts for host in unfold_hosts(folded))

    @property
    def strike_window_s(self) -> float:
        return self.strike_days * 86400


NO_ATTEMPT = 0


class AttemptRef(NamedTuple):
    """The attempt of a job during which a host event was seen.

    For a fault that a node's agent found, the id is NO_ATTEMPT, the job and the user may be empty,
    and the times are the earliest and the latest at which it can have been logged.
    """

    attempt_id: int
    job_id: str
    user: str
    started_at: float
    ended_at: float


class HostEvent(NamedTuple):
    """One piece of evidence against one host. The database and the JSON call these `signs`."""

    host: str
    kind: HostEventKind
    # `host` means that root read it from the host, and `job` that it came from a user's files.
    provenance: Literal["host", "job"]
    code: str  # Such as "Xid 79", "link flap" or "gpu_hang".
    text: str
    attempt: AttemptRef
    seen_at: float  # When the service received it.
    fingerprint: str = ""  # Identifies a fault, whichever job reports it.
    stale: str = ""  # Why the event may no longer describe the host. Empty if it is current.
    loop_id: int | None = None  # Shared by the attempts of one crash loop or job array.


class Hang(NamedTuple):
    """An incident that may be part of a cluster event.

    Neither the job's own code nor a host's own fault explains it.
    """

    attempt_id: int
    user: str
    ended_at: float
    struck_host: str | None  # The host that got a strike for it, if any.
