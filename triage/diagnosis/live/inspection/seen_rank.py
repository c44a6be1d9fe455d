"""One rank's samples, with what follows from them alone."""

from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property

from triage.diagnosis.live.effort import is_working
from triage.diagnosis.live.inspection import places
from triage.diagnosis.state import frames
from triage.model.facts.dump import Frame, Stack
from triage.model.rank_samples import Place, RankSamples
from triage.model.snapshot import WatchedRank
from triage.util.ranges import fold_hosts, name_ranks

_FEWEST_SAMPLES = 20
_BUSY_CPU_SHARE = 0.25
_HOSTS_NAMED = 4


@dataclass(eq=False)
class SeenRank:
    number: int
    host: str
    samples: RankSamples

    @property
    def is_read(self) -> bool:
        return len(self.samples.timeline) >= _FEWEST_SAMPLES and bool(self.samples.threads)

    @property
    def stack(self) -> Stack:
        return self.samples.threads[0] if self.samples.threads else ()

    @cached_property
    def shares(self) -> dict[Place, float]:
        """The share of its time at each place, largest first."""
        portable = [places.portable(place) for place in self.samples.places]
        timeline = self.samples.timeline
        counts = Counter(portable[index] for index in timeline)
        return {place: count / len(timeline) for place, count in counts.most_common()}

    @property
    def place(self) -> Place:
        return next(iter(self.shares), Place(site=None, kind="own"))

    @property
    def waiting_share(self) -> float:
        return sum(share for place, share in self.shares.items() if place.is_a_wait)

    @property
    def worker_stack(self) -> Stack:
        return next(iter(self.samples.workers), ())

    @property
    def worker_site(self) -> Frame | None:
        return frames.call_site(self.worker_stack)

    @property
    def where(self) -> str:
        return places.name(self.place, self.worker_site)

    def hits(self, is_wanted: Callable[[Place], bool]) -> list[bool]:
        """Return, for each sample in turn, whether its place is such a one."""
        wanted = [is_wanted(places.portable(place)) for place in self.samples.places]
        return [wanted[index] for index in self.samples.timeline]

    @property
    def is_working(self) -> bool:
        return is_working(self.as_watched())

    @property
    def uses_cpu(self) -> bool:
        effort = self.samples.effort
        return effort.cpu_s >= _BUSY_CPU_SHARE * effort.span_s

    @property
    def stayed_in_one_call(self) -> bool:
        """Whether nothing shows that its main thread ever returned from where it is.

        Samples alone do not show that. A rank that waits for a slow peer does its own part of the
        step in a moment, and they may all miss that.
        """
        samples = self.samples
        if not (self.is_read and samples.has_one_stack):
            return False
        if samples.device == "cpu" and self.place.is_a_wait:
            # Gloo's waits sleep until they end, and a backward pass on the CPU computes.
            computes = self.place.kind == "device" and self.uses_cpu
            return not computes and (samples.wakeups == 0 or samples.operations == 0)
        return not samples.operations

    @property
    def holds_gil(self) -> bool:
        samples = self.samples
        if not (samples.gil_is_held and samples.has_one_stack):
            return False
        # A loop in Python has the GIL too, but lets the pulse run. A wait for the GPU may keep it.
        return not self.uses_cpu or (samples.pulse_is_stale and not self.place.is_a_wait)

    def as_watched(self) -> WatchedRank:
        samples = self.samples
        return WatchedRank(
            rank=self.number,
            process="stopped" if samples.is_stopped else "running",
            quiet_s=max(samples.quiet_s or 0, samples.effort.span_s),
            effort=samples.effort,
            holds_gil=self.holds_gil,
        )


def numbers(ranks: Collection[SeenRank]) -> list[int]:
    return sorted(rank.number for rank in ranks)


def hosts(ranks: Collection[SeenRank]) -> list[str]:
    return sorted({rank.host for rank in ranks})


def who(ranks: Collection[SeenRank]) -> str:
    """Name ranks with their hosts, such as `rank 2 on n3`."""
    names = hosts(ranks)
    where = fold_hosts(names) if len(names) <= _HOSTS_NAMED else f"{len(names)} hosts"
    return f"{name_ranks(numbers(ranks))} on {where}"


def typical(ranks: Collection[SeenRank]) -> SeenRank:
    """Return the first of the ranks that are where most of them are."""
    count_at = Counter(rank.place for rank in ranks)
    return max(ranks, key=lambda rank: (count_at[rank.place], -rank.number))
