"""Run a burn-in's tools one after the other, within one time limit for all of them."""

import contextlib
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from typing import IO, NamedTuple

from triage.model.actions.burn_in import LIFELINE_S, MAX_OUTPUT_CHARACTERS

_POLL_S = 0.1
_MAX_OUTPUT_BYTES = 16 << 20
_ENDS_WITHIN_S = 3


class NotRun(Exception):
    """A tool did not run to its end, which says nothing of the host."""

    def __init__(self, why: str, output: str = "") -> None:
        super().__init__(why)
        self.output = output


class Finished(NamedTuple):
    exit_code: int
    printed: str
    errors: str

    @property
    def output(self) -> str:
        """What is kept with the report."""
        return (self.printed + self.errors)[-MAX_OUTPUT_CHARACTERS:]

    @property
    def last_line(self) -> str:
        lines = self.errors.strip().splitlines() or self.printed.strip().splitlines()
        return lines[-1].strip() if lines else "it printed nothing"


class Tools:
    def __init__(self, time_limit_s: float, lifeline: int | None = None) -> None:
        """If the file descriptor `lifeline` closes or falls silent, no tool runs any further."""
        self._time_limit_s = time_limit_s
        self._ends_at = time.monotonic() + time_limit_s
        self._lifeline = lifeline
        self._heard_at = time.monotonic()

    def run(self, command: Sequence[str]) -> Finished:
        """Raises NotRun if the tool cannot be started, or has to be ended."""
        if why := self._why_to_stop(0):
            raise NotRun(f"it was not started, since {why}")
        with tempfile.TemporaryFile() as printed, tempfile.TemporaryFile() as errors:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=printed,
                    stderr=errors,
                    start_new_session=True,
                )
            except OSError as error:
                raise NotRun(f"{command[0]} cannot be run: {error.strerror}") from error
            try:
                while process.poll() is None and not why:
                    why = self._why_to_stop(_POLL_S)
            finally:
                _end_with_its_children(process)
            finished = Finished(process.returncode or 0, _end_of(printed), _end_of(errors))
        if why:
            raise NotRun(f"it was ended, since {why}", finished.output)
        return finished

    def _why_to_stop(self, wait_s: float) -> str:
        watched = [] if self._lifeline is None else [self._lifeline]
        for lifeline in select.select(watched, [], [], wait_s)[0]:
            is_open = bool(os.read(lifeline, 4096))
            self._heard_at = time.monotonic() if is_open else -LIFELINE_S
        if watched and time.monotonic() - self._heard_at > LIFELINE_S:
            return "the burn-in was called off"
        if time.monotonic() > self._ends_at:
            return f"the time limit of {self._time_limit_s:g} s was reached"
        return ""


def _end_with_its_children(process: "subprocess.Popen[bytes]") -> None:
    """SIGTERM comes first, since only then does dcgmi tell its host engine to stop the tests.

    A process that is stuck in the driver cannot be killed, so it is abandoned.
    """
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, ending)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_ENDS_WITHIN_S)


def _end_of(file: IO[bytes]) -> str:
    file.seek(max(os.fstat(file.fileno()).st_size - _MAX_OUTPUT_BYTES, 0))
    return file.read().decode(errors="replace")
