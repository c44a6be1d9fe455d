"""A case is one short function that every rank runs, and a label that says what is right.

The label of a hang is its culprit ranks, and the one line in the function that ends in `# stuck`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

Kind = Literal["hang", "longer limit", "pause"]
RankFunction = Callable[[int], None]

NCCL_TIMEOUT_S = 600  # torch's default for NCCL. Its default for Gloo is three times as long.


@dataclass(frozen=True)
class Case:
    function: RankFunction
    kind: Kind
    culprits: tuple[int, ...] = ()
    ranks: int = 2
    timeout_s: int = NCCL_TIMEOUT_S
    spawned: bool = False
    calls_init: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def stuck_line(self) -> str:
        """The marked line, such as `blocked.py:19`."""
        lines, first = inspect.getsourcelines(self.function)
        [number] = [n for n, line in enumerate(lines, first) if line.endswith("# stuck\n")]
        return f"{Path(inspect.getfile(self.function)).name}:{number}"


CASES: dict[str, Case] = {}


def case(kind: Kind, **fields: Any) -> Callable[[RankFunction], RankFunction]:
    def register(function: RankFunction) -> RankFunction:
        CASES[function.__name__] = Case(function, kind, **fields)
        return function

    return register
