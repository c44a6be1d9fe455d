"""An incident's download as input to `analyze`: damaged, too large, or among other files."""

import shutil

import pytest
import zstandard

from tests.support.analysis import analyze, gaps
from tests.support.command import SAMPLES
from triage.model.evidence import SAVED_NAME, Evidence
from triage.model.facts.scheduler import MAX_EVENTS, SchedulerEvent
from triage.readers import saved_evidence
from triage.readers.folder.reader import read_paths
from triage.util.errors import TriageError

STALL = SAMPLES / "stuck-loader"


@pytest.fixture(scope="module")
def evidence():
    return read_paths([SAMPLES / "gpu-off-the-bus"])


@pytest.fixture
def folder(evidence, tmp_path):
    (tmp_path / "download").mkdir()
    (tmp_path / "download" / SAVED_NAME).write_bytes(saved_evidence.encode(evidence))
    (tmp_path / "download/hosts.json").write_text('{"2": "elsewhere"}')
    return tmp_path / "download"


def text_of(data):
    return zstandard.ZstdDecompressor().decompressobj().decompress(data)


def test_it_is_read_back_whole_under_any_name(evidence, folder, tmp_path):
    (tmp_path / "renamed").write_bytes(text_of((folder / SAVED_NAME).read_bytes()))
    assert read_paths([folder]) == read_paths([tmp_path / "renamed"]) == evidence


def test_it_holds_more_scheduler_events_than_one_node_may_report(tmp_path):
    evidence = Evidence()
    evidence.scheduler.events = [SchedulerEvent(kind="completed", text="", source="")]
    evidence.scheduler.events *= MAX_EVENTS + 1
    (tmp_path / SAVED_NAME).write_bytes(saved_evidence.encode(evidence))
    assert read_paths([tmp_path]).scheduler == evidence.scheduler


def edited(old, new):
    return lambda data: text_of(data).replace(old, new, 1)


def with_a_forged_alarm(_):
    alarm = analyze(STALL)
    alarm.details.placement = {f"n{host}": "0-131071" for host in range(9)}
    return saved_evidence.encode(Evidence(alarm=alarm))


DAMAGE = {
    "compressed data is damaged or cut short": lambda data: data[:-1],
    "it is cut short": lambda data: b"".join(text_of(data).splitlines(keepends=True)[:-1]),
    "goes on past its last fact": lambda data: data + data,
    "Invalid JSON": lambda data: b"",
    "needs a newer nccl-triage": edited(b'"format_version":1', b'"format_version":2'),
    "should be less than 131072": edited(b'"hosts":{"0"', b'"hosts":{"999999999"'),
    "its alarm's ranks do not fit": with_a_forged_alarm,
    "unpacks past the limit": lambda data: zstandard.compress(bytes(2 << 20)),
}


@pytest.mark.parametrize("problem", DAMAGE)
def test_a_damaged_one_is_refused_with_the_reason(folder, problem, monkeypatch):
    monkeypatch.setattr(saved_evidence, "MAX_LINE_BYTES", 1 << 20)
    path = folder / SAVED_NAME
    path.write_bytes(DAMAGE[problem](path.read_bytes()))
    with pytest.raises(TriageError, match=f"^{SAVED_NAME}: .*{problem}"):
        read_paths([folder])


def test_files_that_are_given_with_it_are_listed_and_not_read(folder):
    verdict = analyze(folder, STALL / "job.log")
    assert gaps(verdict)[str(STALL / "job.log")].startswith("not read")
    verdict.gaps.pop()
    assert verdict == analyze(folder)


def test_one_that_merely_lies_among_another_jobs_files_is_set_aside(folder, tmp_path):
    alone = analyze(folder)
    assert analyze(tmp_path) == alone
    shutil.make_archive(tmp_path / "dumps", "tar", folder)
    assert analyze(tmp_path) == alone
    shutil.copytree(STALL, tmp_path, dirs_exist_ok=True)
    verdict = analyze(tmp_path)
    assert list(gaps(verdict)) == [f"download/{SAVED_NAME}", f"dumps.tar/{SAVED_NAME}"]
    assert verdict.model_copy(update={"gaps": []}) == analyze(STALL)


def test_two_different_ones_are_refused(folder, tmp_path):
    (tmp_path / SAVED_NAME).write_bytes(saved_evidence.encode(Evidence()))
    with pytest.raises(TriageError, match="are different downloads; give one"):
        read_paths([folder, tmp_path / SAVED_NAME])
