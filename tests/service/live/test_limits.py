"""What a node may send, how much of the service's time a job gets, and what is kept."""

import itertools

import pytest
import zstandard
from sqlalchemy import func, select

from tests.service.conftest import on_one_database
from tests.service.live.conftest import NODES, WORKING, hanging, stall, titles
from triage.client import Refused
from triage.service import retention
from triage.service.clock import DAY_S
from triage.service.live import intake, judging, stalls, stored_snapshots
from triage.service.store.tables import RunningRow, SnapshotRow, StallRow


def stored(site):
    with site.context.database.transaction() as session:
        tables = (SnapshotRow, RunningRow, StallRow)
        return [session.scalar(select(func.count()).select_from(table)) for table in tables]


@pytest.fixture
def judged(monkeypatch):
    """The number of snapshots in each call of the judge."""
    calls, judge = [], judging.judge

    def counted(snapshots, *more):
        calls.append(len(snapshots))
        return judge(snapshots, *more)

    monkeypatch.setattr(judging, "judge", counted)
    return calls


def test_a_node_speaks_only_for_itself_and_within_the_limits(site, start, monkeypatch):
    job = start()

    def answer_to(text):
        answer = site.request("POST", "/v1/snapshots", "n1", data=zstandard.compress(text))
        return answer.status_code, answer.json()["detail"]

    of_another = job.quiet("n2").model_dump_json().encode()
    assert answer_to(of_another) == (403, "the token of n1 cannot report on n2")
    assert answer_to(b"{}") == (422, "attempt: Field required")
    assert answer_to(bytes(33 << 20)) == (413, "the body is over the limit of 32 MiB")
    assert stored(site) == [0, 0, 0]

    reports = [job.quiet(node) for node in NODES]
    reports[2].snapshot.stacks[0].host = "n1"
    job.send(*reports)
    job.settle()
    assert stall(site).verdict.culprit_hosts == ["n3"]

    monkeypatch.setattr(intake, "MAX_WORLDS", 1)
    job.world = "another"
    with pytest.raises(Refused, match="job 7 is over the limit of 1 worlds"):
        job.hang()


def test_a_job_of_many_worlds_has_only_so_much_room_for_each_node(site, start, monkeypatch):
    job, other = start("1"), start("2")
    size = len(zstandard.compress(job.quiet("n1").model_dump_json().encode()))
    monkeypatch.setattr(intake, "MAX_BYTES_OF_A_NODE", size * 5 // 2)
    for world in "abab":  # A snapshot that replaces another takes no more room.
        job.world = world
        job.send(job.quiet("n1"))
    job.world = "c"
    with pytest.raises(Refused, match=r"job 1 is over the limit of .* snapshots from one node"):
        job.send(job.quiet("n1"))
    job.send(job.quiet("n2"), job.moving("n1"), other.quiet("n1"))
    assert stored(site) == [5, 2, 0]


def test_a_job_that_stalls_all_the_time_has_only_so_many_stored(site, start, monkeypatch, caplog):
    monkeypatch.setattr(stalls, "MAX_IN_A_DAY", 2)
    job, other = start("1"), start("2")
    for line in (41, 42, 43):
        job.hang(line=line)
        job.resume()
    other.hang()
    assert titles(site) == ["Job 1 has resumed", "Job 1 has resumed", "Job 2 seems stuck"]
    assert caplog.text.count("job 1 has reached the limit of 2 stalls a day") == 1

    job.wait(DAY_S)
    job.resume()
    job.hang(line=44)
    assert [listed.job_id for listed in hanging(site)] == ["1"]


@on_one_database
def test_a_node_whose_dumps_are_damaged_is_a_gap(site, start):
    job = start()
    job.hang(NODES[:3])
    damaged = job.quiet("n4").model_dump_json().replace('"entries":["', '"entries":["AAAA')
    site.request("POST", "/v1/snapshots", "n4", data=zstandard.compress(damaged.encode()))
    with site.context.database.transaction() as session:
        snapshot = stored_snapshots.of_world(session, 1)[3].parse()
    [gap] = snapshot.gaps
    assert ([seen.rank for seen in snapshot.ranks], snapshot.dumps) == ([3], [])
    assert gap.what == "the dumps and stacks from n4" and "the entries are damaged" in gap.why


def test_a_world_is_judged_once_its_nodes_are_all_in_and_then_rests(site, start, judged):
    site.clock.thread_cpu_s = itertools.count(step=10).__next__  # Each look takes 10 s.
    large, other = start("1"), start("2")
    for node in NODES:
        large.send(large.quiet(node, effort=WORKING))
        judging.judge_due(site.context)
    assert judged == [4]

    large.hang()
    other.hang()
    assert titles(site) == ["Job 2 seems stuck"]
    large.wait(35)
    large.settle()
    assert (titles(site), judged) == (["Job 2 seems stuck", "Job 1 seems stuck"], [4, 4, 4])


def test_a_world_on_which_the_judge_fails_holds_up_no_other(site, start, monkeypatch):
    judge = judging.judge

    def fragile(snapshots, *more):
        assert snapshots[0].world != "odd"
        return judge(snapshots, *more)

    monkeypatch.setattr(judging, "judge", fragile)
    odd, plain = start("1", world="odd"), start("2")
    odd.send(*map(odd.quiet, NODES))
    plain.hang()
    assert [listed.job_id for listed in hanging(site)] == ["2"]


def test_snapshots_go_at_the_end_or_within_minutes_and_known_pauses_stay(site, start):
    ended, healthy, paused = start("1"), start("2"), start("3")
    ended.hang()
    ended.end()
    assert stored(site) == [0, 1, 1]

    healthy.hang(effort=WORKING)
    paused.hang()
    paused.resume()
    retention.prune(site.context)
    assert stored(site) == [8, 3, 2]
    paused.wait(retention.KEEP_SNAPSHOTS_S)
    retention.prune(site.context)
    assert stored(site) == [0, 3, 2]

    paused.wait(30 * DAY_S)
    retention.prune(site.context)
    paused.moved_at = site.clock.now() - 30
    paused.hang()
    assert (stored(site), hanging(site)) == ([4, 2, 2], [])
    paused.wait(366 * DAY_S)
    retention.prune(site.context)
    assert stored(site) == [0, 0, 0]
