"""Snapshots are the user's word. Whatever they hold, the judge neither fails nor marks a host."""

import os
import random

from tests.diagnosis.live.snapshots import (
    GLOO_LONG_S,
    RECORDED,
    SPINNING,
    WANDERING,
    WRITING,
    named,
    recorded,
    simulated,
    stalled,
)
from tests.simulator import Fault
from triage.diagnosis.live.judge import has_resumed, judge
from triage.model.facts.entries import STATES, Entries

ROUNDS = 10 * int(os.environ.get("EXAMPLES", 60))


def changed(snapshots, **fields):
    return [snapshot.model_copy(update=fields) for snapshot in snapshots]


def test_snapshots_that_cannot_be_of_one_world_raise_no_alarm():
    first, second = stalled(2).snapshots()
    assert judge([]) is None
    assert judge([first, second, *changed([second], node="other")]) is None
    assert judge([first, *changed([second], world_size=8)]) is None
    assert judge([first, *changed([second], world="4/1/1")]) is None
    assert judge(changed([first, second], world_size=3)) is None


def test_whole_worlds_of_one_name_are_judged_each_by_itself():
    def beside_a_healthy_one(job):
        return [*changed(recorded("evaluation").snapshots(), node="n2"), *job.snapshots()]

    job = recorded("lock")
    hang = judge(beside_a_healthy_one(job))
    assert (named(hang)[:3], hang.verdict.culprit_hosts) == (("still", "rank_stalled", [1]), ["n1"])
    assert not has_resumed(hang, beside_a_healthy_one(job.wait(5)))
    assert has_resumed(hang, beside_a_healthy_one(job.move(0, 1, 2)))


def test_a_snapshot_speaks_only_for_its_own_ranks_and_its_own_node():
    first, second = stalled(2).snapshots()
    forged = {"host": "victim", "pod": "victim"}
    second.dumps = [dump.model_copy(update=forged) for dump in second.dumps]
    second.stacks = [s.model_copy(update=forged | {"why": "raised"}) for s in second.stacks]
    first.stacks += [first.stacks[0].model_copy(update={"rank": 2})]
    hang = judge([second, first])
    assert named(hang) == ("still", "rank_stalled", [2], "train.py:41")
    assert "victim" not in hang.model_dump_json()


def damage(job, others, dice):
    rank = dice.choice(list(job.nodes))
    other = dice.choice(others)
    if rank not in job.seen:
        return
    match dice.randrange(9):
        case 0 if len(job.seen) > 1:
            job.hide(rank)
        case 1:
            dice.choice([job.dumps, job.stacks]).pop(rank, None)
        case 2:
            job.dumps[rank] = dice.choice([*other.dumps.values()]).model_copy(update={"rank": rank})
        case 3:
            saved = dice.choice([*other.stacks.values()])
            threads = dice.choice([saved.threads, [()], [*saved.children, ()]])
            job.stacks[rank] = saved.model_copy(update={"rank": rank, "threads": threads})
        case 4:
            job.change(rank, effort=dice.choice([None, SPINNING, WRITING, WANDERING]))
        case 5:
            job.change(rank, **dice.choice([{"process": "gone"}, {"process": "stopped"}]))
        case 6:
            job.change(rank, **dice.choice([{"holds_gil": True}, {"quiet_s": 1e300}]))
        case 7 if rank in job.dumps:
            entries = list(job.dumps[rank].entries)[: dice.choice([0, 1, 3, 1000])]
            for at in dice.sample(range(len(entries)), min(len(entries), 2)):
                seq = dice.choice([-1, 0, 1, entries[at].seq, 1 << 62])
                entries[at] = entries[at]._replace(seq=seq, state=dice.choice(STATES))
            job.dumps[rank] = job.dumps[rank].model_copy(update={"entries": Entries.of(entries)})
        case 8 if rank in job.dumps:
            fields = {"members": dice.choice([None, "", "0", "0-9"]), "timeout_ms": -1}
            groups = [group._replace(**fields) for group in job.dumps[rank].groups]
            job.dumps[rank] = job.dumps[rank].model_copy(update={"groups": groups})


def test_damaged_snapshots_give_silence_or_a_verdict_that_marks_no_host():
    dice = random.Random(1)
    makers = [lambda name=path.stem: recorded(name) for path in sorted(RECORDED.iterdir())]
    for kind in ("stall", "branch", "order", "network", "gpu_hang", "unreported", "size"):
        makers.append(lambda kind=kind: simulated(Fault(kind, 1), tp=2, dp=1, pp=2))
    others = [make() for make in makers]
    alarms = 0
    for _ in range(ROUNDS):
        job = dice.choice(makers)()
        for _ in range(dice.randint(1, 4)):
            damage(job, others, dice)
        if hang := job.wait(dice.choice([0, GLOO_LONG_S])).judge():
            alarms += 1
            verdict = hang.verdict
            assert verdict.cause != "none"
            assert verdict.suspect_hosts == []
            assert not any(finding.died_silently for finding in verdict.findings)
            assert not has_resumed(hang, job.snapshots())
    assert alarms > ROUNDS / 4
