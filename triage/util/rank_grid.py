"""Write the members of a process group in a few characters, however large its job is.

A job's ranks form a mesh, and a group is a slice of that mesh: one run of ranks, repeated at one
stride for each further dimension. `0-1+8x3` is the ranks 0-1 three times, 8 apart, which is
`0-1,8-9,16-17`. Only reports use this form. People are shown plain ranges.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

_NUMBER = r"([0-9]{1,6})"
_FIRST_RUN = re.compile(rf"{_NUMBER}(?:-{_NUMBER})?")
_REPEAT = re.compile(rf"{_NUMBER}x{_NUMBER}")
_MOST_REPEATS = 17  # Each at least doubles the ranks, and no job has more than 2 ** 17.


class Repeat(NamedTuple):
    stride: int
    times: int


class RankGrid(NamedTuple):
    first_run: range
    repeats: tuple[Repeat, ...]  # The shortest stride comes first.

    @classmethod
    def of_runs(cls, runs: Sequence[range]) -> Self | None:
        """Return the grid that these ascending runs form, or None if they form none."""
        if len({len(run) for run in runs}) != 1:
            return None
        starts = [run.start for run in runs]
        repeats = []
        while len(starts) > 1:
            repeats.append(_leading_repeat(starts))
            starts = starts[:: repeats[-1].times]
        grid = cls(runs[0], tuple(repeats))
        is_as_large = math.prod(repeat.times for repeat in repeats) == len(runs)
        return grid if is_as_large and grid.runs() == list(runs) else None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a grid without listing its ranks. Raises ValueError unless they ascend."""
        head, *tail = text.split("+", _MOST_REPEATS)
        first, last = _numbers(_FIRST_RUN, head)
        repeats = tuple(Repeat(*_numbers(_REPEAT, part)) for part in tail)
        width = last - first + 1
        for stride, times in repeats:
            if not 0 < width <= stride or times < 2:
                raise ValueError("ranks must ascend")
            width += stride * (times - 1)
        return cls(range(first, last + 1), repeats)

    @property
    def last_rank(self) -> int:
        return self.first_run[-1] + sum(stride * (times - 1) for stride, times in self.repeats)

    def runs(self) -> list[range]:
        starts = [self.first_run.start]
        for stride, times in self.repeats:
            starts = [start + stride * turn for turn in range(times) for start in starts]
        return [range(start, start + len(self.first_run)) for start in starts]

    def has_rank(self, rank: int) -> bool:
        offset = rank - self.first_run.start
        for stride, times in reversed(self.repeats):
            turn, offset = divmod(offset, stride)
            if not 0 <= turn < times:
                return False
        return 0 <= offset < len(self.first_run)

    def __str__(self) -> str:
        first, last = self.first_run[0], self.first_run[-1]
        head = str(first) if first == last else f"{first}-{last}"
        return head + "".join(f"+{stride}x{times}" for stride, times in self.repeats)


def is_grid(text: str) -> bool:
    return "+" in text


def _leading_repeat(starts: list[int]) -> Repeat:
    """Return the step between the first two numbers, and how many numbers keep to it."""
    stride = starts[1] - starts[0]
    off_step = (turn for turn, start in enumerate(starts) if start != starts[0] + stride * turn)
    return Repeat(stride, next(off_step, len(starts)))


def _numbers(pattern: re.Pattern[str], text: str) -> tuple[int, int]:
    found = pattern.fullmatch(text)
    if found is None:
        raise ValueError("expected ranks such as 0-1+8x3")
    return int(found[1]), int(found[2] or found[1])
