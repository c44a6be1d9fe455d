"""Put the times in a node's report on the service's clock, if the node's own clock is wrong.

A node says how long ago its job ended, which holds whatever its clock shows. intake.py matches
attempts by their times, and an incident is dated by them.
"""

from typing import NamedTuple

from triage.model.node_report import Attempt

# A report may be this long on its way, so a smaller difference does not show a wrong clock.
_LONGEST_DELAY_S = 120


class DatedAttempt(NamedTuple):
    as_sent: Attempt
    corrected: Attempt


def dated(attempt: Attempt, age_s: float | None, now: float) -> DatedAttempt:
    """Date an attempt that ended `age_s` ago. Without an age, its times are taken as they are.

    So are those of an attempt with a key, which come from the operator and not from the node.
    """
    if age_s is None or attempt.key:
        return DatedAttempt(attempt, attempt)
    behind_s = now - age_s - attempt.ended_at
    if abs(behind_s) <= _LONGEST_DELAY_S:
        return DatedAttempt(attempt, attempt)
    times = {
        "started_at": max(attempt.started_at + behind_s, 0),
        "ended_at": max(attempt.ended_at + behind_s, 0),
    }
    return DatedAttempt(attempt, attempt.model_copy(update=times))
