"""A failure that nothing can class is `undetermined` and quoted. A harmless warning is not one."""

import pytest

from tests.support.analysis import analyze, named
from tests.support.log_lines import (
    cancelled,
    judge,
    nccl,
    timeouts,
    torchrun_failed,
    torchrun_table,
    traceback,
    write_job,
)
from triage.diagnosis.diagnose import diagnose
from triage.readers.folder.reader import read_paths

TERMINATE = "terminate called after throwing an instance of 'widget::jammed'"
STORE_WARNING = (
    "[rank1]:[W609 03:14:15.9 TCPStore.cpp:9] [c10d] recvValue failed on fd=3: Broken pipe"
)
NEW_WARNING = nccl("n1", "Failed to frobnicate the ring")
NCCL_ERROR = "torch.distributed.DistBackendError: NCCL error in: a.cpp:9, internal error"

FAILURES = {
    "a traceback": ([traceback("WidgetError: jammed")], "WidgetError: jammed"),
    "one that the log begins in": (traceback("KeyError: 'x'").split("\n")[3:], "KeyError: 'x'"),
    "one that is cut short": (traceback("").split("\n")[:-1], "Traceback (most recent call last)"),
    "only its last line": (["step 1", "ValueError: no data"], "ValueError: no data"),
    "that of an OSError": (["OSError: [Errno 116] Stale file handle"], "Stale file handle"),
    "that of an EOFError": (["EOFError: Ran out of input"], "EOFError: Ran out of input"),
    "rank 0's alone": ([traceback("KeyError: 'x'", "[rank0]: ")], "KeyError: 'x'"),
    "terminate called": ([TERMINATE, "  what():  no reason", torchrun_table(1, -6, 9)], TERMINATE),
    "a fatal signal": (
        ["Fatal Python error: Segmentation fault", "  File x"],
        "Segmentation fault",
    ),
    "a shell's report": (["job.sh: line 9: 47 Killed    python train.py", "done"], "47 Killed"),
    "torchrun's bad exit": ([torchrun_failed(3, 1)], "local rank 3 ended with exit code 1"),
    "srun's": (["srun: error: n1: task 1: Exited with exit code 1"], "Exited with exit code 1"),
    "DeepSpeed's": (["['python'] exits with return code = 1"], "ended with exit code 1"),
    "a task failure": ([cancelled("DUE TO TASK FAILURE", "STEP 7.0")], "DUE TO TASK FAILURE"),
    "a crash, and later the time limit": (["  what():  boom", cancelled()], "boom"),
    "a bad exit, and minutes later the time limit": (
        [torchrun_failed(3, 1), cancelled("DUE TO TIME LIMIT")],
        "local rank 3 ended with exit code 1",
    ),
    "two tracebacks of one type in a chain": (
        [traceback("OSError: a"), traceback("OSError: b").replace("line 88", "line 92")],
        "OSError: a",
    ),
    "a crash after imports that failed on every rank": (
        [*[traceback("ImportError: apex")] * 2, "step 1", "Segmentation fault (core dumped)"],
        "Segmentation fault",
    ),
    "a failed import as the last words": ([traceback("ImportError: apex")], "ImportError: apex"),
    "one that Hydra has shortened": (
        ["Error executing job with overrides: []", traceback("KeyError: 'x'", caught=True), "Set"],
        "KeyError: 'x'",
    ),
    "an error in a field of a JSON line": (
        ['{"level": "error", "event": "step failed", "error": "ValueError: no data"}'],
        "ValueError: no data",
    ),
    "NCCL's last words": ([NEW_WARNING, nccl("n1", "init.cc:9 -> 3", "INFO"), ""], "frobnicate"),
    "an NCCL error": ([NCCL_ERROR, "Last error:", "The ring is bent"], "internal error"),
}


@pytest.mark.parametrize("name", FAILURES)
def test_an_unknown_failure_is_undetermined_and_its_first_line_is_quoted(tmp_path, name):
    lines, words = FAILURES[name]
    verdict = analyze(write_job(tmp_path, ["loading", *lines], ranks=0))
    assert (*named(verdict), verdict.suspect_hosts) == ("undetermined", [], [])
    assert words in verdict.evidence[0].text and verdict.evidence[0].source.startswith("job.log:")
    assert "SIGKILL" not in str(verdict.advice) and "memory" not in str(verdict.advice)


def test_nccls_last_error_is_quoted_even_in_unknown_words(tmp_path):
    lines = [f"[rank1]: {line}" for line in (NCCL_ERROR, "Last error:", "The ring is bent")]
    verdict = analyze(write_job(tmp_path, lines))
    assert "Rank 1: The ring is bent" in [seen.text for seen in verdict.evidence]


def test_ranks_that_fail_by_themselves_do_not_make_a_silent_one_the_culprit(tmp_path):
    lines = [f"[rank{rank}]: {NCCL_ERROR}" for rank in (0, 1, 2)]
    assert judge(tmp_path, lines) == ("undetermined", [], [])


def test_a_crash_before_the_timeouts_is_quoted_in_place_of_a_guess(tmp_path):
    verdict = analyze(write_job(tmp_path, [TERMINATE, "  what():  boom", *timeouts(0, 1, 3)]))
    assert (*named(verdict), verdict.evidence[0].text) == ("rank_died", [2], "what():  boom")
    assert "SIGKILL" not in str(verdict.advice)


TWO_AT_ONCE = [line for line in traceback("KeyError: 'x'").split("\n") for _ in range(2)]
HEALTHY = {
    "a warning that the job outlives": [NEW_WARNING, "step 1"],
    "a printed error that it outlives": ["ValueError: skipping a bad sample", "step 1"],
    "a warning after its end": ["Training finished", NEW_WARNING],
    "a store that rank 0 took with it": ["Training complete.", STORE_WARNING, "frame #0: recv"],
    "a port that came back": [
        nccl("n1", f"NET/IB : Got async event : port {event}") for event in ("error", "active")
    ],
    "a caught exception": [traceback("KeyError: 'x'", caught=True), "step 1"],
    "the same, behind torchrun's --tee": [traceback("KeyError: 'x'", "[rank1]:", True), "step 1"],
    "an optional import": [traceback("ModuleNotFoundError: No module named 'apex'"), "step 1"],
    "a traceback that torch.compile logs": [
        traceback("KeyError: 'x'", "[rank1]:W0609 03:14:15.9 41 torch/_dynamo/convert_frame.py:9] ")
    ],
    "a heartbeat that torchrun missed": [
        "failed to send a keep-alive heartbeat to the rendezvous",
        "1",
    ],
    "a sample that quotes a crash": ["prompt: why 'Segmentation fault (core dumped)'?", "step 1"],
    "a printed stack": [
        *traceback("").split("\n")[1:-1],
        *["step"] * 20,
        "OSError: retrying",
        "step",
    ],
    "a helper that the script killed": ["job.sh: line 9: 47 Killed    nvidia-smi -l 1"],
    "Ctrl-C": [traceback("KeyboardInterrupt")],
    "what a cancel brings about": [
        *(torchrun_failed(1, 1, at="1225 03:19:59"), TERMINATE, cancelled(), "Killed"),
    ],
    "one exception on every rank": [*[traceback("KeyError: 'x'")] * 2, torchrun_table(1, 1, 9)],
    "the same, interleaved": [*TWO_AT_ONCE, "srun: error: n0: tasks 0-1: Exited with exit code 1"],
    "the same, and the other node loses the store": [
        *(traceback("KeyError: 'x'", f"[rank{rank}]: ") for rank in range(4)),
        traceback("RendezvousConnectionError: The connection to the C10d store has failed."),
    ],
}


@pytest.mark.parametrize("name", HEALTHY)
def test_what_is_no_hang_stays_none(tmp_path, name):
    assert judge(tmp_path, HEALTHY[name], ranks=0) == ("none", [], [])


@pytest.mark.parametrize("end", ["wandb: syncing", cancelled("DUE TO TIME LIMIT")])
def test_a_lasting_device_error_in_nccl_counts_whatever_follows_it(tmp_path, end):
    verdict = analyze(write_job(tmp_path, [nccl("n1", "Cuda failure 999 'unknown error'"), end]))
    assert named(verdict) == ("undetermined", []) and "Cuda failure 999" in verdict.summary


def test_a_plain_crash_that_the_nodes_collected_is_still_no_incident(tmp_path):
    evidence = read_paths([write_job(tmp_path, FAILURES["terminate called"][0])])
    evidence.collected = True
    assert diagnose(evidence).cause == "none"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("pt_main_thread[92]: segfault at 8 ip 7f01 sp 7f02 error 4 in libc.so.6", "rank_died"),
        ("Out of memory: Killed process 92 (python3) total-vm:1kB", "rank_died"),
        ("amdgpu 0000:1b:00.0: amdgpu: GPU reset begin!. Source:  3", "gpu_hang"),
        ("crond[92]: segfault at 8 ip 7f01 sp 7f02 error 4 in libc.so.6", "none"),
    ],
)
def test_a_kernel_log_shows_a_death_unless_the_job_is_seen_to_finish(tmp_path, line, cause):
    assert judge(tmp_path, ["step 1"], kernel={"n1": line}) == (cause, [], [])
    assert judge(tmp_path, ["Training finished"], kernel={"n1": line}) == ("none", [], [])
