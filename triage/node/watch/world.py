"""Decide when a world's ranks on this node are worth a snapshot, and take it."""

import math
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from triage.diagnosis.live.effort import is_working
from triage.diagnosis.state import frames
from triage.model.facts.dump import RankDump
from triage.model.facts.gap import Gap
from triage.model.facts.stack import RankStack
from triage.model.snapshot import Snapshot, WatchedRank
from triage.model.watch_times import LONGEST_WAIT_S, WatchTimes
from triage.node.pulse import WAIT_VARIABLE
from triage.node.watch.live_dumps import take_dumps
from triage.node.watch.processes import ProcessTree
from triage.node.watch.py_spy import Stacks
from triage.node.watch.sampling import stacks_of_children
from triage.node.watch.tracked_rank import TrackedRank
from triage.node.watch.work_wait import add_missing_frames
from triage.util.text import printable

# All nodes of a job go quiet at once, so a larger job's snapshots are further apart.
_RANKS_A_SECOND = 200


class Place(NamedTuple):
    node: str
    pod: str | None = None


class World:
    """The ranks that one watcher has of one world."""

    def __init__(self, ranks: Sequence[TrackedRank], place: Place, times: WatchTimes) -> None:
        pulse = ranks[0].pulse
        self._name = pulse.world
        self._size = pulse.world_size
        self._place = place
        self._times = times
        self._wait_s, self._gaps = _owners_wait(pulse.wait, times.wait_s)
        self._least_apart_s = max(times.lull_s, self._size / _RANKS_A_SECOND)
        self._most_apart_s = max(times.window_s, self._least_apart_s)
        self._told: dict[int, object] = {}  # What the last snapshot said of each quiet rank.
        self._told_at = -math.inf
        # An alarm may stand until a snapshot shows that the ranks have moved. An earlier watcher
        # may have raised it, and a rank that is no longer quiet may not have moved yet.
        self._may_have_an_alarm = any(rank.files.was_reported() for rank in ranks)

    def look(self, ranks: Sequence[TrackedRank]) -> Snapshot | None:
        """Return a snapshot if the quiet ranks have news, have long had none, or move again."""
        now = time.monotonic()
        # A job's next step may be a world of the same name, with a wait of its own.
        if live := next((rank for rank in ranks if rank.process != "gone"), None):
            self._wait_s, self._gaps = _owners_wait(live.pulse.wait, self._times.wait_s)
        watched = {rank: rank.as_watched(now, self._wait_s) for rank in ranks}
        quiet = {rank: seen for rank, seen in watched.items() if self._is_quiet(rank, seen, now)}
        gist = {seen.rank: _gist(rank, seen) for rank, seen in quiet.items()}
        all_move = not quiet and all(map(self._is_moving_or_gone, watched.values()))
        has_resumed = self._may_have_an_alarm and all_move
        is_due = has_resumed or self._is_due(gist, now)
        if not is_due or self._one_is_about_to_be_quiet(watched.values()):
            return None
        self._told, self._told_at = gist, now
        self._may_have_an_alarm = not all_move
        for rank in quiet:
            rank.files.mark_as_reported()
        lately_gone = [r for r, seen in watched.items() if r not in quiet and r.process == "gone"]
        for rank in lately_gone:
            del watched[rank]  # Its launcher may be about to end the job, or to restart it.
        return self._snapshot(watched, [rank for rank in quiet if rank.process != "gone"])

    def _is_quiet(self, rank: TrackedRank, seen: WatchedRank, now: float) -> bool:
        is_missed = now - rank.gone_at >= WatchTimes(self._wait_s).missed_after_s
        return seen.effort is not None or is_missed

    def _is_moving_or_gone(self, seen: WatchedRank) -> bool:
        return seen.quiet_s < self._wait_s or seen.process == "gone"

    def _is_due(self, gist: dict[int, object], now: float) -> bool:
        if not gist:
            return bool(self._told)
        apart_s = self._most_apart_s if gist == self._told else self._least_apart_s
        return not self._told or now - self._told_at >= apart_s

    def _one_is_about_to_be_quiet(self, watched: Collection[WatchedRank]) -> bool:
        """Ranks stop a moment apart. The first snapshot waits that moment for the last of them."""
        if self._told:
            return False
        moment_s = self._times.lull_s
        longest_s = max((seen.quiet_s for seen in watched), default=0)
        if longest_s > self._wait_s + 2 * moment_s:
            return False
        not_yet = (seen for seen in watched if seen.effort is None and seen.process != "gone")
        return any(seen.quiet_s > self._wait_s - moment_s for seen in not_yet)

    def _snapshot(
        self, watched: dict[TrackedRank, WatchedRank], quiet: list[TrackedRank]
    ) -> Snapshot:
        gaps = list(self._gaps)
        can_answer = [r for r in quiet if r.process == "running" and not watched[r].holds_gil]
        dumps = take_dumps({rank.pulse.rank: rank.files for rank in can_answer}, gaps)
        stacks = self._stacks(quiet, watched, gaps)
        pids = {r.pulse.rank: r.pid for r in quiet if not is_working(watched[r])}
        unexplained = pids.keys() & {dump.rank for dump in dumps if _may_hide_a_wait(dump)}
        add_missing_frames({pids[s.rank]: s for s in stacks if s.rank in unexplained})
        facts: list[RankDump | RankStack] = [*dumps, *stacks]
        for fact in facts:
            fact.host, fact.pod = self._place
        for rank in watched:
            if rank.has_lost_its_pulse:
                why = "its pulse has stopped, as it does if the node's disk is full"
                gaps.append(Gap(what=f"rank {rank.pulse.rank}", why=why))
        return Snapshot(
            node=self._place.node,
            pod=self._place.pod,
            world=self._name,
            world_size=self._size,
            taken_at=time.time(),
            wait_s=self._wait_s,
            next_in_s=self._most_apart_s,
            ranks=sorted(watched.values(), key=lambda seen: seen.rank),
            dumps=dumps,
            stacks=stacks,
            gaps=gaps,
        )

    def _stacks(
        self, quiet: list[TrackedRank], watched: dict[TrackedRank, WatchedRank], gaps: list[Gap]
    ) -> list[RankStack]:
        tree = ProcessTree()
        stacks = []
        for rank in quiet:
            number = rank.pulse.rank
            read = [sample.stacks for sample in rank.samples if isinstance(sample.stacks, Stacks)]
            if not read:
                gaps.append(Gap(what=f"rank {number}'s stack", why=str(rank.samples[-1].stacks)))
                continue
            threads = read[-1].threads
            needs_no_more = frames.is_communicating(threads[0]) or is_working(watched[rank])
            stack = RankStack(
                format_version=1,
                rank=number,
                host=self._place.node,
                why="running",
                at=time.time(),
                threads=threads,
                children=[] if needs_no_more else stacks_of_children(rank.pid, tree),
                source="py-spy",
            )
            stacks.append(stack)
        return stacks


def _may_hide_a_wait(dump: RankDump) -> bool:
    return not dump.on_gpu and dump.entries.first_unfinished is None


def _gist(rank: TrackedRank, seen: WatchedRank) -> object:
    """Return what, if it changes, could change the judgement."""
    if seen.effort is None or is_working(seen):
        return seen.process
    return seen.process, rank.quiet_since, frames.call_site(rank.samples[-1].main_stack or ())


def _owners_wait(typed: str, sites_wait_s: float) -> tuple[float, list[Gap]]:
    """Return the wait for a job. Its owner can lengthen the site's, and cannot shorten it."""
    try:
        return min(max(sites_wait_s, float(typed or 0)), LONGEST_WAIT_S), []
    except ValueError:
        why = f"'{printable(typed)}' is not a number of seconds, so {sites_wait_s:g} was used"
        return sites_wait_s, [Gap(what=WAIT_VARIABLE, why=why)]
