"""The judge on real Gloo jobs' snapshots. tests/jobs/stuck.py has the jobs."""

import pytest

from tests.diagnosis.live.snapshots import (
    GLOO_LONG_S,
    RECORDED,
    STILL,
    line,
    named,
    recorded,
    stack,
)

# The cause, the culprits, the mark of the line, and words of the summary.
HANGS = {
    "two_spawned": ("rank_stalled", [1], "block", "Rank 1 on n1 was in block"),
    "half_stuck": ("rank_stalled", [2, 3], "block", "Ranks 2-3 on n1 were in block"),
    "most_stuck": ("rank_stalled", [1, 2], "block", "Ranks 1-2 on n1 were in block"),
    "loader": ("rank_stalled", [1], "worker", "workers, one of which was in Data.__getitem__"),
    "lock": ("rank_stalled", [1], "lock", "waited at all_reduce in step"),
    "silent_socket": ("rank_stalled", [2], "socket", "was in silent_socket"),
    "other_thread": ("rank_stalled", [1], "thread", "waiting for a thread that was in helper"),
    "child_process": ("rank_stalled", [1], "block", "a child process that was in block"),
    "gil": ("rank_stalled", [2], "gil", "holds the GIL"),
    "stopped": ("rank_stalled", [1], "stopped", "was stopped"),
    "stopped_in_a_collective": ("rank_stalled", [1], "step", "was stopped"),
    "backward": ("rank_stalled", [1], "block", "waited at all_reduce in backward"),
    "before_a_send": ("rank_stalled", [0], "block", "waited at send or recv"),
    "both_receive": ("deadlock", [], "both", "ranks 0-1 in recv"),
    "waits_in_its_own_line": ("rank_stalled", [1], "block", "all_reduce in waits_in_its_own_line"),
    "one_rank_only": ("collective_mismatch", [0], "alone", "Only rank 0 on n1 called barrier"),
    "extra_gather": ("collective_mismatch", [1], "gather", "called all_gather"),
    "crossed_groups": ("deadlock", [2], "step", "wait on each other"),
    "crossed_at_first_use": ("deadlock", [1], "step", "where the others called all_reduce"),
    "one_group_moves": ("rank_stalled", [1], "block", "Rank 1 on n1 was in block"),
}
PAUSES = ("all_idle", "evaluation", "checkpoint")


def test_every_recording_has_an_expected_answer():
    assert {path.stem for path in RECORDED.iterdir()} == {*HANGS, *PAUSES}


@pytest.mark.parametrize("name", HANGS)
def test_a_hang_is_named_with_its_rank_and_its_line(name):
    cause, culprits, mark, words = HANGS[name]
    for job in (recorded(name), recorded(name).spread()):
        assert named(job.judge()) == ("still", cause, culprits, line(mark))
    verdict = recorded(name).judge().verdict
    assert words in verdict.summary
    assert line(mark) in verdict.summary
    assert (verdict.state, verdict.suspect_hosts) == ("hanging", [])


@pytest.mark.parametrize("name", HANGS)
def test_the_words_fit_a_job_that_still_runs(name):
    verdict = recorded(name).judge().verdict
    text = verdict.model_dump_json(include={"summary", "evidence", "gaps", "advice"})
    for words in ("timed out", "terminated", "job's log", "no usable dump", "capture module"):
        assert words not in text


@pytest.mark.parametrize("name", PAUSES)
def test_a_healthy_pause_raises_no_alarm(name):
    assert recorded(name).judge() is None
    assert recorded(name).wait(GLOO_LONG_S - 60).judge() is None


def test_a_job_in_which_nobody_waits_is_never_overdue():
    assert recorded("all_idle").wait(10 * GLOO_LONG_S).judge() is None


def test_a_rank_that_works_is_named_at_the_longer_limit_and_the_one_that_polls_for_it_is_not():
    hang = recorded("evaluation").wait(GLOO_LONG_S).judge()
    assert named(hang)[:3] == ("overdue", "rank_stalled", [0])
    assert "Rank 0 on n1 was still at work in evaluation" in hang.verdict.summary
    assert hang.verdict.confidence == "medium"


def test_a_blocked_checkpoint_is_named_at_the_longer_limit():
    hang = recorded("checkpoint").wait(GLOO_LONG_S).judge()
    assert named(hang) == ("overdue", "rank_stalled", [0], line("block"))
    assert hang.verdict.summary.endswith("everything was waiting on its checkpoint.")


def test_a_wait_that_only_a_stack_shows_needs_that_stack_to_be_steady():
    unsteady = STILL.model_copy(update={"stack_count": 2})
    assert recorded("both_receive").change(0, 1, effort=unsteady).judge() is None


def test_a_pipeline_that_is_always_sampled_in_the_same_recv_does_not_hang():
    assert recorded("before_a_send").change(1, 2, any_operation_s=0.5).judge() is None


def test_a_long_send_is_no_deadlock():
    sending = STILL.model_copy(update={"io_bytes": 1e9})
    assert recorded("both_receive").change(0, effort=sending).judge() is None


def test_a_recv_may_be_for_a_rank_that_moves():
    job = recorded("before_a_send").move(0)
    assert job.judge() is None
    hang = job.wait(GLOO_LONG_S).judge()
    assert (*named(hang)[:3], hang.verdict.candidate_ranks) == ("overdue", "undetermined", [], [0])


def test_two_still_ranks_are_only_candidates_where_a_recv_may_be_for_either():
    hang = recorded("before_a_send").change(1, main=stack("/srv/job/train.py:relay:9")).judge()
    verdict = hang.verdict
    assert (verdict.confidence, verdict.culprit_ranks) == ("low", [])
    assert verdict.candidate_ranks == [0, 1]
    assert f"Rank 0 was in block ({line('block')}), rank 1 was in relay (train.py:9)" in (
        verdict.summary
    )


def test_an_async_operation_that_a_working_rank_left_pending_is_no_wait():
    computing = STILL.model_copy(update={"cpu_s": 15})
    job = recorded("waits_in_its_own_line").change(0, effort=computing)
    assert job.judge() is None
    assert job.wait(GLOO_LONG_S).judge() is None


def test_a_rank_that_is_stopped_inside_backward_is_named():
    job = recorded("backward")
    job.change(1, main=job.stacks[0].threads[0], process="stopped")
    assert named(job.judge()) == ("still", "rank_stalled", [1], line("backward"))


def test_stacks_alone_name_the_rank_where_torch_gives_no_dump():
    job = recorded("backward")
    job.dumps.clear()
    assert named(job.judge()) == ("still", "rank_stalled", [1], line("block"))


def test_dumps_alone_name_the_rank_where_stacks_cannot_be_read():
    job = recorded("lock")
    job.stacks.clear()
    assert named(job.judge()) == ("still", "rank_stalled", [1], line("step"))
