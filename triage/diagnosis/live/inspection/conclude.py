"""Turn the samples of a job's nodes into one Inspection."""

from collections.abc import Sequence
from typing import get_args

from triage.diagnosis.live.inspection import places, stragglers
from triage.diagnosis.live.inspection.groups import stack_groups
from triage.diagnosis.live.inspection.seen_rank import SeenRank, numbers, typical, who
from triage.diagnosis.live.inspection.stuck import conclude_on_waits
from triage.diagnosis.live.inspection.world import STALLED, World, worlds_in
from triage.diagnosis.wording.phrases import duration, sentence
from triage.model.common_bug import CommonBug
from triage.model.facts.gap import Gap
from triage.model.inspection import InspectedRank, Inspection, Outcome
from triage.model.rank_samples import NodeSamples
from triage.model.verdict import Advice
from triage.util.ranges import name_ranks

_MOST_URGENT_FIRST = get_args(Outcome)
_ON_A_GPU = Advice(
    kind="do",
    text="Take the delay as an upper bound. A stack cannot tell a wait for a peer from a wait for "
    "the rank's own GPU.",
)


def conclude(
    nodes: Sequence[NodeSamples], gaps: Sequence[Gap] = (), common_bugs: Sequence[CommonBug] = ()
) -> Inspection:
    """At least one node must have sampled a process. `gaps` are those that no node knows of."""
    all_gaps = [*gaps, *(gap for node in nodes for gap in node.gaps)]
    with_ranks = [node for node in nodes if node.are_ranks and node.ranks]
    if not with_ranks:
        return _of_plain_processes(nodes).model_copy(update={"gaps": all_gaps})
    found = [(_of_world(world), world) for world in worlds_in(with_ranks, common_bugs)]
    found.sort(key=lambda pair: (_MOST_URGENT_FIRST.index(pair[0].outcome), -pair[1].size))
    (inspection, _), *others = found
    for other, world in others:
        what = f"another program's {who(world.ranks)}, as in pid {world.ranks[0].samples.pid}"
        why = f"only one program is shown. This one's outcome is `{other.outcome}`"
        all_gaps.append(Gap(what=what, why=why))
    return inspection.model_copy(update={"gaps": all_gaps + inspection.gaps})


def _of_world(world: World) -> Inspection:
    inspection = conclude_on_waits(world) or _without_a_standstill(world)
    activities = dict(world.activities)
    if inspection.outcome == "slow":
        peers = [r for r in world.doing("working") if r.number not in inspection.straggler_ranks]
        activities |= {rank: "waiting" for rank in peers if rank.place.is_a_wait}
    named = {*inspection.culprit_ranks, *inspection.straggler_ranks}
    ranks = [
        InspectedRank(
            rank=rank.number,
            rank_is_guess=rank.samples.is_guess,
            host=rank.host,
            pid=rank.samples.pid,
            activity=activity,
            waiting_share=round(rank.waiting_share, 2),
            samples=len(rank.samples.timeline),
        )
        for rank, activity in activities.items()
    ]
    details = {
        "sampled_s": round(world.sampled_s, 1),
        "world_size": world.size,
        "groups": stack_groups(activities, named),
        "ranks": ranks,
        "gaps": _gaps(world),
    }
    return inspection.model_copy(update=details)


def _without_a_standstill(world: World) -> Inspection:
    stalled, working = world.doing(*STALLED), world.doing("working")
    if not stalled and not working:
        summary = "No rank's stack could be read often enough to tell what the job is doing."
        return Inspection(
            outcome="unknown", cause="undetermined", confidence="low", summary=summary
        )
    if not working:
        return _idle(world, stalled)
    # A rank that looks still may be the slow one, if the samples missed its short waits.
    someone_steps = any(rank.waiting_share for rank in working)
    compared = world.doing("working", "still") if someone_steps else working
    delays = stragglers.find_delays(compared)
    if delays.steady:
        return _slow(stragglers.slowdowns(delays.steady, compared))
    if delays.unsteady:
        text = f"the job's ranks waited unevenly, but {world.seen_for} single out no rank"
        longer = Advice(kind="do", text="Sample twenty steps or more, with `--seconds`.")
        return Inspection(
            outcome="uneven", confidence="low", summary=sentence(text), advice=[longer]
        )
    return _moving(world)


def _moving(world: World) -> Inspection:
    working, resting = world.doing("working"), world.doing("waiting", *STALLED)
    if resting:
        text = (
            f"the job works in part: for {world.seen_for}, {who(resting)} stayed in "
            f"{typical(resting).where}"
        )
    elif len(working) == 1:
        text = f"{who(working)} works, mostly in {working[0].where}"
    else:
        text = f"the job works, and in {world.seen_for} no rank held the others up by much"
    seen_count = len(working) + len(resting)
    if seen_count < world.size:
        text += f", but only {seen_count} of its {world.size} ranks could be seen"
        return Inspection(outcome="moving", confidence="low", summary=sentence(text))
    return Inspection(outcome="moving", summary=sentence(text))


def _idle(world: World, stalled: list[SeenRank]) -> Inspection:
    if stopped := world.doing("stopped"):
        verb = "is" if len(stopped) == 1 else "are"
        text = f"{who(stopped)} {verb} stopped by a signal or a debugger, and no rank works"
    else:
        first = typical(stalled)
        same = [rank for rank in stalled if rank.place == first.place]
        text = (
            f"for {world.seen_for}, no rank worked and none waited for another: {who(same)} "
            f"stayed in {first.where}"
        )
    return Inspection(outcome="idle", confidence="low", summary=sentence(text))


def _slow(slowdowns: list[stragglers.Slowdown]) -> Inspection:
    ranks, place, worst = slowdowns[0]
    by_how_much = f"{worst.delay_share:.0%} of the time"
    if worst.step_ms and worst.delay_ms_per_step:
        delay, step = duration(worst.delay_ms_per_step), duration(worst.step_ms)
        by_how_much += f" (about {delay} of each {step} step)"
    elif worst.delay_ms_per_collective:
        by_how_much += f" (about {duration(worst.delay_ms_per_collective)} for each collective)"
    row = worst.profile[0]
    text = (
        f"the job moves, but the others wait for {who(ranks)} {by_how_much}: "
        f"{'it spends' if len(ranks) == 1 else 'they spend'} {row.share:.0%} of the time, against "
        f"the others' {row.peers_share:.0%}, in {places.name(place, ranks[0].worker_site)}"
    )
    advice = [_ON_A_GPU] if ranks[0].samples.device == "gpu" else []
    return Inspection(
        outcome="slow",
        summary=sentence(text),
        straggler_ranks=numbers([rank for slowdown in slowdowns for rank in slowdown.ranks]),
        stragglers=[slowdown.straggler for slowdown in slowdowns],
        advice=advice,
    )


def _gaps(world: World) -> list[Gap]:
    gaps = []
    if guessed := [rank.number for rank in world.ranks if rank.samples.is_guess]:
        why = "they are a guess by the order of starting, since no variable gives them"
        gaps.append(Gap(what=f"the numbers of {name_ranks(guessed)}", why=why))
    if world.unseen:
        why = "not found; on another node, or no longer running"
        gaps.append(Gap(what=name_ranks(world.unseen), why=why))
    return gaps


def _of_plain_processes(nodes: Sequence[NodeSamples]) -> Inspection:
    sampled = [(node.node, samples) for node in nodes for samples in node.ranks]
    world = World([SeenRank(number, *process) for number, process in enumerate(sampled)])
    shown = _of_world(world)
    count = "One Python process is" if len(sampled) == 1 else f"{len(sampled)} Python processes are"
    return Inspection(
        outcome="no_ranks",
        cause="undetermined",
        confidence="low",
        summary=f"No rank of a distributed job was found. {count} shown.",
        sampled_s=shown.sampled_s,
        groups=[group.model_copy(update={"ranks": []}) for group in shown.groups],
        ranks=[rank.model_copy(update={"rank": None}) for rank in shown.ranks],
    )
