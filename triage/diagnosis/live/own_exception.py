"""Find the exception behind a hang, in the log of a job that we have stopped.

No snapshot holds the log, so a rank that raised and then hung on its way out looks like a stall.
But our own SIGTERM makes ranks raise too. So an exception counts only if it is known to be earlier.
"""

from triage.diagnosis.facts.rank_lines import LogFacts
from triage.model.facts.log import LogLine
from triage.model.verdict import Verdict


def own_exception(live: Verdict, lines: list[LogLine]) -> LogLine | None:
    """Return a culprit's uncaught exception, unless that blames a device or the storage."""
    logs = LogFacts(lines)
    had_died = live.cause == "rank_died"
    for rank in live.culprit_ranks:
        raised = logs.of(rank).raised
        if raised is None or raised.fate != "uncaught":
            continue
        is_earlier = had_died or logs.precedes_a_stop(raised.line)
        if is_earlier and raised.kind in ("own", "out_of_memory"):
            return raised.line
    return None
