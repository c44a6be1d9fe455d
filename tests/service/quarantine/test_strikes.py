"""Repeat offenders, suspects and cluster events, from the nodes' files to the scheduler."""

import itertools

import pytest

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES
from triage.model.admin_api import ReplayRow
from triage.model.policy import Policy

USERS = ["researcher", "user2", "researcher"]


@pytest.fixture
def run_all(site, jobs):
    numbers = itertools.count(1)

    def run(sample, users=USERS, **options):
        for user in users:
            site.run(str(next(numbers)), jobs[sample], user=user, **options)

    return run


def wait_out_the_burst(site, later):
    later(601, everywhere=True)
    site.settle()


@on_one_database
def test_three_silent_deaths_from_two_users_drain_the_host_once_no_burst_has_shown(
    site, run_all, later
):
    run_all("dies on n3")
    assert site.states() == {}
    wait_out_the_burst(site, later)
    [entry] = site.quarantines()
    assert (entry.host, entry.state, entry.rule) == ("n3", "drained", "repeat_offender")
    assert len(entry.evidence) == 3 and entry.reason == "3 strikes from 2 users in 7 days"
    assert [sign.counts for sign in site.history("n3").signs] == [True] * 3


@on_one_database
@pytest.mark.parametrize(("others", "states"), [([], {"n3": "drained"}), (["user3", "user4"], {})])
def test_strikes_wait_for_the_reports_that_were_spooled_while_the_service_was_down(
    site, jobs, run_all, later, others, states
):
    run_all("dies on n3")
    for user in others:
        site.cluster.run_job(user, user, jobs["stalls on n1"], user)
    announcements, site.scheduler.ended = site.scheduler.ended, []
    later(900, everywhere=True)
    site.context.started_at = site.clock.now()
    site.settle()
    assert site.states() == {}
    site.scheduler.ended = announcements
    site.cluster.upload()
    site.settle()
    later(1021, everywhere=True)
    site.settle()
    assert site.states() == states


@on_one_database
def test_the_strikes_before_a_resume_are_spent(site, run_all, later):
    run_all("dies on n3")
    wait_out_the_burst(site, later)
    site.scheduler.release("n3")
    site.settle()
    run_all("dies on n3", ["user2"])
    later(1300)
    site.settle()
    assert site.states() == site.scheduler.reasons == {}


@on_one_database
def test_a_strike_counts_whose_job_began_before_the_resume_was_noticed(site, jobs, later):
    site.alert("n3")
    site.settle()
    site.scheduler.release("n3")
    site.cluster.run_job("1", "waiting", jobs["dies on n3"])
    site.cluster.upload()
    site.settle()
    wait_out_the_burst(site, later)
    assert [sign.job_id for sign in site.history("n3").signs if sign.counts] == ["1"]


@on_one_database
def test_one_users_forged_logs_only_ever_propose_and_tell_the_admins_once(site, run_all, later):
    run_all("says n3 failed", ["researcher"] * 6)
    wait_out_the_burst(site, later)
    [entry] = site.quarantines()
    assert (entry.state, entry.note) == ("proposed", "a drain needs strikes from 2 users")
    assert site.scheduler.reasons == {} and len(site.told_admins()) == 1


def test_a_log_cannot_accuse_a_host_that_the_job_did_not_run_on(site, jobs):
    (jobs["says n3 failed"] / "hosts.json").write_text('{"0": "n1"}')
    site.run("1", jobs["says n3 failed"])
    assert site.incidents() and site.quarantines() == site.history("n3").signs == []


@on_one_database
@pytest.mark.parametrize("loop", [{"name": "train"}, {"family": "77"}])
def test_a_crash_loop_or_an_array_is_one_strike(site, run_all, later, loop):
    run_all("dies on n3", ["researcher"] * 3, **loop)
    run_all("dies on n3", ["user2"])
    wait_out_the_burst(site, later)
    assert site.states() == {}
    assert sum(sign.counts for sign in site.history("n3").signs) == 2


@on_one_database
def test_repeated_stalls_only_propose(site, run_all, later):
    run_all("stalls on n1")
    wait_out_the_burst(site, later)
    assert [(q.host, q.state, q.rule) for q in site.quarantines()] == [
        ("n1", "proposed", "repeated_stalls")
    ]


@on_one_database
def test_code_causes_never_count_against_a_host(site):
    for job, user in enumerate(["researcher", "user2", "user3"]):
        site.run(str(job), SAMPLES / "extra-gather", user=user)
    assert site.history("n2").signs == site.told_admins() == []
    assert not any(incident.cluster_event for incident in site.incidents())


def test_hangs_of_several_users_are_one_alarm_no_strikes_and_not_their_code(site, run_all, later):
    run_all("says n3 failed", ["researcher"])
    assert site.states() == {"n3": "proposed"}
    run_all("stalls on n1", ["user2", "user3", "user2", "user3"])
    run_all("dies on n3", ["user2", "user3"])
    later(601)
    for _ in range(3):
        site.settle()
    assert site.states() == {} and not any(sign.counts for sign in site.history("n3").signs)
    assert all(incident.cluster_event for incident in site.incidents())
    assert sum("Several users' jobs hung" in title for title in site.told_admins()) == 1
    to_owners = [m["text"] for m in site.slack.messages if m["channel"].startswith("D-")]
    assert len(to_owners) == 7 and all("probably not your code" in text for text in to_owners)


@on_one_database
def test_a_host_that_fails_three_users_jobs_in_a_row_is_no_cluster_event(site, run_all, later):
    run_all("dies on n3", ["researcher", "user2", "user3"])
    wait_out_the_burst(site, later)
    assert site.states() == {"n3": "drained"}


@on_one_database
@pytest.mark.parametrize(
    ("flapping", "states"), [(["n2"], {"n2": "drained"}), (["n1", "n2", "n3", "n4"], {})]
)
def test_link_flaps_are_strikes_unless_many_hosts_flap_together(
    site, jobs, run_all, later, flapping, states
):
    for host in flapping:
        line = "[9000.1] mlx5_core 0000:1a:00.0 ens1: Link down\n"
        (jobs["healthy"] / f"dmesg-{host}.log").write_text(line)
    run_all("healthy")
    wait_out_the_burst(site, later)
    assert site.states() == states and len(site.history("n2").signs) == 3


@on_one_database
def test_a_replay_repeats_what_was_done_and_shows_what_another_policy_would_do(
    site, run_all, later
):
    def replay(**changes):
        rows = site.admin.post("/replay?days=30", Policy(**changes), list[ReplayRow])
        return [(row.host, row.actual, row.replayed) for row in rows]

    site.settle()
    site.alert("n1")
    site.alert("n2", code="Xid 48")
    site.order("dismiss", "n1")
    run_all("dies on n3")
    wait_out_the_burst(site, later)
    before = site.quarantines()
    assert replay() == [
        ("n1", "drain", "drain"),
        ("n2", "propose", "propose"),
        ("n3", "drain", "drain"),
    ]
    assert replay(max_quarantined_share=0.5, strikes=4) == [
        ("n1", "drain", "drain"),
        ("n2", "propose", "drain"),
        ("n3", "drain", "nothing"),
    ]
    assert site.quarantines() == before


def flap(jobs, *hosts):
    for host in ("n1", "n2", "n3", "n4"):
        line = "[9000.1] mlx5_core 0000:1a:00.0 ens1: Link down\n" * (host in hosts)
        (jobs["healthy"] / f"dmesg-{host}.log").write_text(line)


def test_many_links_that_flap_together_make_one_alarm(site, jobs, run_all, later):
    flap(jobs, "n1", "n2", "n3", "n4")
    run_all("healthy", ["researcher"])
    wait_out_the_burst(site, later)
    assert site.told_admins() == ["Links flapped on many hosts together (simulated)"]


def test_a_flap_in_anothers_job_does_not_second_one_users_forged_logs(site, jobs, run_all, later):
    run_all("says n3 failed", ["researcher"] * 3)
    flap(jobs, "n3")
    run_all("healthy", ["user2"])
    wait_out_the_burst(site, later)
    assert site.states() == {"n3": "proposed"}


@on_one_database
def test_a_stall_does_not_carry_out_a_drain_that_was_held_back(site, jobs, run_all, later):
    site.admin.post("/pause", {"paused": True}, dict)
    run_all("dies on n3")
    wait_out_the_burst(site, later)
    site.admin.post("/pause", {"paused": False}, dict)
    site.run("9", SAMPLES / "stuck-loader")
    later(1300)
    site.settle()
    assert site.history("n3").signs[0].kind == "stall" and site.states() == {"n3": "proposed"}
