"""Read what a job's owner asks of us in `sbatch --comment`."""

import re

from triage.model.actions.consent import Consent


def whom_to_notify(comment: str) -> str:
    """Return the value of `nccl-triage-notify=`, or an empty text."""
    notify = re.search(r"(?<![\w-])nccl-triage-notify=([\w.+@-]{1,200})", comment)
    return notify[1] if notify else ""


def consent_in(comment: str) -> Consent:
    """Return what `nccl-triage-allow=` allows."""
    allow = re.search(r"(?<![\w-])nccl-triage-allow=[\"']?([\w-]+(?:(?:, ?|\+)[\w-]+)*)", comment)
    return Consent.parse(allow[1] if allow else "")
