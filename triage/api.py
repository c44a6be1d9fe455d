"""`triage.analyze`, the way into the analyzer for Python programs.

The readers fork, which is not safe in a process that has threads, such as a notebook's kernel or a
training script. So the work is done by a fresh Python, which runs this module.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from triage.model.verdict import Verdict
from triage.util.errors import TriageError

__all__ = ["TriageError", "Verdict", "analyze"]

AnyPath = str | os.PathLike[str]
_USERS_ERROR = 2  # The exit code after a problem that the caller can mend, as in the command.


class _Request(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    """The arguments, for the child process. A file's name need not be valid text."""

    paths: list[bytes]
    known_issues: bytes | None


def analyze(paths: AnyPath | Iterable[AnyPath], known_issues: AnyPath | None = None) -> Verdict:
    """Return the verdict on a job's files, as `nccl-triage analyze` would give it.

    `paths` are dumps, logs, or folders or archives of them, or an incident's download.
    `known_issues` is a folder of your own known issues. Raises TriageError if a path cannot be
    read, or nothing in them is usable.
    """
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not listed:
        raise TriageError("no path was given")
    request = _Request(
        paths=[os.fsencode(path) for path in listed],
        known_issues=None if known_issues is None else os.fsencode(known_issues),
    )
    child = subprocess.run(
        # -P keeps a user's own files, such as a `random.py`, from standing in for modules.
        [sys.executable, "-P", "-m", __name__],
        input=request.model_dump_json().encode(),
        capture_output=True,
        check=False,
    )
    if child.returncode == _USERS_ERROR:
        raise TriageError(child.stdout.decode(errors="replace"))
    if child.returncode != 0:
        raise RuntimeError(f"nccl-triage failed:\n{child.stderr.decode(errors='replace')}")
    return Verdict.model_validate_json(child.stdout)


def _answer(request: _Request) -> int:
    """Do the work in the child process, and return its exit code."""
    from triage.diagnosis.live.ended_attempt import conclude
    from triage.readers.folder.reader import STDIN, read_paths
    from triage.settings.file import known_issues_dir

    def as_path(name: bytes) -> Path:
        path = Path(os.fsdecode(name))
        return path.absolute() if path == STDIN else path  # Here `-` is a file like any other.

    try:
        site_issues = as_path(request.known_issues) if request.known_issues else known_issues_dir()
        verdict = conclude(read_paths([as_path(name) for name in request.paths], site_issues))
    except (TriageError, OSError) as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        return _USERS_ERROR
    sys.stdout.buffer.write(verdict.model_dump_json().encode())
    return 0


if __name__ == "__main__":
    sys.exit(_answer(_Request.model_validate_json(sys.stdin.buffer.read())))
