"""Make the report's tables of each group's last collectives, with the odd calls marked.

A table has a column for each sequence number. Ranks whose cells are equal share a row, or `Lane`.
"""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from triage.diagnosis.finding import Ranks
from triage.diagnosis.state.job import Job, Membership, Op, ProcessGroup
from triage.diagnosis.state.wait_graph import Wait
from triage.diagnosis.wording import phrases
from triage.diagnosis.wording.views.odd_calls import OddCalls
from triage.model.verdict import GroupHistory, Lane
from triage.util.ranges import fold_ranks

_MOST_GROUPS = 6
_MOST_SEQS = 4
_MOST_LANES = 6


class _Calls(NamedTuple):
    """What the ranks of one lane have in common."""

    cells: tuple[tuple[str, str], ...]
    marks: tuple[tuple[int, str], ...]


def histories(job: Job, culprits: Ranks, waits: list[Wait], odd: OddCalls) -> list[GroupHistory]:
    return [_history(group, odd) for group in _one_of_each_kind(job, culprits, waits, odd)]


def _one_of_each_kind(
    job: Job, culprits: Ranks, waits: list[Wait], odd: OddCalls
) -> list[ProcessGroup]:
    """Return the groups with odd calls, and of each other kind the one nearest the culprits.

    Sibling groups tell the same story.
    """
    with_odd_calls = dict.fromkeys(op.group for op in odd)
    traces = (job.traces[rank] for rank in sorted(culprits & job.traces.keys()))
    own = [membership.group for trace in traces for membership in trace.memberships]
    waited_in = [wait.op.group for wait in waits]
    chosen = []
    kinds = set()
    for group in dict.fromkeys([*with_odd_calls, *waited_in[:1], *own, *waited_in, *job.groups]):
        kind = phrases.kind_of_group(group), len(group.members)
        is_wanted = group in with_odd_calls or kind not in kinds
        if is_wanted and _has_a_history(group):
            chosen.append(group)
            kinds.add(kind)
    return chosen[:_MOST_GROUPS]


def _has_a_history(group: ProcessGroup) -> bool:
    has_entries = any(membership.positions for membership in group.with_dumps.values())
    return group.joinable and len(group.members) > 1 and has_entries


def _history(group: ProcessGroup, odd: OddCalls) -> GroupHistory:
    odd_here = [op for op in odd if op.group is group and not op.call.p2p]
    seqs = sorted({*_last_seqs(group), *(op.seq for op in odd_here)})
    marks: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for op in odd_here:
        marks[op.rank].append((op.seq, odd[op]))
    # A rank with only a timeout line gets a lane if that line shows an odd call.
    members = group.with_dumps | {op.rank: op.membership for op in odd_here}
    alike: dict[_Calls, list[int]] = defaultdict(list)
    for same in _sets_with_one_lane(group, members, marks.keys()):
        cells = tuple([_cell(same[0], seq, odd) for seq in seqs])
        ranks = [membership.trace.rank for membership in same]
        alike[_Calls(cells, tuple(marks.get(ranks[0], ())))] += ranks
    shown = _lanes_to_show(alike)
    return GroupHistory(
        group=phrases.group_name(group),
        seqs=seqs,
        lanes=[
            Lane(ranks=fold_ranks(alike[calls]), cells=list(calls.cells), marks=dict(calls.marks))
            for calls in shown
        ],
        ranks_left_out=len(members) - sum(len(alike[calls]) for calls in shown),
    )


def _sets_with_one_lane(
    group: ProcessGroup, members: dict[int, Membership], marked: Collection[int]
) -> list[list[Membership]]:
    """Sort the members into sets whose cells must be equal. A marked rank is a set by itself."""
    representative = {membership: same[0] for same in group.alike for membership in same}
    sets: dict[object, list[Membership]] = defaultdict(list)
    for rank, membership in members.items():
        key = rank if rank in marked else representative.get(membership, rank)
        sets[key].append(membership)
    return list(sets.values())


def _last_seqs(group: ProcessGroup) -> list[int]:
    """Return the collectives around the first one that some member did not finish."""
    one_of_each = (same[0] for same in group.alike if not same[0].trace.is_logged)
    active = [membership for membership in one_of_each if membership.positions]
    first_unfinished = min(_stopped_at(membership) for membership in active)
    last = min(first_unfinished + 1, max(max(membership.positions) for membership in active))
    window = range(last - _MOST_SEQS + 1, last + 1)
    return [seq for seq in window if any(seq in membership.positions for membership in active)]


def _stopped_at(membership: Membership) -> int:
    return min((membership.status.finished or 0) + 1, max(membership.positions) + 1)


def _lanes_to_show(alike: dict[_Calls, list[int]]) -> list[_Calls]:
    """Keep the marked lanes and then the rarest, and the commonest to compare them with."""
    lanes = sorted(alike, key=lambda calls: (not calls.marks, len(alike[calls])))
    if len(lanes) > _MOST_LANES:
        return [*lanes[: _MOST_LANES - 1], lanes[-1]]
    return lanes


def _cell(membership: Membership, seq: int, odd: OddCalls) -> tuple[str, str]:
    op = membership.at(seq)
    if op is None and membership.trace.is_logged:
        return "", "no dump"
    if op is None:
        return "", "finished" if membership.has_finished(seq) else "not reached"
    is_stuck = op.unfinished or op == op.trace.first_pending
    return _label(op, op in odd), "unfinished" if is_stuck else "finished"


def _label(op: Op, is_odd: bool) -> str:
    # Sizes that differ by design would give every rank a lane of its own.
    sizes_vary = op.call.op == "all_to_all" and len(op.group.members) > _MOST_LANES
    arguments = "" if sizes_vary and not is_odd else phrases.arguments(op)
    return f"{phrases.call(op)}\n{arguments}"
