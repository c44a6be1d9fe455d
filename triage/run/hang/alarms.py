"""Judge one world of a job under `run`, and tell its owner when it hangs and when it resumes."""

import time

from triage.diagnosis.live.judge import Hang, has_kept_its_ranks, has_resumed, judge
from triage.model.snapshot import Snapshot
from triage.model.verdict import JobState
from triage.model.watch_times import WatchTimes
from triage.readers.common_bugs.catalogue import common_bugs
from triage.run import verdict_files
from triage.run.hang.exchange import Exchange
from triage.run.plan import Plan
from triage.run.terminal import say


class WorldAlarm:
    def __init__(self, plan: Plan, world: str, known_pauses: list[str]) -> None:
        """`known_pauses` is the whole job's list, and is added to."""
        self.exchange = Exchange(plan, world)
        self.is_confirmed = False
        self._plan = plan
        self._known_pauses = known_pauses
        self._judged: list[Snapshot] = []
        self._hang: Hang | None = None
        self._still_since: float | None = None

    def step(self) -> None:
        if not (self._hang or self.exchange.is_ours_to_judge()):
            return
        snapshots = self.exchange.fresh_snapshots()
        if not snapshots or list(map(id, snapshots)) == list(map(id, self._judged)):
            return
        self._judged = snapshots
        if self._hang and has_resumed(self._hang, snapshots):
            say("the job has resumed. A pause at that line will not be reported again.")
            self._known_pauses.append(self._hang.place)
            self.close("resumed")
        hang = judge(snapshots, common_bugs(), self._known_pauses)
        confirm_s = WatchTimes(max(snapshot.wait_s for snapshot in snapshots)).confirm_s
        if hang and (self._hang is None or has_kept_its_ranks(self._hang, snapshots)):
            self._report(hang, confirm_s)
        self._time_the_stillness(hang if self._hang else None, confirm_s)

    def tell_peers_to_end(self) -> None:
        if self._hang:
            self.exchange.tell_peers_to_end(self._hang)

    def close(self, state: JobState) -> None:
        if self._hang:
            verdict_files.save(self._plan, self._hang.verdict.model_copy(update={"state": state}))
            self.exchange.withdraw_alarm()
        self._hang = self._still_since = None

    def _report(self, hang: Hang, confirm_s: float) -> None:
        before = self._hang
        if before:
            self.exchange.amend_alarm(hang)
        elif not self.exchange.raise_alarm(hang):
            return
        self._hang = hang
        if before and _gist(before) == _gist(hang):
            verdict_files.save(self._plan, hang.verdict)
            return
        if not self._plan.ends_a_hang:
            closing = "The job is left running."
        elif hang.reason == "still":
            closing = f"The job will be ended if it stays so for {confirm_s:.0f} s more."
        else:
            closing = "The job is left running, since it may still be at work."
        opening = f"the job seems stuck. Its ranks have waited for {hang.waited_s:.0f} s."
        verdict_files.save_and_print(self._plan, hang.verdict, opening, closing)

    def _time_the_stillness(self, hang: Hang | None, confirm_s: float) -> None:
        """A hang is confirmed once every look for that long has found nobody at work."""
        now = time.monotonic()
        if hang is None or hang.reason != "still":
            self._still_since = None
        elif self._still_since is None:
            self._still_since = now
        self.is_confirmed = self._still_since is not None and now - self._still_since >= confirm_s


def _gist(hang: Hang) -> object:
    return hang.reason, hang.verdict.cause, hang.verdict.culprit_ranks
