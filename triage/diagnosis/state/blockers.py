"""Find the worker, child process or thread that a stuck rank waits for.

The rank's own line then only says `for batch in loader` or `thread.join()`. The line to look at is
the other one's. A job has many idle threads and children, so one is named only if it stands out.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from triage.diagnosis.state import frames
from triage.model.facts.dump import Stack
from triage.model.facts.stack import RankStack

_WORKER_LOOP = "utils/data/_utils/worker.py"
_WAITS_FOR_A_PROCESS = r"/subprocess\.py:|/multiprocessing/(?:pool|popen_\w+)\.py:"
_WAITS_FOR_A_FUTURE = r"/concurrent/futures/_base\.py:|/multiprocessing/pool\.py:"
_JOINS_A_THREAD = r"/threading\.py:join$"
_POOL_THREAD = r"/concurrent/futures/thread\.py:|/multiprocessing/pool\.py:worker$"
_IDLE_WORKER = re.compile(r"/multiprocessing/(?:queues|synchronize)\.py$")


class Blocker(NamedTuple):
    kind: Literal["worker", "process", "thread"]
    stack: Stack


def find_blocker(captured: RankStack | None) -> Blocker | None:
    if captured is None or captured.why not in ("running", "timeout"):
        return None
    main, *threads = captured.threads
    workers = [child for child in captured.children if _is_a_loaders_worker(child)]
    if frames.waits_for_data_loader(main):
        stuck = (worker for worker in workers if frames.call_site(worker) and not _is_idle(worker))
        return next((Blocker("worker", worker) for worker in stuck), None)
    inner = frames.inner_frames(main)
    if thread := _only_one(_threads_awaited(main, inner, threads)):
        return Blocker("thread", thread)
    if frames.has_frame(inner, f"{_WAITS_FOR_A_PROCESS}|{_WAITS_FOR_A_FUTURE}"):
        child = _only_one(child for child in captured.children if child not in workers)
        return Blocker("process", child) if child else None
    return None


def _threads_awaited(main: Stack, inner: Stack, threads: list[Stack]) -> Iterable[Stack]:
    if frames.has_frame(inner, _JOINS_A_THREAD):
        return threads
    if frames.has_frame(inner, _WAITS_FOR_A_FUTURE):
        return (thread for thread in threads if frames.has_frame(thread, _POOL_THREAD))
    if frames.operation_name(main) == "backward":
        # On a GPU the backward pass runs on a thread that torch, and not Python, has started.
        return (thread for thread in threads if not frames.is_of_a_side_thread(thread))
    return ()


def _only_one(stacks: Iterable[Stack]) -> Stack | None:
    """Return a stack that runs the user's code, if all such stacks are at one line."""
    by_line = {frames.call_site(stack): stack for stack in stacks if frames.runs_users_code(stack)}
    return next(iter(by_line.values())) if len(by_line) == 1 else None


def _is_a_loaders_worker(stack: Stack) -> bool:
    return any(frame.file.endswith(_WORKER_LOOP) for frame in stack)


def _is_idle(worker: Stack) -> bool:
    """Return whether the worker's loop waits for its next index."""
    loop = next(depth for depth, frame in enumerate(worker) if frame.file.endswith(_WORKER_LOOP))
    return loop == 0 or bool(_IDLE_WORKER.search(worker[loop - 1].file))
