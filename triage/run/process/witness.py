"""Tell a signal that was sent to `run` alone from one that its job has had too.

Ctrl-C and scancel reach every process. To pass such a signal on would give it to the job twice, and
many trainers take a second one as the order to stop without saving. A signal does not say how it
was addressed. So a witness stands beside the job with its signals blocked, and we see what it got.
"""

import contextlib
import re
import subprocess
import time
from pathlib import Path

_SENDERS_TIME_S = 0.1  # A scheduler signals a job's processes one after the other.


class Witness:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._got: set[int] = set()
        self._replace()

    def also_got(self, number: int) -> bool:
        time.sleep(_SENDERS_TIME_S)
        self._got |= self._pending()
        self._replace()  # Nothing else clears a blocked signal.
        has_got_it = number in self._got
        self._got.discard(number)
        return has_got_it

    def dismiss(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()

    def _pending(self) -> set[int]:
        if self._process is None:
            return set()
        status = Path(f"/proc/{self._process.pid}/status").read_text()
        mask = sum(int(digits, 16) for digits in re.findall(r"ShdPnd:\s*(\w+)", status))
        return {bit + 1 for bit in range(mask.bit_length()) if mask >> bit & 1}

    def _replace(self) -> None:
        """`cat` inherits our blocked signals, and ends by itself if we are killed."""
        self.dismiss()
        self._process = None
        with contextlib.suppress(OSError):
            nowhere = subprocess.DEVNULL
            self._process = subprocess.Popen(
                ["/bin/cat"], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere
            )
