"""Tell a rank that works from one that is still."""

from triage.model.snapshot import WatchedRank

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
    return (
        effort.cpu_s >= _CPU_SHARE * effort.span_s
        or effort.other_threads_cpu_s >= _OTHER_THREADS_CPU_SHARE * effort.span_s
        or effort.io_bytes >= _IO_BYTES_A_SECOND * effort.span_s
        or effort.stack_count >= _STACK_COUNT
    )
