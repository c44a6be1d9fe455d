"""Make the report's view of who waits on whom.

Waits in the same call share a link, so that a large job's report stays short. A link keeps its
waits as parts, since "ranks 0-3 wait for ranks 0-3" would hide a ring.
"""

from collections import defaultdict, deque
from collections.abc import Collection
from typing import NamedTuple

from triage.diagnosis.finding import Ranks
from triage.diagnosis.state.job import Op
from triage.diagnosis.state.wait_graph import Wait, WaitGraph
from triage.diagnosis.wording import phrases
from triage.model.verdict import WaitLink, WaitPart
from triage.util.ranges import fold_ranks

_MOST_PARTS = 256
_FEWEST_IN_A_PATTERN = 5  # Fewer waits than this are easier to read one by one.


class _Likeness(NamedTuple):
    """What the waits of one link have in common."""

    call: str
    kind_of_group: str
    awaits_only_culprits: bool
    awaits_nobody: bool
    in_cycle: bool


def nearest_first(graph: WaitGraph, roots: Ranks) -> list[Wait]:
    """Return the waits in order of their distance from these ranks."""
    ordered = dict.fromkeys(graph.wait_of[rank] for rank in sorted(roots) if rank in graph.wait_of)
    queue, visited = deque(sorted(roots)), set(roots)
    for wait in ordered:
        queue += [rank for rank in wait.ranks if rank not in visited]
        visited.update(wait.ranks)
    while queue:
        for wait in sorted(graph.awaited.get(queue.popleft(), []), key=_directness):
            if wait not in ordered:
                ordered[wait] = None
                queue += [rank for rank in wait.ranks if rank not in visited]
                visited.update(wait.ranks)
    return list(ordered | dict.fromkeys(graph.waits))


def _directness(wait: Wait) -> tuple[int, bool]:
    return len(wait.laggards) + len(wait.absent), wait.op.call.p2p


def links(
    waits: list[Wait], culprits: Ranks, cycle: Collection[Wait], odd: Collection[Op]
) -> list[WaitLink]:
    """Return one link for each set of sibling groups that are stuck in the same call."""
    alike: dict[_Likeness, list[Wait]] = defaultdict(list)
    for wait in waits:
        awaited = _awaited(wait)
        likeness = _Likeness(
            call=phrases.call(wait.op),
            kind_of_group=phrases.kind_of_group(wait.op.group),
            awaits_only_culprits=culprits.issuperset(awaited),
            awaits_nobody=not awaited,
            in_cycle=wait in cycle,
        )
        alike[likeness].append(wait)
    return [_link(likeness, same, odd) for likeness, same in alike.items()]


def _link(likeness: _Likeness, waits: list[Wait], odd: Collection[Op]) -> WaitLink:
    first = waits[0].op
    if len(waits) == 1:
        operation = phrases.operation(first)
    elif all(wait.op.group is first.group for wait in waits):
        operation = f"{likeness.call}, on {phrases.group_name(first.group)}"
    else:
        operation = f"{likeness.call}, each on {likeness.kind_of_group}"
    parts = _parts(waits) if len(waits) > 1 else []
    return WaitLink(
        waiters=fold_ranks(rank for wait in waits for rank in wait.ranks),
        operation=operation,
        awaited=fold_ranks(rank for wait in waits for rank in _awaited(wait)),
        parts=parts[:_MOST_PARTS],
        parts_left_out=len(parts[_MOST_PARTS:]),
        in_cycle=likeness.in_cycle,
        odd_ranks=fold_ranks(op.rank for wait in waits for op in wait.waiters if op in odd),
    )


def _parts(waits: list[Wait]) -> list[WaitPart]:
    """Fold waits only where nothing is lost: if they have one offset, or await the same ranks."""
    by_offset: dict[int | None, list[Wait]] = defaultdict(list)
    for wait in waits:
        by_offset[_offset(wait)].append(wait)
    alike: dict[tuple[int | None, str], list[Wait]] = defaultdict(list)
    for wait in waits:
        offset = _offset(wait)
        if offset is not None and len(by_offset[offset]) >= _FEWEST_IN_A_PATTERN:
            alike[offset, ""].append(wait)
        else:
            alike[None, fold_ranks(_awaited(wait))].append(wait)
    return [
        WaitPart(
            waiters=fold_ranks(rank for wait in same for rank in wait.ranks),
            awaited=fold_ranks(rank for wait in same for rank in _awaited(wait)),
            offset=offset,
        )
        for (offset, _), same in alike.items()
    ]


def _offset(wait: Wait) -> int | None:
    """If one rank waits for one other, return how much higher that one's number is."""
    awaited = _awaited(wait)
    return awaited[0] - wait.ranks[0] if len(awaited) == len(wait.waiters) == 1 else None


def _awaited(wait: Wait) -> list[int]:
    return wait.laggards + wait.absent
