"""Confirm a stall, so that its job may be acted on. A first alarm is never enough for that.

The judge looks again at each round of snapshots. A hang is confirmed once every look for a whole
`WatchTimes.confirm_s` has found nobody at work, and every rank has been seen anew after that time.
A stall's `worked_at` is the last look that found otherwise. Its `confirmed_at` is the latest look,
if that confirmed it.
"""

from collections.abc import Collection
from typing import NamedTuple

from triage.diagnosis.live.judge import Hang
from triage.model.snapshot import Snapshot
from triage.model.watch_times import WatchTimes
from triage.service.store.tables import StallRow


class Stillness(NamedTuple):
    """What a look found, if it found that nobody could end the wait."""

    seen_for_s: float  # From the alarm until the oldest of the ranks' latest snapshots.
    needed_s: float


def stillness(alarm: Hang, again: Hang | None, snapshots: Collection[Snapshot]) -> Stillness | None:
    """Compare the alarm with what the judge makes of these later snapshots."""
    if again is None or again.reason != "still" or not alarm.seen_at.keys() <= again.seen_at.keys():
        return None
    return Stillness(
        seen_for_s=min(again.seen_at[rank] - at for rank, at in alarm.seen_at.items()),
        needed_s=WatchTimes(max(snapshot.wait_s for snapshot in snapshots)).confirm_s,
    )


def note_look(stall: StallRow, found: Stillness | None, now: float) -> None:
    stall.confirmed_at = None
    if found is None:
        stall.worked_at = now
    elif min(found.seen_for_s, now - (stall.worked_at or stall.raised_at)) >= found.needed_s:
        stall.confirmed_at = now
