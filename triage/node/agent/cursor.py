"""The agent's stored state: how far it has read the kernel log, and what it has yet to send.

It lets the agent go on after a restart or a reboot. It can outlive an upgrade, so a field can be
added with a default, but none can be renamed or removed.
"""

import logging
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from triage.model.facts.host import KernelEvent
from triage.model.node_health import RunningJob
from triage.util.atomic_write import atomic_write

FILE_NAME = "agent.json"

log = logging.getLogger(__name__)


class UnsentFaults(BaseModel):
    """Faults that were read together, and that the service has not acknowledged."""

    boot_id: str
    events: list[KernelEvent]
    job: RunningJob | None
    logged_after: float
    logged_before: float


class Cursor(BaseModel):
    format_version: Literal[1] = 1
    source: Path  # The setting `node.kernel_log`. The cursor means nothing in another log.
    boot_id: str
    position: int = 0  # For /dev/kmsg, the next record's sequence number. For a file, an offset.
    read_at: float  # When the log was last seen to end at that position.
    xids_seen: set[int] = set()  # In this boot. A later line may cite one of them.
    unsent: list[UnsentFaults] = []

    # For a file, these show whether it has been replaced, and which lines of the new one are old.
    inode: int = 0
    tail: str = ""  # A digest of what stands before the position.
    known_lines: list[str] = []  # Digests of its last lines that may be events.


def load(state_dir: Path) -> Cursor | None:
    """Return the stored cursor, or None if there is no usable one."""
    path = state_dir / FILE_NAME
    try:
        return Cursor.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except (OSError, ValidationError):
        log.warning("%s is damaged, so the kernel log is followed from its end", path)
        return None


def save(state_dir: Path, cursor: Cursor) -> None:
    with atomic_write(state_dir / FILE_NAME, durable=True) as file:
        file.write(cursor.model_dump_json().encode())
