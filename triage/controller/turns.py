"""Share out a round's time among actions, so that a slow scheduler does not hold up the drains."""

import time
from collections.abc import Iterator, Sequence
from typing import Protocol, TypeVar

_ROUND_S = 2


class _HasId(Protocol):
    id: int


T = TypeVar("T", bound=_HasId)


class Turns:
    def __init__(self) -> None:
        self._last_turn_at: dict[int, float] = {}

    def take(self, actions: Sequence[T]) -> Iterator[T]:
        """Yield actions until the time is up. Those that the last round left out come first."""
        stop_at = time.monotonic() + _ROUND_S
        self._last_turn_at = {each.id: self._last_turn_at.get(each.id, 0) for each in actions}
        for action in sorted(actions, key=lambda action: self._last_turn_at[action.id]):
            if time.monotonic() > stop_at:
                return
            self._last_turn_at[action.id] = time.monotonic()
            yield action
