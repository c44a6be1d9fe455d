"""Words for ranks that others waited for in vain, and for a hang that nothing explains."""

from triage.diagnosis.causes.by_elimination import Undetermined
from triage.diagnosis.causes.rank_late import ArrivedLate
from triage.diagnosis.causes.rank_stalled import MostWereBusy, Stalled
from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.wording import from_logs, live, phrases
from triage.diagnosis.wording.account import Account, quote, seen, stack_view
from triage.diagnosis.wording.deaths import all_others_waited
from triage.diagnosis.wording.phrases import call, call_site, duration, operation, who
from triage.model.verdict import Observation, StackView
from triage.util.ranges import name_ranks

_OTHER_THREADS_SHOWN = 3
_UNCLASSED_QUOTED = 4
_BLOCKERS = {"worker": "a DataLoader worker", "process": "a child process", "thread": "a thread"}
_WHEN_SAVED = {"timeout": "at the timeout", "running": "while the job ran"}


def stalled(case: Case, finding: Stalled) -> Account:
    state = finding.state
    evidence = _signs_of_stall(case, finding)
    stacks = _last_seen_and_awaited(case, finding)
    line = call_site(finding.stack)
    fix = live.stall_fix(state.live, line or "its last line") if state.live else ""
    if state.captured is None or not call_site(state.stack):
        if state.live:
            summary = live.stall_summary(case, finding, "", _awaited_call(finding))
            return Account(summary, evidence, stacks, fix)
        return Account(_stalled_somewhere(case, finding), evidence, stacks)
    when = _WHEN_SAVED.get(state.captured.why, "as it was terminated")
    saved = f"Rank {state.rank}'s stack was saved {when}."
    is_at_work = state.live is not None and state.live.conduct == "working"
    title = "was at work here" if is_at_work else "was stuck here"
    own = [stack_view(finding.culprits, state.stack, title)]
    if blocker := finding.blocker:
        title = f"waited for {_BLOCKERS[blocker.kind]}, which was stuck here"
        own.insert(0, stack_view([state.rank], blocker.stack, title))
    other_threads = [
        thread
        for thread in state.captured.threads[1:]
        if frames.own_frames(thread) and thread != finding.stack
    ]
    for thread in other_threads[:_OTHER_THREADS_SHOWN]:
        stacks.append(stack_view([state.rank], thread, "had another thread here"))
    return Account(
        _stalled_at_a_line(case, finding),
        [Observation(text=saved, source=state.captured.source), *evidence],
        [*own, *stacks],
        fix or f"Find what blocks in {line}. If it reads or writes files, suspect the storage.",
    )


def _stalled_at_a_line(case: Case, finding: Stalled) -> str:
    state, awaited = finding.state, _awaited_call(finding)
    place = phrases.inside(state.stack)
    if frames.waits_for_data_loader(state.stack):
        place += ", waiting for its DataLoader's workers"
        if finding.blocker:
            place += f", one of which was in {call_site(finding.blocker.stack)}"
    elif blocker := finding.blocker:
        place += f", waiting for {_BLOCKERS[blocker.kind]} that was in {call_site(blocker.stack)}"
    if state.live:
        return live.stall_summary(case, finding, place, awaited)
    verb = "was" if len(finding.culprits) == 1 else "were"
    summary = f"{who(case, finding.culprits)} {verb}{place}"
    if state.for_ms is not None:
        summary += f", {duration(state.for_ms)} after its last collective"
    return summary + ", and the other ranks waited" + (f" at {awaited}" if awaited else "")


def arrived_late(case: Case, finding: ArrivedLate) -> Account:
    op, late = finding.arrival.op, duration(finding.arrival.late_ms)
    measured = (
        f"by its own clock, rank {op.rank} took {late} longer than its quickest peer to reach "
        f"{operation(op)}"
    )
    if finding.culprits:
        summary = (
            f"{who(case, finding.culprits)} reached {call(op)} {late} after the others, and the "
            f"timeout is {duration(op.timeout_ms)}"
        )
    else:
        ranks = who(case, finding.candidates - case.job.without_dump)
        summary = f"{ranks} arrived after the others had timed out, but may have been held up"
    stacks = [stack_view([op.rank], op.stack, "arrived late here")]
    return Account(summary, [seen(measured, op)], stacks)


def most_were_busy(case: Case, finding: MostWereBusy) -> Account:
    op, waiting = finding.wait.op, finding.candidates - finding.busy
    return Account(
        f"only {who(case, waiting)} entered {call(op)}: either that call is one too many, or "
        f"{name_ranks(finding.busy)} stalled together, as on a storage outage",
        [seen(f"{name_ranks(waiting)} waited in {operation(op)}", op)],
        [stack_view([op.rank], op.stack, "waited here")],
    )


def undetermined(case: Case, finding: Undetermined) -> Account:
    waiting = case.ranks_that_were("waiting")
    stacks = [stack_view(waiting, finding.stack, "waited, some of them here")] if waiting else []
    seqs = {line.work.seq for line in case.logs.of_kind["timeout"] if line.work}
    fix = from_logs.IF_ALL_WERE_IN_THE_FIRST if seqs == {1} else ""
    return Account(_why_undetermined(case, finding), _unclassed_lines(case), stacks, fix)


def _unclassed_lines(case: Case) -> list[Observation]:
    """Quote the first signs of a failure that no timeout explains, whatever they may mean."""
    logs = case.logs
    lines = logs.of_kind["crash"] + logs.of_kind["failure"] + logs.failures[:1]
    lines += [line for line in logs.of_kind["warning"] if line.host or line.is_last]
    first = [line for line in logs.in_order(lines) if not logs.follows_a_timeout(line)]
    return [quote(line) for line in first[:_UNCLASSED_QUOTED] if line.kind != "timeout"]


def _why_undetermined(case: Case, finding: Undetermined) -> str:
    job, left = case.job, finding.unexplained
    waited_in = (finding.operation or "a call") + phrases.inside(finding.stack)
    is_located = bool(finding.operation or call_site(finding.stack))
    if case.is_live and not left:
        return f"every rank was waiting, as in {waited_in}, and nothing shows what for"
    if case.evidence.dumps and not job.has_history and not case.a_peer_vanished:
        return (
            "no rank recorded a collective: the hang came before the first one, or Flight "
            "Recorder was off"
        )
    if case.states and not left and len(case.graph.waits) == 1:
        return f"every rank was waiting, as in {waited_in}, and nothing shows what for"
    if not job.has_history:
        failed = f"communication failed in {waited_in}" if is_located else "communication failed"
        return f"{failed}, and without dumps the log does not show who caused it"
    if not left:
        return "every rank was waiting, and the dumps do not show what for"
    if left <= job.without_dump:
        return f"the ranks were waiting, and {who(case, left)} left no dump to show why"
    if len(left) == 1:
        return f"the ranks were waiting, and nothing shows what {who(case, left)} was doing"
    return f"the cause lies with one of {name_ranks(left)}, which the dumps cannot tell apart"


def _stalled_somewhere(case: Case, finding: Stalled) -> str:
    """Say between which two calls the rank stopped, where no stack shows its line."""
    culprits = who(case, finding.culprits)
    last = finding.state.trace.last if finding.state.trace else None
    left_from = call_site(last.stack) if last else ""
    awaited = _awaited_call(finding)
    if not awaited:
        return f"{culprits} stopped responding, and the other ranks timed out waiting"
    if left_from and left_from == call_site(finding.others_were_in):
        return f"{culprits} stalled and never came back to {awaited}, so the other ranks waited"
    after = f" after {left_from}" if left_from else ""
    return f"{culprits} stalled{after} and never reached {awaited}, so the other ranks waited"


def _awaited_call(finding: Stalled) -> str:
    if finding.wait:
        return finding.wait.op.name + phrases.inside(finding.others_were_in)
    return phrases.call_in(finding.others_were_in) if finding.others_were_in else ""


def _signs_of_stall(case: Case, finding: Stalled) -> list[Observation]:
    state, wait = finding.state, finding.wait
    evidence = [quote(state.said_idle)] if state.said_idle else []
    if wait:
        evidence.append(seen(f"{name_ranks(wait.ranks)} waited in {operation(wait.op)}", wait.op))
    if state.live:
        evidence += live.signs_of_stall(case, finding)
    elif state.trace:
        text = f"Rank {state.rank} was alive to write its dump and had nothing unfinished"
        if state.trace.last:
            text += f"; its last operation was {operation(state.trace.last)}"
        evidence.append(Observation(text=f"{text}.", source=state.trace.dump.source))
    if finding.by_elimination:
        evidence.append(all_others_waited())
    return evidence


def _last_seen_and_awaited(case: Case, finding: Stalled) -> list[StackView]:
    last = finding.state.trace.last if finding.state.trace else None
    theirs = finding.others_were_in
    waiters = finding.wait.ranks if finding.wait else case.ranks_that_were("waiting")
    views = []
    if last and last.stack != theirs:
        views.append(stack_view([last.rank], last.stack, "last seen here", theirs or None))
    if waiters:
        views.append(stack_view(waiters, theirs, "waited here", last.stack if last else None))
    return views
