"""The reports that intake keeps for the analysis are an aid, and never change the evidence."""

import pytest
import zstandard

from tests.service.conftest import MovableClock
from tests.support.command import SAMPLES
from triage.demo.cluster import SimulatedCluster
from triage.model.node_report import NodeReport
from triage.node.spool import NOTABLE_REPORT, Spool
from triage.service import parsed_reports
from triage.service.incidents.merge_reports import merge_reports
from triage.service.parsed_reports import ParsedReports


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """The reports of a small job, by their compressed bodies."""
    nodes = ["n1", "n2", "n3", "n4"]
    cluster = SimulatedCluster(tmp_path_factory.mktemp("cluster"), nodes, "http://127.0.0.1:1")
    cluster.run_job("1", "job", SAMPLES / "stuck-loader")
    spools = (Spool(settings.node.state_dir) for settings in cluster.nodes.values())
    paths = [path for spool in spools for path in spool.waiting()]
    bodies = [path.read_bytes() for path in paths if path.suffix == NOTABLE_REPORT]
    return {body: zstandard.ZstdDecompressor().stream_reader(body).read() for body in bodies}


@pytest.fixture(autouse=True)
def room(monkeypatch):
    monkeypatch.setattr(parsed_reports, "MOST_RESIDENT_BYTES", 1 << 60)


def keep(kept, texts, body):
    return kept.keep(body, NodeReport.model_validate_json(texts[body]))


def test_the_evidence_is_the_same_whichever_reports_were_kept(texts):
    kept = ParsedReports(MovableClock())
    some = list(texts)[::2]
    assert all(keep(kept, texts, body) for body in some)
    assert merge_reports(texts, None, kept) == merge_reports(texts, None)
    assert not any(map(kept.take, some))


def test_a_report_that_no_analysis_comes_for_is_forgotten(texts):
    kept = ParsedReports(clock := MovableClock())
    old, new, *_ = texts
    keep(kept, texts, old)
    clock.ahead_s = parsed_reports.KEPT_S
    keep(kept, texts, new)
    kept.forget_old()
    assert kept.take(new) and not kept.take(old)


def test_nothing_is_kept_while_the_process_is_large(texts, monkeypatch):
    monkeypatch.setattr(parsed_reports, "MOST_RESIDENT_BYTES", 1)
    assert not keep(ParsedReports(MovableClock()), texts, next(iter(texts)))
