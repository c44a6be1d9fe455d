"""Find the signs that a job failed, where nothing shows that it hung.

No list of messages is complete. So a failure that nothing can class is still a failure, and the
verdict must not say that all was well.
"""

from collections import Counter

from triage.diagnosis.facts.exceptions import Raised, classify, type_name
from triage.diagnosis.is_hung import met_one_bug, says_it_finished, was_stopped
from triage.diagnosis.state.case import Case
from triage.model.facts.host import GPU_HANG, OOM_KILL, SEGFAULT, KernelEvent
from triage.model.facts.log import STOPS, LineKind, LogLine
from triage.model.facts.log_time import earliest, seconds_between

_SIGNS: tuple[LineKind, ...] = ("crash", "failure", "killed", "exited", "out_of_memory")
_STOPPING_TAKES_S = 120
# A kernel log covers every process of a host, and these are the names that a rank goes by.
_NAMES_OF_A_RANK = ("python", "pt_", "torch", "nccl", "rccl", "cuda", "hip")


def signs_in_the_log(case: Case) -> list[LogLine]:
    """Return the lines that show a failure, in the log's order."""
    # Nodes report on every job, and a plain crash that left nobody waiting is not ours to explain.
    if case.evidence.collected or _every_rank_raised_the_same(case):
        return []
    logs = case.logs
    signs = [raised.line for raised in fatal_exceptions(case) if not _was_optional(case, raised)]
    others = [line for kind in _SIGNS for line in logs.of_kind[kind]]
    if was_stopped(case):
        # A stop makes ranks exit and abort too, and a launcher may say so before the scheduler.
        signs += [line for line in others if _is_no_effect_of_a_stop(case, line)]
        signs = list(filter(logs.precedes_a_stop, signs))
    else:
        signs += others
        if not says_it_finished(case):
            signs += [line for line in logs.of_kind["warning"] if line.is_last]
            signs += logs.of_kind["store_warning"]
    return logs.in_order(signs)


def signs_in_kernel_logs(case: Case) -> list[tuple[str, KernelEvent]]:
    """Return the deaths and GPU hangs that a kernel logged, each with its host.

    A file that was saved by hand may be old, so anything that shows the job's own fate goes first.
    """
    evidence = case.evidence
    if evidence.collected or evidence.dumps or says_it_finished(case) or was_stopped(case):
        return []
    if _every_rank_raised_the_same(case):
        return []
    return [
        (host, event)
        for host, events in evidence.kernel.items()
        for event in events
        if event.code == GPU_HANG or (event.code in (SEGFAULT, OOM_KILL) and _is_a_ranks(event))
    ]


def fatal_exceptions(case: Case) -> list[Raised]:
    """Return the exceptions that may have ended their processes."""
    ranked = [state.died_of for state in case.states.values() if state.died_of]
    # Where dumps show the ranks going on, a traceback with no rank was only printed.
    fates = ("uncaught",) if case.job.has_history else ("uncaught", "unknown")
    return ranked + [raised for raised in case.logs.anonymous if raised.fate in fates]


def _every_rank_raised_the_same(case: Case) -> bool:
    """One plain exception on every rank is a bug with its own traceback, and no hang."""
    dead = [case.states[rank] for rank in case.ranks_that_were("dead")]
    if met_one_bug(case, dead):
        return True
    plain = [raised for raised in fatal_exceptions(case) if raised.kind != "device"]
    copies: Counter[tuple[str, str | None]] = Counter()
    for raised in plain:
        copies[type_name(raised.line.text), raised.line.raised_in] += raised.line.copies or 1
    are_several = max(copies.values(), default=0) >= (1 if case.declared_size == 1 else 2)
    return are_several and not _ended_otherwise(case)


def _ended_otherwise(case: Case) -> bool:
    """A traceback with no rank may only have been printed. A fatal one brings exit code 1."""
    of_kind = case.logs.of_kind
    exit_codes = {line.exit_code for line in of_kind["exited"]}
    deaths = of_kind["crash"] or of_kind["killed"] or of_kind["out_of_memory"] or exit_codes
    return bool(deaths) and 1 not in exit_codes


def _was_optional(case: Case, raised: Raised) -> bool:
    """A failed import is printed from the top level, just as an uncaught exception is."""
    is_an_import = type_name(raised.line.text) in ("ImportError", "ModuleNotFoundError")
    job_went_on = not raised.line.is_last and not case.logs.of_kind["exited"]
    return is_an_import and raised.fate == "unknown" and job_went_on


def _is_no_effect_of_a_stop(case: Case, line: LogLine) -> bool:
    if line.kind == "crash" or classify(line.text) == "device":
        return True
    stopped_at = earliest(stop.at for kind in STOPS for stop in case.logs.of_kind[kind])
    if line.at is None or stopped_at is None:
        return False
    return seconds_between(line.at, stopped_at) >= _STOPPING_TAKES_S


def _is_a_ranks(event: KernelEvent) -> bool:
    return any(name in event.text for name in _NAMES_OF_A_RANK)
