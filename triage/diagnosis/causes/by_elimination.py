"""No rank shows a fault. Who is left once every rank that only waited is set aside?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from triage.diagnosis.causes import parted_ways, rank_died, rank_stalled
from triage.diagnosis.finding import NOBODY, Finding, Ranks
from triage.diagnosis.is_hung import was_stopped
from triage.diagnosis.state import frames
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.rank_state import RankState
from triage.model.facts.log import LogLine
from triage.model.verdict import Cause

# A rank that logs one of these was waiting for others. Any other error may be its own.
_WAITS = {"timeout", "peer_lost", "no_unique_id", "store_lost", "wrong_size"}


@dataclass(frozen=True, kw_only=True)
class Vanished(Finding):
    """The ranks left no dump and no error. With no culprit, nothing says which died first."""

    cause: Cause = "rank_died"
    crash: LogLine | None = None  # A line that shows a death, and not whose.


@dataclass(frozen=True, kw_only=True)
class Undetermined(Finding):
    cause: Cause = "undetermined"
    unexplained: Ranks  # The ranks that are not shown to have been waiting.


def suspects(case: Case) -> Ranks:
    """Return the ranks that may have caused the hang without anything showing it."""
    gone = case.ranks_that_were("unknown") | case.ranks_that_were("finished")
    awaited = case.graph.awaited.keys()
    if case.fell_at_once and gone and (gone & awaited or not awaited):
        return gone  # A rank that lived to write a dump may just have been at its usual work.
    busy = case.ranks_that_were("busy")
    if case.graph.waits and (case.fell_at_once or _graph_is_whole(case)):
        busy = busy.intersection(awaited)
    return busy | gone


def _graph_is_whole(case: Case) -> bool:
    """Return whether the graph shows every rank that any other waits for."""
    if case.job.may_hide_waits or case.ranks_that_were("waiting") & case.job.without_dump:
        return False
    return not any(wait.op.group.inferred for wait in case.graph.waits)


def find(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    left = suspects(case)
    if not left or not case.ranks_that_were("waiting"):
        return
    if left <= case.ranks_that_were("unknown"):
        yield from _silent_ranks(case, left)
    elif len(left) == 1 and case.fell_at_once:
        if case.has_own_logs(left) is not False:  # Or else it may have raised an exception there.
            yield parted_ways.left_early(case, left)
    elif len(left) == 1 and _was_not_waiting(case, case.states[min(left)]):
        yield from rank_stalled.stalled(case, left, "medium", by_elimination=True)


def find_nothing(case: Case, _: Sequence[Finding]) -> Iterator[Finding]:
    """Yield the candidates. This is the last rule, and always finds something."""
    left = suspects(case)
    if case.job.has_history and case.a_peer_vanished and left and left <= case.job.without_dump:
        yield Vanished(confidence="low", candidates=left)
        return
    size_is_known = bool(case.declared_size or case.evidence.dumps)
    waiting = [case.states[rank] for rank in sorted(case.ranks_that_were("waiting"))]
    op = next((state.op for state in waiting if state.op), None)
    stack = case.where_ranks_waited
    yield Undetermined(
        confidence="low",
        # If all ranks waited, any of them may be the cause.
        candidates=(left if size_is_known else NOBODY) if left else case.everyone,
        operation=op.name if op else frames.operation_name(stack) or None,
        stack=stack,
        unexplained=left,
    )


def _was_not_waiting(case: Case, state: RankState) -> bool:
    """Return whether a rank that seems busy cannot have been in a call that nothing recorded."""
    if state.trace is None:
        is_one_of_several = len(case.ranks_that_were("waiting")) > 1
        return _others_agree(case) and (is_one_of_several or not case.has_only_stacks)
    if state.stack or 2 * len(case.logs.victims) >= case.job.world_size - 1:
        return True  # Its stack would show that call, or it would have logged an error in it.
    return state.trace.surely_finished_all and not case.job.hides_waits


def _silent_ranks(case: Case, ranks: Ranks) -> Iterator[Finding]:
    """Name ranks that nothing shows at work or waiting, if more than their silence points at them.

    A lost file looks the same as a dead rank, and a network fault leaves every rank waiting too.
    """
    if not case.job.has_history and not _WAITS & case.logs.counts.keys():
        return
    hosts = case.placement.hosts_of(ranks)
    was_alive = any(case.states[rank].was_alive for rank in ranks)
    is_whole_host = len(hosts) == 1 and case.placement.ranks_on(hosts) == ranks and not was_alive
    if len(ranks) > 1 and not (is_whole_host and case.job.has_history):
        return
    wrote_no_dump = hosts <= case.evidence.complete_nodes and case.job.has_history
    was_lost = case.a_peer_vanished and not was_alive and bool(case.declared_size)
    if len(ranks) > 1 and _host_log_never_arrived(case, ranks):
        return  # One of them may have raised an error there, and the others only waited.
    is_seen_to_be_gone = was_lost or (wrote_no_dump and not was_alive)
    if not is_seen_to_be_gone and not _silence_is_telling(case, ranks, was_alive):
        return
    if _only_stalled(case, ranks, was_alive):
        if case.job.has_history or _others_agree(case):
            yield from rank_stalled.stalled(case, ranks, "medium", by_elimination=True)
    elif not was_alive:
        killed = rank_died.out_of_memory(case, ranks, "medium") if len(ranks) == 1 else None
        died_silently = is_seen_to_be_gone and not _may_have_a_reason(case, ranks)
        yield killed or Vanished(
            confidence="medium",
            culprits=ranks,
            died_silently=died_silently,
            crash=case.logs.first_crash,
        )


def _may_have_a_reason(case: Case, ranks: Ranks) -> bool:
    """Return whether vanished ranks may have been stopped, or have said why they ended."""
    logged_one = any(line.rank in ranks for line in case.logs.of_kind["exception"])
    is_unread = case.has_own_logs(ranks) is False or _host_log_never_arrived(case, ranks)
    return logged_one or was_stopped(case) or is_unread


def _host_log_never_arrived(case: Case, ranks: Ranks) -> bool:
    """Return whether each host collects its own ranks' lines, and these ranks' host sent none."""
    evidence, placement = case.evidence, case.placement
    if not evidence.collected or placement.hosts_of(ranks) <= evidence.hosts_with_logs:
        return False
    hosts_in: dict[str, set[str | None]] = defaultdict(set)
    for line in case.logs.failures:
        hosts_in[line.file].add(placement.host_of(line))
    if any(len(hosts) > 1 for hosts in hosts_in.values()):
        return False  # A launcher gathers every host's lines in one log.
    return bool(evidence.pods) or len(hosts_in) > 1


def _silence_is_telling(case: Case, silent: Ranks, was_alive: bool) -> bool:
    """Return whether these ranks' errors would be in the log, if they had only been waiting."""
    victims = case.logs.victims
    if 2 * len(victims) < case.job.world_size - len(silent):
        return False
    if not case.job.has_history and len(victims) < 2:
        return False
    has_own_logs = case.has_own_logs(silent)
    if has_own_logs is False:
        return False
    if was_alive or (has_own_logs and case.declared_size):
        return True
    if case.evidence.collected and case.declared_size:
        return not _host_log_never_arrived(case, silent)
    if _a_log_is_missing(case, silent):
        return False
    mates = case.placement.ranks_on(case.placement.hosts_of(silent)) - silent
    log_covers_host = bool(mates & victims) and bool(case.declared_size)
    return log_covers_host or case.job.has_history


def _a_log_is_missing(case: Case, silent: Ranks) -> bool:
    """Return whether each rank or each host has a log of its own, and there are too few."""
    victims, files = case.logs.victims, case.logs.victims_files
    if len(files) == 1:  # If a whole host is silent, this may be just the other host's log.
        only_one_host = len(silent) > 1 and len(case.placement.hosts_of(victims)) == 1
        return only_one_host and case.evidence.logs_read == 1
    launchers_own = {line.file for line in case.logs.of_kind["launcher"]} - files
    ranks_in_each = len(victims) / len(files)
    return (case.evidence.logs_read - len(launchers_own)) * ranks_in_each < case.job.world_size


def _only_stalled(case: Case, ranks: Ranks, was_alive: bool) -> bool:
    """Return whether silent ranks more likely stalled than died."""
    lost_the_store = case.logs.counts["store_lost"] and not case.logs.counts["timeout"]
    if case.a_peer_vanished or (not was_alive and (case.logs.first_crash or lost_the_store)):
        return False
    if not case.job.has_watchdog:
        # Without a watchdog a dead process is noticed at once, so a timeout means that it lived.
        return bool(case.logs.counts["timeout"])
    others = case.job.world_size - len(ranks)
    most_others_dumped = 2 * len(case.evidence.dumps) > others
    return was_alive or not most_others_dumped  # The watchdog makes a live rank dump too.


def _others_agree(case: Case) -> bool:
    """Return whether the waiting ranks' stacks leave room for a stall, and show no mismatch.

    If they wait in different collectives, a silent rank may only have been ended before it spoke.
    """
    waiting = (case.states[rank] for rank in case.ranks_that_were("waiting"))
    calls = {
        frames.operation_name(state.stack)
        for state in waiting
        if not frames.is_point_to_point(state.stack)
        and not (state.lines.failure and state.lines.failure.work)
    }
    return len(calls - {""}) <= 1
