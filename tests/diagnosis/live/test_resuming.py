"""Whether a job has gone on after an alarm, and what is reported when it pauses there again."""

from tests.diagnosis.live.snapshots import LONG_S, SPINNING, named, simulated, stack, stalled
from tests.simulator import Fault
from triage.diagnosis.live.judge import Hang, has_resumed

EVERYONE = range(4)


def alarm(job):
    """Return the job's hang as a caller has it: stored, and read again."""
    return Hang.model_validate_json(job.judge().model_dump_json())


def test_a_job_has_resumed_once_its_ranks_move():
    job = stalled(2)
    hang = alarm(job)
    assert not has_resumed(hang, job.snapshots())
    assert not has_resumed(hang, job.wait(100).snapshots())
    assert has_resumed(hang, job.move(*EVERYONE).snapshots())


def test_a_job_that_moved_and_paused_again_between_two_snapshots_has_resumed():
    job = stalled(2)
    hang = alarm(job)
    assert has_resumed(hang, job.wait(100).change(*EVERYONE, quiet_s=30).snapshots())


def test_a_pipeline_resumes_by_its_dumps_alone():
    hang = alarm(stalled(1, dp=1, pp=4))
    later = stalled(1, dp=1, pp=4, age_s=1).change(*EVERYONE, quiet_s=90)
    later.now += 90
    assert has_resumed(hang, later.snapshots())


def test_a_snapshot_from_before_the_alarm_is_no_resumption():
    job = stalled(2)
    hang = alarm(job)
    assert not has_resumed(hang, job.wait(-40).move(*EVERYONE).snapshots())


def test_a_dying_job_has_not_resumed():
    hang = alarm(stalled(2))
    dying = (
        stalled(2).wait(5).move(0, 1, 3),  # The waiters have timed out, and clean up.
        stalled(2).wait(5).move(2),  # An interrupt has reached only the rank that does not wait.
        stalled(2).wait(5).move(*EVERYONE).hide(3),  # A rank's process has just ended.
        stalled(2).wait(5).move(*EVERYONE).change(0, process="gone"),
    )
    assert [has_resumed(hang, job.snapshots()) for job in dying] == [False] * 4
    assert not has_resumed(hang, [])


def test_the_culprits_node_has_to_speak_but_a_waiters_need_not():
    hang = alarm(stalled(2).spread())
    assert not has_resumed(hang, stalled(2).spread().wait(5).move(*EVERYONE).hide(2).snapshots())
    assert has_resumed(hang, stalled(2).spread().wait(5).move(*EVERYONE).hide(0).snapshots())


def test_a_job_has_not_resumed_if_a_waiters_node_has_no_rank_left():
    hang = alarm(stalled(2).spread())
    first, *others = stalled(2).spread().wait(5).move(*EVERYONE).snapshots()
    assert not has_resumed(hang, [first.model_copy(update={"ranks": []}), *others])


def test_one_of_two_stalled_ranks_is_not_enough():
    job = stalled(1, 2)
    hang = alarm(job)
    assert not has_resumed(hang, job.wait(5).move(0, 1, 3).snapshots())


def test_a_root_that_moved_all_along_shows_nothing_until_the_waiters_move_too():
    job = stalled(2).move(2).wait(LONG_S)
    hang = alarm(job)
    assert not has_resumed(hang, job.wait(5).snapshots())
    assert has_resumed(hang, job.move(*EVERYONE).snapshots())


def test_a_line_that_has_resumed_is_quiet_for_any_rank_until_the_longer_limit():
    known = [stalled(2).judge().place]
    assert known == ["train.py:41"]
    assert stalled(1).judge(known) is None
    overdue = stalled(1).wait(LONG_S).judge(known)
    assert named(overdue) == ("overdue", "rank_stalled", [1], "train.py:41")
    assert stalled(1).wait(LONG_S).judge([*known, overdue.place]) is None


def test_a_known_pause_hides_no_stall_at_another_line():
    elsewhere = stack("/srv/job/train.py:upload:90")
    hang = stalled(1, 2).change(2, main=elsewhere).judge(["train.py:41"])
    assert [(finding.ranks, finding.call_site) for finding in hang.verdict.findings] == [
        ([1], "train.py:41"),
        ([2], "train.py:90"),
    ]
    assert stalled(2).change(2, main=elsewhere).judge([hang.place]) is None


def test_a_known_pause_hides_no_mismatch_at_its_line():
    job = simulated(Fault("branch", 2, "loss"))
    assert job.judge([job.judge().verdict.findings[0].call_site]).reason == "still"


def test_long_work_that_has_resumed_is_known_whichever_line_it_is_seen_at():
    def evaluating(line):
        main = stack(f"/srv/job/train.py:evaluate:{line}")
        return stalled(2).change(2, main=main, effort=SPINNING).wait(LONG_S)

    known = [evaluating(10).judge().place]
    assert evaluating(12).judge(known) is None
    assert stalled(2).judge(known).reason == "still"
