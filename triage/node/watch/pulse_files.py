"""Read the files that pulses write, and ask for dumps. triage/node/pulse is the other side.

The folder is the job's, so anything may be in it.
"""

import contextlib
import os
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from triage.model.fields import Rank
from triage.model.snapshot import Amount
from triage.readers.files.safe_open import open_plain, read_at_most
from triage.util.errors import TriageError
from triage.util.ranges import MAX_RANKS
from triage.util.text import printable

_MAX_PULSE_BYTES = 1 << 20
MAX_FILES = 2048


class GroupCount(NamedTuple):
    sequence_number: int
    moved_at: Amount


class Pulse(BaseModel):
    """One beat of one rank. Its times are by the node's monotonic clock."""

    format_version: Literal[1]
    rank: Rank
    world_size: Annotated[int, Field(gt=0, le=MAX_RANKS)]
    store: Annotated[str, Field(max_length=60)]
    wait: Annotated[str, Field(max_length=20)]  # The owner's NCCL_TRIAGE_WAIT_S, as it was typed.
    # These are the ids inside the rank's own PID namespace.
    pid: int
    thread_id: int
    started_tick: int  # When its process started, as /proc/PID/stat gives that.
    at: Amount
    groups: dict[str, GroupCount]
    members: dict[str, list[Rank]] = {}  # Of the groups on Gloo.

    @property
    def world(self) -> str:
        """torchrun's restart count is no part of this, since only a failed node raises it."""
        return printable(f"{self.world_size}/{self.store}")


class PulseFiles(NamedTuple):
    """The files of one rank, which differ in their suffix."""

    stem: Path

    @property
    def dump(self) -> Path:
        return self._with("dump")

    def read(self) -> Pulse | None:
        """Return the last beat, or None if the file does not hold one."""
        try:
            with open_plain(self._with("pulse"), follow_links=False) as file:
                pulse = Pulse.model_validate_json(read_at_most(file, _MAX_PULSE_BYTES))
        except (OSError, TriageError, ValidationError):
            return None
        return pulse if pulse.rank < pulse.world_size else None

    def ask_for_dump(self) -> None:
        self.remove("dump")
        self._create("request")

    def has_dump(self) -> bool:
        return os.path.lexists(self.dump)

    def mark_as_reported(self) -> None:
        """Create the file that tells a restarted watcher that this rank was reported as quiet."""
        self._create("reported")

    def was_reported(self) -> bool:
        return os.path.lexists(self._with("reported"))

    def remove_all(self) -> None:
        self.remove("pulse", "dump", "request", "reported")

    def remove(self, *suffixes: str) -> None:
        for suffix in suffixes:
            with contextlib.suppress(OSError):
                self._with(suffix).unlink()

    def _create(self, suffix: str) -> None:
        with contextlib.suppress(OSError):
            os.close(os.open(self._with(suffix), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644))

    def _with(self, suffix: str) -> Path:
        return self.stem.with_name(f"{self.stem.name}.{suffix}")


def list_pulses(folder: Path) -> list[PulseFiles]:
    with contextlib.suppress(OSError), os.scandir(folder) as listing:
        names = [entry.name for entry, _ in zip(listing, range(MAX_FILES), strict=False)]
        stems = (name.removesuffix(".pulse") for name in names if name.endswith(".pulse"))
        return [PulseFiles(folder / stem) for stem in stems if stem]
    return []
