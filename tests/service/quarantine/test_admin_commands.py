"""`quarantine` and `incidents`, run as an admin would."""

import json

import pytest

from tests.service.conftest import on_one_database
from tests.support.command import SAMPLES, refusal, triage


@pytest.fixture
def admin(site, monkeypatch):
    monkeypatch.setenv("NCCL_TRIAGE_URL", site.url)
    monkeypatch.setenv("NCCL_TRIAGE_ADMIN__TOKEN_FILE", str(site.cluster.root / "admin.token"))

    def run(*arguments):
        done = triage(*arguments)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    return run


def test_show_and_list_print_a_jobs_text_as_text(site, admin, tmp_path):
    site.run("1", SAMPLES / "gpu-off-the-bus", name="[red]\x1b]0;x\x07", user="[bold]\x1b[2Ju")
    shown = admin("quarantine", "show", "n[3-4]")
    assert "Xid 79 during job 1" in shown and "the policy" in shown and "[bold]u" in shown
    shown += admin("incidents", "show", 1, "--html", tmp_path / "report.html")
    assert "\x1b" not in shown and "[red]" in shown
    assert "Hardware fault" in (tmp_path / "report.html").read_text()
    assert admin("incidents", "list", "--cause=deadlock", "--json") == []
    assert "1 in all, 0 confirmed" in admin("quarantine", "list")


def test_an_order_is_carried_out_for_all_of_its_hosts_or_none(site, admin, jobs):
    site.run("1", jobs["says n3 failed"])
    assert "not on the quarantine list: n4" in refusal("quarantine", "dismiss", "n[3-4]")
    assert "scheduler's nodes: ALL" in refusal("quarantine", "add", "ALL", "--reason=x")
    assert "not a host name" in refusal("quarantine", "add", "n1 State=DOWN", "--reason=x")
    assert "scheduler's nodes: n9" in refusal("quarantine", "show", "n9")
    [entry] = admin("quarantine", "dismiss", "n3", "--note=forged", "--json")
    assert (entry["state"], entry["review"]) == ("released", "false")


@on_one_database
def test_replay_reads_the_policy_of_the_file_that_it_is_given(site, admin, tmp_path):
    site.alert("n2")
    new = tmp_path / "new.toml"
    new.write_text("[policy]\nexempt_hosts = ['n[1-2]']")
    assert "Drains: 0 with this policy, 0 of them called false; 1 in fact" in admin(
        "quarantine", "replay", "--config", new
    )
    for text, problem in [
        ("[policy]\nstrikes = 0", "policy.strikes"),
        ("strikes = 4", "no [policy]"),
    ]:
        new.write_text(text)
        assert problem in refusal("quarantine", "replay", "--config", new)
