"""Note the places in a log at which one attempt may have given way to the next.

parting.py decides that there was a new attempt, often many lines after it began. This says where.
"""

from bisect import bisect_right
from collections import deque
from typing import NamedTuple

from triage.model.facts.log_time import seconds_between

STARTS = ("start", "launch", "job")
ENDS = ("end", "requeue")
_REMEMBERED = 1 << 16
# A launcher's last lines follow each other more closely than this.
_QUIET_LINES_BETWEEN_ENDS = 8
_SECONDS_BETWEEN_ENDS = 120


class Sighting(NamedTuple):
    """A fragment that is a known message, an exception or a stack trace."""

    position: int
    marks: str
    clock: int | None  # Its own time, in seconds into the year.
    quiet_lines: int  # The longest run of ordinary lines since the sighting before it.


class _Pause(NamedTuple):
    seconds: int
    quiet_lines: int
    position: int


class Breaks:
    """A break is given as the position of the first sighting after it."""

    def __init__(self) -> None:
        self._starts: deque[int] = deque(maxlen=_REMEMBERED)
        self._after_ends: deque[int] = deque(maxlen=_REMEMBERED)
        self._pauses: deque[_Pause] = deque(maxlen=_REMEMBERED)
        self._previous_marks = ""
        self._clock_position = 0
        self.latest = 0
        self.last_ordinary_line = 0  # The first sighting after it.
        self.last_start = 0
        self.last_launch = 0
        self.clock: int | None = None  # The latest time that any line has shown.

    def note(self, seen: Sighting) -> None:
        if seen.quiet_lines:
            self.last_ordinary_line = seen.position
        seconds = 0
        if seen.clock is not None:
            seconds = 0 if self.clock is None else abs(seconds_between(self.clock, seen.clock))
            self._lengthen_pauses_since_last_clock(seconds)
            self.clock = seen.clock
            self._clock_position = seen.position
        if seen.marks in STARTS:
            self.last_start = seen.position
            if seen.marks != "start":
                self.last_launch = seen.position
            if self._previous_marks not in STARTS:
                self._add(self._starts, seen)
        elif seconds > 1 or seen.quiet_lines:
            self._pauses.append(_Pause(seconds, seen.quiet_lines, seen.position))
            self.latest = seen.position
        is_apart = seen.quiet_lines >= _QUIET_LINES_BETWEEN_ENDS or seconds >= _SECONDS_BETWEEN_ENDS
        if self._previous_marks in ENDS and (seen.marks not in ENDS or is_apart):
            self._add(self._after_ends, seen)
        self._previous_marks = seen.marks

    def ended_and_started_since(self, position: int) -> bool:
        after_end = _first_after(self._after_ends, position)
        return after_end is not None and after_end <= self.last_start

    def likeliest(self, after: int, latest: int) -> int:
        """Return the best place to part two attempts, from just after one position to another.

        If it is too early, the facts that wrongly follow it will soon show another attempt again.
        """
        if start := _first_after(self._starts, after):
            return start
        pauses = (pause for pause in self._pauses if pause.position > after)
        longest = max(pauses, default=_Pause(0, 0, latest))
        after_end = _first_after(self._after_ends, after)
        if after_end is None:
            return longest.position
        # The end may be the new attempt's own, if the old one's was never logged.
        is_long = longest.seconds >= _SECONDS_BETWEEN_ENDS
        return min(after_end, longest.position) if is_long else after_end

    def forget_up_to(self, position: int) -> None:
        while self._pauses and self._pauses[0].position <= position:
            self._pauses.popleft()

    def _lengthen_pauses_since_last_clock(self, seconds: int) -> None:
        """A traceback has no time, so the time may have passed before it as well as after it."""
        untimed = []
        while self._pauses and self._pauses[-1].position > self._clock_position:
            untimed.append(self._pauses.pop()._replace(seconds=seconds))
        self._pauses.extend(reversed(untimed))

    def _add(self, positions: deque[int], seen: Sighting) -> None:
        positions.append(seen.position)
        self.latest = seen.position


def _first_after(positions: deque[int], position: int) -> int | None:
    index = bisect_right(positions, position)
    return positions[index] if index < len(positions) else None
