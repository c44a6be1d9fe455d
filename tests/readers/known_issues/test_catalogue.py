import json

import pytest

from tests.support.command import refusal, triage_json
from tests.support.log_lines import nccl, timeout, write_job
from tests.support.recorded import CATALOGUE, PREFILTER
from triage.diagnosis.diagnose import diagnose
from triage.readers.files.regex import Patterns
from triage.readers.folder.reader import read_paths
from triage.readers.job_log.reader import JobLog
from triage.readers.known_issues.catalogue import Catalogue

BUILT_IN = Catalogue().issues
ENTRY = """
cause = "misconfiguration"
fatal = true
patterns = ['LustreError: .* evicted']
sample = "LustreError: client evicted"
explanation = "the file system evicted this node"
fixes = ["Ask the admins to remount /scratch."]
"""
SIGNATURE = {
    "id": "site/slow-licence",
    "signature": "licence server 7 is slow",
    "regex": r"licence server \d+ is slow",
    "category": "network_error",
    "root_cause": "The licence server was slow.",
    "dead_ends": [{"action": "", "why_fails": "It is slow for everyone.", "fail_rate": 0.61}],
    "workarounds": [{"action": "Cache the licence.", "success_rate": 0.83}],
}


@pytest.fixture
def site(tmp_path):
    (tmp_path / "issues").mkdir()
    (tmp_path / "job").mkdir()

    def with_entry(name, text, *lines):
        (tmp_path / "issues" / name).write_text(text)
        return "analyze", write_job(tmp_path / "job", lines), "--known-issues", tmp_path / "issues"

    return with_entry


@pytest.mark.parametrize("issue", BUILT_IN.values(), ids=BUILT_IN)
def test_each_entrys_sample_gives_its_cause_and_its_advice(tmp_path, issue):
    lines = [issue.sample] if issue.fatal else [issue.sample, timeout(0)]
    verdict = diagnose(read_paths([write_job(tmp_path, lines)]))
    assert verdict.cause == (issue.cause or verdict.cause) != "none"
    assert issue.fixes[0] in [advice.text for advice in verdict.advice]
    assert issue.dead_ends and issue.link


@pytest.mark.parametrize("issue", BUILT_IN.values(), ids=BUILT_IN)
def test_each_pattern_has_a_sample_and_each_sample_is_read(issue):
    samples = [issue.sample, *issue.more_samples]
    for pattern in issue.patterns:
        assert any(map(Patterns([pattern]).occur_in, samples)), pattern
    log = JobLog("job.log", CATALOGUE)
    log.read((n, f"[rank{n}]: {line}") for n, line in enumerate(samples) if PREFILTER.passes(line))
    assert [line.rank for line in log.lines if line.issue == issue.id] == list(range(len(samples)))


def test_a_sites_pattern_also_matches_a_line_that_is_harmless_to_ours(site):
    entry = ENTRY.replace("LustreError: .* evicted", "evicted")
    verdict = triage_json(*site("a.toml", entry, nccl("n1", "evicted, retrying 1/35", "INFO")))
    assert verdict["summary"] == "On n1, the file system evicted this node."


BAD_BOARD = """
cause = "hardware_fault"
patterns = ['Xid .*: 13, ']
sample = "NVRM: Xid (PCI:0000:1b:00): 13, pid=7, Graphics Exception"
explanation = "the board is of the bad batch"
fixes = ["Have it replaced."]
"""
XID_13 = "NVRM: Xid (PCI:0000:1b:00): 13, pid=7, name=python, Graphics Exception"


@pytest.mark.parametrize(
    ("hosts", "killed", "culprits"),
    [(["n1"], None, []), (["n0", "n1"], None, []), (["n1"], 2, [2]), (["n1"], 0, [])],
)
def test_an_entry_that_matches_a_kernel_log_points_at_that_host(tmp_path, hosts, killed, culprits):
    (tmp_path / "issues").mkdir()
    (tmp_path / "issues/board.toml").write_text(BAD_BOARD)
    (tmp_path / "job").mkdir()
    lines = [] if killed is None else [f"srun: error: n{killed // 2}: task {killed}: Killed"]
    lines += [timeout(rank) for rank in range(4) if rank != killed]
    job = write_job(tmp_path / "job", lines, kernel=dict.fromkeys(hosts, XID_13))
    verdict = triage_json("analyze", job, "--known-issues", tmp_path / "issues")
    assert (verdict["cause"], verdict["suspect_hosts"]) == ("hardware_fault", hosts)
    assert verdict["culprit_ranks"] == culprits


def test_a_site_adds_an_entry_with_one_file(site):
    verdict = triage_json(*site("lustre.toml", ENTRY, "step 9", "LustreError: n1 was evicted"))
    assert (verdict["cause"], verdict["next_step"]) == ("misconfiguration", "fix_first")
    assert verdict["summary"] == "The file system evicted this node."
    assert verdict["evidence"][0]["source"] == "job.log:2"


def test_an_error_signature_gives_its_advice_but_no_cause_and_no_rates(site):
    arguments = site("a.json", json.dumps(SIGNATURE), "licence server 2 is slow", timeout(0))
    verdict = triage_json(*arguments)
    advice = str(verdict["advice"])
    assert verdict["cause"] == "undetermined"
    assert "Cache the licence." in advice and "slow for everyone" in advice and "83" not in advice


@pytest.mark.parametrize(
    ("name", "text", "field"),
    [
        ("a.toml", ENTRY.replace("misconfiguration", "gremlins"), "cause"),
        ("a.toml", ENTRY.replace("fixes", "fix"), "fixes"),
        ("a.toml", ENTRY.replace(".* evicted", "(evicted"), "patterns"),
        ("a.toml", ENTRY.replace(".* evicted", r"(\w+) \1"), "patterns"),
        ("a.toml", ENTRY.replace("LustreError: .* evicted", ".*"), "patterns"),
        ("a.toml", ENTRY.replace("client evicted", "fine"), "sample"),
        ("a.toml", ENTRY + 'more_samples = ["fine"]', "more_samples"),
        ("a.toml", ENTRY + "[", "it is not valid TOML"),
        ("a.json", json.dumps(SIGNATURE | {"regex": None}), "regex"),
        ("a.json", json.dumps(SIGNATURE | {"workarounds": "none"}), "workarounds"),
    ],
)
def test_a_broken_entry_is_refused_with_its_file_and_field(site, name, text, field):
    assert f"{name}: {field}" in refusal(*site(name, text, "step 1"))


def test_a_pattern_that_backtracks_without_end_elsewhere_does_no_harm(site):
    entry = ENTRY.replace("LustreError: .* evicted", "(a+)+b|evicted")
    verdict = triage_json(*site("a.toml", entry, "a" * 100_000, timeout(0)))
    assert (verdict["cause"], verdict["gaps"][1:]) == ("undetermined", [])
