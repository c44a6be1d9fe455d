"""What is done to a job that hangs or has died, and all that keeps a job from being touched."""

import shutil

import pytest

from tests.service.conftest import on_one_database
from tests.service.healing.conftest import CONFIRM_S, done, last_message
from tests.service.live.conftest import NODES, WORKING, titles
from tests.support.command import SAMPLES
from triage.controller import job_actions
from triage.demo.simulated_actions import QueuedJob
from triage.model.node_report import JobFacts
from triage.readers.job_log.reader import JobLog
from triage.readers.known_issues.catalogue import Catalogue
from triage.reports.labels import headline
from triage.service.healing import progress, stalled_jobs
from triage.service.live import judging
from triage.util.errors import TriageError

UNTOUCHED = ("running", 0)


def state_of(job):
    return job.queued.state, job.queued.restart


def decided_and_not_begun(job):
    """Let the hang be confirmed and decided on while the controller is away."""
    job.hang()
    job.wait(CONFIRM_S)
    job.send(*map(job.quiet, NODES))
    judging.judge_due(job.site.context)
    stalled_jobs.on_confirmed_stalls(job.site.context)
    assert done(job.site) == [("7", "requeue", "waiting")]


def test_a_confirmed_stall_is_requeued_once_its_evidence_is_in_and_its_thread_says_so(site, start):
    job = start()
    job.hang()
    assert "it may be requeued" in last_message(site)
    job.go_on_hanging(CONFIRM_S - 10)
    assert (state_of(job), done(site)) == (UNTOUCHED, [])

    job.go_on_hanging(10)
    site.settle()
    assert (state_of(job), done(site)) == (("held", 1), [("7", "requeue", "begun")])

    job.end("completed")  # Slurm gives a requeued job the exit code 0.
    assert (state_of(job), job.queued.excluded) == (("pending", 1), [])
    [incident] = site.incidents()
    assert [(action.state, action.incident_id) for action in incident.actions] == [("done", 1)]
    assert titles(site) == [headline(incident.verdict), "Job 7 was requeued"]
    assert site.slack.to("D-U1")[1]["thread_ts"] == "0"


@on_one_database
@pytest.mark.parametrize(("allows", "is_enabled"), [("", True), ("requeue,cancel", False)])
def test_without_both_consents_nothing_is_done_or_promised(site, start, allows, is_enabled):
    site.configure("healing", enabled=is_enabled)
    job = start(allows=allows)
    job.hang_for_long()
    assert (state_of(job), done(site)) == (UNTOUCHED, [])
    assert "nccl-triage will not end it" in last_message(site)
    assert ("nccl-triage-allow=" in last_message(site)) == is_enabled


@on_one_database
def test_a_controller_at_a_site_that_has_not_switched_it_on_refuses(site, start):
    site.new_controller()
    job = start()
    job.hang_for_long()
    assert (state_of(job), done(site)) == (UNTOUCHED, [("7", "requeue", "left_alone")])
    assert "healing.enabled is off where the controller runs" in last_message(site)


@on_one_database
def test_any_work_starts_the_confirming_anew_and_a_silent_node_prevents_it(site, start):
    job = start()
    job.hang()
    job.go_on_hanging(60, effort=WORKING)
    job.go_on_hanging(30)
    assert done(site) == []
    job.go_on_hanging(50, nodes=["n1", "n2", "n4"])  # The culprit's snapshot is still fresh.
    assert done(site) == []
    job.go_on_hanging()
    assert state_of(job) == ("held", 1)


@on_one_database
@pytest.mark.parametrize(
    ("allows", "expected"),
    [("requeue", []), ("requeue,cancel", [("7", "cancel", "done")])],
)
def test_a_mismatch_is_never_requeued_and_is_cancelled_if_allowed(site, start, allows, expected):
    job = start(allows=allows)
    job.mismatch()
    job.wait(CONFIRM_S)
    job.mismatch()
    assert done(site) == expected
    assert state_of(job) == (("cancelled", 0) if expected else UNTOUCHED)


def traceback(rank, exception):
    return (
        f"[rank{rank}]: Traceback (most recent call last):\n"
        f'[rank{rank}]:   File "/work/train.py", line 90, in <module>\n'
        f'[rank{rank}]:   File "/work/train.py", line 41, in load\n'
        f"[rank{rank}]: {exception}\n"
    )


OWN = traceback(2, "KeyError: 'label'")
LOST_ITS_WORKER = traceback(2, "RuntimeError: DataLoader worker (pid(s) 42) exited unexpectedly")
PEER = traceback(0, "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer")
STOP = (
    "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-06-09T03:14:15 DUE TO JOB REQUEUE ***\n"
)


@on_one_database
@pytest.mark.parametrize(
    ("text", "allows", "kind", "state"),
    [
        (OWN + STOP + PEER, "requeue", "hold", "held"),
        (OWN + STOP, "requeue,cancel", "cancel", "cancelled"),
        (STOP + OWN + PEER, "requeue,cancel", "requeue", "pending"),
        (LOST_ITS_WORKER + PEER, "requeue,cancel", "requeue", "pending"),
        (traceback(2, "RuntimeError: CUDA error: unknown") + STOP, "requeue", "requeue", "pending"),
    ],
    ids=["before the stop", "and may be cancelled", "after it", "at no known time", "of a device"],
)
def test_only_an_exception_of_its_own_from_before_the_stop_keeps_a_job_from_running_again(
    site, start, text, allows, kind, state
):
    log = JobLog("job.log", Catalogue())
    log.read(enumerate(text.splitlines(), 1))
    job = start(allows=allows)
    job.hang_for_long()
    job.end(facts=lambda node: JobFacts(lines=log.lines if node == "n1" else [], logs_read=1))
    assert (state_of(job), done(site)) == ((state, 1), [("7", kind, "done")])
    assert ("Rank 2 had raised KeyError: 'label'" in last_message(site)) == (kind != "requeue")


@on_one_database
@pytest.mark.parametrize(
    ("meanwhile", "why"),
    [
        (lambda job: job.resume(), "It had resumed meanwhile."),
        (lambda job: job.end(), "It had ended meanwhile."),
        (lambda job: setattr(job.queued, "restart", 1), "It had been restarted meanwhile."),
        (lambda job: setattr(job.queued, "state", "cancelled"), "It had ended meanwhile."),
        (lambda job: setattr(job.queued, "allows", ""), "The job does not allow that any more."),
    ],
    ids=["resumed", "ended", "restarted", "cancelled", "consent withdrawn"],
)
def test_a_job_that_has_changed_since_the_decision_is_left_alone(site, start, meanwhile, why):
    job = start()
    decided_and_not_begun(job)
    meanwhile(job)
    site.settle()
    assert done(site) == [("7", "requeue", "left_alone")]
    assert job.queued.state in ("running", "cancelled")
    assert last_message(site).startswith("Job 7 was not requeued\n") and why in last_message(site)


@on_one_database
def test_a_decision_that_has_waited_is_not_acted_on_until_the_hang_is_seen_again(site, start):
    job = start()
    decided_and_not_begun(job)
    job.wait(progress.CONFIRMED_WITHIN_S)
    site.settle()
    assert state_of(job) == UNTOUCHED
    job.hang()
    assert state_of(job) == ("held", 1)


@on_one_database
def test_observe_and_pause_show_what_would_be_done_and_it_is_done_once_they_lift(site, start):
    site.configure("policy", mode="observe")
    job = start()
    job.hang_for_long()
    assert titles(site)[-1] == "Job 7 would have been requeued"
    site.configure("policy", mode="enforce")
    site.admin.post("/pause", {"paused": True}, dict)
    job.go_on_hanging(20)
    assert (state_of(job), done(site)) == (UNTOUCHED, [("7", "requeue", "withheld")])

    site.admin.post("/pause", {"paused": False}, dict)
    job.go_on_hanging(20)
    assert (state_of(job), done(site)[1:]) == (("held", 1), [("7", "requeue", "begun")])


@on_one_database
def test_a_pause_stops_a_waiting_requeue_but_lets_a_stopped_job_go(site, start):
    waiting = start()
    decided_and_not_begun(waiting)
    site.admin.post("/pause", {"paused": True}, dict)
    site.settle()
    assert state_of(waiting) == UNTOUCHED and "have paused" in last_message(site)

    site.admin.post("/pause", {"paused": False}, dict)
    waiting.go_on_hanging(20)
    site.admin.post("/pause", {"paused": True}, dict)
    site.configure("healing", enabled=False)
    site.new_controller()
    waiting.end()
    assert state_of(waiting) == ("pending", 1)


def test_the_third_failure_alike_is_held_and_its_owner_hears_even_after_opting_out(site, start):
    job = start(notify="none")
    for line in (41, 55, 41, 41):
        job.hang_for_long(line=line)
        job = job.next_attempt()
        job.attempt.notify = "none"
    job.hang_for_long(line=41)
    job.end()
    assert done(site) == [("7", "requeue", "done")] * 4 + [("7", "hold", "done")]
    assert state_of(job) == ("held", 5)
    assert titles(site)[-1] == "Job 7 was held"
    assert "3 attempts in a row" in last_message(site) and "releases it" in last_message(site)


@on_one_database
def test_the_caps_for_a_job_and_for_an_hour(site, start):
    site.configure("healing", max_requeues_per_job=1, max_requeues_per_hour=2)
    job = start()
    job.hang_for_long()
    job.next_attempt().hang_for_long(line=55)
    assert "limit of 1 requeues for one job" in last_message(site)
    start("8").hang_for_long()
    start("9").hang_for_long()
    assert "limit of 2 requeues an hour" in last_message(site)
    assert [state for _, _, state in done(site)] == ["done", "withheld", "begun", "withheld"]


@on_one_database
def test_a_cluster_event_among_running_jobs_requeues_and_cancels_nothing(site, start):
    others = [start(str(n), "", user=f"user{n}") for n in (2, 3)]
    stalled, bug = start("7", "cancel"), start("8", "cancel")
    for job in [*others, stalled]:
        job.hang()
    bug.mismatch()
    stalled.go_on_hanging()
    bug.mismatch()
    assert done(site) == [("7", "cancel", "withheld"), ("8", "cancel", "done")]
    assert state_of(stalled) == UNTOUCHED


def test_a_job_that_a_machine_killed_is_requeued_after_its_host_is_drained(site, start):
    site.queue["3"] = QueuedJob("requeue", state="failed")
    site.queue["4"] = QueuedJob("requeue", state="failed")
    site.run("3", SAMPLES / "gpu-off-the-bus", allows="requeue")
    site.run("4", SAMPLES / "extra-gather", allows="requeue")
    assert done(site) == [("3", "requeue", "done")]
    assert site.queue["3"] == QueuedJob("requeue", restart=1, state="pending", excluded=[])
    assert list(site.scheduler.reasons) == ["n4"]
    assert "do not submit it again" in site.slack.to("D-U1")[0]["text"]

    site.run("5", SAMPLES / "gpu-off-the-bus", allows="requeue")  # The scheduler has forgotten it.
    site.settle()
    assert titles(site)[-2:] == ["Hardware fault: the machine", "Job 5 was not requeued"]
    assert "do not submit it again" not in site.slack.to("D-U1")[-2]["text"]


@on_one_database
def test_a_faulty_host_that_a_guard_keeps_in_service_is_excluded(site, start):
    site.configure("policy", exempt_hosts=["n4"])
    site.queue["3"] = QueuedJob("requeue", state="failed")
    site.run("3", SAMPLES / "gpu-off-the-bus", allows="requeue")
    site.settle()
    assert (site.queue["3"].excluded, site.scheduler.reasons) == (["n4"], {})


@on_one_database
def test_a_job_that_was_cancelled_on_a_faulty_host_is_not_even_considered(site, start, tmp_path):
    sample = shutil.copytree(SAMPLES / "gpu-off-the-bus", tmp_path / "cancelled")
    with open(sample / "job.log", "a") as log:
        log.write("slurmstepd: error: *** JOB 3 ON n1 CANCELLED AT 2026-06-09T03:14:15 ***\n")
    site.queue["3"] = QueuedJob("requeue", state="failed")
    site.run("3", sample, allows="requeue")
    assert ([i.cause for i in site.incidents()], done(site)) == (["hardware_fault"], [])


@on_one_database
def test_a_stopped_job_is_let_go_though_the_service_stays_away(site, start, monkeypatch):
    job = start()
    job.hang_for_long()
    site.controller.client.url = "http://127.0.0.1:1"
    for limit_s, state in ((1000, "held"), (0, "pending")):
        monkeypatch.setattr(job_actions, "LONGEST_STOP_S", limit_s)
        with pytest.raises(TriageError, match="cannot reach the service"):
            site.controller.step()
        assert state_of(job) == (state, 1)
    site.controller.client.url = site.url
    site.settle()
    assert (state_of(job), done(site)) == (("pending", 1), [("7", "requeue", "done")])


@on_one_database
def test_a_requeue_that_cannot_be_finished_is_told_to_all_and_stays_open(site, start, monkeypatch):
    def refuse(_):
        raise TriageError("Access/permission denied")

    job = start()
    job.hang_for_long()
    with monkeypatch.context() as patch:
        patch.setattr(site.scheduler.job_verbs, "start_again", refuse)
        job.end()
        job.wait(progress.CARRIED_OUT_WITHIN_S)
        job.settle()
        job.settle()
    assert site.told_admins() == ["Jobs may be left held or suspended (simulated)"]
    assert titles(site)[-1] == "Job 7 may be left held or suspended"
    assert last_message(site).endswith("Access/permission denied.")

    site.new_controller(acts_on_jobs=True)
    job.settle()
    assert (state_of(job), titles(site)[1:]) == (("pending", 1), ["Job 7 was requeued"])
