"""Write each rank's stacks to `rank_<N>.agent.stack`, and take back those of ranks that went on.

The collector reads these files once the job has ended, and the diagnosis takes each rank's newest
stack. So a doubtful stack is not written: it could hide a better one, or blame the wrong rank.
"""

import contextlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from triage.diagnosis.state import frames
from triage.model.facts.dump import Stack
from triage.model.facts.log import reaches_top_level
from triage.model.facts.stack import MAX_FRAMES, SUFFIX, RankStack
from triage.model.flight_recorder import DUMP_PREFIX
from triage.node.agent.timeout_stacks.ranks import LiveRank, ranks_that_allow_it
from triage.node.watch import processes, py_spy
from triage.node.watch.processes import ProcessTree
from triage.node.watch.py_spy import Stacks
from triage.node.watch.sampling import stacks_of_children
from triage.util.atomic_write import atomic_write

# A job may write a dump on request, so a dump alone does not show that it has failed.
Sign = Literal["timeout", "dump"]

# For this long, further signs are after-effects of the first, and no rank is read again.
EPISODE_S = 120.0
YOUNGEST_RANK_S = 5.0  # A younger process was started by a restart, after the timeout.
_LEAST_APART_S = 5.0  # Between two searches for ranks, whatever the job prints.
_CAPTURE_VARIABLE = "NCCL_TRIAGE_CAPTURE_PREFIX"


class _Written(NamedTuple):
    process: psutil.Process
    stack: RankStack


class StackFiles:
    def __init__(self, folder: Path, node: str, is_of_job: Callable[[int], bool]) -> None:
        self._folder = folder
        self._node = node
        self._is_of_job = is_of_job
        self._written: dict[Path, _Written] = {}  # The last episode's files.
        self._episode_ends_at: float | None = None
        self._next_search_at: dict[Sign, float] = {"timeout": 0, "dump": 0}

    def step(self, sign: Sign | None) -> None:
        """Call this often, with the sign that the job has just shown, if any."""
        now = time.monotonic()
        if self._episode_ends_at is not None and now >= self._episode_ends_at:
            self._episode_ends_at = None
            self._take_back_those_that_went_on()
        if sign is None or now < self._next_search_at[sign]:
            return
        self._next_search_at[sign] = now + _LEAST_APART_S
        if sign == "timeout" and self._episode_ends_at is not None:
            self._mark_as_timeouts()
        if self._episode_ends_at is None or not self._living():
            self._take(sign)

    def _take(self, sign: Sign) -> None:
        ranks = ranks_that_allow_it(self._is_of_job)
        if len({rank.found.world for rank in ranks}) > 1:
            return  # Nothing says which of the programs has timed out, and their numbers overlap.
        taken = self._read([rank for rank in ranks if self._is_worth_reading(rank, sign)], sign)
        if not taken:
            return
        for path in self._written.keys() - taken.keys():
            _remove(path)
        self._written = taken
        self._episode_ends_at = time.monotonic() + EPISODE_S
        for path, written in taken.items():
            _write(path, written.stack)
        self._add_children()  # This takes longer, and the job may end at any moment.

    def _is_worth_reading(self, rank: LiveRank, sign: Sign) -> bool:
        if rank.found.is_guess:
            return False
        if sign == "timeout":
            return True
        if _CAPTURE_VARIABLE in rank.variables:
            return False  # The capture module saves the stacks itself at each dump.
        # Beside a dump from long ago, a stack would say that the rank has waited ever since.
        dumped_at = _modified_at(self._path(rank, ""))
        return dumped_at is None or time.time() - dumped_at < _LEAST_APART_S

    def _read(self, ranks: list[LiveRank], sign: Sign) -> dict[Path, _Written]:
        at = time.time()
        answers = py_spy.read_stacks([rank.found.pid for rank in ranks])
        taken = {}
        for rank in ranks:
            answer = answers[rank.found.pid]
            if not isinstance(answer, Stacks) or _is_ending(answer.threads[0]):
                continue
            stack = RankStack(
                format_version=1,
                rank=rank.found.rank,
                host=self._node,
                why="timeout" if sign == "timeout" else "running",
                at=at,
                threads=answer.threads,
            )
            with contextlib.suppress(*processes.UNREADABLE):
                process = psutil.Process(rank.found.pid)
                started_at = process.create_time()
                is_captured = (_modified_at(self._path(rank, SUFFIX)) or 0) > started_at
                if at - started_at >= YOUNGEST_RANK_S and not is_captured:
                    taken[self._path(rank, f".agent{SUFFIX}")] = _Written(process, stack)
        return taken

    def _add_children(self) -> None:
        tree = ProcessTree()
        for path, (process, stack) in self._written.items():
            if not frames.is_communicating(stack.threads[0]):
                stack.children = stacks_of_children(process.pid, tree)
            if stack.children:
                _write(path, stack)

    def _mark_as_timeouts(self) -> None:
        """The dump that the stacks were taken for has turned out to be a timeout's."""
        for path, (_, stack) in self._living().items():
            if stack.why != "timeout":
                stack.why = "timeout"
                _write(path, stack)

    def _take_back_those_that_went_on(self) -> None:
        living = self._living()
        answers = py_spy.read_stacks([written.process.pid for written in living.values()])
        for path, (process, stack) in living.items():
            answer = answers[process.pid]
            has_moved = isinstance(answer, Stacks) and answer.threads[0] != stack.threads[0]
            if has_moved or stack.why != "timeout":
                _remove(path)
                del self._written[path]

    def _living(self) -> dict[Path, _Written]:
        return {path: seen for path, seen in self._written.items() if seen.process.is_running()}

    def _path(self, rank: LiveRank, suffix: str) -> Path:
        """Name a file of the rank's, in its step's folder if it has one there."""
        step = Path(rank.variables.get(DUMP_PREFIX.new, "")).parent
        folder = step if step.parent == self._folder else self._folder
        return folder / f"rank_{rank.found.rank}{suffix}"


def _is_ending(stack: Stack) -> bool:
    """Whether a rank has left the place where it waited or was stuck, and is on its way out."""
    is_in_its_program = reaches_top_level(stack) or len(stack) == MAX_FRAMES
    return not is_in_its_program or frames.has_frame(stack, ":destroy_process_group$")


def _modified_at(path: Path) -> float | None:
    with contextlib.suppress(OSError):
        return path.lstat().st_mtime
    return None


def _write(path: Path, stack: RankStack) -> None:
    # The disk may be full, or the job may just have ended.
    with contextlib.suppress(OSError), atomic_write(path, mode=0o644) as file:
        file.write(stack.model_dump_json().encode())


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
