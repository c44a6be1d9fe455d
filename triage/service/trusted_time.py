"""A time that does not follow the clock when that jumps ahead. Retention goes by it.

The clock may be wrong, or the service may really have been off for long. The two look the same. So
after a long gap this time catches up only gradually, and until then things are kept for longer.
"""

import logging
from typing import NamedTuple

from triage.service.clock import DAY_S, Clock
from triage.service.store.database import Database
from triage.service.store.tables import MarkRow

_MARK = "trusted time"
_LONGEST_GAP_BELIEVED_S = DAY_S
_CATCH_UP_SPEED = 2

log = logging.getLogger(__name__)


class _Answer(NamedTuple):
    mark: float
    monotonic: float


class TrustedTime:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._last: _Answer | None = None

    def now(self) -> float:
        """Return the clock's time if it can be believed, and otherwise an earlier one."""
        by_clock = self._clock.now()
        monotonic = self._clock.monotonic()
        with self._database.transaction() as session:
            mark = session.get(MarkRow, _MARK) or MarkRow(name=_MARK, at=by_clock)
            session.add(mark)
            # If another replica has moved the mark meanwhile, it has counted that time already.
            last = self._last
            seen_to_pass_s = monotonic - last.monotonic if last and last.mark == mark.at else 0
            gap_s = by_clock - mark.at
            if gap_s > seen_to_pass_s + _LONGEST_GAP_BELIEVED_S:
                mark.at = min(mark.at + _CATCH_UP_SPEED * seen_to_pass_s, by_clock)
                days = (by_clock - mark.at) / DAY_S
                log.warning("the clock has jumped %.0f days ahead, which retention ignores", days)
            else:
                mark.at = max(mark.at, by_clock)  # A clock that is behind must not set it back.
        self._last = _Answer(mark.at, monotonic)
        return min(mark.at, by_clock)
