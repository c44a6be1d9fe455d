"""Conclude on a world in which some ranks were in one wait throughout.

The words claim no more than the samples show. To them, a pause that outlasts them is a hang.
"""

from triage.diagnosis.live.inspection.seen_rank import SeenRank, hosts, numbers, typical, who
from triage.diagnosis.live.inspection.world import STALLED, World
from triage.diagnosis.wording.live import IF_ON_PURPOSE
from triage.diagnosis.wording.phrases import duration, sentence, source_line
from triage.model.inspection import Inspection, RankActivity
from triage.model.verdict import BUGS, Advice, Finding, Verdict
from triage.model.watch_times import DEFAULT_WAIT_S
from triage.util.ranges import name_ranks

_STALLED_WORDS: dict[RankActivity, str] = {
    "still": "stayed in",
    "stopped": "stood stopped by a signal or a debugger in",
    "holding_gil": "held the GIL in",
}
# A rank that waits for less of its time than this takes no part in any steps.
_NEVER_WAITS = 0.02


def conclude_on_waits(world: World) -> Inspection | None:
    """Return None if nobody waited throughout, or if only ranks that step could be awaited."""
    waiting = world.doing("waiting")
    if not waiting:
        return None
    stalled = world.doing(*STALLED)
    busy = [rank for rank in world.doing("working") if rank.waiting_share < _NEVER_WAITS]
    if busy and not world.doing("stopped", "holding_gil"):
        return _held_up(world, busy, waiting)
    if stalled:
        return _with_caveat(world, _stalled(world, stalled, waiting))
    if len(waiting) + len(world.doing("unknown")) == len(world.ranks):
        return _with_caveat(world, _all_wait(world, waiting))
    return None


def _held_up(world: World, busy: list[SeenRank], waiting: list[SeenRank]) -> Inspection:
    verb = "is" if len(busy) == 1 else "are"
    text = (
        f"for {world.seen_for}, {_waited(waiting)} for {who(busy)}, which {verb} at work in "
        f"{typical(busy).where}"
    )
    again = "That may be an evaluation or a checkpoint. If it stays so, look for an endless loop."
    return Inspection(
        outcome="held_up",
        summary=sentence(text),
        straggler_ranks=numbers(busy),
        advice=[Advice(kind="do", text=f"Inspect it again in a while. {again}")],
    )


def _stalled(world: World, stalled: list[SeenRank], waiting: list[SeenRank]) -> Inspection:
    verdict = world.verdict()
    if verdict.cause in BUGS:
        return _from_verdict(world, verdict)
    # A rank that was stopped, or keeps the GIL, is a surer cause than one that merely rests.
    stalled = world.doing("stopped", "holding_gil") or stalled
    named = [rank for rank in stalled if rank.number in verdict.culprit_ranks]
    is_diagnosed = verdict.cause == "rank_stalled" and len(named) == len(verdict.culprit_ranks) > 0
    stand_out = 2 * len(stalled) <= len(world.ranks) and len({r.place for r in stalled}) == 1
    if not is_diagnosed and not stand_out:
        return _from_verdict(world, verdict)
    culprits = named if is_diagnosed else stalled
    first = typical(culprits)
    verb = "seems" if len(culprits) == 1 else "seem"
    text = (
        f"{who(culprits)} {verb} stuck: for {world.seen_for}, "
        f"{'it' if len(culprits) == 1 else 'they'} {_STALLED_WORDS[world.activities[first]]} "
        f"{first.where}, while {_waited(waiting)}"
    )
    if is_diagnosed:
        return _from_verdict(world, verdict).model_copy(update={"summary": sentence(text)})
    # The diagnosis also suspects the ranks that cannot be seen, as most cannot from one node.
    finding = Finding(
        cause="rank_stalled",
        confidence="medium",
        ranks=numbers(culprits),
        hosts=[],
        operation=typical(waiting).place.call or None,
        call_site=source_line(first.place.site) if first.place.site else None,
    )
    return Inspection(
        outcome="stuck",
        state="hanging",
        cause="rank_stalled",
        summary=sentence(text),
        culprit_ranks=numbers(culprits),
        culprit_hosts=hosts(culprits),
        findings=[finding],
    )


def _all_wait(world: World, waiting: list[SeenRank]) -> Inspection:
    unread = sorted([*world.unseen, *numbers(world.doing("unknown"))])
    if unread:
        text = (
            f"the job seems stuck: for {world.seen_for}, {_waited(waiting)}, perhaps for "
            f"{name_ranks(unread)}, which could not be seen"
        )
        return _undetermined(text, unread)
    verdict = world.verdict()
    if verdict.cause in BUGS or verdict.culprit_ranks:
        return _from_verdict(world, verdict)
    # One transfer or one step on the GPU may well outlast the samples, so no fault is named.
    usual = typical(waiting).place
    most = [rank for rank in waiting if rank.place == usual]
    odd = [rank for rank in waiting if rank.place != usual]
    others = _waited(odd) if odd else "none worked"
    text = f"the job seems stuck: for {world.seen_for}, {_waited(most)}, and {others}"
    return _undetermined(text, numbers(odd) if len(odd) < len(most) else [])


def _undetermined(text: str, candidates: list[int]) -> Inspection:
    return Inspection(
        outcome="stuck",
        state="hanging",
        cause="undetermined",
        confidence="low",
        summary=sentence(text),
        candidate_ranks=candidates,
    )


def _from_verdict(world: World, verdict: Verdict) -> Inspection:
    summary = verdict.summary[:1].lower() + verdict.summary[1:]
    return Inspection(
        outcome="stuck",
        state="hanging",
        cause=verdict.cause,
        confidence=verdict.confidence,
        summary=f"The job seems stuck, and has not moved for {world.seen_for}: {summary}",
        culprit_ranks=verdict.culprit_ranks,
        culprit_hosts=verdict.culprit_hosts,
        candidate_ranks=verdict.candidate_ranks,
        findings=verdict.findings,
        evidence=verdict.evidence,
        advice=[advice for advice in verdict.advice if advice.text != IF_ON_PURPOSE],
    )


def _with_caveat(world: World, inspection: Inspection) -> Inspection:
    """Say what else it could be, unless the wait is known to be long or can never end."""
    may_go_on = any(live.grace in ("checkpoint", "compiler") for live in world.live_ranks.values())
    is_proven = inspection.cause in BUGS and any(rank.samples.dump for rank in world.ranks)
    if is_proven or (_waited_s(world) >= DEFAULT_WAIT_S and not may_go_on):
        return inspection
    pause = "A slow checkpoint or compilation" if may_go_on else "A pause, or one long step,"
    again = Advice(kind="do", text=f"{pause} looks the same. To be surer, try `--seconds 30`.")
    capped = {"confidence": "medium"} if inspection.confidence == "high" else {}
    findings = [finding.model_copy(update=capped) for finding in inspection.findings[:1]]
    findings += inspection.findings[1:]
    advice = [again, *inspection.advice]
    return inspection.model_copy(update={**capped, "findings": findings, "advice": advice})


def _waited_s(world: World) -> float:
    """A pulse knows how long its rank had waited before the first sample."""
    return max(min(rank.samples.quiet_s or 0 for rank in world.doing("waiting")), world.sampled_s)


def _waited(waiting: list[SeenRank]) -> str:
    first = typical(waiting)
    mostly = "" if all(rank.place == first.place for rank in waiting) else ", among other places,"
    quiet_s = min(rank.samples.quiet_s or 0 for rank in waiting)
    is_longer = quiet_s > 2 * first.samples.effort.span_s
    so_far = f" ({duration(1000 * quiet_s)} so far)" if is_longer else ""
    return f"{name_ranks(numbers(waiting))} waited{so_far}{mostly} in {first.where}"
