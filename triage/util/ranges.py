"""Write sets of ranks and hosts as ranges, such as `0-3,7` and `n[1-4]`, and read them back.

To fold a set is to write it in that form, and to unfold it is to list its members again. These are
ClusterShell's words. It does the work for hosts, and is imported only when needed because it is
slow to load.

In a report, a process group's members may also be folded as a grid, which rank_grid.py describes.
"""

import itertools
import math
import re
from collections.abc import Iterable

from triage.util.errors import TriageError
from triage.util.rank_grid import RankGrid, is_grid

MAX_RANKS = 1 << 17
_LONGEST_FOLDED = MAX_RANKS * len(f"{MAX_RANKS},")
_FEWEST_RUNS_IN_A_GRID = 3
_MUST_ASCEND = f"ranks must ascend and stay below {MAX_RANKS}"


def fold_ranks(ranks: Iterable[int]) -> str:
    """Return the ranks as ascending ranges, such as `0-3,7`."""
    members = set(ranks)
    firsts = sorted([rank for rank in members if rank - 1 not in members])
    lasts = sorted([rank for rank in members if rank + 1 not in members])
    runs = zip(firsts, lasts, strict=True)
    return ",".join([str(first) if first == last else f"{first}-{last}" for first, last in runs])


def rank_runs(folded: str) -> list[range]:
    """Return each run of consecutive ranks in a folded set.

    Raises ValueError unless the runs ascend and stay below MAX_RANKS.
    """
    if len(folded) > _LONGEST_FOLDED:
        raise ValueError(_MUST_ASCEND)
    runs: list[range] = []
    for part in filter(None, folded.split(",")):
        first, _, last = part.partition("-")
        run = range(int(first), int(last or first) + 1)
        ascends = not runs or run.start >= runs[-1].stop
        if not run or not ascends or run.stop > MAX_RANKS:
            raise ValueError(_MUST_ASCEND)
        runs.append(run)
    return runs


def fold_strides(folded: str) -> str:
    """Fold a folded set further, to a grid, if its runs form one. Raises as `rank_runs` does."""
    if is_grid(folded):
        if RankGrid.parse(folded).last_rank >= MAX_RANKS:
            raise ValueError(_MUST_ASCEND)
        return folded
    runs = rank_runs(folded)
    grid = RankGrid.of_runs(runs) if len(runs) >= _FEWEST_RUNS_IN_A_GRID else None
    return str(grid) if grid else folded


def unfold_ranks(folded: str) -> list[int]:
    """List the ranks of a folded set, or of a grid."""
    runs = RankGrid.parse(folded).runs() if is_grid(folded) else rank_runs(folded)
    return list(itertools.chain.from_iterable(runs))


def has_rank(folded: str, rank: int) -> bool:
    """Return whether a folded set, or a grid, has this rank."""
    if is_grid(folded):
        return RankGrid.parse(folded).has_rank(rank)
    return any(rank in run for run in rank_runs(folded))


def shorten(folded: str, parts: int = 6) -> str:
    """Cut a folded set of ranks to its first few runs, so that it fits in a sentence."""
    runs = folded.split(",")
    if len(runs) <= parts:
        return ", ".join(runs)
    ranks = unfold_ranks(folded)
    step = ranks[1] - ranks[0]
    if ranks == list(range(ranks[0], ranks[-1] + 1, step)):
        return f"{ranks[0]}-{ranks[-1]} in steps of {step}"
    left_out = unfold_ranks(",".join(runs[parts:]))
    return f"{', '.join(runs[:parts])} and {len(left_out)} more"


def name_ranks(ranks: Iterable[int] | str) -> str:
    """Name ranks for a sentence: `rank 2`, or `ranks 0-1, 3`."""
    folded = ranks if isinstance(ranks, str) else fold_ranks(ranks)
    return f"rank {folded}" if folded.isdigit() else f"ranks {shorten(folded)}"


def fold_hosts(hosts: Iterable[str]) -> str:
    """Return the host names as ranges, such as `n[1-4],login`."""
    from ClusterShell.NodeSet import NodeSet, NodeSetException

    names = sorted(set(hosts))
    try:
        return str(NodeSet.fromlist(names, resolver=-1)) if len(names) > 1 else "".join(names)
    except NodeSetException:
        return ",".join(names)


def unfold_hosts(folded: str) -> list[str]:
    """List the hosts of a Slurm host list such as `n[3-4],n1`.

    The comma-separated parts keep their order, which in a job's node list is the order of its
    ranks. The numbers within one pair of brackets come out in ascending order.
    """
    from ClusterShell.NodeSet import NodeSet, NodeSetException

    hosts: list[str] = []
    for part in re.findall(r"(?:[^,\[]|\[[^\]]*\]?)+", folded):
        brackets = re.findall(r"\[([^\]]*)", part)
        # The size is checked first, since ClusterShell would try to list a billion hosts.
        if len(hosts) + math.prod(map(_count, brackets)) > MAX_RANKS:
            raise TriageError(f"{folded} names more than the limit of {MAX_RANKS:,} hosts")
        try:
            hosts += NodeSet(part, resolver=-1)
        except NodeSetException as error:
            raise TriageError(f"{folded} is not a list of hosts such as n[1-4],n7") from error
    return hosts


def _count(bracket: str) -> int:
    """Count the numbers that the inside of a pair of brackets stands for."""
    runs = re.findall(r"(\d{1,18})(?:-(\d{1,18}))?", bracket)
    return sum(abs(int(last or first) - int(first)) + 1 for first, last in runs)
