"""Raw dumps go to the disk as they come, and a node that stalls holds up no other."""

import http.client

import pytest

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES
from tests.support.waiting import eventually
from triage.node.spool import Spool
from triage.service.store.tables import AttemptRow, ReportRow
from triage.service.web import access

pytestmark = on_one_database

HALF = bytes(1 << 16)


@pytest.fixture
def report_ids(site):
    """The report of each node, sent without its dumps."""
    site.cluster.run_job("1", "job", SAMPLES / "stuck-loader")
    ids = {}
    for node, settings in site.cluster.nodes.items():
        [report] = Spool(settings.node.state_dir).folder.glob("*.report")
        assert site.request("POST", "/v1/reports", node, data=report.read_bytes()).ok
        ids[node] = report.stem
    return ids


def send_half(site, node, report_id):
    connection = http.client.HTTPConnection(site.url.removeprefix("http://"), timeout=60)
    token = (site.cluster.root / f"{node}.token").read_text()
    headers = {"Authorization": f"Bearer {token}", "Content-Length": str(2 * len(HALF))}
    connection.request("PUT", f"/v1/reports/{report_id}/dumps", HALF, headers)
    return connection


def files(site):
    return {path.name: path.read_bytes() for path in site.context.dumps_dir.glob("*.tar")}


def drafts(site):
    return list(site.context.dumps_dir.glob(".*"))


def test_stalled_uploads_hold_up_only_their_own_node(site, report_ids):
    stalled = [send_half(site, "n1", report_ids["n1"]) for _ in range(3)]
    eventually(lambda: sum(draft.stat().st_size > 0 for draft in drafts(site)) == 3)

    def upload(node):
        return site.request("PUT", f"/v1/reports/{report_ids[node]}/dumps", node, data=b"tar")

    assert upload("n2").ok
    refusal = upload("n1")
    assert (refusal.status_code, refusal.json()["detail"]) == (
        429,
        "this token is over the limit of 3 uploads at once",
    )

    stalled[0].send(HALF)
    assert stalled[0].getresponse().status == 200
    for connection in stalled:
        connection.close()
    eventually(lambda: not drafts(site))
    assert files(site) == {f"{report_ids['n1']}.tar": 2 * HALF, f"{report_ids['n2']}.tar": b"tar"}
    assert upload("n1").ok
    with site.context.database.reading() as session:
        report_bytes = sum(len(report.body) for report in session.query(ReportRow))
        assert session.get(AttemptRow, 1).evidence_bytes == report_bytes + 2 * len(HALF) + 3


def test_an_upload_that_runs_out_of_time_leaves_nothing(site, report_ids, monkeypatch):
    monkeypatch.setattr(access, "LARGE_UPLOAD_LIMIT_S", 0)
    connection = send_half(site, "n1", report_ids["n1"])
    assert connection.getresponse().status == 408
    connection.close()
    assert (files(site), drafts(site)) == ({}, [])
