"""Read what a job's owner asks of us in `sbatch --comment`."""

import re


def whom_to_notify(comment: str) -> str:
    """Return the value of `nccl-triage-notify=`, or an empty text."""
    notify = re.search(r"(?<![\w-])nccl-triage-notify=([\w.+@-]{1,200})", comment)
    return notify[1] if notify else ""
