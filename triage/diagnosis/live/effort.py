"""Tell a rank that works from one that is still."""

from triage.model.snapshot import Effort, WatchedRank

_CPU_SHARE = 0.05
# Loggers and heartbeats run in threads, and go on in a hang.
_OTHER_THREADS_CPU_SHARE = 0.25
_IO_BYTES_A_SECOND = 32 << 10
# A loop that polls for something has a stack for its sleep, and now and then one for its test.
_STACK_COUNT = 3


def is_working(rank: WatchedRank) -> bool:
    """Return whether a live rank begins operations, computes, moves data or goes through code."""
    if rank.process != "running":
        return False
    effort = rank.effort
    if effort is None:
        return True
    has_busy_threads = effort.other_threads_cpu_s >= _OTHER_THREADS_CPU_SHARE * effort.span_s
    return computes(effort) or has_busy_threads or moves_data(effort) or goes_through_code(effort)


def computes(effort: Effort) -> bool:
    return effort.cpu_s >= _CPU_SHARE * effort.span_s


def moves_data(effort: Effort) -> bool:
    return effort.io_bytes >= _IO_BYTES_A_SECOND * effort.span_s


def goes_through_code(effort: Effort) -> bool:
    return effort.stack_count >= _STACK_COUNT
