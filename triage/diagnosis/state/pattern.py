"""What the ranks that made the same calls have in common, worked out once for all of them.

A job of any size has only a few patterns, such as one for each stage of its pipeline and one for
its culprit. Their dumps differ in their times, and in the names and members of their groups.
"""

from collections import defaultdict
from functools import lru_cache

from triage.model.facts.dump import RankDump
from triage.model.facts.entries import History

_NO_POSITIONS: dict[int, int] = {}


class Pattern:
    """The calls, the stacks and the history that some ranks' dumps share."""

    def __init__(self, dump: RankDump) -> None:
        entries = dump.entries
        self.first_not_done = entries.first_not_done
        groups = tuple([None if call.p2p else call.group for call in dump.calls])
        self._positions = _positions(entries.history, groups)

    def positions(self, group: int) -> dict[int, int]:
        """Return where each collective of a group is among the entries, by sequence number."""
        return self._positions.get(group, _NO_POSITIONS)


class Patterns:
    """The patterns of one job. Dumps are compared by identity, since parsing shares equal parts."""

    def __init__(self) -> None:
        self._known: dict[tuple[History, int, int], Pattern] = {}

    def of(self, dump: RankDump) -> Pattern:
        key = (dump.entries.history, id(dump.calls), id(dump.stacks))
        if key not in self._known:
            self._known[key] = Pattern(dump)
        return self._known[key]


@lru_cache(maxsize=1024)  # Ranks whose calls differ only in their sizes share the answer too.
def _positions(history: History, groups: tuple[int | None, ...]) -> dict[int, dict[int, int]]:
    """Index the collectives by group and by sequence number. `groups` has each call's group."""
    by_group: dict[int, dict[int, int]] = defaultdict(dict)
    for position, (call, seq) in enumerate(zip(history.calls, history.seqs, strict=True)):
        if (group := groups[call]) is not None:
            by_group[group][seq] = position
    return by_group
