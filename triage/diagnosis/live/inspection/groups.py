"""Group the ranks that were doing the same thing in the same place."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean

from triage.diagnosis.live.inspection.seen_rank import SeenRank, hosts, numbers
from triage.diagnosis.state import frames
from triage.diagnosis.wording.phrases import frame_name, source_line
from triage.model.facts.dump import Stack
from triage.model.inspection import RankActivity, StackGroup


def stack_groups(
    activities: Mapping[SeenRank, RankActivity], named: Collection[int]
) -> list[StackGroup]:
    """The groups of the `named` ranks come first. Then the smaller ones do, as the odd ones out."""
    alike: dict[object, list[SeenRank]] = defaultdict(list)
    for rank, activity in activities.items():
        stack = frames.portable(frames.user_frames(rank.stack))
        worker = frames.portable(frames.user_frames(_worker_stack(rank)))
        alike[rank.number in named, activity, rank.place, stack, worker].append(rank)
    ordered = sorted(alike.values(), key=lambda same: (same[0].number not in named, len(same)))
    return [_group(same, activities[same[0]]) for same in ordered]


def _worker_stack(rank: SeenRank) -> Stack:
    return rank.worker_stack if rank.place.kind == "loader" else ()


def _group(ranks: list[SeenRank], activity: RankActivity) -> StackGroup:
    place, worker_stack = ranks[0].place, _worker_stack(ranks[0])
    worker = frames.call_site(worker_stack)
    return StackGroup(
        ranks=numbers(ranks),
        hosts=hosts(ranks),
        pids=[rank.samples.pid for rank in ranks],
        activity=activity,
        call_site=source_line(place.site) if place.site else None,
        function=place.site.function if place.site else None,
        call=place.call or None,
        share=round(fmean(rank.shares.get(place, 0) for rank in ranks), 2),
        worker_call_site=source_line(worker) if worker else None,
        worker_function=worker.function if worker else None,
        frames=list(map(frame_name, frames.user_frames(ranks[0].stack))),
        worker_frames=list(map(frame_name, frames.user_frames(worker_stack))),
    )
