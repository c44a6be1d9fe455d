"""Sort the log's lines by rank, and say what they show of the job as a whole.

Logs get split by rank and joined in any order. So what a rank did is read from the order of its own
lines, and never from where they stand among another rank's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from triage.diagnosis.facts.exceptions import FATES, Raised, classify
from triage.model.facts.dump import Stack
from triage.model.facts.log import COMMUNICATION_FAILURES, ENDINGS, STOPS, LineKind, LogLine
from triage.model.facts.log_time import earliest, seconds_between

_KEPT_AFTER_A_STOP: tuple[LineKind, ...] = ("timeout", "stack_trace", "identity", "cancelled")
_ABORTED = (-6, 134)


@dataclass(slots=True)
class RankLines:
    """What one rank logged, and what its launcher logged about it."""

    raised: Raised | None = None  # Only if it came before any sign that the job had failed.
    failure: LogLine | None = None  # Its first failure of communication.
    status: LogLine | None = None
    ending: LogLine | None = None  # It was killed, exited or was terminated.
    stack: Stack = ()  # Where it called the operation that failed.


class LogFacts:
    def __init__(self, lines: list[LogLine]) -> None:
        self._stacks = {(line.file, line.stack_id): line.stack for line in lines if line.stack}
        self.of_kind: dict[LineKind, list[LogLine]] = defaultdict(list)
        self.by_rank: dict[int, RankLines] = defaultdict(RankLines)
        self.failures: list[LogLine] = []  # Of communication.
        self.anonymous: list[Raised] = []  # The exceptions that no rank is known for.
        # The ids of the lines that follow, in their file, any failure of communication; a timeout;
        # any exception; and an exception that may have ended its process.
        self._after_failure: set[int] = set()
        self._after_timeout: set[int] = set()
        self._after_exception: set[int] = set()
        self._after_crash: set[int] = set()
        self._add_all(_without_effects_of_a_stop(lines))
        self._attribute_anonymous_exception()
        self.by_rank = dict(sorted(self.by_rank.items()))
        self.counts = Counter(line.kind for line in self.failures)
        # The ranks whose own error shows that they were waiting for others.
        self.victims = {rank for rank, own in self.by_rank.items() if own.failure}
        self.victims_files = {own.failure.file for own in self.by_rank.values() if own.failure}

    def of(self, rank: int) -> RankLines:
        return self.by_rank.get(rank) or _NO_LINES

    def stack_of(self, line: LogLine) -> Stack:
        return self._stacks.get((line.file, line.stack_id), ())

    def follows_a_timeout(self, line: LogLine) -> bool:
        return id(line) in self._after_timeout

    def came_first(self, line: LogLine) -> bool:
        """Return whether no timeout and no crash stands before the line in its file.

        A transfer also fails if its peer catches an exception and exits. That must not count
        against the peer's host, so there any exception is taken for a crash.
        """
        after_crash = self._after_exception if line.kind == "link_error" else self._after_crash
        return id(line) not in after_crash and not self.follows_a_timeout(line)

    def precedes_a_stop(self, line: LogLine) -> bool:
        """Return whether a kill or an exception stands before the job's stop, in the same file.

        Those that follow a stop have been dropped, so it is enough that the file has a stop.
        """
        return any(stop.file == line.file for kind in STOPS for stop in self.of_kind[kind])

    def in_order(self, lines: Iterable[LogLine]) -> list[LogLine]:
        """Sort lines as they stand in their files."""
        return sorted(lines, key=lambda line: (line.file, line.number or 0))

    @property
    def first_crash(self) -> LogLine | None:
        """A death in native code, or of a process with no rank, before any rank gave up waiting."""
        kills = [line for line in self.of_kind["killed"] if line.rank is None]
        failed_in = {line.file for line in self.failures}
        lines = (line for line in self.of_kind["crash"] + kills if line.file in failed_in)
        return next((line for line in lines if id(line) not in self._after_failure), None)

    @property
    def unplaced_deaths(self) -> list[LogLine]:
        """The deaths that a launcher reports only by the process's number on its node."""
        lines = [raised.line for raised in self.anonymous] + self.of_kind["killed"]
        return [line for line in lines if line.rank is None and line.local_rank is not None]

    @property
    def first_failure(self) -> LogLine | None:
        """The earliest failure of communication, as far as the lines' own times tell."""
        first_at = earliest(line.at for line in self.failures)

        def order(line: LogLine) -> tuple[bool, bool, bool, int]:
            is_after_effect = line.kind in ("peer_lost", "comm_error")
            return line.at != first_at, is_after_effect, line.rank is None, line.rank or 0

        return min(self.failures, key=order, default=None)

    @property
    def a_peer_vanished(self) -> bool:
        """Whether connections broke, and not because a rank had timed out and then exited."""
        lost = self.of_kind["peer_lost"]
        if not lost or self.counts["wrong_size"]:
            return False
        if not self.counts["timeout"]:
            return True
        # Under a watchdog only a dead rank's neighbours lose their connection, and the others time
        # out later. Reports of release 0.1 have no times, so there the lines' order must do.
        lost_at = earliest(line.at for line in lost)
        if lost_at is None:
            return self.failures[0].kind == "peer_lost" and self.failures[0].work is not None
        timed_out_at = earliest(line.at for line in self.of_kind["timeout"])
        return timed_out_at is not None and seconds_between(lost_at, timed_out_at) > 0

    def _add_all(self, lines: Iterator[LogLine]) -> None:
        failed_in: set[str] = set()
        timed_out_in: set[str] = set()
        raised_in: set[str] = set()
        crashed_in: set[str] = set()
        for line in lines:
            if line.kind in COMMUNICATION_FAILURES:
                failed_in.add(line.file)
            elif line.file in failed_in and line.kind in ("crash", "killed"):
                self._after_failure.add(id(line))
            if line.file in timed_out_in:
                self._after_timeout.add(id(line))
            if line.file in raised_in:
                self._after_exception.add(id(line))
            if line.file in crashed_in:
                self._after_crash.add(id(line))
            if line.kind == "timeout":
                timed_out_in.add(line.file)
            elif line.kind == "exception":
                raised = Raised(line, classify(line.text), self.stack_of(line))
                self._add_exception(raised)
                raised_in.add(line.file)
                if raised.fate != "caught":
                    crashed_in.add(line.file)
            self._add(line)

    def _add(self, line: LogLine) -> None:
        self.of_kind[line.kind].append(line)
        if line.kind in COMMUNICATION_FAILURES:
            self.failures.append(line)
        if line.rank is not None and line.kind not in ("identity", "exception"):
            own = self.by_rank[line.rank]
            if line.kind in COMMUNICATION_FAILURES and own.failure is None:
                own.failure = line
                own.stack = own.stack or self.stack_of(line)
            elif line.kind == "stack_trace":
                own.stack = self.stack_of(line) or own.stack
            elif line.kind == "status":
                own.status = own.status or line
            elif line.kind in ENDINGS:
                # A scheduler and a launcher may both report it. A kill is the more telling.
                own.ending = line if own.ending is None or line.kind == "killed" else own.ending

    def _add_exception(self, raised: Raised) -> None:
        line = raised.line
        if raised.kind == "after_effect":
            return
        if line.rank is None:
            if not self.follows_a_timeout(line):
                self.anonymous.append(raised)
            return
        own = self.by_rank[line.rank]
        earlier = (own.failure, own.status)
        if any(sign and sign.file == line.file for sign in earlier):
            return
        if own.ending and _outlived_sigterm(own.ending) and own.ending.file == line.file:
            return  # The signal has taken its DataLoader's workers, or its other children.
        if own.raised is None or FATES.index(raised.fate) > FATES.index(own.raised.fate):
            own.raised = raised

    def _attribute_anonymous_exception(self) -> None:
        """Give an exception to the one rank that exited as Python does after one, saying nothing.

        Older releases put no rank on a traceback, but the launcher says who exited.
        """
        exited = {
            rank: own
            for rank, own in self.by_rank.items()
            if own.ending and own.ending.kind == "exited" and not own.failure and not own.raised
        }
        # A rank that was a victim also exits so, and its error may be just as anonymous.
        anonymous_failures = [line for line in self.failures if line.rank is None]
        victims_may_hide = any(line.stack_id is not None for line in anonymous_failures)
        # Reports of release 0.1 have no exit codes, so there a victim that aborted may hide too.
        exit_codes = (1,) if anonymous_failures else (1, None)
        for raised in reversed(self.anonymous):
            if raised.line.copies:
                continue  # Several ranks raised it.
            # Native code that meets a device error aborts, and prints no traceback.
            did_abort = not raised.line.may_be_caught and not anonymous_failures
            unexplained = [
                rank
                for rank, own in exited.items()
                if own.ending and own.ending.exit_code in (_ABORTED if did_abort else exit_codes)
            ]
            if raised.line.group_rank in exited:
                rank = raised.line.group_rank
            elif len(unexplained) == 1 and not victims_may_hide:
                [rank] = unexplained
            else:
                continue
            assert rank is not None
            line = replace(raised.line, rank=rank)
            self.by_rank[rank].raised = raised._replace(line=line)
            self.anonymous.remove(raised)
            return


_NO_LINES = RankLines()


def _outlived_sigterm(ending: LogLine) -> bool:
    """A task says so itself, or srun does. A launcher's report gives the pid of one that died."""
    return ending.kind == "terminated" and ending.task is not None and ending.pid is None


def _without_effects_of_a_stop(lines: list[LogLine]) -> Iterator[LogLine]:
    """Drop what follows the job's being told to stop. That breaks connections and kills ranks."""
    went_on_in = _files_that_outlast_a_launcher(lines)
    stopped_in = set()
    for line in lines:
        if line.file not in stopped_in or line.kind in _KEPT_AFTER_A_STOP:
            yield line
        if line.kind == "cancelled" or (line.kind == "signalled" and line.file not in went_on_in):
            stopped_in.add(line.file)


def _files_that_outlast_a_launcher(lines: list[LogLine]) -> set[str]:
    """Return the files in which a launcher was told to stop, and ranks ran on after that.

    That launcher ran an earlier step of the job's script, such as one under `timeout`.
    """
    signalled_in = set()
    went_on_in = set()
    crashed = set()
    for line in lines:
        if line.kind == "signalled":
            signalled_in.add(line.file)
        elif line.file in signalled_in:
            if line.kind == "exception" and line.rank is not None:
                crashed.add(line.rank)
            # A launcher that is told to stop reports no exits, so this rank had another one.
            was_reported = line.kind == "exited" and line.rank in crashed
            if was_reported or line.kind == "timeout":
                went_on_in.add(line.file)
    return went_on_in
