"""Decide whether a running job hangs. The diagnosis runs only if it does.

The diagnosis cannot decide that: in a healthy pause too, ranks wait for one that is busy.
"""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from triage.diagnosis.diagnose import explain
from triage.diagnosis.live.effort import is_working
from triage.diagnosis.state.case import Case
from triage.model.common_bug import CommonBug
from triage.model.evidence import Evidence
from triage.model.snapshot import Snapshot
from triage.model.verdict import Verdict


class Hang(BaseModel):
    """An alarm, with what it takes to tell later whether the job has resumed."""

    verdict: Verdict  # Its state is `hanging`.
    # `still`: nobody who could end the wait is doing anything.
    # `overdue`: somebody works, or may, but has kept the others waiting past the longer limit.
    reason: Literal["still", "overdue"]
    waited_s: float
    # Where the job stands. If it resumes, the caller passes this to `judge` as a known pause.
    place: str
    seen_at: dict[int, float]  # When each rank that takes part was seen quiet, by its own clock.


def judge(
    snapshots: Sequence[Snapshot],
    common_bugs: Sequence[CommonBug] = (),
    known_pauses: Sequence[str] = (),
) -> Hang | None:
    """Judge one world by the latest snapshot of each of its watchers. None may be out of date."""
    evidence = evidence_in(snapshots, common_bugs)
    case = Case(evidence)
    quiet = {rank for rank, seen in evidence.watched.items() if seen.effort}
    waiting = quiet & case.ranks_that_were("waiting")
    others = set(range(snapshots[0].world_size)) - waiting
    watched = evidence.watched
    if not waiting or any(rank not in watched or is_working(watched[rank]) for rank in others):
        return None
    verdict = explain(case, hung=True).model_copy(update={"state": "hanging"})
    place = str(verdict.findings[0].call_site) if verdict.findings else ""
    if place in known_pauses:
        return None
    return Hang(
        verdict=verdict,
        reason="still",
        waited_s=max(watched[rank].quiet_s for rank in waiting),
        place=place,
        seen_at={r.rank: s.taken_at for s in snapshots for r in s.ranks if r.rank in quiet},
    )


def has_resumed(hang: Hang, snapshots: Sequence[Snapshot]) -> bool:
    """Return whether a rank that took part in the hang has begun an operation since."""
    return any(
        snapshot.taken_at - rank.quiet_s > hang.seen_at[rank.rank] - snapshot.wait_s / 2
        for snapshot in snapshots
        for rank in snapshot.ranks
        if rank.rank in hang.seen_at and rank.process == "running"
    )


def evidence_in(snapshots: Sequence[Snapshot], common_bugs: Sequence[CommonBug] = ()) -> Evidence:
    evidence = Evidence(common_bugs=common_bugs)
    for snapshot in snapshots:
        evidence.dumps += snapshot.dumps
        evidence.stacks += snapshot.stacks
        evidence.gaps += snapshot.gaps
        for rank in snapshot.ranks:
            evidence.watched[rank.rank] = rank
            evidence.hosts[rank.rank] = snapshot.node
    return evidence
