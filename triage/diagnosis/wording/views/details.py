"""Make the views that the reports draw. Ranks that behave alike are folded together."""

from collections import defaultdict
from collections.abc import Sequence

from triage.diagnosis.causes.deadlock import Deadlock
from triage.diagnosis.finding import Finding, Ranks
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.rank_state import RankState
from triage.diagnosis.wording import live, phrases
from triage.diagnosis.wording.views import wait_links
from triage.diagnosis.wording.views.histories import histories
from triage.diagnosis.wording.views.odd_calls import odd_calls
from triage.model.verdict import Activity, Details, Role, StackView
from triage.util.ranges import fold_ranks

_MOST_LINKS = 12
_MOST_STACKS = 6
_ROLES: list[Role] = ["culprit", "candidate", "waiting", "running", "finished", "no_dump"]


def details(
    case: Case,
    findings: Sequence[Finding],
    culprits: Ranks,
    candidates: Ranks,
    stacks: Sequence[StackView],
) -> Details:
    ranks_of: dict[str, list[int]] = defaultdict(list)
    for rank, host in case.placement.hosts.items():
        ranks_of[host].append(rank)
    waits = wait_links.nearest_first(case.graph, culprits or candidates) if findings else []
    cycle = {wait for found in findings if isinstance(found, Deadlock) for wait in found.cycle}
    odd = odd_calls(findings)
    links = wait_links.links(waits, culprits, cycle, odd)
    return Details(
        world_size=case.job.world_size,
        placement={host: fold_ranks(ranks) for host, ranks in sorted(ranks_of.items())},
        activities=_activities(case, culprits, candidates),
        waits=links[:_MOST_LINKS],
        waits_left_out=len(links[_MOST_LINKS:]),
        groups=histories(case.job, culprits, waits, odd),
        stacks=[view for view in stacks if view.frames][:_MOST_STACKS],
    )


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
        return "waiting", f"in {phrases.call(state.op)}, on {phrases.kind_of_group(state.op.group)}"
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
