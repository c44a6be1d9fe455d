"""Take samples of ranks, and sum a rank's samples up as its Effort."""

import contextlib
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from triage.diagnosis.state import frames
from triage.model.facts.dump import Stack
from triage.model.facts.stack import MAX_STACKS
from triage.model.snapshot import Effort
from triage.node.watch import processes, py_spy, sockets
from triage.node.watch.local_servers import LocalServers
from triage.node.watch.processes import ProcessTree, Usage
from triage.node.watch.py_spy import Stacks
from triage.util.errors import TriageError

_MAX_CHILDREN = 64
# A request and its answer together are taken to be at least this large. A keep-alive is smaller.
_BYTES_OF_A_REQUEST = 1024


class Sample(NamedTuple):
    at: float  # By the monotonic clock.
    usage: Usage
    traffic: dict[str, int]
    stacks: Stacks | TriageError
    servers_cpu_s: Mapping[int, float] = {}  # By pid, while its main thread waits for an answer.

    @property
    def main_stack(self) -> Stack | None:
        return self.stacks.threads[0] if isinstance(self.stacks, Stacks) else None

    @property
    def gil_is_held(self) -> bool:
        return isinstance(self.stacks, Stacks) and self.stacks.gil_is_held


def take_samples(
    pulse_threads: Mapping[int, int | None], is_of_job: Callable[[int], bool] = lambda _: False
) -> dict[int, Sample]:
    """Sample ranks, which are given as their pids with their pulses' threads.

    A rank whose counters cannot be read is left out. Of the servers that it is connected to, only
    those are measured that `is_of_job` accepts.
    """
    tree = ProcessTree()
    servers = LocalServers(is_of_job, tree)
    by_socket = sockets.bytes_by_socket()
    samples = {}
    for pid, stacks in py_spy.read_stacks(list(pulse_threads)).items():
        with contextlib.suppress(*processes.UNREADABLE):
            usage = processes.usage(pid, tree, pulse_threads[pid])
            family = [pid, *(process.pid for process in tree.descendants(pid))]
            traffic = sockets.traffic_of(family, by_socket)
            servers_cpu_s = servers.cpu_s_by_pid(pid, family) if _awaits_an_answer(stacks) else {}
            samples[pid] = Sample(time.monotonic(), usage, traffic, stacks, servers_cpu_s)
    return samples


def effort_in(samples: Sequence[Sample]) -> Effort:
    """Return what a rank did from the first of its samples to the last."""
    cpu_s = other_threads_cpu_s = io_bytes = 0.0
    # A total falls when a child is orphaned, so only the rises are added up.
    for before, after in itertools.pairwise(samples):
        cpu_s += max(after.usage.cpu_s - before.usage.cpu_s, 0)
        cpu_s += _servers_cpu_s_between(before, after)
        io_bytes += max(after.usage.io_bytes - before.usage.io_bytes, 0)
        io_bytes += _traffic_between(before, after)
        other_threads_cpu_s += after.usage.other_threads_cpu_s - before.usage.other_threads_cpu_s
    first, last = samples[0], samples[-1]
    return Effort(
        span_s=last.at - first.at,
        cpu_s=cpu_s,
        other_threads_cpu_s=max(other_threads_cpu_s, 0),
        io_bytes=io_bytes,
        stack_count=len({sample.main_stack for sample in samples} - {None}),
        main_thread_cpu_s=max(last.usage.main_thread_cpu_s - first.usage.main_thread_cpu_s, 0),
        wake_count=max(last.usage.wake_count - first.usage.wake_count, 0),
        answer_count=sum(_was_answered(*pair) for pair in itertools.pairwise(samples)),
        has_left_a_wait=_has_left_a_wait(samples),
    )


def _has_left_a_wait(samples: Sequence[Sample]) -> bool:
    """Return whether the main thread waited for other ranks in some sample, but not in the last."""
    stacks = filter(None, (sample.main_stack for sample in samples))
    was_waiting = [frames.is_communicating(stack) for stack in stacks]
    return any(was_waiting) and not was_waiting[-1]


def _awaits_an_answer(stacks: Stacks | TriageError) -> bool:
    main = stacks.threads[0] if isinstance(stacks, Stacks) else ()
    return frames.reads_a_socket(main) or frames.waits_in_an_event_loop(main)


def _servers_cpu_s_between(before: Sample, after: Sample) -> float:
    """A server that only one of the samples has may have done all of its work long ago."""
    in_both = before.servers_cpu_s.keys() & after.servers_cpu_s.keys()
    return sum(max(after.servers_cpu_s[pid] - before.servers_cpu_s[pid], 0) for pid in in_both)


def _traffic_between(before: Sample, after: Sample) -> int:
    rises = (count - before.traffic.get(counter, 0) for counter, count in after.traffic.items())
    return sum(rise for rise in rises if rise > 0)


def _was_answered(before: Sample, after: Sample) -> bool:
    """A thread that reads from a dead server never wakes. One that makes many requests does."""
    has_woken = after.usage.wake_count > before.usage.wake_count
    stack = after.main_stack or ()
    if frames.waits_in_an_event_loop(stack):  # Timers wake an event loop too, without traffic.
        return has_woken and _traffic_between(before, after) >= _BYTES_OF_A_REQUEST
    return has_woken and frames.reads_a_socket(stack)


def stacks_of_children(pid: int, tree: ProcessTree) -> list[Stack]:
    """Return the different stacks of a rank's Python children, such as a DataLoader's workers."""
    children = [child.pid for child in itertools.islice(tree.descendants(pid), _MAX_CHILDREN)]
    answers = py_spy.read_stacks(children).values()
    stacks = (_since_fork(answer.threads[0]) for answer in answers if isinstance(answer, Stacks))
    return list(dict.fromkeys(filter(None, stacks)))[:MAX_STACKS]


def _since_fork(stack: Stack) -> Stack:
    """Drop the parent's frames, which a forked child still has."""
    for depth, frame in enumerate(stack):
        if frame.file.endswith("multiprocessing/process.py"):
            return stack[: depth + 1]
    return stack
