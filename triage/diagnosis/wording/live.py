"""Words for a job that is seen while it still runs: its own findings, its gaps and its advice."""

from collections import defaultdict
from collections.abc import Iterator

from triage.diagnosis.causes.live_roots import (
    AllInSendOrRecv,
    AwaitedUnseen,
    CalledAlone,
    OneOfTheStill,
    ProcessGone,
)
from triage.diagnosis.causes.rank_stalled import Stalled
from triage.diagnosis.finding import Finding, Ranks
from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.live_rank import Grace, LiveRank
from triage.diagnosis.state.rank_state import RankState
from triage.diagnosis.wording import phrases
from triage.diagnosis.wording.account import Account, seen, stack_view
from triage.diagnosis.wording.phrases import call, duration, inside, operation, who
from triage.model.facts.dump import Stack
from triage.model.facts.gap import Gap
from triage.model.verdict import Observation, StackView
from triage.util.ranges import name_ranks

IF_ON_PURPOSE = (
    "If the job pauses here on purpose, set NCCL_TRIAGE_WAIT_S to more seconds than "
    "the pause takes."
)
# What the job was waiting on, and what to do about it.
_GRACE: dict[Grace, tuple[str, str]] = {
    "checkpoint": (
        "checkpoint",
        "Check the storage that the checkpoint uses. If it is only slow, save in the background "
        "or in shards.",
    ),
    "compiler": (
        "compilation",
        "Look for a compiler that hangs, or for a lock file that an earlier job left in the "
        "compiler's cache. If it is only slow, warm that cache first.",
    ),
    "debugger": (
        "debugger's prompt",
        "Continue from the prompt, or take the breakpoint out.",
    ),
}
_PLACES_NAMED = 3


def process_gone(case: Case, finding: ProcessGone) -> Account:
    has = "has" if len(finding.culprits) == 1 else "have"
    return Account(
        f"{who(case, finding.culprits)} {has} no process any more, and the other ranks waited in "
        f"{_awaited(finding)}",
        [_how_long(case)],
        [_waiters_view(case)],
        f"Find what ended {name_ranks(finding.culprits)}, in the last lines that it printed and in "
        "its host's kernel log. A clean exit usually means that it ran out of batches first.",
    )


def called_alone(case: Case, finding: CalledAlone) -> Account:
    return Account(
        f"only {who(case, finding.culprits)} called {call(finding.op)}, while "
        f"{_whereabouts(case, finding.elsewhere)}",
        [
            seen(f"{name_ranks(finding.culprits)} waited in {operation(finding.op)}", finding.op),
            seen("no earlier operation in its dump came from that line"),
        ],
        [_waiters_view(case), *_views(case, finding.elsewhere)],
    )


def one_of_the_still(case: Case, finding: OneOfTheStill) -> Account:
    return Account(
        f"{_whereabouts(case, finding.candidates)}, and nothing shows which of them kept the "
        f"others waiting in {_awaited(finding)}",
        [_how_long(case)],
        [*_views(case, finding.candidates), _waiters_view(case)],
        "Look at each of those lines. One that calls `wait()` on a send or a recv is only waiting.",
    )


def awaited_unseen(case: Case, finding: AwaitedUnseen) -> Account:
    unseen = finding.candidates & case.ranks_that_were("unknown")
    if unseen:
        why = f"no snapshot shows {name_ranks(unseen)}"
        fix = (
            f"Check whether the node of {name_ranks(unseen)} is up. If it is, those ranks still "
            "begin other operations, or nothing watches them."
        )
    else:
        why = f"{who(case, finding.candidates)} still began other operations"
        fix = "Find out which rank should answer that call, and why it does not."
    waiters = name_ranks(case.ranks_that_were("waiting"))
    summary = f"{waiters} waited in {_awaited(finding)} for {_waited(case)}, and {why}"
    return Account(summary, [], [_waiters_view(case)], fix)


def all_in_send_or_recv(case: Case, finding: AllInSendOrRecv) -> Account:
    places = list(_by_place(case, finding.candidates).items())[:_PLACES_NAMED]
    calls = [
        f"{name_ranks(ranks)} in {stack[0].function}{inside(stack)}" for stack, ranks in places
    ]
    return Account(
        f"every rank waited for another: {', '.join(calls)}",
        [_how_long(case)],
        [stack_view(ranks, stack, "waited here") for stack, ranks in places],
        "Give each send a recv that its peer makes at the same point, or use batch_isend_irecv.",
    )


def stall_summary(case: Case, finding: Stalled, place: str, awaited: str) -> str:
    """Say where the ranks were and what they did there. `place` begins with ` in`, or is empty."""
    live = finding.state.live
    assert live is not None
    culprits = who(case, finding.culprits)
    was, its = ("was", "its") if len(finding.culprits) == 1 else ("were", "their")
    since = f"{duration(live.idle_s * 1000)} after {its} last collective"
    others = f"the other ranks waited at {awaited}" if awaited else "the other ranks waited"
    if live.conduct == "moving":
        return f"{culprits} went on with other operations, while {others} for {_waited(case)}"
    if live.grace:
        what, _ = _GRACE[live.grace]
        return f"{culprits} {was}{place}, {since}, and everything was waiting on {its} {what}"
    if live.conduct == "stopped":
        doing = f"{was} stopped by a signal or a debugger{place}"
    elif live.seen.holds_gil:
        doing = f"{was}{place or ' in native code'}, in a call that holds the GIL"
    elif live.conduct == "working":
        doing = f"{was} still at work{place}"
    else:
        doing = f"{was}{place or ' doing nothing'}"
    return f"{culprits} {doing}, {since}, and {others}"


def stall_fix(live: LiveRank, line: str) -> str:
    """Return the advice for a rank that is not simply blocked, or none."""
    if live.grace:
        return _GRACE[live.grace][1]
    if live.conduct == "stopped":
        return "Find what stopped that process. `kill -CONT` lets it go on."
    if live.conduct == "moving":
        return "Find out why that rank does not come to the call that the others have made."
    if live.conduct == "working":
        return (
            f"Look for a loop that never ends, or a GPU kernel that does not, around {line}. If "
            "the work is only long, it has to end before the others time out."
        )
    if live.seen.holds_gil:
        return f"Find the native call in {line} that blocks without releasing the GIL."
    return ""


def signs_of_stall(case: Case, finding: Stalled) -> Iterator[Observation]:
    state = finding.state
    did = state.live.seen.effort if state.live else None
    if did and state.live and state.live.conduct in ("still", "working"):
        places = "one place" if did.stack_count == 1 else f"{did.stack_count} places"
        yield seen(
            f"in the last {duration(did.span_s * 1000)} rank {state.rank} used "
            f"{did.cpu_s + did.other_threads_cpu_s:.1f} s of CPU and moved "
            f"{did.io_bytes / 1024:,.0f} KiB"
            + (f", and was seen at {places} in its code" if did.stack_count else "")
        )
    yield _how_long(case)


def activity(state: RankState) -> str:
    """Say what a rank that does not wait was doing, for the table of ranks."""
    live, where = state.live, inside(state.stack)
    if live is None:
        return "no snapshot shows it"
    if live.grace:
        return f"in {live.grace} code{where}"
    if live.seen.holds_gil and live.conduct in ("still", "working"):
        return f"holds the GIL{where}"
    return {
        "gone": "its process is gone",
        "moving": "still begins operations",
        "stopped": f"stopped{where}",
        "working": f"at work{where}",
    }.get(live.conduct, f"doing nothing{where}")


def gaps(case: Case) -> Iterator[Gap]:
    if unseen := case.ranks_that_were("unknown"):
        why = "no snapshot: either the ranks there are not quiet, or their node stopped reporting"
        yield Gap(what=name_ranks(unseen)[:500], why=why)
    if any(frames.is_point_to_point(s.stack) and not s.op for s in case.states.values()):
        yield Gap(what="send and recv", why="this backend does not record them")


def _awaited(finding: Finding) -> str:
    return (finding.operation or "a call") + inside(finding.stack)


def _waited(case: Case) -> str:
    waiting = (case.states[rank] for rank in case.ranks_that_were("waiting"))
    return duration(max((state.for_ms or 0 for state in waiting), default=0))


def _how_long(case: Case) -> Observation:
    return seen(f"the longest wait had lasted {_waited(case)}")


def _waiters_view(case: Case) -> StackView:
    return stack_view(case.ranks_that_were("waiting"), case.where_ranks_waited, "waited here")


def _by_place(case: Case, ranks: Ranks) -> dict[Stack, list[int]]:
    """Group the ranks by their line, under the first one's stack."""
    alike: dict[str, list[int]] = defaultdict(list)
    for rank in sorted(ranks):
        alike[phrases.call_in(case.states[rank].stack)].append(rank)
    return {case.states[same[0]].stack: same for same in alike.values()}


def _whereabouts(case: Case, ranks: Ranks) -> str:
    places = list(_by_place(case, ranks).items())
    named = [
        f"{name_ranks(same)} {'was' if len(same) == 1 else 'were'}{inside(stack) or ' elsewhere'}"
        for stack, same in places[:_PLACES_NAMED]
    ]
    return ", ".join(named) + (", and others elsewhere" if places[_PLACES_NAMED:] else "")


def _views(case: Case, ranks: Ranks) -> list[StackView]:
    places = list(_by_place(case, ranks).items())[:_PLACES_NAMED]
    return [stack_view(same, stack, "stood here") for stack, same in places]
