"""Read the lines of source that ranks were at. A call such as `.item()` shows in no other way.

The text is only searched, and never shown.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from triage.model.facts.dump import Frame
from triage.readers.files.safe_open import open_plain, read_at_most
from triage.util import sandbox
from triage.util.errors import TriageError

_TIME_LIMIT_S = 3  # The code may be on the very file server that the job is stuck on.
_MAX_FILE_BYTES = 4 << 20
_MAX_LINE_LENGTH = 500
_TEXTS = TypeAdapter(list[tuple[Frame, str]])


def read_source_lines(frames_by_pid: Mapping[int, Iterable[Frame]]) -> dict[Frame, str] | None:
    """Return the text of each frame whose file can be read, or None if that took too long."""
    [(_, answer)] = sandbox.run_each(_read_all, [frames_by_pid], _TIME_LIMIT_S)
    return None if isinstance(answer, TriageError) else dict(_TEXTS.validate_json(answer))


def _read_all(frames_by_pid: Mapping[int, Iterable[Frame]]) -> bytes:
    by_file: dict[str, set[Frame]] = defaultdict(set)
    paths = {}
    for pid, frames in frames_by_pid.items():
        for frame in frames:
            by_file[frame.file].add(frame)
            seen_from = "root" if frame.file.startswith("/") else "cwd"
            paths[frame.file] = Path(f"/proc/{pid}/{seen_from}/{frame.file}")
    texts = []
    for file, frames in by_file.items():
        with contextlib.suppress(OSError, TriageError), open_plain(paths[file]) as source:
            lines = read_at_most(source, _MAX_FILE_BYTES).decode(errors="replace").split("\n")
            there = (frame for frame in frames if 0 < frame.line <= len(lines))
            texts += [(frame, lines[frame.line - 1][:_MAX_LINE_LENGTH]) for frame in there]
    return _TEXTS.dump_json(texts)
