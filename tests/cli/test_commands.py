"""The commands, run as users run them."""

import json
import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import sys

import pytest
import requests

from tests.simulator import Fault, Layout, SimulatedJob
from tests.support.command import REPOSITORY, SAMPLES, refusal, triage, triage_json
from tests.support.manual import shown_in
from tests.support.waiting import eventually


def with_settings(tmp_path, text, **env):
    (tmp_path / "config.toml").write_text(text)
    return os.environ | {"NCCL_TRIAGE_CONFIG": str(tmp_path / "config.toml"), **env}


def test_analyze_prints_the_documented_fields():
    verdict = triage_json("analyze", SAMPLES / "gpu-off-the-bus")
    documented = (REPOSITORY / "docs/verdict.md").read_text()
    assert [field for field in verdict if f"`{field}`" not in documented] == []
    assert (verdict["schema_version"], verdict["next_step"]) == (1, "retry_elsewhere")
    assert (verdict["culprit_ranks"], verdict["suspect_hosts"]) == ([3], ["n4"])


def test_the_manuals_verdict_is_what_analyze_prints():
    command, lines = shown_in("docs/analyze.md")
    printed = triage(*command[1:], cwd=REPOSITORY).stdout.splitlines()
    assert len(lines) > 3 and printed[: len(lines)] == lines


def test_nothing_usable_is_one_line_that_says_what_was_expected(tmp_path):
    assert "does not exist; expected Flight Recorder dumps" in refusal("analyze", tmp_path / "no")
    assert "expected Flight Recorder dumps" in refusal("analyze", tmp_path)
    (tmp_path / "notes.txt").write_text("an Error to look into")
    (tmp_path / "photo1.png").write_bytes(b"\x89PNG\0\0")
    assert "expected Flight Recorder dumps" in refusal("analyze", tmp_path, "--json")
    (tmp_path / "trace_0").touch()
    assert "trace_0: it is empty" in refusal("analyze", tmp_path)
    assert "cannot write" in refusal("analyze", SAMPLES / "stuck-loader", "--html", tmp_path)


def test_users_text_stays_text_in_the_terminal(tmp_path):
    folder = shutil.copytree(SAMPLES / "stuck-loader", tmp_path / "job")
    (folder / "\x1b]0;x\x07[red]trace_9").touch()
    printed = triage("analyze", folder, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout
    assert "[red]trace_9: it is empty" in printed and "\x1b" not in printed


def test_the_demo_runs_the_whole_loop_whatever_this_machines_settings(tmp_path):
    demo = triage_json("demo")
    causes = [incident["verdict"]["cause"] for incident in demo["incidents"]]
    assert causes == ["rank_stalled", "collective_mismatch", "hardware_fault"]
    assert demo["quarantined"] == ["n4"]
    actions = [(action["job_id"], action["kind"], action["state"]) for action in demo["actions"]]
    assert actions == [("1001", "requeue", "done"), ("1003", "requeue", "done")]
    assert [burn_in["state"] for burn_in in demo["burn_ins"]] == ["failed", "passed"]
    told = sorted(message["to"] for message in demo["messages"])
    assert told == ["#admins"] * 3 + ["@researcher"] * 5
    shown = triage(
        "demo", env=with_settings(tmp_path, "[broken", NCCL_TRIAGE_POLICY__MODE="observe")
    )
    assert shown.stdout.startswith("SIMULATED") and "n4    drained" in shown.stdout


def test_many_dumps_show_a_progress_bar_in_a_terminal_and_none_in_a_pipe(tmp_path):
    SimulatedJob(Layout(dp=64), Fault("stall", 9)).write(tmp_path)
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "triage.cli", "analyze", tmp_path, "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=theirs, env={"TERM": "xterm"})
    os.set_blocking(ours, False)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "Reading" in shown and "50%" in shown
    assert json.loads(done.stdout)["culprit_ranks"] == [9]
    assert triage("analyze", tmp_path).stderr == ""


def test_in_a_terminal_the_demo_ends_by_serving_the_review_page():
    ours, theirs = pty.openpty()
    # A shell's background jobs ignore SIGINT, and so would their children.
    command = ["env", "--default-signal=INT", sys.executable, "-m", "triage.cli", "demo"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs) as demo, requests.Session() as web:
        os.close(theirs)
        try:
            shown = b""
            while b"Ctrl-C" not in shown:
                shown += os.read(ours, 1 << 16)
            said = r"(?s)review page: (\S+).*Sign in with: +(\S+).*export (\S+) (\S+)"
            url, token, *variables = re.search(said, shown.decode()).groups()
            stats = triage("stats", "--json", env=dict(each.split("=") for each in variables))
            assert json.loads(stats.stdout)["incidents"] == 163
            web.trust_env = False
            assert url.startswith("http://127.0.0.1:")
            assert "Xid 79 during job 1003" in web.post(f"{url}/sign-in", {"token": token}).text
        finally:
            demo.send_signal(signal.SIGINT)
    os.close(ours)
    assert demo.returncode == 0


@pytest.mark.parametrize(
    ("text", "env", "expected"),
    [
        ("[service]\nprot = 1", {}, "service.prot"),
        ("[burn_in]\ncommands.burn = 'gpu_burn 300'", {}, 'commands.NAME = ["program"'),
        ("[slack]\napp_token_file = '/app'", {}, "token_file is needed for buttons"),
        ("[service]\nport = 70000", {}, "service.port"),
        ("[servce]\nport = 1", {}, "did you mean service"),
        ("[node]\nkernel_lg = 'x'", {}, "node.kernel_lg"),
        ("[node]\ndrain_wait_s = 600", {}, "drain_wait_s"),
        ("url = 'ctl:8470'", {}, "setting url"),
        ("[slack]\nadmin_channel = 'C1'", {}, "token_file is needed"),
        ("[slack]\ntoken_file = '/nowhere'", {}, "slack.token_file"),
        ("[policy]\nexempt_hosts = ['n[1-']", {}, "policy.exempt_hosts"),
        ("[slack]\nwebhook_file = '/nowhere'", {}, "slack.webhook_file"),
        ("[service", {}, "not valid TOML"),
        ("", {"NCCL_TRIAGE_POLICY__MODE": "maybe"}, "NCCL_TRIAGE_POLICY__MODE"),
        ("", {"NCCL_TRIAGE_POLCY__MODE": "observe"}, "NCCL_TRIAGE_POLCY__MODE"),
    ],
)
def test_a_wrong_setting_is_refused_at_start_up_by_its_name(tmp_path, text, env, expected):
    assert expected in refusal("serve", env=with_settings(tmp_path, text, **env))


def test_the_service_speaks_tls_with_one_setting(tmp_path):
    pem = tmp_path / "tls.pem"
    certificate = (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=x -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(["openssl", *certificate.split(), "-keyout", pem, "-out", pem], check=True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        env = with_settings(
            tmp_path,
            f"url = 'https://127.0.0.1:{port}'\n[admin]\ntoken_file = '{tmp_path}/token'\n"
            f"[service]\nport = {port}\ndata_dir = '{tmp_path}/data'\ntls_file = '{pem}'",
        )
        assert "service.port" in refusal("serve", env=env)
    assert "admin.token_file" in refusal("quarantine", "list", env=env)
    (tmp_path / "token").write_text(triage("token", "admin", env=env).stdout)
    assert "cannot reach the service" in refusal("quarantine", "list", env=env)

    trusting = env | {"NCCL_TRIAGE_CA_FILE": str(pem)}
    service = subprocess.Popen([sys.executable, "-m", "triage.cli", "serve"], env=env)
    try:
        listed = eventually(lambda: triage("quarantine", "list", env=trusting).stdout)
        assert listed == "No host is quarantined.\n"
        assert "ca_file" in refusal("quarantine", "list", env=env)
        assert "not on the quarantine list: n[1-2]" in refusal(
            "quarantine", "release", "n[1-2]", env=trusting
        )
        assert "limit" in refusal("quarantine", "release", "n[1-999999999]", env=trusting)
        assert "no incident 7" in refusal("incidents", "show", 7, env=trusting)
    finally:
        service.terminate()
        service.wait()
