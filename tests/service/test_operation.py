"""Limits, retention, metrics, and the API against its own description."""

import os
import subprocess
import sys

import pytest
import zstandard
from sqlalchemy import func, select

from tests.support.command import SAMPLES
from triage.controller import loop
from triage.model.node_report import Attempt, AttemptEnded, HostFacts, JobFacts, NodeReport
from triage.service import retention
from triage.service.store.tables import AttemptRow, ReportRow
from triage.service.web import rate_limit

DAY = 86400
STALL, XID = SAMPLES / "stuck-loader", SAMPLES / "gpu-off-the-bus"


def quiet_report(job_id="1"):
    attempt = Attempt(job_id=job_id, restart=0, user="u", started_at=1, ended_at=2)
    return NodeReport(node="n1", attempt=attempt, job=JobFacts(), host=HostFacts())


def send(site, text):
    return site.request("POST", "/v1/reports", "n1", data=zstandard.compress(text.encode()))


def test_a_request_past_a_limit_is_refused_with_that_limit(site):
    line = '{"kind": "timeout", "text": "", "file": "", "rank": 131072}'
    too_many = quiet_report().model_dump_json().replace('"lines":[]', f'"lines":[{line}]')
    answers = [send(site, text) for text in (" " * (200 << 20), "[" * 100_000, too_many)]
    assert [answer.status_code for answer in answers] == [413, 422, 422]
    for answer, limit in zip(answers, ("32 MiB", "200 levels", "131072"), strict=True):
        assert limit in answer.json()["detail"]


def test_a_token_over_its_rate_is_refused_and_no_other(site, monkeypatch):
    monkeypatch.setattr(rate_limit, "BURST", 3)
    monkeypatch.setattr(rate_limit, "PER_SECOND", 0.001)
    *_, last = answers = [site.request("GET", "/v1/node", "n1") for _ in range(5)]
    assert answers[0].ok and (last.status_code, last.headers["Retry-After"]) == (429, "1")
    assert "200 requests a second" in last.text and site.request("GET", "/v1/node", "n2").ok


@pytest.mark.parametrize(("limit", "days"), [({}, 15), ({"keep_evidence_gb": 0}, 0)])
def test_evidence_goes_by_age_and_size_unless_it_is_behind_a_quarantine(site, later, limit, days):
    site.run("1", STALL)
    site.run("2", XID)
    retention.prune(site.context)
    assert all(incident.nodes_with_dumps for incident in site.incidents())
    site.configure("service", **limit)
    later(days * DAY)
    retention.prune(site.context)
    assert [len(incident.nodes_with_dumps) for incident in site.incidents()] == [0, 3]
    assert len(list(site.context.dumps_dir.iterdir())) == 3

    site.order("release", "n4")
    later(400 * DAY)
    retention.prune(site.context)
    assert [incident.job_id for incident in site.incidents()] == ["2"]
    assert list(site.context.dumps_dir.iterdir()) == []


def test_a_thousand_healthy_jobs_are_never_analysed_and_are_forgotten(site, later, monkeypatch):
    def count(table, *conditions):
        with site.context.database.transaction() as session:
            return session.scalar(select(func.count()).select_from(table).where(*conditions))

    for job in range(1000):
        report = quiet_report(f"healthy{job}")
        site.scheduler.ended.append(AttemptEnded(attempt=report.attempt, name="", nodes=["n1"]))
        assert job % 10 or send(site, report.model_dump_json()).ok
    with monkeypatch.context() as patch:
        patch.setattr(loop, "ANNOUNCING_S", 0.01)  # so that no machine clears the backlog at once
        site.run("1", XID)
    assert site.states() == {"n4": "drained"} and site.scheduler.ended  # ahead of the backlog
    while site.scheduler.ended:
        site.controller.step()
    site.settle()
    assert count(AttemptRow, AttemptRow.analysed_at > 0) == len(site.incidents()) == 1
    later(DAY + 60)
    retention.prune(site.context)
    assert (count(AttemptRow), count(ReportRow)) == (1, 4)


def test_probes_and_metrics_need_no_token_and_name_no_job_or_user(site):
    site.run("1", XID)
    assert site.request("GET", "/healthz").ok and site.request("GET", "/readyz").ok
    text = site.request("GET", "/metrics").text
    assert 'nccl_triage_incidents{cause="hardware_fault"} 1.0' in text and "researcher" not in text
    assert "job1" not in text
    assert 'nccl_triage_quarantines{state="drained"} 1.0' in text


@pytest.mark.parametrize(
    ("who", "paths"),
    [
        ("n1", "reports|snapshots|faults|node$"),
        ("controller", "attempts|nodes|actions|outcomes|verdicts|listed|node-tokens|silence"),
        (
            "admin",
            "incidents|stats|stalls|quarantines|hosts|orders|standing|pause|replay|slack-test",
        ),
    ],
    ids=["node", "controller", "admin"],
)
def test_schemathesis_finds_no_server_error(site, tmp_path, who, paths):
    site.run("1", XID)
    token = (site.cluster.root / f"{who}.token").read_text()
    done = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", f"{site.url}/openapi.json"),
            *(f"--header=Authorization: Bearer {token}", f"--include-path-regex=^/v1/({paths})"),
            *("--checks=not_a_server_error", "--seed=1", "--phases=fuzzing", "--workers=1"),
            *(f"--max-examples={os.environ.get('EXAMPLES', 20)}", "--suppress-health-check=all"),
        ],
        cwd=tmp_path,
        env={"NO_PROXY": "*"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "passed" in done.stdout, done.stdout[-3000:] + done.stderr
    assert 'status="5' not in site.request("GET", "/metrics").text
