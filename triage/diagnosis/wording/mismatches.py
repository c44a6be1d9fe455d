"""Words for ranks whose calls disagree, and for deadlocks."""

from collections.abc import Sequence

from triage.diagnosis.causes.argument_mismatch import DifferentArguments, WrongSize
from triage.diagnosis.causes.collective_mismatch import DifferentCalls
from triage.diagnosis.causes.deadlock import Deadlock
from triage.diagnosis.causes.parted_ways import DifferentPlaces, LeftEarly, RanAhead
from triage.diagnosis.facts.exceptions import Raised, type_name
from triage.diagnosis.finding import Finding
from triage.diagnosis.state import baseline
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.job import Op
from triage.diagnosis.wording import phrases
from triage.diagnosis.wording.account import Account, quote, seen, stack_view
from triage.diagnosis.wording.phrases import arguments, call, callers, group_name, operation, who
from triage.model.verdict import Observation
from triage.util.ranges import name_ranks


def different_calls(case: Case, finding: DifferentCalls) -> Account:
    odd, common = finding.odd[0], finding.rest[0]
    mine, theirs = _told_apart(odd, common)
    mine += _by_way_of(finding)
    group = group_name(odd.group)
    evidence = []
    if finding.culprits:
        summary = (
            f"{who(case, finding.culprits)} called {mine} where the rest of {group} called {theirs}"
        )
    else:
        doubt = f"neither side is a majority of {group}"
        if finding.may_be_legal:
            doubt = "no earlier step shows whether that is normal"
        summary = (
            f"{callers(finding.odd)} called {mine} while {callers(finding.rest)} called {theirs}, "
            f"and {doubt}"
        )
    if finding.first_pair:
        odd, common = finding.first_pair
        began = f"they first fell out of step at #{odd.seq}, where the pairing succeeded"
        evidence.append(seen(began))
    stacks = []
    for side, op, other in ((finding.odd, odd, common), (finding.rest, common, odd)):
        evidence.append(seen(f"{callers(side)} called {operation(op)}, on {arguments(op)}", op))
        ranks = [member.rank for member in side]
        stacks.append(stack_view(ranks, op.stack, f"called {op.name}", other.stack))
    if finding.odd_departs:
        evidence.append(seen(f"in earlier steps {callers(finding.odd)} made another call here"))
    if finding.pairing_succeeded:
        evidence.append(seen("that pairing succeeded; the hang came later"))
    return Account(summary, evidence, stacks)


def different_places(case: Case, finding: DifferentPlaces) -> Account:
    odd, rest = ([state.rank for state in side] for side in (finding.odd, finding.rest))
    mine, theirs = finding.odd[0].stack, finding.rest[0].stack
    summary = (
        f"{who(case, odd)} waited in {phrases.call_in(mine)}{_by_way_of(finding)} "
        f"while {name_ranks(rest)} waited in {phrases.call_in(theirs)}"
    )
    if not finding.culprits:
        summary += ", and nothing shows which of them left the usual path"
    failures = (side[0].lines.failure for side in (finding.odd, finding.rest))
    return Account(
        summary,
        [quote(line) for line in failures if line],
        [
            stack_view(odd, mine, "waited here", theirs),
            stack_view(rest, theirs, "waited here", mine),
        ],
    )


def ran_ahead(case: Case, finding: RanAhead) -> Account:
    odd, common = finding.odd[0], finding.rest[0]
    return Account(
        f"{who(case, finding.culprits)} had gone on to {operation(odd)}{_by_way_of(finding)} "
        f"while {callers(finding.rest)} waited in {operation(common)}",
        _timeout_lines(case, [odd, common]),
    )


def left_early(case: Case, finding: LeftEarly) -> Account:
    missed = call(finding.missed) if finding.missed else phrases.call_in(finding.others_were_in)
    waiting = case.ranks_that_were("waiting")
    return Account(
        f"{who(case, finding.culprits)} made fewer calls than its peers, and exited while they "
        f"were in {missed}",
        [seen(f"{name_ranks(finding.culprits)} had nothing unfinished, and nothing timed out")],
        [stack_view(waiting, finding.others_were_in, "waited here")],
    )


def different_arguments(case: Case, finding: DifferentArguments) -> Account:
    op = finding.sides[0][0]
    evidence = [seen(f"the arguments differ at {operation(op)}", op)]
    evidence += _timeout_lines(case, [side[0] for side in finding.sides[:2]])
    totals = ""
    if finding.totals:
        sent, expected = finding.totals
        totals = f"the ranks send {sent:,} elements in all but expect to receive {expected:,}"
    if finding.culprits:
        rest = finding.sides[1]
        return Account(
            f"{who(case, finding.culprits)} passed {arguments(op)} to {call(op)} where "
            f"{callers(rest)} passed {arguments(rest[0])}",
            [*evidence, seen(totals)] if totals else evidence,
            [stack_view(finding.culprits, op.stack, f"passed {arguments(op)}")],
        )
    passed = [f"{callers(side)} passed {arguments(side[0])}" for side in finding.sides[:3]]
    problem = totals or f"{' while '.join(passed)}, and neither side is a majority"
    if finding.changed:
        changed = callers(finding.changed)
        evidence.append(seen(f"in earlier steps {changed} passed other arguments here"))
    return Account(
        f"the arguments of {call(op)} cannot agree: {problem}",
        evidence,
        [stack_view(finding.candidates, op.stack, f"called {op.name}")],
    )


def wrong_size(case: Case, finding: WrongSize) -> Account:
    evidence = [quote(finding.line)]
    if op := finding.changed:
        return Account(
            f"{who(case, finding.culprits)} passed {arguments(op)} to {call(op)}, unlike in "
            "earlier steps, and a peer received a message of the wrong size",
            evidence,
            [stack_view([op.rank], op.stack, f"passed {arguments(op)}")],
        )
    theirs = phrases.call_in(finding.others_were_in)
    if finding.culprits:
        return Account(
            f"{who(case, finding.culprits)} made a call of another size while all other ranks "
            f"were in {theirs}",
            [*evidence, seen("a rank that receives too large a message aborts, with no dump")],
        )
    others = f" while others were in {theirs}" if finding.others_were_in else ""
    summary = f"a rank received a message of the wrong size{others}, and nothing shows who sent it"
    return Account(summary, evidence)


def deadlock(case: Case, finding: Deadlock) -> Account:
    links = []
    for wait in finding.cycle[:4]:
        waiters, awaited = name_ranks(wait.ranks), name_ranks(wait.laggards)
        links.append(seen(f"{waiters} waited for {awaited} in {operation(wait.op)}", wait.op))
    if finding.against_the_rest:
        op, theirs = finding.against_the_rest
        return Account(
            f"{who(case, finding.culprits)} called {call(op)} on {group_name(op.group)} where the "
            f"others called {call(theirs)} on {group_name(theirs.group)}, so the ranks wait on "
            "each other",
            links,
            [stack_view(wait.ranks, wait.op.stack, "waited here") for wait in finding.cycle],
        )
    if finding.out_of_turn is None:
        return Account(
            f"{who(case, finding.candidates)} wait on each other across groups, and the history "
            "does not show who broke the usual order",
            links,
            [stack_view(wait.ranks, wait.op.stack, "waited here") for wait in finding.cycle[:2]],
        )
    op, usual = finding.out_of_turn
    before = f"at this point of earlier steps rank {op.rank} called {call(usual)} first"
    return Account(
        f"{who(case, finding.culprits)} called {call(op)} on {group_name(op.group)} ahead of "
        f"{call(usual)} on {group_name(usual.group)}, so the ranks wait on each other",
        [seen(before, op), *links],
        [
            stack_view([op.rank], op.stack, "called this time", usual.stack),
            stack_view([op.rank], usual.stack, "called in earlier steps", op.stack),
        ],
    )


def with_caught_exception(account: Account, caught: Raised) -> Account:
    """Add the exception that a rank logged and survived before the ranks parted."""
    rank = "a rank" if caught.line.rank is None else f"rank {caught.line.rank}"
    what = type_name(caught.line.text) + phrases.inside(caught.stack)
    return account._replace(
        summary=f"{account.summary}; before that, {rank} caught {what} and went on",
        evidence=[quote(caught.line), *account.evidence],
        fix=f"Fix the {what}. A rank that catches an exception and goes on skips the collectives "
        "after it, so let it end the job, or have all ranks agree to skip with an all_reduce.",
    )


def _told_apart(odd: Op, common: Op) -> tuple[str, str]:
    """Name two calls. If they would read the same, add their callers or their arguments."""
    mine, theirs = call(odd), call(common)
    if mine != theirs:
        return mine, theirs
    parts = baseline.diverging_frames(odd, common)
    if parts is None:
        return f"{mine} on {arguments(odd)}", f"{theirs} on {arguments(common)}"
    my_caller, their_caller = (f" from {phrases.frame_name(p[0])}" if p else "" for p in parts)
    return mine + my_caller, theirs + their_caller


def _by_way_of(finding: Finding) -> str:
    """Name the framework's call that led to the odd collective, where a common bug gives it."""
    named = next((bug.framework_call for bug in finding.common_bugs if bug.framework_call), "")
    return f", through {named}," if named else ""


def _timeout_lines(case: Case, ops: Sequence[Op]) -> list[Observation]:
    lines = (case.logs.of(op.rank).failure for op in ops if op.is_logged)
    return [quote(line) for line in lines if line]
