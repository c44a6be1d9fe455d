"""Fork a helper of `run`. Whatever becomes of a helper, the job goes on."""

import os
import signal
from collections.abc import Callable, Collection

from triage.run.terminal import say
from triage.util.errors import TriageError

FAILED = 1


def fork_helper(
    task: str, work: Callable[[], int], keep_open: Collection[int] = (2,)
) -> int | None:
    """Start a process that exits with what `work` returns, and return its pid.

    It inherits the supervisor's blocked signals, so those that are meant for the job pass it by.
    """
    try:
        pid = os.fork()
    except OSError as error:
        say(f"{task} could not start: {error.strerror}")
        return None
    if pid:
        return pid
    exit_code = FAILED
    try:
        os.setsid()  # Ctrl-Z must not stop it, since torchrun's ranks run on.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        _close_all_but(keep_open)
        exit_code = work()
    except (TriageError, OSError) as error:
        say(f"{task} failed: {error}")
    except Exception as error:
        say(f"{task} failed with an internal error ({type(error).__name__}: {error})")
    finally:
        os._exit(exit_code)


def _close_all_but(kept: Collection[int]) -> None:
    """A helper may outlive the job, and the reader of a pipe waits for all who hold it open."""
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in {0, 1, 2}.difference(kept):
        os.dup2(nowhere, stream)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {0, 1, 2, *kept}:
        os.closerange(descriptor, descriptor + 1)  # Unlike `close`, it allows a closed one.
