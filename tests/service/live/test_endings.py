"""What becomes of a stall when its job ends, and which attempt an end or a snapshot is of."""

import pytest

from tests.service.conftest import on_one_database
from tests.service.live.conftest import NODES, dumps_when_stalled, hanging, stall, titles
from tests.service.live.test_stalls import RESUMED, STUCK, report_path
from tests.simulator import Fault, Layout, SimulatedJob
from triage.model.facts.log import LogLine
from triage.model.node_report import JobFacts

TIMEOUT = LogLine(kind="timeout", text="Watchdog caught a timeout", file="job.log", rank=0)


def timed_out(node):
    lines = SimulatedJob(Layout(dp=4), Fault("stall", 2)).evidence(log=True).lines
    dump = dumps_when_stalled(2)[NODES.index(node)]
    return JobFacts(dumps=[dump], lines=lines if node == "n1" else [], had_dump_folder=True)


def test_a_job_that_is_cancelled_in_a_stall_is_an_incident_with_the_same_message(site, start):
    job = start(name="train")
    job.hang()
    [message] = site.slack.messages
    first_link = report_path(message)
    job.end()
    [incident] = site.incidents()
    verdict = incident.verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.state) == ("rank_stalled", [2], "ended")
    assert (incident.stall_id, incident.message_status, hanging(site)) == (1, "sent", [])
    assert (len(site.slack.messages), site.slack.edits) == (1, 1)
    assert "train.py:41" in message["text"] and "has now ended" in message["text"]
    assert site.request("GET", first_link).url == incident.report_url

    history = site.history("n3")
    assert (history.signs, history.jobs, site.quarantines()) == ([], 1, [])


def test_ranks_that_time_out_and_leave_dumps_before_the_job_ends_make_one_message(site, start):
    job = start()
    job.hang()
    job.lose_ranks()
    job.wait(60)
    job.end("completed", facts=timed_out)  # Its script hides the failure.
    [incident] = site.incidents()
    assert (incident.verdict.culprit_ranks, len(site.slack.messages)) == ([2], 1)
    assert "train.py:41" in site.slack.messages[0]["text"]
    assert [sign.kind for sign in site.history("n3").signs] == ["stall"]  # By what it left.


def test_a_job_that_went_on_is_no_incident_however_that_becomes_known(site, start):
    told, completed, crashed = start("1"), start("2"), start("3")
    for job in (told, completed, crashed):
        job.hang()
    told.resume()
    told.end()
    completed.lose_ranks()
    completed.end("completed")
    crashed.send(*map(crashed.moving, NODES))  # It ends before the judge has seen these.
    crashed.end("out_of_memory")
    assert titles(site) == [f"Job {number} has resumed" for number in (1, 2, 3)]
    assert (site.incidents(), hanging(site), site.history("n3").signs) == ([], [], [])
    seen_moving, replaced, _ = (message["text"] for message in site.slack.messages)
    assert "only a pause" in seen_moving and "or after a restart of its ranks" in replaced


@on_one_database
def test_a_stall_of_an_earlier_step_does_not_hide_what_the_job_then_died_of(
    site, start, monkeypatch
):
    job = start()
    job.hang()
    job.lose_ranks()
    monkeypatch.setattr("tests.simulator.dumps.EPOCH_NS", int(site.clock.now() + 60) * 10**9)
    dumps = SimulatedJob(Layout(dp=4), Fault("size", 1)).evidence().dumps
    job.wait(300)
    job.end(facts=lambda node: JobFacts(dumps=[dumps[NODES.index(node)]], lines=[TIMEOUT]))
    [incident] = site.incidents()
    verdict = incident.verdict
    assert (verdict.cause, verdict.culprit_ranks) == ("argument_mismatch", [1])
    assert (incident.stall_id, stall(site).state) == (None, "gone")
    was_stuck, died = titles(site)
    assert "those ranks have ended" in was_stuck and died.startswith("Mismatched arguments")


@on_one_database
def test_a_job_that_exits_with_0_when_it_is_cancelled_has_not_resumed(site, start):
    job = start()
    job.hang()
    line = LogLine(kind="cancelled", text="*** JOB 7 ON n1 CANCELLED ***", file="job.log")
    job.end("completed", facts=lambda _: JobFacts(lines=[line]))
    assert [incident.verdict.culprit_ranks for incident in site.incidents()] == [[2]]


@on_one_database
def test_a_job_that_runs_on_long_after_a_world_has_ended_did_not_end_of_it(site, start):
    job = start()
    job.hang()
    job.lose_ranks()
    job.wait(3600)
    job.end()
    assert (site.incidents(), stall(site).state) == ([], "gone")


@on_one_database
def test_an_end_that_is_never_announced_is_an_incident_after_the_deadline(site, start):
    job = start(name="train", alias="5_2", notify="user2")
    job.hang()
    job.end(announce=False)
    assert (hanging(site), site.incidents()) == ([], [])
    job.wait(60)
    job.settle()
    [incident] = site.incidents()
    assert (incident.job_name, incident.known_as) == ("train", "5_2")
    assert [message["channel"] for message in site.slack.messages] == ["D-U2"]


@pytest.mark.parametrize("key", ["", "a-1"], ids=["slurm", "kubernetes"])
def test_a_snapshot_that_comes_after_the_end_raises_nothing(site, start, key):
    unseen, seen = start("1", key=key), start("2", key=key)
    seen.hang(["n1"])
    late = [job.quiet(node) for job in (unseen, seen) for node in NODES]
    unseen.end()
    seen.end()
    seen.send(*late)
    seen.settle()
    assert (site.slack.messages, site.incidents()) == ([], [])


def test_a_fault_on_a_node_does_not_end_its_running_job(site, start):
    job = start("9", started_at=1)
    site.alert("n1", running=True, lasted_s=60)
    job.hang()
    assert titles(site) == ["Job 9 seems stuck"]


def test_a_requeue_and_a_reused_job_id_forget_the_known_pauses(site, start):
    first = start()
    first.hang()
    first.resume()
    requeued = start(restart=1)
    requeued.hang()
    assert titles(site) == [RESUMED, STUCK]

    requeued.resume()
    reused = start()  # The end of neither was ever announced.
    reused.hang()
    assert titles(site) == [RESUMED, RESUMED, STUCK]

    first.end(ended_at=first.moved_at + 10)  # Late word of the first is not the end of the last.
    assert ([listed.id for listed in hanging(site)], site.incidents()) == ([3], [])


@on_one_database
def test_nodes_whose_clocks_differ_are_of_one_attempt(site, start):
    job = start()
    reports = [job.quiet(node) for node in NODES]
    for report, offset_s in zip(reports, (0, 900, -900, 0), strict=True):
        report.snapshot.taken_at += offset_s
        started_at = job.attempt.started_at + offset_s
        report.attempt = job.attempt.model_copy(update={"started_at": started_at})
    job.send(*reports)
    job.settle()
    assert titles(site) == [STUCK]


def test_an_attempt_gets_its_key_when_the_operator_is_back(site, start):
    job = start("team/train")
    job.hang()
    job.attempt = job.attempt.model_copy(update={"key": "train-a", "restart": 2})
    job.hang()
    assert [(listed.id, listed.restart) for listed in hanging(site)] == [(1, 2)]
    job.end()

    again = start("team/train")  # The operator is away again, until this one has ended.
    again.hang()
    again.end(key="train-b", restart=3)
    assert [(i.restart, i.stall_id) for i in site.incidents()] == [(2, 1), (3, 2)]
    first, _ = site.slack.messages
    assert "It happened 1 more time since." in first["text"]


@on_one_database
def test_a_job_that_ends_long_into_an_outage_did_not_end_of_the_stall_before_it(site, start):
    job = start()
    job.hang()
    job.wait(3600)  # It may have moved again, and no node could say so.
    site.context.started_at = site.clock.now()
    job.end()
    assert (site.incidents(), hanging(site), stall(site).state) == ([], [], "gone")
    assert "were not seen to move again" in site.slack.messages[0]["text"]
