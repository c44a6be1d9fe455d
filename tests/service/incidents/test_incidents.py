"""Reports come in any order, late or twice, and make one incident."""

import os
import shutil

import pytest
import zstandard

from tests.service.conftest import on_one_database
from tests.simulator import Fault, Layout, SimulatedJob
from tests.support.analysis import analyze, gaps, named
from tests.support.command import SAMPLES
from tests.support.fake_host import PORT, FakeHost
from triage.model.facts.gap import MIDDLE_NOT_READ, Gap
from triage.model.facts.log import LogLine
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.model.node_report import Attempt, AttemptEnded, HostFacts, JobFacts, NodeReport
from triage.node import job_folder
from triage.node.collect.collector import attempt_of, collect_ended
from triage.node.spool import Spool
from triage.readers import job_files
from triage.readers.folder.reader import read_paths
from triage.service import retention
from triage.service.store.tables import AttemptRow, ReportRow

STALL, XID = SAMPLES / "stuck-loader", SAMPLES / "gpu-off-the-bus"


@pytest.fixture
def healthy(tmp_path):
    (tmp_path / "healthy").mkdir()
    shutil.copy(STALL / "hosts.json", tmp_path / "healthy")
    return tmp_path / "healthy"


@pytest.mark.parametrize("sample", ["stuck-loader", "extra-gather", "gpu-off-the-bus"])
def test_the_service_and_analyze_agree(site, sample):
    site.run("1", SAMPLES / sample)
    [incident] = site.incidents()
    without_file_names = {"evidence": {"__all__": {"source"}}}
    by_hand = analyze(SAMPLES / sample).model_dump(exclude=without_file_names)
    assert incident.verdict.model_dump(exclude=without_file_names) == by_hand


def test_a_node_that_reported_no_dump_is_evidence_that_a_lost_file_is_not(site, tmp_path):
    job = SimulatedJob(Layout(dp=8), Fault("die", 5))
    job.hosts = {rank: f"n{rank // 2 + 1}" for rank in range(8)}
    site.run("1", job.write(tmp_path / "job"))
    verdict = site.incidents()[0].verdict
    assert (*named(verdict), verdict.culprit_hosts) == ("rank_died", [5], ["n3"])
    assert analyze(tmp_path / "job").culprit_ranks == []


def test_the_unread_middle_of_a_long_log_is_a_gap_that_loses_no_culprit(
    site, tmp_path, monkeypatch
):
    monkeypatch.setattr(job_files, "NODE_LOG_HEAD", 100)
    monkeypatch.setattr(job_files, "NODE_LOG_TAIL", 100)
    job = SimulatedJob(Layout(dp=8), Fault("die", 1))
    job.hosts = {rank: f"n{rank // 2 + 1}" for rank in range(8)}
    folder = job.write(tmp_path / "job")
    (folder / "job.log").write_text("step\n" * 100)
    site.run("1", folder)
    verdict = site.incidents()[0].verdict
    assert (*named(verdict), verdict.culprit_hosts) == ("rank_died", [1], ["n1"])
    assert [gap.why for gap in verdict.gaps] == ["no usable dump", MIDDLE_NOT_READ]


def test_a_node_whose_prolog_never_ran_is_a_gap_and_gets_no_strike(site, tmp_path):
    job = SimulatedJob(Layout(dp=8), Fault("network", 0))
    job.hosts = {rank: f"n{rank // 2 + 1}" for rank in range(6)}
    for rank in (6, 7):
        del job.works[rank]
    site.cluster.run_job("1", "job", job.write(tmp_path / "job"))
    unprepared = site.cluster.nodes["n4"].node
    identity = job_folder.JobIdentity("n4", "1", 0, "researcher", os.getuid(), os.getgid())
    job_folder.end(unprepared, identity)
    collect_ended(unprepared, Spool(unprepared.state_dir))
    site.scheduler.ended[-1].nodes.append("n4")
    site.cluster.upload()
    site.settle()
    verdict = site.incidents()[0].verdict
    assert (*named(verdict), verdict.candidate_ranks) == ("undetermined", [], [6, 7])
    assert "start was not seen" in gaps(verdict)["the dumps of n4"]
    assert site.history("n4").signs == []


def test_a_node_that_the_scheduler_later_finds_lost_makes_an_incident(site, healthy):
    site.cluster.run_job("1", "job", healthy)
    [ended] = site.scheduler.ended
    site.cluster.upload()
    site.settle()
    assert site.incidents() == []

    lost = SchedulerEvent(kind="node_lost", text="n2 is down", source="scheduler", host="n2")
    again = ended.model_copy(update={"scheduler": SchedulerFacts(events=[lost])})
    site.scheduler.ended += [again, again]
    site.settle()
    [incident] = site.incidents()
    verdict = incident.verdict
    assert (verdict.cause, verdict.blame, verdict.suspect_hosts) == ("rank_died", "machine", ["n2"])
    assert (verdict.evidence[0].text, site.history("n2").jobs) == ("n2 is down", 1)


def test_jobs_are_one_crash_loop_only_if_their_failures_have_one_signature(site, tmp_path):
    faults = [Fault("size", 1, "loss"), Fault("size", 1, "accuracy"), Fault("size", 2, "loss")]
    for number, fault in enumerate(faults):
        job = SimulatedJob(Layout(dp=4), fault)
        job.hosts = {rank: f"n{rank + 1}" for rank in range(4)}
        site.run(str(number), job.write(tmp_path / str(number)))
    with site.context.database.transaction() as session:
        assert [row.loop_id for row in session.query(AttemptRow).order_by("id")] == [1, 2, 1]


def test_a_silent_node_is_waited_for_and_its_late_report_edits_the_one_message(site, later):
    site.cluster.run_job("1", "job", XID)
    site.cluster.upload("n3", "n1", "n2")
    site.settle()
    assert site.incidents() == []

    later(61)
    site.settle()
    verdict = site.incidents()[0].verdict
    assert (*named(verdict), gaps(verdict)["n4"]) == ("rank_died", [3], "never reported")

    site.cluster.upload("n4")
    site.settle()
    [incident] = site.incidents()
    assert incident.cause == "hardware_fault"
    [message] = [m for m in site.slack.messages if m["channel"] == "D-U1"]
    assert "Xid 79" in message["text"] and site.slack.edits == 1


def test_reports_and_announcements_sent_twice_count_once(site):
    site.cluster.run_job("1", "job", STALL)
    spool = Spool(site.cluster.nodes["n1"].node.state_dir)
    copies = {path: path.read_bytes() for path in spool.waiting()}
    site.scheduler.ended *= 2
    site.settle()  # the announcement first, this time
    site.cluster.upload()
    for path, data in copies.items():
        path.write_bytes(data)
    site.cluster.upload()
    site.settle()
    site.cluster.upload()
    assert (len(site.incidents()), len(site.slack.messages), spool.waiting()) == (1, 1, [])
    with site.context.database.transaction() as session:
        assert (session.query(AttemptRow).count(), session.query(ReportRow).count()) == (1, 4)


@on_one_database
def test_a_reused_job_id_is_a_new_incident(site):
    site.run("1", STALL)
    site.run("1", SAMPLES / "extra-gather")
    assert [i.cause for i in site.incidents()] == ["rank_stalled", "collective_mismatch"]


@on_one_database
def test_healthy_jobs_and_old_dumps_are_forgotten_but_not_those_behind_a_quarantine(
    site, healthy, later
):
    for job_id, sample in enumerate([healthy, STALL, XID]):
        site.run(str(job_id), sample)
    assert [incident.job_id for incident in site.incidents()] == ["1", "2"]
    later(15 * 86400)
    retention.prune(site.context)
    assert [len(incident.nodes_with_dumps) for incident in site.incidents()] == [0, 3]
    with site.context.database.transaction() as session:
        assert (session.query(AttemptRow).count(), session.query(ReportRow).count()) == (2, 4)


def test_a_report_that_the_service_refuses_is_kept_and_blocks_no_other(site):
    site.cluster.run_job("1", "job", STALL)
    spool = Spool(site.cluster.nodes["n1"].node.state_dir)
    (spool.folder / "0.report").write_bytes(b"damaged")
    site.cluster.upload()
    site.settle()
    assert len(site.incidents()) == 1
    assert [path.name for path in spool.folder.glob("*.report*")] == ["0.report-refused"]


def test_a_port_that_flapped_during_the_job_joins_the_verdict(site, tmp_path, monkeypatch):
    fake = FakeHost(site.cluster.nodes["n2"].node.host_root, monkeypatch)
    real_end = job_folder.end

    def end_after_a_flap(node, job):
        fake.put(f"{PORT}/counters/link_downed", str(int(job.node != "n1")))
        return real_end(node, job)

    monkeypatch.setattr(job_folder, "end", end_after_a_flap)
    job = SimulatedJob(Layout(dp=4), Fault("network", 0))
    job.hosts = {rank: f"n{rank + 1}" for rank in range(4)}
    site.run("1", job.write(tmp_path / "job", log=True))
    verdict = site.incidents()[0].verdict
    assert (verdict.cause, verdict.blame, verdict.suspect_hosts) == (
        "network_fault",
        "machine",
        ["n2"],
    )
    assert "mlx5_0 port 1 went down" in verdict.evidence[0].text.lower()
    assert verdict.evidence[0].provenance == "host"


def test_a_hardware_error_in_a_users_log_drains_nothing(site, healthy):
    (healthy / "job.log").write_text("[rank2]: RuntimeError: CUDA error: uncorrectable ECC error")
    site.run("1", healthy)
    assert site.incidents()[0].cause == "hardware_fault"
    assert site.states() == site.scheduler.reasons == {}


def test_a_ranks_host_comes_from_the_last_step_that_left_dumps(site, tmp_path):
    an_hour_ago = {f"gpu000{host}": -3600 for host in range(2)}
    first = SimulatedJob(Layout(dp=4), Fault("stall", 0), clock_offsets_s=an_hour_ago)
    second = SimulatedJob(Layout(dp=4), Fault("stall", 1))
    for index, (name, settings) in enumerate(site.cluster.nodes.items()):
        job = job_folder.JobIdentity(name, "1", 0, "researcher", os.getuid(), os.getgid())
        folder = job_folder.begin(settings.node, job)
        (folder / f"step0_rank_{3 - index}").write_bytes(first.dump(3 - index))
        (folder / f"step1_rank_{index}").write_bytes(second.dump(index))
        record = job_folder.end(settings.node, job)
        collect_ended(settings.node, Spool(settings.node.state_dir))
    nodes = list(site.cluster.nodes)
    site.scheduler.ended.append(AttemptEnded(attempt=attempt_of(record), name="", nodes=nodes))
    site.cluster.upload()
    site.settle()
    verdict = site.incidents()[0].verdict
    assert (verdict.culprit_ranks, verdict.culprit_hosts) == ([1], ["n2"])


def test_reports_under_a_key_adopt_a_keyless_one_and_the_latest_amendment_stands(site):
    def send(number, key, text):
        attempt = Attempt(
            job_id="team/a", key=key, restart=0, user="team", started_at=1, ended_at=9
        )
        facts = JobFacts(lines=[LogLine(kind="timeout", text=text, file="a/main")])
        report = NodeReport(
            id=f"{number:032x}", node="n1", attempt=attempt, job=facts, host=HostFacts()
        )
        body = zstandard.compress(report.model_dump_json().encode())
        assert site.request("POST", "/v1/reports", "n1", data=body).ok
        return attempt

    send(1, "", "first")
    send(3, "k", "latest")
    site.scheduler.ended.append(AttemptEnded(attempt=send(2, "k", "late"), name="a", nodes=["n1"]))
    site.settle()
    [incident] = site.incidents()
    assert [seen.text for seen in incident.verdict.evidence] == ["latest"]


@pytest.mark.parametrize(("key", "counted"), [("", ["n1"]), ("k", ["n1", "n2"])])
def test_a_node_that_was_not_announced_counts_only_if_it_knows_the_attempts_key(site, key, counted):
    attempt = Attempt(job_id="team/a", key=key, restart=0, user="team", started_at=1, ended_at=9)
    for node in ("n1", "n2"):
        line = LogLine(kind="timeout", text="timed out", file=node)
        facts = JobFacts(lines=[line], gaps=[Gap(what=node, why="a trace of its report")])
        report = NodeReport(node=node, attempt=attempt, job=facts, host=HostFacts())
        body = zstandard.compress(report.model_dump_json().encode())
        assert site.request("POST", "/v1/reports", node, data=body).ok
    site.scheduler.ended.append(AttemptEnded(attempt=attempt, name="a", nodes=["n1"]))
    site.settle()
    [incident] = site.incidents()
    assert [gap.what for gap in incident.verdict.gaps if "trace" in gap.why] == counted


def test_dumps_under_a_shared_path_make_no_incident_of_a_job_with_a_clean_log(site, tmp_path):
    dumps = read_paths([SimulatedJob(Layout(), Fault("size", 2)).write(tmp_path / "own")]).dumps
    for dump in dumps:
        dump.elsewhere = "all"
    attempt = Attempt(job_id="1", restart=0, user="u", started_at=1, ended_at=9)
    facts = JobFacts(dumps=dumps, logs_read=1)
    report = NodeReport(node="n1", attempt=attempt, job=facts, host=HostFacts())
    body = zstandard.compress(report.model_dump_json().encode())
    assert site.request("POST", "/v1/reports", "n1", data=body).ok
    site.scheduler.ended.append(AttemptEnded(attempt=attempt, name="a", nodes=["n1"]))
    site.settle()
    assert site.incidents() == []
