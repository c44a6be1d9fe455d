"""Notice that a log has gone on to another attempt: a restart, a requeue or a run by hand.

People also join the logs of one attempt's nodes or ranks, so a launcher that starts after another
has failed proves nothing. It takes something that cannot happen in one attempt, such as a rank that
fails again after its end. A message's `marks` says what it shows:

    start      A rank is starting.
    launch     A node's launcher is starting.
    job        The job is starting. It says so once, or once for each task or `attempt` number.
    end        A launcher or a scheduler reports an end.
    requeue    The same, and the scheduler may run the job again.
    no_port    The store could not listen, so no rank of this attempt can have run.
    never_met  Some ranks never found the others, so this attempt cannot have reached a collective.
"""

import re
from collections.abc import Hashable
from typing import NamedTuple

from triage.model.facts.dump import Stack
from triage.model.facts.log import COMMUNICATION_FAILURES, ENDINGS, STOPS, reaches_top_level
from triage.model.facts.log_time import seconds_between, seconds_into_year
from triage.readers.job_log import c10d
from triage.readers.job_log.attempts.breaks import ENDS, STARTS, Breaks, Sighting
from triage.readers.job_log.fragments import Fragment
from triage.readers.job_log.messages.catalogue import Recognised
from triage.readers.job_log.parsed import Fact

_ISO_TIME = re.compile(r"\d{4}-(\d\d)-(\d\d)[T _](\d\d):(\d\d):(\d\d)")
# As in `E0115 08:00:00.123000 4121 torch/distributed/elastic/multiprocessing/api.py:882] failed (`.
_LAUNCHERS_PID = re.compile(r"\d\d:\d\d:\d\d\.\d+ +(\d+) ")
# torch repeats a timeout in the text of the exception that it ends with, a minute or more later.
_IS_AN_ECHO = re.compile(r"xception|what\(\)|Error: |reason for failure")
_FOLLOWS_FROM_A_SIGNAL = re.compile(
    r"signal|SIG|Interrupt|exited unexpectedly|Pipe|Connection|EOF|UncompletedJobError"
)
_QUIET_LINES_BETWEEN_CRASHES = 3
_RESTART_TAKES_S = 3
_CLOCKS_DIFFER_BY_S = 10
_ENDING_TAKES_S = 120  # Whatever an end brings about has been logged by then.


class _Event(NamedTuple):
    position: int
    clock: int | None
    detail: Hashable = None


class _Crash(NamedTuple):
    text: str
    stack: Stack


def clock_of(text: str) -> int | None:
    """Read a line's time: torch's own, or else any date and time in it."""
    if (torchs := c10d.time_of(text)) is not None:
        return torchs
    found = _ISO_TIME.search(text)
    return seconds_into_year(*map(int, found.groups())) if found else None


class Attempts:
    """Watches one log. With `is_one_job`, no scheduler can have run the job again within it."""

    def __init__(self, is_one_job: bool) -> None:
        self.breaks = Breaks()
        self._is_one_job = is_one_job
        # What the present attempt has shown so far, by its subject, such as ("ended", 3).
        self._events: dict[Hashable, _Event] = {}
        self._last_failed: dict[int, int] = {}  # The position of each rank's latest new failure.
        self._latest_failure = 0  # The position of the latest one that was its rank's first.

    def note(
        self, seen: Sighting, fragment: Fragment, found: Recognised | None, facts: list[Fact]
    ) -> int | None:
        """Return the position at which a new attempt began, if this line shows that one did."""
        self.breaks.note(seen)
        # A line with no time of its own was written no earlier than the last one that had one.
        now = _Event(seen.position, self.breaks.clock)
        events = dict(_events_in(now, seen, fragment, found, facts))
        began = self._after_a_stop(seen, events, fragment.text) or self._starts_anew(seen, fragment)
        for subject, event in events.items():
            if began is None and (since := self._shows_a_new_attempt(subject, event, seen)):
                is_here = seen.marks == "job"
                began = seen.position if is_here else self.breaks.likeliest(since, seen.position)
        if began is not None:
            self._events = {s: e for s, e in self._events.items() if e.position >= began}
            self._last_failed = {r: at for r, at in self._last_failed.items() if at >= began}
            self.breaks.forget_up_to(began)
        self._remember(events)
        return began

    def _remember(self, events: dict[tuple[str, Hashable], _Event]) -> None:
        for subject, event in events.items():
            what, rank = subject
            if what in ("stopped", "launcher failed", "an end was timed"):
                self._events[subject] = event
            else:
                self._events.setdefault(subject, event)
            if what in ("timed out", "raised") and isinstance(rank, int):
                self._last_failed[rank] = event.position
                if self._events[subject] is event:
                    self._latest_failure = event.position

    def _shows_a_new_attempt(
        self, subject: tuple[str, Hashable], now: _Event, seen: Sighting
    ) -> int | None:
        """Return the position of an earlier event that cannot be of the same attempt as this."""
        what, who = subject
        earlier = self._events.get(subject)
        if what == "failed":
            return self._fails_after_its_end(who, earlier, seen)
        if earlier is None:
            return None
        has_started_since = self.breaks.last_start > earlier.position
        match what:
            case "timed out":
                is_new = has_started_since or self._is_another_time(who, earlier, seen)
            case "raised":
                is_new = has_started_since or self._is_another_crash(earlier, now, seen)
            case "launcher failed":
                is_new = self._is_the_same_launcher(earlier, now, seen)
            case "stopped" | "an end was timed":
                is_new = False
            case "task ended" | "ran as job":  # A job's script may well run several steps.
                is_new = now.detail != earlier.detail and not self._is_one_job
            case "run ended":
                is_new = now.detail != earlier.detail and self._was_apart_from(earlier)
            case _:
                is_new = now.detail != earlier.detail
        return earlier.position if is_new else None

    def _was_apart_from(self, earlier: _Event) -> bool:
        """A paste may hold the same report twice, or its lines cut short."""
        return self.breaks.last_ordinary_line > earlier.position

    def _starts_anew(self, seen: Sighting, fragment: Fragment) -> int | None:
        """Return where the job ran again, if this line is of a start that came too late."""
        earlier = None
        if seen.marks in ("launch", "job"):
            ended = self._events.get(("an end was timed", None))
            timed = seen._replace(clock=clock_of(fragment.text))
            if ended and _seconds_since(ended, timed) >= _CLOCKS_DIFFER_BY_S:
                earlier = ended
        elif seen.marks == "no_port" and fragment.rank is None:
            earlier = self._events.get(("some rank ran", None))
        elif seen.marks == "never_met" and fragment.rank is None:
            earlier = self._events.get(("ranks had met", None))
        return self.breaks.likeliest(earlier.position, seen.position) if earlier else None

    def _fails_after_its_end(
        self, rank: Hashable, failed: _Event | None, seen: Sighting
    ) -> int | None:
        ended = self._events.get(("ended", rank))
        if ended is not None:
            # Otherwise the launcher's own log may only have been put before the ranks' logs.
            failed_before = failed is not None and failed.position < ended.position
            was_launched = self.breaks.last_launch > ended.position
            if failed_before or was_launched or _seconds_since(ended, seen) >= _ENDING_TAKES_S:
                return ended.position
        if failed is not None and self.breaks.ended_and_started_since(failed.position):
            return failed.position
        return None

    def _is_another_time(self, rank: Hashable, timed_out: _Event, seen: Sighting) -> bool:
        """Both times are by the rank's own clock. Runs may have been joined in any order."""
        aborted = self._events.get(("aborted", rank))
        if aborted and abs(_seconds_since(aborted, seen)) >= _RESTART_TAKES_S:
            return True
        return abs(_seconds_since(timed_out, seen)) >= _ENDING_TAKES_S

    def _is_another_crash(self, earlier: _Event, now: _Event, seen: Sighting) -> bool:
        """A traceback may also be printed twice, or stand in the message of the one before it."""
        first, second = earlier.detail, now.detail
        assert isinstance(first, _Crash) and isinstance(second, _Crash)
        if not reaches_top_level(second.stack) and first.stack[-1:] != second.stack[-1:]:
            return False
        another_rank_failed = self._latest_failure > earlier.position
        if first == second:
            return another_rank_failed and self.breaks.last_ordinary_line > earlier.position
        return another_rank_failed or seen.quiet_lines >= _QUIET_LINES_BETWEEN_CRASHES

    def _is_the_same_launcher(self, earlier: _Event, now: _Event, seen: Sighting) -> bool:
        """Two nodes' launchers can share a pid, and look like one that has restarted its ranks."""
        if _seconds_since(earlier, seen) < _RESTART_TAKES_S:
            return False

        def failed_before(rank: Hashable) -> bool:
            failed = self._events.get(("failed", rank))
            return failed is not None and failed.position < earlier.position

        failed_since = {rank for rank, at in self._last_failed.items() if at > earlier.position}
        # The details are local ranks, which are the global ones only on the job's first node.
        is_the_first_node = failed_before(earlier.detail) and now.detail in failed_since
        # Ranks that had their prefix before cannot have lost it, unless they were started again.
        ran = self._events.get(("some rank ran", None))
        crashed = self._events.get(("crashed with no rank", None))
        lost_prefix = ran and crashed and ran.position < earlier.position < crashed.position
        return is_the_first_node or bool(lost_prefix) or any(map(failed_before, failed_since))

    def _after_a_stop(
        self, seen: Sighting, events: dict[tuple[str, Hashable], _Event], text: str
    ) -> int | None:
        """Return where the job ran again, if this line cannot be an effect of its being stopped."""
        stop = self._events.get(("stopped", None))
        if stop is None or self._is_one_job:
            return None
        may_be_requeued = ("requeued", None) in self._events
        # If ranks had failed, the rest may be other ranks' logs of that attempt, joined on.
        nothing_to_lose = may_be_requeued or ("some rank failed", None) not in self._events
        if seen.marks in STARTS:
            return seen.position if nothing_to_lose else None
        happened = {what for what, _ in events}
        is_much_later = _seconds_since(stop, seen) >= _ENDING_TAKES_S
        has_no_times = stop.clock is None or seen.clock is None
        if "timed out" in happened:
            is_new = is_much_later or (has_no_times and nothing_to_lose)
        elif "raised" in happened:
            is_its_own = not _FOLLOWS_FROM_A_SIGNAL.search(text)
            is_new = may_be_requeued and is_its_own and seen.quiet_lines > 0
        else:
            is_new = is_much_later and bool(happened & {"launcher failed", "stopped"})
        # If the stop made this very rank raise, that was still in the earlier attempt.
        raised = [self._events.get(subject) for subject in events if subject[0] == "raised"]
        since = max(event.position for event in [stop, *raised] if event)
        return self.breaks.likeliest(since, seen.position) if is_new else None


def _seconds_since(earlier: _Event, seen: Sighting) -> int:
    """Return 0 where either time is not known."""
    if earlier.clock is None or seen.clock is None:
        return 0
    return seconds_between(earlier.clock, seen.clock)


def _events_in(
    now: _Event, seen: Sighting, fragment: Fragment, found: Recognised | None, facts: list[Fact]
) -> list[tuple[tuple[str, Hashable], _Event]]:
    """List what a line shows to have happened, each with whom it happened to and a detail."""
    happened: list[tuple[str, Hashable, Hashable]] = []
    if found and seen.marks == "job":
        groups = found.captures.groups
        who = (found.message, fragment.task, groups.get("task"))
        happened.append(("began", who, groups.get("attempt", seen.position)))
    if found and found.message.kind == "first_failure":
        pid = _LAUNCHERS_PID.search(fragment.text)
        local_rank = facts[-1].get("local_rank")
        happened.append(("launcher failed", (fragment.task, pid and pid[1]), local_rank))
    if seen.marks == "requeue":
        happened += [("stopped", None, None), ("requeued", None, None)]
    if seen.marks in ENDS and seen.clock is not None:
        happened.append(("an end was timed", None, None))
    if facts and "job_id" in facts[-1]:
        happened.append(("ran as job", None, facts[-1]["job_id"]))
    if facts and "ended_tasks" in facts[-1]:
        happened += [("task ended", task, seen.position) for task in facts[-1]["ended_tasks"]]
    for fields in facts:
        happened += _what_a_fact_shows(fields, fragment)
    return [((what, who), now._replace(detail=detail)) for what, who, detail in happened]


def _what_a_fact_shows(fields: Fact, fragment: Fragment) -> list[tuple[str, Hashable, Hashable]]:
    kind, rank = fields["kind"], fields["rank"]
    happened: list[tuple[str, Hashable, Hashable]] = []
    if rank is not None and "thread terminated with exception" in fragment.text:
        happened.append(("aborted", rank, None))
    # Another node's launcher reports its ranks too, but only as victims.
    is_a_victims = kind in COMMUNICATION_FAILURES or fields.get("exit_code") in (-6, -15)
    if fields.get("ends_the_run") and not is_a_victims:
        happened.append(("run ended", None, (fields["text"], fields.get("local_rank"))))
    if rank is not None and kind in (*COMMUNICATION_FAILURES, "exception"):
        happened.append(("some rank ran", None, None))
    if kind == "timeout":
        happened.append(("ranks had met", None, None))
    if rank is None and kind != "failure" and reaches_top_level(fields.get("stack", ())):
        happened.append(("crashed with no rank", None, None))
    if kind in STOPS:
        happened.append(("stopped", None, None))
    elif kind in ENDINGS and rank is not None and fields.get("pid") is not None:
        happened.append(("ended", rank, fields["pid"]))
        if "ends_node" in fields:
            happened.append(("node ended", fields["ends_node"], fields["pid"]))
    elif kind in COMMUNICATION_FAILURES or kind == "exception":
        if not fields.get("may_be_caught"):
            happened.append(("some rank failed", None, None))
        if rank is not None:
            happened.append(("failed", rank, None))
            if fields.get("stack") and not fields["is_chained"]:
                happened.append(("raised", rank, _Crash(fields["text"][:100], fields["stack"])))
            elif fields.get("work") and not _IS_AN_ECHO.search(fragment.text):
                happened.append(("timed out", rank, None))
    return happened
