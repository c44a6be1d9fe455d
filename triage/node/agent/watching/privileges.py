"""Turn a process that root started into one of a job's user, which can do the node little harm.

Python has no calls for capabilities, and `setpriv` is too old for this on some supported systems.
"""

import contextlib
import ctypes
import os
import resource
import signal
import struct
from pathlib import Path

from triage.util.sandbox import User

MEMORY_LIMIT = 1 << 30  # Of address space. The sandbox's workers get less.
NICENESS = 10

# From <linux/prctl.h> and <linux/capability.h>.
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_PR_SET_KEEPCAPS = 8
_PR_SET_NO_NEW_PRIVS = 38
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_SYS_PTRACE = 19

_libc = ctypes.CDLL(None, use_errno=True)


def give_way_to_the_job() -> None:
    """Take little of the CPU and bounded memory, and be the first to go if memory runs out."""
    os.nice(NICENESS)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # The limit in force is already lower.
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_LIMIT, MEMORY_LIMIT))
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def become(user: User, with_ptrace: bool) -> None:
    """Become the user for good, with no capability but CAP_SYS_PTRACE, if that is asked for.

    This holds for programs that are started later too, even if the user is root.
    """
    _prctl(_PR_SET_KEEPCAPS, 1)
    if os.geteuid() == 0 or os.geteuid() != user.uid:
        os.setgroups(user.groups)
        os.setgid(user.gid)
        os.setuid(user.uid)
    _prctl(_PR_SET_KEEPCAPS, 0)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    if not (with_ptrace and _keep_only_ptrace()):
        drop_capabilities()
    # So the user's other processes cannot take this one over. A change of user undoes both.
    _prctl(_PR_SET_DUMPABLE, 0)
    die_with_parent()


def drop_capabilities() -> None:
    _set_capabilities(0)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _keep_only_ptrace() -> bool:
    """Return False if the agent lacks it too. Each stack is then a gap that says what to do."""
    try:
        _set_capabilities(1 << _CAP_SYS_PTRACE)
        _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, _CAP_SYS_PTRACE)  # py-spy inherits it.
    except OSError:
        return False
    return True


def _set_capabilities(mask: int) -> None:
    """Set the effective, permitted and inheritable sets. No capability above 31 is kept."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    _check(_libc.capset(header, struct.pack("6I", mask, mask, mask, 0, 0, 0)))


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
