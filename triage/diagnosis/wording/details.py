"""Make the views that the reports draw. Ranks that behave alike are folded together."""

from collections import defaultdict, deque
from collections.abc import Sequence

from triage.diagnosis.finding import Ranks
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import DEFAULT_GROUP, Membership, Op, ProcessGroup
from triage.diagnosis.state.rank_state import RankState
from triage.diagnosis.state.wait_graph import Wait
from triage.diagnosis.wording import live, phrases
from triage.model.verdict import Activity, Details, GroupHistory, Lane, Role, StackView, WaitLink
from triage.util.ranges import fold_ranks

_MOST_LINKS = 12
_MOST_GROUPS = 6
_MOST_SEQS = 4
_MOST_LANES = 6
_MOST_STACKS = 6
_ROLES: list[Role] = ["culprit", "candidate", "waiting", "running", "finished", "no_dump"]
_Labels = dict[tuple[int, int], str]  # By the ids of a call and of its stacks, which ranks share.


def details(
    case: Case, hung: bool, culprits: Ranks, candidates: Ranks, stacks: Sequence[StackView]
) -> Details:
    ranks_of: dict[str, list[int]] = defaultdict(list)
    for rank, host in case.placement.hosts.items():
        ranks_of[host].append(rank)
    waits = _nearest_first(case, culprits or candidates) if hung else []
    return Details(
        world_size=case.job.world_size,
        placement={host: fold_ranks(ranks) for host, ranks in sorted(ranks_of.items())},
        activities=_activities(case, culprits, candidates),
        waits=_links(waits, culprits),
        groups=[_history(group) for group in _one_of_each_kind(case, culprits, waits)],
        stacks=[view for view in stacks if view.frames][:_MOST_STACKS],
    )


def _kind(group: ProcessGroup) -> str:
    if group.desc == DEFAULT_GROUP:
        return "the default group"
    return "a subgroup" if group.desc in ("", "undefined") else f"a {group.desc} group"


def _one_of_each_kind(case: Case, culprits: Ranks, waits: list[Wait]) -> list[ProcessGroup]:
    """Sibling groups tell the same story, so return the one of each kind nearest the culprits."""
    traces = (case.job.traces[rank] for rank in sorted(culprits & case.job.traces.keys()))
    own = [membership.group for trace in traces for membership in trace.memberships]
    waited_in = [wait.op.group for wait in waits]
    chosen: dict[object, ProcessGroup] = {}
    for group in dict.fromkeys([*waited_in[:1], *own, *waited_in, *case.job.groups]):
        kind = _kind(group), len(group.members)
        is_wanted = kind not in chosen and group.joinable and len(group.members) > 1
        if is_wanted and any(membership.positions for membership in group.with_dumps.values()):
            chosen[kind] = group
    return list(chosen.values())[:_MOST_GROUPS]


def _activities(case: Case, culprits: Ranks, candidates: Ranks) -> list[Activity]:
    alike: dict[tuple[Role, str], list[int]] = defaultdict(list)
    for rank, state in case.states.items():
        role, doing = _live_activity(state) if case.is_live else _activity(state)
        if rank in culprits:
            role = "culprit"
        elif rank in candidates:
            role = "candidate"
        alike[role, doing].append(rank)
    ordered = sorted(alike.items(), key=lambda item: (_ROLES.index(item[0][0]), item[1][0]))
    return [Activity(ranks=fold_ranks(r), role=role, doing=doing) for (role, doing), r in ordered]


def _live_activity(state: RankState) -> tuple[Role, str]:
    if state.activity == "waiting":
        return _activity(state)
    return "running" if state.activity == "busy" else "no_dump", live.activity(state)


def _activity(state: RankState) -> tuple[Role, str]:
    where = phrases.inside(state.stack)
    if state.activity == "dead":
        return "no_dump", f"died{where}"
    if state.activity == "unknown":
        return "no_dump", "left no dump" if state.trace is None else "left no sign of what it did"
    if state.activity == "finished":
        return "finished", "exited with no error"
    if state.op:
        return "waiting", f"in {phrases.call(state.op)}, on {_kind(state.op.group)}"
    if state.activity == "waiting" and (failure := state.lines.failure):
        what = "timed out" if failure.kind == "timeout" else "lost its connection"
        if not where and failure.raised_in:  # Reports of release 0.1 have no stack.
            where = f" in {failure.raised_in}"
        return "waiting", f"{what}{where}, by the log"
    if state.activity == "waiting":
        return "waiting", f"in {phrases.call_in(state.stack)}"
    if state.trace and state.trace.last:
        return "finished", f"past {phrases.call(state.trace.last)}"
    return "finished", f"busy{where}" if where else "had nothing unfinished"


def _nearest_first(case: Case, roots: Ranks) -> list[Wait]:
    """Return the waits in order of their distance from these ranks."""
    graph = case.graph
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


def _links(waits: list[Wait], culprits: Ranks) -> list[WaitLink]:
    """Return one link for each set of sibling groups that are stuck in the same call."""
    alike: dict[tuple[str, str, bool], list[Wait]] = defaultdict(list)
    for wait in waits:
        is_direct = culprits.issuperset(wait.laggards + wait.absent)
        alike[phrases.call(wait.op), _kind(wait.op.group), is_direct].append(wait)
    links = []
    for (call, kind, _), same in list(alike.items())[:_MOST_LINKS]:
        operation = phrases.operation(same[0].op) if len(same) == 1 else f"{call}, each on {kind}"
        waiters = fold_ranks(rank for wait in same for rank in wait.ranks)
        awaited = fold_ranks(rank for wait in same for rank in wait.laggards + wait.absent)
        links.append(WaitLink(waiters=waiters, operation=operation, awaited=awaited))
    return links


def _history(group: ProcessGroup) -> GroupHistory:
    """Make the table of the collectives around the first one that some member did not finish."""
    active = [membership for membership in group.with_dumps.values() if membership.positions]
    first_unfinished = min(_stopped_at(membership) for membership in active)
    last = min(first_unfinished + 1, max(max(membership.positions) for membership in active))
    window = range(last - _MOST_SEQS + 1, last + 1)
    seqs = [seq for seq in window if any(seq in membership.positions for membership in active)]
    alike: dict[tuple[tuple[str, str], ...], list[int]] = defaultdict(list)
    labels: _Labels = {}
    for rank, membership in group.with_dumps.items():
        alike[tuple([_cell(membership, seq, labels) for seq in seqs])].append(rank)
    lanes = sorted(alike.items(), key=lambda lane: len(lane[1]))
    if len(lanes) > _MOST_LANES:  # Keep the rarest lanes, and the commonest to compare them with.
        lanes = [*lanes[: _MOST_LANES - 1], lanes[-1]]
    return GroupHistory(
        group=phrases.group_name(group),
        seqs=seqs,
        lanes=[Lane(ranks=fold_ranks(ranks), cells=list(cells)) for cells, ranks in lanes],
    )


def _stopped_at(membership: Membership) -> int:
    return min((membership.status.finished or 0) + 1, max(membership.positions) + 1)


def _cell(membership: Membership, seq: int, labels: _Labels) -> tuple[str, str]:
    op = membership.at(seq)
    if op is None:
        return "", "finished" if membership.has_finished(seq) else "not reached"
    is_stuck = op.unfinished or op == op.trace.first_pending
    key = (id(op.call), id(op.trace.dump.stacks))
    if key not in labels:
        labels[key] = _label(op)
    return labels[key], "unfinished" if is_stuck else "finished"


def _label(op: Op) -> str:
    # Sizes that differ by design would give every rank a lane of its own.
    sizes_vary = op.call.op == "all_to_all" and len(op.group.members) > _MOST_LANES
    return f"{phrases.call(op)}\n{'' if sizes_vary else phrases.arguments(op)}"
