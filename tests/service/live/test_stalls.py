"""A running job that seems stuck, and then resumes or stalls again."""

import re

import pytest

from tests.service.conftest import on_one_database
from tests.service.live.conftest import NODES, WORKING, hanging, stall, titles
from triage.model.facts.gap import Gap
from triage.model.snapshot import WatchedRank
from triage.service.context import Context
from triage.service.live import judging

STUCK, RESUMED = "Job 7 seems stuck", "Job 7 has resumed"


def report_path(message):
    return re.search(r"(/report/[^|]+)\|", str(message["blocks"]))[1]


def test_the_owner_hears_of_the_rank_and_the_line_while_the_job_hangs(site, start):
    job = start(name="train")
    job.hang()
    job.hang()  # The nodes go on sending, and that is no news.
    [message] = site.slack.messages
    assert (titles(site), site.slack.edits) == ([STUCK], 0)
    assert "Job 7 (train) of researcher: Rank 2 on n3" in message["text"]
    for words in ("train.py:41", "NCCL_TRIAGE_WAIT_S=300", "NCCL_TRIAGE_WATCH=0"):
        assert words in message["text"]
    path = report_path(message)
    assert "train.py:41" in site.request("GET", path).text
    assert site.request("GET", path[:-4]).status_code == 404
    assert site.request("GET", path.replace("/stall", "")).status_code == 404

    [listed] = hanging(site)
    assert (listed.job_id, listed.user, listed.cause) == ("7", "researcher", "rank_stalled")
    assert (listed.culprit_ranks, listed.call_site) == ([2], "train.py:41")
    assert abs(listed.since.timestamp() - job.moved_at) < 10
    assert (stall(site).verdict.state, stall(site).message_status) == ("hanging", "sent")
    assert "nccl_triage_hanging_jobs 1.0" in site.request("GET", "/metrics").text
    assert site.incidents() == []


@on_one_database
def test_nothing_is_said_while_the_awaited_rank_works_or_has_not_been_seen(site, start):
    job = start()
    job.hang(["n1", "n2", "n4"])
    job.hang(["n3"], effort=WORKING)
    assert (site.slack.messages, hanging(site)) == ([], [])
    job.hang(["n3"])
    assert titles(site) == [STUCK]


def test_a_pause_is_edited_stays_quiet_and_does_not_hide_a_second_stall(site, start):
    job = start()
    job.hang()
    job.resume()
    assert (titles(site), hanging(site), stall(site).verdict.state) == ([RESUMED], [], "resumed")
    assert "train.py:41" in site.slack.messages[0]["text"]
    assert "nccl_triage_hanging_jobs 0.0" in site.request("GET", "/metrics").text

    job.hang()
    assert titles(site) == [RESUMED]

    job.resume()
    job.hang(culprit=1, line=50)
    assert titles(site) == [RESUMED, STUCK]
    assert "thread_ts" not in site.slack.messages[1]
    assert [(s.culprit_ranks, s.call_site) for s in hanging(site)] == [([1], "train.py:50")]


@on_one_database
def test_a_job_that_stalls_again_before_any_node_says_that_it_moved_has_two_stalls(site, start):
    job = start()
    job.hang()
    job.moved_at = site.clock.now() + 5
    job.wait(35)
    job.hang(line=50)
    assert titles(site) == [RESUMED, STUCK]


def for_over_a_minute(job, send):
    """Return the call sites that the admins' list shows at each of the nodes' next turns."""
    listed = []
    for _ in range(4):
        job.wait(20)
        send()
        listed += [each.call_site for each in hanging(job.site)]
    return listed


def test_a_culprit_that_goes_on_and_sticks_at_a_later_line_is_shown_there(site, start):
    job = start()
    job.hang()
    listed = for_over_a_minute(job, lambda: job.hang(line=77))
    assert (listed, titles(site)) == (["train.py:41"] * 3 + ["train.py:77"], [STUCK])
    job.end()
    [incident] = site.incidents()
    assert "train.py:77" in incident.verdict.summary


@on_one_database
def test_a_culprit_that_leaves_its_line_only_as_the_job_is_ended_keeps_that_line(site, start):
    job = start()
    job.hang()
    job.wait(20)
    job.hang(line=99)  # It cleans up.
    job.end()
    [incident] = site.incidents()
    assert "train.py:41" in incident.verdict.summary


@on_one_database
def test_an_alarm_is_taken_back_once_its_culprit_has_long_been_at_work(site, start):
    job = start()
    job.hang()
    listed = for_over_a_minute(job, lambda: job.hang(line=90, effort=WORKING))
    assert (listed, titles(site)) == (["train.py:41"] * 3, [RESUMED])
    job.end()
    assert site.incidents() == []


@on_one_database
@pytest.mark.parametrize("pulse_saw_it", [False, True])
def test_a_pause_at_the_last_barrier_is_over_though_the_waiters_have_exited(
    site, start, pulse_saw_it
):
    job = start()
    job.hang()
    if pulse_saw_it:
        job.moved_at = site.clock.now()

    def only_the_culprit_works_on():
        for rank in (0, 1, 3):
            job.send(job.report(NODES[rank], [WatchedRank(rank=rank, process="gone", quiet_s=99)]))
        job.hang(["n3"], line=90, effort=WORKING)

    listed = for_over_a_minute(job, only_the_culprit_works_on)
    assert (listed, titles(site)) == (["train.py:41"] * 3, [RESUMED])


@on_one_database
def test_a_late_node_does_not_make_a_death_of_a_hang_that_is_being_cancelled(site, start):
    job = start()
    job.wait(900)  # Only at the longer limit is there an alarm that lacks a node.
    job.hang(["n1", "n2", "n3"])
    [before] = hanging(site)
    job.send(job.report("n3", [WatchedRank(rank=2, process="gone", quiet_s=999)]))
    job.hang(["n4"])
    [after] = hanging(site)
    assert (after.cause, after.call_site) == ("rank_stalled", "train.py:41")
    assert after.summary == before.summary


def test_late_repeated_and_reordered_snapshots_change_nothing(site, start):
    job = start()
    of_the_pause = [job.quiet(node) for node in NODES]
    job.resume()
    job.send(*of_the_pause)
    job.settle()
    assert site.slack.messages == []

    from_before = [job.moving(node) for node in NODES]
    job.wait(30)
    job.hang()
    job.send(*from_before, *of_the_pause)
    job.settle()
    assert (titles(site), site.slack.edits, len(hanging(site))) == ([STUCK], 0, 1)


@on_one_database
def test_an_old_snapshot_is_not_judged_whatever_its_nodes_clock_says(site, start):
    job = start()
    from_the_future = job.quiet("n3")
    from_the_future.snapshot.taken_at += 7200
    job.send(from_the_future)
    job.wait(60)
    job.hang(["n1", "n2", "n4"])
    assert site.slack.messages == []


def test_a_node_that_stops_sending_is_a_gap_and_a_job_that_does_is_no_longer_listed(site, start):
    job = start()
    job.hang()
    job.wait(40)
    job.hang(NODES[:3])
    job.wait(20)
    job.hang(NODES[:3])
    assert stall(site).verdict.gaps[0] == Gap(what="n4", why="stopped sending snapshots")
    assert len(hanging(site)) == 1

    job.wait(60)
    job.settle()
    assert titles(site) == ["Job 7 seemed stuck, and is no longer heard from"]
    assert hanging(site) == []

    job.hang()
    assert (titles(site), len(hanging(site))) == ([STUCK], 1)
    assert not any("stopped sending" in gap.why for gap in stall(site).verdict.gaps)


def test_the_next_world_of_an_attempt_starts_afresh_even_under_the_same_name(site, start):
    job = start()
    job.hang()
    job.lose_ranks()
    was_stuck = "Job 7 was stuck, and those ranks have ended"
    assert (titles(site), hanging(site), stall(site).verdict.state) == ([was_stuck], [], "ended")
    job.moved_at = site.clock.now()
    job.wait(30)
    job.hang()
    assert titles(site) == [was_stuck, STUCK]


@on_one_database
def test_two_worlds_of_one_job_are_judged_apart(site, start):
    job = start()
    job.hang()
    job.world = "4/29501/0"
    job.hang(culprit=1, line=50)
    job.resume()
    assert titles(site) == [STUCK, RESUMED]
    assert [listed.culprit_ranks for listed in hanging(site)] == [[2]]


def test_another_replica_goes_on_where_one_stopped(site, start):
    job = start()
    job.hang()
    job.wait(600)  # No node could send for this long.
    successor = Context(site.context.settings, site.clock)
    judging.judge_due(successor)
    assert len(hanging(site)) == 1

    job.send(*map(job.moving, NODES))
    judging.judge_due(successor, is_leader=lambda: False)
    assert len(hanging(site)) == 1
    judging.judge_due(successor)
    successor.database.close()
    site.settle()
    assert titles(site) == [RESUMED]


@on_one_database
def test_ranks_that_a_launcher_has_restarted_did_not_resume_and_may_hang_there_again(site, start):
    job = start()
    job.hang()
    job.wait(20)
    job.moved_at = site.clock.now()
    successors = [job.moving(node) for node in NODES]
    for report in successors:
        [rank] = report.snapshot.ranks
        report.snapshot.ranks = [rank.model_copy(update={"age_s": 10})]
    job.send(*successors)
    job.settle()
    assert stall(site).state == "gone"
    job.wait(30)
    job.hang()
    assert [listed.id for listed in hanging(site)] == [2]


@on_one_database
def test_a_stall_is_taken_back_though_another_world_of_its_name_has_left_a_snapshot(site, start):
    job = start()
    job.send(job.report("n1", job.moving("n3").snapshot.ranks, pod="elsewhere"))
    job.wait(120)
    job.hang()
    assert titles(site) == [STUCK]
    job.resume()
    assert titles(site) == [RESUMED]
