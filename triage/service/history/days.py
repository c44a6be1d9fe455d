"""A span of whole days in UTC, as searches and statistics are asked for."""

import math
from datetime import date, timedelta
from typing import NamedTuple, Self

from triage.service.clock import DAY_S
from triage.util.errors import TriageError

DEFAULT_DAYS = 30
_MOST_STEPS = 62
_EPOCH = date(1970, 1, 1)


class Days(NamedTuple):
    since: date
    until: date  # The last day that is included.

    @classmethod
    def asked_for(
        cls, now: float, since: date | None, until: date | None, days: int = DEFAULT_DAYS
    ) -> Self:
        """Without `until` the span ends today, and without `since` it is `days` long."""
        until = until or date_of(now)
        if since is None:
            since = date.fromordinal(max(until.toordinal() - days + 1, 1))
        require_order(since, until)
        return cls(since, until)

    @property
    def length(self) -> int:
        return (self.until - self.since).days + 1

    @property
    def starts_at(self) -> float:
        return day_number(self.since) * DAY_S

    @property
    def ends_at(self) -> float:
        return (day_number(self.until) + 1) * DAY_S

    @property
    def step(self) -> int:
        """The days in one bar of a chart: one, or as many whole weeks as keep the bars few."""
        if self.length <= _MOST_STEPS:
            return 1
        return 7 * math.ceil(self.length / (7 * _MOST_STEPS))

    def steps(self) -> list["Days"]:
        """Divide the span into steps. The last one may be shorter."""
        steps = []
        for first in range(0, self.length, self.step):
            last = min(first + self.step, self.length) - 1
            steps.append(Days(self.since + timedelta(first), self.since + timedelta(last)))
        return steps


def require_order(since: date | None, until: date | None) -> None:
    if since and until and since > until:
        raise TriageError(f"the period begins on {since}, which is after its last day, {until}")


def day_number(day: date) -> int:
    return (day - _EPOCH).days


def date_of(at: float) -> date:
    return _EPOCH + timedelta(at // DAY_S)
