"""`run` around commands that are not torch: all that they do and get must stay as it was."""

import fcntl
import json
import os
import pty
import signal
import subprocess
import sys
import termios

import psutil
import pytest

from tests.support.command import SAMPLES, triage_json
from tests.support.waiting import eventually
from triage.run.plan import Peers, find_peers
from triage.run.process import output

COUNTS_SIGNALS = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1, signal.SIGTERM])
print("ready", flush=True)
while (got := signal.sigwait([signal.SIGINT, signal.SIGUSR1, signal.SIGTERM])) != signal.SIGTERM:
    print(got.name, flush=True)
os._exit(7)
"""
WAITS_FOR_GO = "echo before; until [ -e go ]; do sleep 0.05; done; echo after; touch done"


def python(script):
    return sys.executable, "-c", script


def test_a_healthy_command_keeps_its_input_output_and_options_and_leaves_nothing(start, tmp_path):
    script = r'cat; printf "\377\r\n%s" "$1"; echo warning >&2'
    run = start("sh", "-c", script, "sh", "--out", stdin=subprocess.PIPE)
    run.process.communicate(b"typed")
    assert (run.wait(), run.stdout, run.stderr) == (0, b"typed\xff\r\n--out", "warning\n")
    left = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")}
    assert left == {"out", "run0.stdout", "run0.stderr"}


@pytest.mark.parametrize(("script", "exit_code"), [("exit 3", 3), ("kill -SEGV $$", -11)])
def test_it_ends_as_the_command_did(start, script, exit_code):
    run = start("--", "sh", "-c", script)
    assert (run.wait(), run.stderr, run.verdict()) == (exit_code, "", None)


def test_a_command_that_does_not_exist_is_named(start):
    run = start("--", "torchrnu")
    message = "nccl-triage: cannot run torchrnu: No such file or directory\n"
    assert (run.wait(), run.stderr) == (127, message)


def test_an_empty_command_is_refused(start):
    run = start("--", "")
    assert run.wait() == 2
    assert "its name is empty" in run.stderr


def test_a_script_needs_no_first_line_that_names_its_shell(start, tmp_path):
    (tmp_path / "script").write_text('echo "$1"')
    (tmp_path / "script").chmod(0o755)
    run = start("--", "./script", "a b")
    assert (run.wait(), run.stdout) == (0, b"a b\n")


def test_closed_streams_and_the_c_locale_are_passed_on_as_they_are(start, tmp_path):
    script = 'for n in 0 1 2; do [ -e /dev/fd/$n ] && open=$n; done; echo "[$open$LC_CTYPE]" >seen'
    env = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
    run = start("--", "sh", "-c", script, env=env, preexec_fn=lambda: os.closerange(0, 3))
    assert (run.wait(), (tmp_path / "seen").read_text()) == (0, "[]\n")


def test_it_does_not_exit_before_a_slow_reader_has_all_the_output(start, tmp_path):
    reader, writer = os.pipe()
    filler = b"-" * os.write(writer, b"-" * fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ))
    run = start("--", "sh", "-c", "echo last; touch done", stdout=writer)
    os.close(writer)
    eventually((tmp_path / "done").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        run.process.wait(1.5)
    with open(reader, "rb") as pipe:
        assert (pipe.read(), run.wait()) == (filler + b"last\n", 0)


def test_a_daemon_holds_neither_run_nor_a_stream_that_it_has_closed(start, tmp_path):
    run = start("--", "sh", "-c", f"({WAITS_FOR_GO}) >&2 &", stdout=subprocess.PIPE)
    try:
        assert (run.process.communicate(timeout=60)[0], run.wait()) == (b"", 0)
    finally:
        (tmp_path / "go").touch()
    eventually(lambda: run.stderr == "before\nafter\n")


def test_ctrl_c_reaches_a_command_that_has_made_its_own_process_group(start):
    run = start("--", "timeout", "100", "sh", "-c", "echo ready; exec sleep 100")
    eventually(lambda: run.stdout and len(psutil.Process(run.process.pid).children()) == 5)
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.wait() == -signal.SIGINT


def test_each_signal_reaches_the_command_once_whoever_it_was_sent_to(start):
    run = start("--", *python(COUNTS_SIGNALS))
    eventually(lambda: run.stdout)
    pid = run.process.pid

    def witness():
        named = [child.info for child in psutil.process_iter(["pid", "ppid", "name"])]
        return {info["pid"] for info in named if (info["ppid"], info["name"]) == (pid, "cat")}

    sendings = [(os.killpg, signal.SIGINT), (os.kill, signal.SIGINT), (os.kill, signal.SIGUSR1)]
    for line_count, (send, number) in enumerate(sendings, 2):
        before = eventually(witness)
        send(pid, number)
        eventually(lambda before=before: witness() - before)
        eventually(lambda count=line_count: len(run.stdout.split()) >= count)
    os.kill(pid, signal.SIGTERM)
    assert (run.wait(), run.stdout.split()) == (7, [b"ready", b"SIGINT", b"SIGINT", b"SIGUSR1"])


def test_a_command_still_sees_a_terminal_of_the_same_size(start):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (33, 111))
    script = "import os; print(os.isatty(2), *os.get_terminal_size(1))"
    run = start("--", *python(script), stdout=theirs, stderr=theirs)
    assert (run.wait(), os.read(ours, 100)) == (0, b"True 111 33\r\n")
    os.close(ours)
    os.close(theirs)


def test_a_reader_that_leaves_ends_the_command_as_usual(start):
    run = start("--", "yes", stdout=subprocess.PIPE)
    assert run.process.stdout.read(2) == b"y\n"
    run.process.stdout.close()
    assert run.wait() == -signal.SIGPIPE


def test_killing_every_helper_changes_nothing(start, tmp_path):
    run = start("--", "sh", "-c", WAITS_FOR_GO)
    supervisor = psutil.Process(run.process.pid)
    eventually(lambda: run.stdout and len(supervisor.children()) == 5)
    for child in supervisor.children():
        if child.name() != "sh":
            child.kill()
    (tmp_path / "go").touch()
    assert (run.wait(), run.stdout, run.stderr) == (0, b"before\nafter\n", "")


def test_the_command_outlives_a_killed_run_and_the_helpers_do_not_outlive_it(start, tmp_path):
    run = start("--", "sh", "-c", WAITS_FOR_GO)
    supervisor = psutil.Process(run.process.pid)
    eventually(lambda: run.stdout and len(supervisor.children()) == 5)
    children = supervisor.children()
    run.process.kill()
    (tmp_path / "go").touch()

    def lives(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    eventually(lambda: not any(map(lives, children)))
    assert run.stdout == b"before\nafter\n"
    assert (tmp_path / "done").exists()


def test_the_jobs_own_settings_and_sitecustomize_are_kept(start, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/sitecustomize.py").write_text("print('mine')")
    script = (
        "import os, sys; "
        "print(sys.path[1], os.environ['TORCH_NCCL_TRACE_BUFFER_SIZE'], "
        "os.environ['TORCH_FR_BUFFER_SIZE'])"
    )
    env = {"PYTHONPATH": str(tmp_path / "lib"), "TORCH_NCCL_TRACE_BUFFER_SIZE": "50"}
    run = start("--", *python(script), env=env)
    assert run.wait() == 0
    # `run` is a Python too.
    assert set(run.stdout.decode().splitlines()) == {"mine", f"{tmp_path}/lib 50 50"}


def fails_like(sample):
    copy_dumps = (
        'for f in "$0"/nccl_trace_rank_*; do cp $f "$TORCH_FR_DUMP_TEMP_FILE${f##*_}"; done'
    )
    return "sh", "-c", f'{copy_dumps}; cat "$0/job.log" >&2; exit 1', SAMPLES / sample


@pytest.mark.parametrize("own_path", [False, True])
def test_a_failed_job_gets_the_verdict_that_analyze_gives(start, tmp_path, own_path):
    env = {"TORCH_FR_DUMP_TEMP_FILE": f"{tmp_path}/trace_"} if own_path else {}
    run = start("--", *fails_like("extra-gather"), env=env)
    assert run.wait() == 1
    verdict = run.verdict()
    assert (verdict["cause"], verdict["culprit_ranks"]) == ("collective_mismatch", [1])
    [evidence] = run.out.glob("evidence-*")
    assert len(list(evidence.glob("task0/*_[0-3]"))) == 4
    assert verdict == triage_json("analyze", evidence)
    assert "nccl-triage: the job has failed." in run.stderr
    assert "gather_predictions" in (run.out / "report.html").read_text()


def test_an_earlier_runs_verdict_and_alarm_are_not_taken_for_this_ones(start, tmp_path):
    (tmp_path / "out/.live-").mkdir(parents=True)
    (tmp_path / "out/.live-/world.end").touch()
    (tmp_path / "out/verdict.json").write_text('{"state": "hanging"}')
    run = start("--on-hang", "end", "--", "true")
    assert (run.wait(), run.stderr, os.listdir(run.out)) == (0, "", ["earlier-verdict.json"])
    assert json.loads((run.out / "earlier-verdict.json").read_text()) == {"state": "hanging"}


def test_with_no_out_folder_the_job_runs_and_its_verdict_is_printed(start, tmp_path):
    log = SAMPLES / "extra-gather/job.log"
    run = start("--out", "/proc/out", "--", "sh", "-c", f"cat {log}; exit 1")
    assert (run.wait(), run.stdout) == (1, log.read_bytes())
    assert "a verdict will only be printed" in run.stderr
    assert "nccl-triage: the job has failed." in run.stderr


def test_only_the_end_of_a_long_output_is_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "KEPT_BYTES", 4)
    log = output._Log(tmp_path / "log")
    for piece in (b"ab", b"cd", b"ef", b"gh", b"i"):
        log.add(piece)
    kept = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert kept == {"log.earlier": b"efgh", "log": b"i"}


def test_peers_are_the_tasks_of_one_step_unless_that_is_a_shell():
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "2", "SLURM_RESTART_COUNT": "1"}
    step |= {"SLURM_PROCID": "3", "SLURM_STEP_NUM_TASKS": "4"}
    assert find_peers(step) == Peers("7.2.1", task=3, task_count=4)
    assert find_peers(step | {"SLURM_PTY_PORT": "1"}).task_count == 1
    assert (
        find_peers({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"}).task_count == 1
    )
