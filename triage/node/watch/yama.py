"""Yama is the part of Linux that limits whose memory a user may read. Ubuntu has it on."""

import contextlib
from pathlib import Path


def yama_scope() -> int:
    """Return 0 if a user may read all their processes, 1 if only children, and more if none."""
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    return 0
