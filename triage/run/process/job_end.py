"""How the job under `run` ended, and how `run` then ends in the same way."""

import contextlib
import os
import resource
import signal
from typing import NamedTuple, NoReturn

HANG_IS_CONFIRMED = 10  # The watcher exits with this to have the job ended.
_ENDED_FOR_A_HANG = 124  # As `timeout` exits.


class JobEnd(NamedTuple):
    exit_code: int  # Or minus the signal that ended it.
    was_signalled: bool = False  # Someone asked it to end.
    was_ended_by_us: bool = False
    hid_a_failure: bool = False  # It exited with 0 all the same, as `torchrun ... | tee` does.

    @property
    def has_failed(self) -> bool:
        """Whether it did not run to its end. A job that handles SIGTERM may exit with 0."""
        was_cut_short = self.was_signalled or self.was_ended_by_us
        return self.exit_code != 0 or was_cut_short or self.hid_a_failure

    def pass_on(self) -> NoReturn:
        if self.exit_code >= 0:
            looks_done = self.was_ended_by_us and self.exit_code == 0
            os._exit(_ENDED_FOR_A_HANG if looks_done else self.exit_code)
        number = -self.exit_code
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the job's.
        with contextlib.suppress(OSError):  # SIGKILL has no handler.
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
        os.kill(os.getpid(), number)
        os._exit(128 + number)  # A container's first process cannot signal itself.
