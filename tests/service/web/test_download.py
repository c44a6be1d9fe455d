"""`analyze` gives the service's own verdict on an incident's download."""

import io
import shutil
import tarfile
from functools import partial

import pytest
import zstandard

import triage
from tests.readers.known_issues.test_catalogue import BAD_BOARD, XID_13
from tests.service.conftest import on_one_database
from tests.service.live.conftest import RunningJob
from tests.service.live.test_endings import timed_out
from tests.support.command import REPOSITORY, SAMPLES, triage_json
from triage.cli import fetch
from triage.demo import cluster
from triage.diagnosis.live.ended_attempt import conclude
from triage.model.evidence import SAVED_NAME
from triage.model.facts.log import LogLine
from triage.model.facts.scheduler import SchedulerEvent, SchedulerFacts
from triage.model.node_report import JobFacts
from triage.readers.folder.reader import read_paths
from triage.service import retention
from triage.service.context import Context
from triage.service.incidents import analysis, download
from triage.service.store.tables import AttemptRow
from triage.service.web import queries
from triage.settings.schema import ServiceSettings, Settings
from triage.util.errors import TriageError

XID = SAMPLES / "gpu-off-the-bus"


def analyze(*paths):
    return conclude(read_paths(paths))


def downloaded(site, incident):
    answer = site.request("GET", incident.report_url.removeprefix(site.url) + "/dumps.tar")
    path = site.cluster.root / f"dumps-{incident.id}.tar"
    path.write_bytes(answer.content)
    return path


def saved_text(packed):
    with tarfile.open(packed) as tar:
        saved = io.BytesIO(tar.extractfile(SAVED_NAME).read())
    return zstandard.ZstdDecompressor().stream_reader(saved).read().decode()


@pytest.fixture
def fetch_into(site, monkeypatch):
    monkeypatch.setattr(fetch, "admin_client", lambda: site.admin)
    return lambda folder: fetch.fetch_incident(1, folder)


def test_a_hardware_fault_stays_one_however_it_is_downloaded(site, browser, fetch_into, tmp_path):
    site.run("1", XID)
    [incident] = site.incidents()
    assert (incident.cause, incident.verdict.confidence) == ("hardware_fault", "high")
    tab = browser.new_page()
    tab.goto(incident.report_url)
    with tab.expect_download() as clicked:
        tab.click("#download a")
    packed = tmp_path / clicked.value.suggested_filename
    clicked.value.save_as(packed)
    shutil.unpack_archive(packed, unpacked := tmp_path / "unpacked")
    fetch_into(fetched := tmp_path / "fetched")

    names = ["hosts.json", "n1.tar", "n2.tar", "n3.tar", SAVED_NAME]
    for folder in (unpacked, fetched):
        assert sorted(path.name for path in folder.iterdir()) == names
    for given in (packed, unpacked, fetched):
        assert analyze(given) == incident.verdict
    assert analyze(packed, *unpacked.iterdir()) == incident.verdict
    dumps_alone = analyze(*(fetched / name for name in names[:-1]))
    assert (dumps_alone.cause, dumps_alone.suspect_hosts) == ("undetermined", [])


@on_one_database
def test_an_incident_needs_no_raw_dumps_and_keeps_what_the_scheduler_said(site, tmp_path):
    only_logs = shutil.copytree(XID, tmp_path / "logs", ignore=shutil.ignore_patterns("nccl_*"))
    site.run("1", only_logs)
    lost = SchedulerEvent(kind="node_lost", text="n3 was lost", source="Slurm", host="n3")
    pods = {f"pod-{number}": f"n{number}" for number in (1, 2, 3, 4)}
    site.run("2", SAMPLES / "stuck-loader", pods=pods, scheduler=SchedulerFacts(events=[lost]))
    for bundle in site.context.dumps_dir.iterdir():
        bundle.unlink()
    first, second = site.incidents()
    assert "n3 was lost" in [seen.text for seen in second.verdict.evidence]
    for incident in (first, second):
        assert analyze(downloaded(site, incident)) == incident.verdict


@on_one_database
def test_a_job_that_ended_in_an_alarm_keeps_that_verdict(site):
    for job_id, facts in (("7", None), ("8", timed_out)):
        job = RunningJob(site, job_id)
        job.hang()
        job.end(facts=facts)
    cancelled, with_dumps = site.incidents()
    for incident in (cancelled, with_dumps):
        assert "train.py:41" in incident.summary
        assert analyze(downloaded(site, incident)) == incident.verdict


@on_one_database
def test_the_command_and_the_python_function_weigh_the_alarm_too(site):
    job = RunningJob(site)
    job.hang()
    job.end()
    [incident] = site.incidents()
    packed = downloaded(site, incident)
    assert triage.analyze(packed) == incident.verdict
    assert triage_json("analyze", packed) == incident.verdict.model_dump(mode="json")


def test_what_release_0_1_stored_gets_todays_verdict(tmp_path):
    stored = shutil.copytree(REPOSITORY / "tests/data/release-0.1/service", tmp_path / "service")
    context = Context(Settings.model_construct(service=ServiceSettings(data_dir=stored)))
    for number in (1, 2):
        (tmp_path / SAVED_NAME).write_bytes(download.prepare(context, number).saved_evidence)
        with context.database.transaction() as session:
            session.get(AttemptRow, number).due_at = 0
        analysis.analyse_due(context)
        with context.database.reading() as session:
            today = queries.incident(context, session, number).verdict
        assert analyze(tmp_path / SAVED_NAME) == today


@on_one_database
def test_other_users_processes_and_an_old_nodes_unmasked_secrets_are_left_out(site, tmp_path):
    shared = shutil.copytree(XID, tmp_path / "shared")
    (shared / "dmesg-n1.log").write_text("Out of memory: Killed process 92 (bobs_model) UID:1007\n")
    site.run("1", shared, notify="boss@example.org")
    unmasked = LogLine(kind="warning", text="retrying with HF_TOKEN=abc123xyz789", file="job.log")
    job = RunningJob(site, "2")
    job.hang()
    job.end(facts=lambda _: JobFacts(lines=[unmasked]))
    text = ""
    for incident in site.incidents():
        packed = downloaded(site, incident)
        assert analyze(packed) == incident.verdict
        text += saved_text(packed)
    assert "OOM kill" in text and "fallen off the bus" in text and "HF_TOKEN=***" in text
    assert [word for word in ("bobs_model", "UID:", "boss@", "abc123xyz789") if word in text] == []


@on_one_database
def test_a_known_issue_in_two_hosts_kernel_logs_points_at_those_two(site, tmp_path, monkeypatch):
    (tmp_path / "issues").mkdir()
    (tmp_path / "issues/board.toml").write_text(BAD_BOARD)
    sample = shutil.copytree(SAMPLES / "stuck-loader", tmp_path / "sample")
    for host, code in {"n1": "13", "n2": "13", "n4": "31"}.items():
        record = XID_13.replace(" 13,", f" {code},").replace("pid=7", f"pid=7{host[1]}")
        (sample / f"dmesg-{host}.log").write_text(f"{record}\n")
    with_issues = partial(cluster.collect_ended, site_issues=tmp_path / "issues")
    monkeypatch.setattr(cluster, "collect_ended", with_issues)
    site.run("1", sample)
    [incident] = site.incidents()
    assert (incident.cause, incident.verdict.suspect_hosts) == ("hardware_fault", ["n1", "n2"])
    assert analyze(downloaded(site, incident)) == incident.verdict


def test_pruned_evidence_is_said_to_be_deleted(site, browser, fetch_into, tmp_path):
    site.run("1", SAMPLES / "stuck-loader")
    site.configure("service", keep_evidence_gb=0)
    retention.prune(site.context)
    [incident] = site.incidents()
    tab = browser.new_page()
    tab.goto(incident.report_url)
    assert tab.inner_text("#download").startswith("The evidence has been deleted")
    assert tab.locator("#download a").count() == 0
    assert tab.goto(f"{incident.report_url}/dumps.tar").status == 410
    assert "the evidence of incident 1 has been deleted" in tab.inner_text("body")
    with pytest.raises(TriageError, match="the evidence of incident 1 has been deleted"):
        fetch_into(tmp_path / "fetched")
    assert not (tmp_path / "fetched").exists()
