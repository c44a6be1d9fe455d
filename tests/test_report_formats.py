"""A dump that release 0.1 has reported is read as the same dump as one of this release."""

import json

import zstandard

from tests.simulator import Fault, Layout, SimulatedJob
from tests.support.command import REPOSITORY
from triage.model.facts.dump import RankDump
from triage.model.node_report import NodeReport
from triage.readers.dumps.reader import digest


def test_an_old_report_loses_nothing_when_it_is_written_in_the_new_form():
    paths = sorted(REPOSITORY.glob("tests/data/release-0.1/*/spool/*.report"))
    reports = [NodeReport.model_validate_json(zstandard.decompress(p.read_bytes())) for p in paths]
    assert any(dump.entries for report in reports for dump in report.job.dumps)
    assert [NodeReport.model_validate_json(r.model_dump_json()) for r in reports] == reports


def test_a_strided_group_has_one_text_whichever_release_has_listed_it():
    dump = digest(SimulatedJob(Layout(tp=2, dp=4), Fault("stall", 0)).dump(1), "rank_1")
    text = dump.model_dump_json()
    assert {group[2] for group in json.loads(text)["groups"]} == {"0-7", "0-1", "1+2x4"}
    assert RankDump.model_validate_json(text.replace("1+2x4", "1,3,5,7")) == dump
