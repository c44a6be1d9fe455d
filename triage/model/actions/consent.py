"""What a job's owner allows us to do to it, such as `requeue,cancel`.

A Slurm job says it in its comment, and a Kubernetes job in an annotation. Slurm's Epilog reads
it too, so this uses only the standard library.
"""

import re
from typing import NamedTuple


class Consent(NamedTuple):
    requeue: bool = False
    cancel: bool = False

    @classmethod
    def parse(cls, text: str) -> "Consent":
        """Read a list of verbs. Any other word, such as `none`, allows nothing."""
        words = re.split(r"[\s,+]+", text.lower())
        return cls(requeue="requeue" in words, cancel="cancel" in words)

    def __str__(self) -> str:
        return ",".join(verb for verb, is_allowed in self._asdict().items() if is_allowed)
