"""Join the nodes' samples into worlds, and say what each rank of a world is doing."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from triage.diagnosis.diagnose import explain
from triage.diagnosis.live.grace import grace_of
from triage.diagnosis.live.inspection.seen_rank import SeenRank
from triage.diagnosis.state.case import Case
from triage.diagnosis.state.live_rank import LiveJob, LiveRank
from triage.model.common_bug import CommonBug
from triage.model.evidence import Evidence
from triage.model.facts.stack import RankStack
from triage.model.inspection import RankActivity
from triage.model.rank_samples import NodeSamples
from triage.model.verdict import Verdict

STALLED: tuple[RankActivity, ...] = ("still", "stopped", "holding_gil")


class World:
    """The ranks of one program."""

    def __init__(self, ranks: Sequence[SeenRank], common_bugs: Sequence[CommonBug] = ()) -> None:
        self.ranks = sorted(ranks, key=lambda rank: rank.number)
        self.size = max(max(rank.samples.world_size or 0, rank.number + 1) for rank in ranks)
        self.unseen = sorted(set(range(self.size)) - {rank.number for rank in ranks})
        self.sampled_s = max(rank.samples.effort.span_s for rank in ranks)
        self.seen_for = f"the {self.sampled_s:.0f} s sampled"
        self._common_bugs = common_bugs

    def doing(self, *activities: RankActivity) -> list[SeenRank]:
        return [rank for rank in self.ranks if self.activities[rank] in activities]

    @cached_property
    def activities(self) -> dict[SeenRank, RankActivity]:
        """Here a rank is `waiting` only if it was in one wait from the first sample to the last."""
        waiting = self._waiting_throughout()
        return {rank: _activity(rank, rank in waiting) for rank in self.ranks}

    @cached_property
    def live_ranks(self) -> dict[int, LiveRank]:
        """The ranks as the judge would give them to the diagnosis."""
        seen = [rank for rank in self.ranks if self.activities[rank] != "unknown"]
        return {rank.number: _as_live_rank(rank, self.activities[rank]) for rank in seen}

    def verdict(self) -> Verdict:
        """Diagnose the world as hung."""
        evidence = Evidence(common_bugs=self._common_bugs)
        evidence.hosts = {rank.number: rank.host for rank in self.ranks}
        evidence.stacks = [_as_rank_stack(rank) for rank in self.ranks if rank.samples.threads]
        for rank in self.ranks:
            if dump := rank.samples.dump:
                # Gloo's dump may give a subgroup's size as the world's.
                fields = {"rank": rank.number, "host": rank.host, "world_size": self.size}
                evidence.dumps.append(dump.model_copy(update=fields))
        return explain(Case(evidence, LiveJob(self.size, self.live_ranks)), hung=True)

    def _waiting_throughout(self) -> set[SeenRank]:
        stayed = [rank for rank in self.ranks if rank.stayed_in_one_call]
        waiting = {rank for rank in stayed if rank.place.is_a_wait}
        # Almost any line can wait for the GPU, and NCCL then spins a core. A rank's unfinished
        # operation shows that. Without dumps, it takes most of the job spinning at one line.
        on_gpus = [r for r in stayed if r.place.kind == "own" and r.samples.device == "gpu"]
        spinning = [rank for rank in on_gpus if rank.uses_cpu]
        count_at = Counter(rank.place for rank in spinning)
        for rank in spinning:
            is_with_most = count_at[rank.place] >= max(len(self.ranks) / 2, 2)
            if _pending(rank) is not None or (is_with_most and not rank.samples.dump):
                waiting.add(rank)
        return waiting


def worlds_in(nodes: Sequence[NodeSamples], common_bugs: Sequence[CommonBug]) -> list[World]:
    by_name: dict[str, list[SeenRank]] = defaultdict(list)
    for node in nodes:
        for samples in node.ranks:
            by_name[samples.world].append(SeenRank(samples.rank, node.node, samples))
    return [World(ranks, common_bugs) for named in by_name.values() for ranks in _parted(named)]


def _parted(ranks: list[SeenRank]) -> list[list[SeenRank]]:
    """Make sure that no world has a number twice. The ranks come node by node."""
    if len({rank.number for rank in ranks}) == len(ranks):
        return [ranks]
    by_host = [list(same) for _, same in itertools.groupby(ranks, key=lambda rank: rank.host)]
    each_is_whole = all(len(same) == same[0].samples.world_size for same in by_host)
    if len(by_host) > 1 and each_is_whole:  # Each node runs a program of its own.
        return [world for same in by_host for world in _parted(same)]
    guessed = {"is_guess": True, "dump": None}
    return [
        [SeenRank(n, r.host, r.samples.model_copy(update=guessed)) for n, r in enumerate(ranks)]
    ]


def _activity(rank: SeenRank, is_waiting: bool) -> RankActivity:
    if rank.samples.is_stopped:
        return "stopped"
    if not rank.is_read:
        return "unknown"
    if rank.holds_gil:
        return "holding_gil"
    if is_waiting:
        return "waiting"
    # A rank that goes in and out of waits takes part in the job's steps, however little it does.
    return "working" if rank.is_working or rank.waiting_share or _has_stepped(rank) else "still"


def _has_stepped(rank: SeenRank) -> bool:
    """A side group may tick in another thread, so the main thread must have woken too."""
    samples = rank.samples
    return bool(samples.operations or samples.gloo_has_run) and samples.wakeups > 0


def _pending(rank: SeenRank) -> int | None:
    dump = rank.samples.dump
    return dump.entries.first_unfinished if dump else None


def _as_live_rank(rank: SeenRank, activity: RankActivity) -> LiveRank:
    seen = rank.as_watched()
    if activity == "waiting":
        return LiveRank(seen, "waiting", seen.quiet_s, _pending(rank))
    if activity == "working":
        return LiveRank(seen, "moving" if rank.waiting_share else "working", seen.quiet_s)
    if activity == "stopped":
        return LiveRank(seen, "stopped", seen.quiet_s)
    return LiveRank(seen, "still", seen.quiet_s, grace=grace_of(_as_rank_stack(rank)))


def _as_rank_stack(rank: SeenRank) -> RankStack:
    return RankStack(
        format_version=1,
        rank=rank.number,
        host=rank.host,
        why="running",
        at=rank.samples.taken_at,
        threads=rank.samples.threads,
        children=rank.samples.workers,
        source="py-spy",
    )
