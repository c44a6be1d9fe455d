"""Write `run`'s own words to standard error. Standard output is the job's alone."""

import contextlib
import os

from triage.util.text import printable


def say(message: str) -> None:
    write(f"nccl-triage: {printable(message)}\n")


def write(text: str) -> None:
    """Write the text in one piece, so that the job's own output is not mixed into it."""
    with contextlib.suppress(OSError):
        os.write(2, text.encode(errors="replace"))
