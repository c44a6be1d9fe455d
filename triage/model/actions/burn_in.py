"""A burn-in: the tests that a quarantined host runs before it returns to service.

triage/node/burn_in runs them, a scheduler's BurnInRunner starts that on the host, and the service
keeps the report with the host's entry.
"""

from typing import Annotated, Literal, Protocol, Self, runtime_checkable

from pydantic import BaseModel, Field, field_validator

from triage.model.fields import Line, Name
from triage.util.text import printable

BurnInOutcome = Literal["passed", "failed", "could_not_test"]
MAX_OUTPUT_CHARACTERS = 16_000  # Of one test.
MAX_COMMANDS = 20
LIFELINE_S = 20  # With `burn-in --lifeline`, the tests end once its input is silent for this long.

_Command = Annotated[list[str], Field(min_length=1)]


class BurnInSettings(BaseModel, extra="forbid", frozen=True):
    """The `[burn_in]` section of the settings. docs/settings.md describes each field."""

    time_limit_s: Annotated[float, Field(gt=0, le=86400)] = 1800
    wait_for_jobs_s: Annotated[float, Field(gt=0, le=30 * 86400)] = 86400
    dcgmi_level: Annotated[int, Field(ge=1, le=4)] = 2
    dcgmi_may_skip: list[str] = []
    min_bus_bandwidth: Annotated[float, Field(gt=0)] | None = None
    min_rdma_ports: Annotated[int, Field(ge=0)] | None = None
    commands: Annotated[dict[Name, _Command], Field(max_length=MAX_COMMANDS)] = {}
    reboot_first: bool = False
    release_on_pass: bool = False
    probation_days: Annotated[float, Field(gt=0, le=90)] = 7

    @field_validator("commands", mode="before")
    @classmethod
    def _require_lists(cls, given: object) -> object:
        if isinstance(given, dict) and all(isinstance(each, list) for each in given.values()):
            return given
        raise ValueError('expected a list for each test: commands.NAME = ["program", "argument"]')


class BurnInTest(BaseModel):
    """One test of a burn-in, such as `dcgmi diag`."""

    name: Line
    outcome: BurnInOutcome
    summary: Line
    output: Annotated[str, Field(max_length=MAX_OUTPUT_CHARACTERS)] = ""  # Its end, if it is long.


class BurnInReport(BaseModel):
    outcome: BurnInOutcome
    summary: Line
    tests: Annotated[list[BurnInTest], Field(max_length=MAX_COMMANDS + 4)] = []

    @classmethod
    def could_not_test(cls, why: str) -> Self:
        return cls(outcome="could_not_test", summary=printable(why, 500))

    @classmethod
    def printed_in(cls, output: str) -> Self:
        """Read what `burn-in --json` printed. A launcher may put its own lines around it."""
        lines = output.strip().split("\n")  # The report may hold other kinds of line break.
        for line in reversed(lines):
            try:
                return cls.model_validate_json(line)
            except ValueError:
                continue
        return cls.could_not_test(f"the host gave no report: {' '.join(lines[-3:]) or 'nothing'}")


class BurnInOrder(BaseModel):
    """A burn-in that the service wants. It names no command: those are the host's own settings."""

    id: int
    host: Name
    has_begun: bool = False
    reboot_first: bool = False


class BurnInRunner(Protocol):
    """Every method raises TriageError if the scheduler cannot be reached, or refuses."""

    def is_busy(self, host: str) -> bool:
        """Return whether a job still runs on the host, or the host is being rebooted."""

    def reboot(self, host: str) -> BurnInReport | None:
        """Have the host rebooted, and keep it out of service. A report says why it cannot be."""

    def run(self, order: BurnInOrder) -> BurnInReport | None:
        """Start the burn-in unless it runs already, and return its report once there is one."""

    def stop_all_but(self, wanted: list[BurnInOrder]) -> None:
        """End every other burn-in, and remove what it has left."""


@runtime_checkable
class HasBurnIn(Protocol):
    """What a Scheduler adds if it can run a command on a host that is out of service."""

    burn_in_runner: BurnInRunner
