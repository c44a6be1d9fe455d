"""Find and read the settings file, without validating it.

schema.py does the validation, but is slow to import. `analyze` and `doctor` need only one setting,
so they read it from here.
"""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from triage.util.encoding import decode_text
from triage.util.errors import TriageError

PREFIX = "NCCL_TRIAGE_"
PATH_VARIABLE = f"{PREFIX}CONFIG"
ETC = Path("/etc/nccl-triage")
STATE = Path("/var/lib/nccl-triage")


@dataclass(frozen=True)
class NodeSettings:
    """The `[node]` section of the settings."""

    __pydantic_config__: ClassVar[dict[str, str]] = {"extra": "forbid"}

    state_dir: Path = STATE / "node"
    kernel_log: Path = Path("/dev/kmsg")
    token_file: Path = ETC / "node.token"
    join_token_file: Path = ETC / "join.token"
    drain_wait_s: float = 20
    heartbeat_s: float = 60
    host_root: Path = Path("/")

    def __post_init__(self) -> None:
        if not 0 <= self.drain_wait_s <= 45:
            raise ValueError("drain_wait_s must be from 0 to 45")
        if not 0 < self.heartbeat_s <= 3600:
            raise ValueError("heartbeat_s must be more than 0, and at most 3600")
        if not self.state_dir.is_absolute():
            raise ValueError("state_dir must be an absolute path")


def settings_path() -> Path:
    return Path(os.environ.get(PATH_VARIABLE) or ETC / "config.toml")


def read_file(named: Path | None = None) -> dict[str, Any]:
    """Parse the named file, or else the settings file. Only the default file may be missing."""
    path = named or settings_path()
    was_asked_for = bool(named or os.environ.get(PATH_VARIABLE))
    try:
        return tomllib.loads(decode_text(path.read_bytes(), errors="strict"))
    except OSError as error:
        if isinstance(error, FileNotFoundError) and not was_asked_for:
            return {}
        raise TriageError(f"cannot read the settings in {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise TriageError(f"the settings in {path} are not valid TOML: {error}") from error


def known_issues_dir() -> Path | None:
    """Return the setting `known_issues_dir`, without loading the other settings."""
    given = os.environ.get(f"{PREFIX}KNOWN_ISSUES_DIR") or read_file().get("known_issues_dir")
    if given is not None and not isinstance(given, str):
        raise TriageError(f"wrong setting known_issues_dir in {settings_path()}: expected a path")
    return Path(given) if given else None
