"""Read when a job reached its first collective on this node. Its pulses leave a mark of that."""

from pathlib import Path

from triage.node import dump_dir

_MARKS = "first-collective-"


def reached_at(pulse_folder: Path, started_at: float) -> float | None:
    """Return the time of the first mark since the job, or its container, started."""
    times = (status.st_mtime for _, status in dump_dir.entries(pulse_folder, _MARKS))
    return min((at for at in times if at >= started_at), default=None)
