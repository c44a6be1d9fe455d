"""Tell a rank that works from one that is still."""

from triage.model.snapshot import Effort, WatchedRank

_CPU_SHARE = 0.05
# Loggers and heartbeats run in threads, and go on in a hang.
_OTHER_THREADS_CPU_SHARE = 0.25
_IO_BYTES_A_SECOND = 32 << 10
# A loop that polls for something has a stack for its sleep, and now and then one for its test.
_STACK_COUNT = 3
# Measured on a 2 GHz core: a poll for a file takes 0.1 ms a turn, and a tiny model 0.5 ms.
_CPU_S_A_TURN = 0.0002
_CPU_SHARE_IN_TURNS = 0.002
_LONGEST_TURN_S = 2
_ANSWER_COUNT = 2


def is_working(rank: WatchedRank) -> bool:
    """Return whether a live rank begins operations, computes, moves data or goes through code."""
    if rank.process != "running":
        return False
    effort = rank.effort
    if effort is None:
        return True
    if effort.has_left_a_wait:  # It has had no time yet to show what it does next.
        return True
    signs = (computes, _has_busy_threads, moves_data, goes_through_code, _takes_turns, _is_answered)
    return any(sign(effort) for sign in signs)


def computes(effort: Effort) -> bool:
    return effort.cpu_s >= _CPU_SHARE * effort.span_s


def moves_data(effort: Effort) -> bool:
    return effort.io_bytes >= _IO_BYTES_A_SECOND * effort.span_s


def goes_through_code(effort: Effort) -> bool:
    return effort.stack_count >= _STACK_COUNT


def _has_busy_threads(effort: Effort) -> bool:
    return effort.other_threads_cpu_s >= _OTHER_THREADS_CPU_SHARE * effort.span_s


def _takes_turns(effort: Effort) -> bool:
    """Return whether it mostly waits, as for a device, but does more in each turn than a poll."""
    wakes_often = effort.wake_count >= max(effort.span_s / _LONGEST_TURN_S, 1)
    least_s = max(_CPU_S_A_TURN * effort.wake_count, _CPU_SHARE_IN_TURNS * effort.span_s)
    return wakes_often and effort.main_thread_cpu_s >= least_s


def _is_answered(effort: Effort) -> bool:
    return effort.answer_count >= _ANSWER_COUNT
