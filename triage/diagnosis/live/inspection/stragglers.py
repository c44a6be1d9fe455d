"""Find the ranks that a moving job waits for, and where they spend that time.

The ranks of a job keep step, so each step takes them all the same time. The one that waits least is
then the one that the others wait for. Samples that follow each other are not independent, so the
test is on slices of the time, and a rank must be late in slice after slice.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, median, median_high, stdev
from typing import NamedTuple

from triage.diagnosis.live.inspection.seen_rank import SeenRank, hosts, numbers
from triage.diagnosis.wording.phrases import source_line
from triage.model.inspection import ProfileRow, Straggler
from triage.model.rank_samples import Place

_SLICES = 10
_LEAST_DELAY_SHARE = 0.1
_FALSE_ALARM_CHANCE = 0.0005  # For the whole job, however many ranks it has.
_PROFILE_ROWS = 5
_LEAST_PROFILE_SHARE = 0.02
_FEWEST_STEPS = 4
_FEWEST_SAMPLES_IN_A_STEP = 8
_STEP_TOLERANCE = 0.5


class Delays(NamedTuple):
    """For each late rank, the share of the time that the others wait for it."""

    steady: dict[SeenRank, float]
    unsteady: dict[SeenRank, float]  # Chance, or one slow step, could explain these.


class Slowdown(NamedTuple):
    ranks: list[SeenRank]
    place: Place  # Where they spend most of the time that their peers do not.
    straggler: Straggler


def find_delays(ranks: Sequence[SeenRank]) -> Delays:
    by_waits = _delays(ranks, lambda place: not place.is_a_wait)
    # The peers may wait for their GPUs at a line that does not show it. But whatever time a rank
    # alone spends waiting for its data, they must wait too.
    by_loader = _delays(ranks, lambda place: place.kind == "loader")
    steady = by_waits.steady or by_loader.steady
    # A rank that is much less late than the latest holds nobody up.
    least = max(steady.values(), default=0) / 2
    steady = {rank: share for rank, share in steady.items() if share >= least}
    return Delays(steady, by_waits.unsteady | by_loader.unsteady)


def slowdowns(late: dict[SeenRank, float], ranks: Sequence[SeenRank]) -> list[Slowdown]:
    """Describe the late ranks, together where they are late at the same line. The worst leads."""
    peers_shares = _mean_shares([rank for rank in ranks if rank not in late])
    by_place: dict[Place, list[SeenRank]] = defaultdict(list)
    for rank in late:
        by_place[_by_excess(rank.shares, peers_shares)[0]].append(rank)
    found = [
        Slowdown(same, place, _describe(same, place, fmean(late[r] for r in same), peers_shares))
        for place, same in by_place.items()
    ]
    return sorted(found, key=lambda slowdown: -slowdown.straggler.delay_share)


def _delays(ranks: Sequence[SeenRank], is_own_time: Callable[[Place], bool]) -> Delays:
    delays = Delays({}, {})
    if len(ranks) < 2:
        return delays
    slices = {rank: _sliced(rank.hits(is_own_time)) for rank in ranks}
    # The quicker half are the yardstick, so a job in which most ranks are slow has no straggler.
    by_speed = sorted(ranks, key=lambda rank: fmean(slices[rank]))
    middle = (len(ranks) - 1) // 2
    yardstick = by_speed[(middle + 1) // 2 : middle + 1]
    usual = [fmean(shares) for shares in zip(*(slices[rank] for rank in yardstick), strict=True)]
    least_z = NormalDist().inv_cdf(1 - _FALSE_ALARM_CHANCE / len(ranks))
    for rank in by_speed[middle + 1 :]:
        excess = [own - theirs for own, theirs in zip(slices[rank], usual, strict=True)]
        if fmean(excess) >= _LEAST_DELAY_SHARE:
            is_steady = _z_score(excess) >= least_z and not _stopped_midway(excess)
            (delays.steady if is_steady else delays.unsteady)[rank] = fmean(excess)
    return delays


def _stopped_midway(excess: list[float]) -> bool:
    """Return whether the job moved at first, and the others then waited to the end."""
    return excess[0] < 0.9 and min(excess[_SLICES // 2 :]) == 1


def _sliced(hits: list[bool]) -> list[float]:
    edges = [len(hits) * index // _SLICES for index in range(_SLICES + 1)]
    return [fmean(hits[start:end]) for start, end in itertools.pairwise(edges)]


def _z_score(values: list[float]) -> float:
    """Test that the mean is above 0. Student's t is turned into z by Wallace's approximation."""
    spread = stdev(values)
    if spread == 0:
        return math.inf
    t = fmean(values) / spread * math.sqrt(len(values))
    degrees = len(values) - 1
    return (8 * degrees + 1) / (8 * degrees + 3) * math.sqrt(degrees * math.log1p(t * t / degrees))


def _mean_shares(ranks: Sequence[SeenRank]) -> dict[Place, float]:
    means: dict[Place, float] = defaultdict(float)
    for rank in ranks:
        for place, share in rank.shares.items():
            means[place] += share / len(ranks)
    return means


def _by_excess(shares: dict[Place, float], peers_shares: dict[Place, float]) -> list[Place]:
    """Order places by how much more time was spent there than the peers did. Waits come last."""
    return sorted(shares, key=lambda p: (p.is_a_wait, peers_shares.get(p, 0) - shares[p]))


def _describe(
    ranks: list[SeenRank], place: Place, delay_share: float, peers_shares: dict[Place, float]
) -> Straggler:
    shares = _mean_shares(ranks)
    own = [p for p in _by_excess(shares, peers_shares) if not p.is_a_wait]
    shown = [p for p in own if p == place or shares[p] >= _LEAST_PROFILE_SHARE][:_PROFILE_ROWS]
    peers_waits = Counter({p: share for p, share in peers_shares.items() if p.is_a_wait})
    shown += [wait for wait, _ in peers_waits.most_common(1)]
    first = ranks[0]
    span_ms = 1000 * first.samples.effort.span_s
    step_ms = _step_ms(first, place)
    operations = first.samples.operations
    worker = first.worker_site if place.kind == "loader" else None
    return Straggler(
        ranks=numbers(ranks),
        hosts=hosts(ranks),
        delay_share=round(delay_share, 2),
        step_ms=step_ms and round(step_ms),
        delay_ms_per_step=step_ms and round(delay_share * step_ms),
        delay_ms_per_collective=round(delay_share * span_ms / operations, 1)
        if operations
        else None,
        profile=[_row(p, shares.get(p, 0), peers_shares.get(p, 0)) for p in shown],
        worker_call_site=source_line(worker) if worker else None,
        worker_function=worker.function if worker else None,
    )


def _row(place: Place, share: float, peers_share: float) -> ProfileRow:
    return ProfileRow(
        call_site=source_line(place.site) if place.site else None,
        function=place.site.function if place.site else None,
        call=place.call or None,
        share=round(share, 2),
        peers_share=round(peers_share, 2),
    )


def _step_ms(rank: SeenRank, place: Place) -> float | None:
    """Return the time between the rank's returns to its slow line, if that is regular.

    It is not where steps are too short for the samples to tell one from the next.
    """
    hits = rank.hits(lambda other: other == place)
    returns = [index for index in range(1, len(hits)) if hits[index] and not hits[index - 1]]
    periods = [after - before for before, after in itertools.pairwise(returns)]
    if len(periods) < _FEWEST_STEPS - 1 or median(periods) < _FEWEST_SAMPLES_IN_A_STEP:
        return None
    usual = median_high(periods)
    regular = [period for period in periods if abs(period - usual) <= _STEP_TOLERANCE * usual]
    if len(regular) < 0.75 * len(periods):
        return None
    return fmean(regular) * 1000 * rank.samples.effort.span_s / len(hits)
