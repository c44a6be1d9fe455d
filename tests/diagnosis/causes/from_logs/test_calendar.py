"""torch's lines have no year. A job that fails as a month or a year ends is judged as any other."""

import pytest

from tests.readers.job_log.test_attempts import APPENDED, ONE_ATTEMPT, other_attempts
from tests.support.analysis import analyze, named
from tests.support.log_lines import cancelled, timeout, torch_says, torchrun_failed, write_job
from tests.support.midnights import across_midnights

PEER_LOST = "NCCL error: remote process exited or there was a network error"
LATER = "1225 03:24:15"
ONE_LOG = {
    **{name: (lines, expected[0]) for name, (lines, expected) in APPENDED.items()},
    **{name: (lines, ("rank_died", [2])) for name, lines in ONE_ATTEMPT.items()},
    "a bad exit, and minutes later the time limit": (
        [torchrun_failed(3, 1), cancelled("DUE TO TIME LIMIT")],
        ("undetermined", []),
    ),
    "a bad exit that a cancel brings about": (
        [torchrun_failed(1, 1, at="1225 03:19:59"), cancelled()],
        ("none", []),
    ),
    "a launcher that fails just after a cancel": (
        [cancelled(), torchrun_failed(1, 1, at="1225 03:20:01")],
        ("none", []),
    ),
    "a lost peer, and later the others' timeouts": (
        [torch_says(1, PEER_LOST), timeout(0, at=LATER), timeout(3, at=LATER)],
        ("rank_died", [2]),
    ),
    "timeouts, and later a lost peer": (
        [timeout(0), timeout(3), torch_says(1, PEER_LOST)],
        ("rank_stalled", [2]),
    ),
    "timeouts one after another": (
        [timeout(3), timeout(1, at="1225 03:14:16"), timeout(0, at="1225 03:14:17")],
        ("rank_stalled", [2]),
    ),
}


def findings(verdict):
    return named(verdict), other_attempts(verdict), [seen.source for seen in verdict.evidence]


@pytest.mark.parametrize("name", ONE_LOG)
def test_a_log_gives_the_same_verdict_wherever_midnight_falls(tmp_path, name):
    lines, expected = ONE_LOG[name]
    on_one_day = analyze(write_job(tmp_path, lines))
    assert named(on_one_day) == expected
    for moved in across_midnights(lines):
        assert findings(analyze(write_job(tmp_path, moved))) == findings(on_one_day), moved


@pytest.mark.parametrize(
    ("first", "second"),
    [("z.log", "a.log"), ("z/attempt_0/{}/stderr.log", "a/attempt_0/{}/stderr.log")],
)
def test_the_later_of_two_runs_counts_wherever_midnight_falls(tmp_path, first, second):
    """The first run hangs on rank 1 and the second on rank 2. The names suggest the other order."""
    logs = {first.format(rank): [] for rank in range(4)}
    logs |= {second.format(rank): [] for rank in range(4)}
    for name, odd_rank, at in [(first, 1, "1225 03:14:15"), (second, 2, "1225 09:00:00")]:
        for rank in range(4):
            op = "BROADCAST" if rank == odd_rank else "ALLREDUCE"
            logs[name.format(rank)].append(timeout(rank, op=op, at=at))

    for texts in across_midnights(["\n".join(lines) for lines in logs.values()]):
        for name, text in zip(logs, texts, strict=True):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        assert named(analyze(tmp_path)) == ("collective_mismatch", [2]), texts


def test_a_timeout_that_is_repeated_after_midnight_in_another_file_is_no_other_run(tmp_path):
    odd_call = [timeout(0), timeout(1), timeout(2, op="BROADCAST"), timeout(3)]
    for *lines, repeated in across_midnights([*odd_call, timeout(0, at=LATER)]):
        (tmp_path / "paste.log").write_text(f"{repeated}\n")
        verdict = analyze(write_job(tmp_path, lines))
        assert (named(verdict), other_attempts(verdict)) == (("collective_mismatch", [2]), [])
