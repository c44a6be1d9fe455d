"""Which standstills are hangs, on NCCL's dumps: simulated ones, and those of real jobs."""

import pytest

from tests.diagnosis.live.snapshots import (
    IN_BARRIER,
    LONG_S,
    PACKAGES,
    PYTHON,
    SPINNING,
    STILL,
    WANDERING,
    WRITING,
    named,
    on_nccl,
    simulated,
    stack,
    stalled,
)
from tests.simulator import Fault
from tests.support import recorded
from triage.diagnosis.live import judge as judge_module
from triage.model.facts.entries import Entries

AT_LOAD = "train.py:41"
LAYOUTS = [{"dp": 2}, {"dp": 4}, {"tp": 2, "dp": 2, "pp": 2}, {"dp": 1, "pp": 4, "batched": True}]


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_still_rank_is_named_while_the_waiters_spin(layout):
    hang = stalled(1, **layout).judge()
    assert named(hang) == ("still", "rank_stalled", [1], AT_LOAD)
    assert (hang.verdict.confidence, hang.waited_s, hang.verdict.gaps) == ("high", 30, [])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault("branch", 2, "loss"), "collective_mismatch"),
        (Fault("size", 2, "gradients"), "argument_mismatch"),
        (Fault("order", 2, "gradients"), "deadlock"),
    ],
)
def test_ranks_that_wait_for_each_other_hang_even_if_they_move_data(fault, cause):
    job = simulated(fault, tp=2, dp=4).change(0, effort=WRITING)
    assert named(job.judge())[:3] == ("still", cause, [2])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("stall", ("rank_stalled", [2])),
        ("2d-stall", ("rank_stalled", [2])),
        ("pipeline-stall", ("rank_stalled", [2])),
        ("batched-stall", ("rank_stalled", [2])),
        ("coalesced-stall", ("rank_stalled", [2])),
        ("branch", ("collective_mismatch", [2])),
        ("order", ("deadlock", [2])),
        ("gpu-hang-timing", ("gpu_hang", [2])),
        ("healthy-batched", None),
        ("healthy-coalesced", None),
    ],
)
def test_real_nccl_dumps_are_judged_as_they_are_after_the_job(name, expected):
    hang = on_nccl(recorded.evidence(f"nccl/{name}").dumps, dict.fromkeys(range(4), "n1")).judge()
    assert (hang and named(hang)[1:3]) == expected


@pytest.mark.parametrize("effort", [SPINNING, WRITING, WANDERING])
def test_a_root_at_work_is_reported_only_at_half_the_timeout(effort):
    job = stalled(2).change(2, effort=effort)
    assert job.wait(LONG_S - 40).judge() is None
    assert named(job.wait(10).judge()) == ("overdue", "rank_stalled", [2], AT_LOAD)


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (f"{PACKAGES}/torch/serialization.py:save", "its checkpoint"),
        (f"{PACKAGES}/torch/distributed/checkpoint/filesystem.py:_write_item", "its checkpoint"),
        (f"{PACKAGES}/transformers/trainer.py:Trainer._save_checkpoint", "its checkpoint"),
        (f"{PACKAGES}/lightning/fabric/utilities/cloud_io.py:_atomic_save", "its checkpoint"),
        ("/srv/Megatron-LM/megatron/training/checkpointing.py:save_checkpoint", "its checkpoint"),
        (f"{PACKAGES}/torch/_dynamo/convert_frame.py:_compile", "its compilation"),
        (f"{PACKAGES}/torch/utils/file_baton.py:FileBaton.wait", "its compilation"),
        (f"{PYTHON}/pdb.py:Pdb.interaction", "its debugger's prompt"),
    ],
)
def test_a_still_root_in_grace_is_reported_only_at_half_the_timeout(frame, words):
    job = stalled(2).change(2, main=stack(f"{frame}:1"))
    assert job.judge() is None
    hang = job.wait(LONG_S).judge()
    assert named(hang)[:3] == ("overdue", "rank_stalled", [2])
    assert hang.verdict.summary.endswith(f"everything was waiting on {words}.")


@pytest.mark.parametrize(
    "frames",
    [
        [f"{PACKAGES}/torch/_dynamo/eval_frame.py:_fn:1"],
        [f"{PACKAGES}/torch/utils/checkpoint.py:checkpoint:1"],
        [f"{PACKAGES}/deepspeed/runtime/activation_checkpointing/checkpointing.py:forward:1"],
        [f"{PYTHON}/bdb.py:Bdb.run:1", f"{PYTHON}/pdb.py:main:1"],
        [
            f"{PACKAGES}/torch/serialization.py:load:1",
            f"{PACKAGES}/torch/utils/data/_utils/fetch.py:fetch:1",
        ],
    ],
)
def test_code_that_only_resembles_a_checkpoint_or_a_compiler_gets_no_grace(frames):
    job = stalled(2).change(2, main=stack("/srv/job/train.py:load:41", *frames))
    assert named(job.judge()) == ("still", "rank_stalled", [2], AT_LOAD)


def test_a_rank_that_waits_for_its_background_checkpoint_gets_grace():
    main = stack(f"{PYTHON}/concurrent/futures/_base.py:Future.result:1")
    writer = stack(f"{PACKAGES}/torch/distributed/checkpoint/filesystem.py:_write_item:1")
    assert stalled(2).change(2, main=main, threads=[writer]).judge() is None
    assert stalled(2).change(2, main=main).judge().reason == "still"


def test_a_rank_that_is_stopped_in_its_checkpoint_gets_no_grace():
    main = stack(f"{PACKAGES}/torch/serialization.py:save:1", "/srv/job/train.py:load:41")
    job = stalled(2).change(2, main=main, process="stopped")
    assert named(job.judge()) == ("still", "rank_stalled", [2], AT_LOAD)


def test_a_rank_that_computes_with_the_gil_is_at_work():
    assert stalled(2).change(2, holds_gil=True, effort=SPINNING).judge() is None


def test_a_still_root_beside_a_working_one_is_innocent():
    job = stalled(1, 2).change(2, effort=SPINNING)
    assert job.judge() is None
    assert named(job.wait(LONG_S).judge()) == ("overdue", "rank_stalled", [2], AT_LOAD)


def in_one_of_two_groups():
    """Rank 0 waits for rank 1 in their own group, and nothing yet needs ranks 2 and 3."""
    return stalled(1, 2, 3, tp=2, dp=2)


def test_ranks_that_nobody_needs_neither_hide_a_hang_nor_share_the_blame():
    jobs = (
        in_one_of_two_groups(),
        in_one_of_two_groups().move(2, 3),
        in_one_of_two_groups().hide(2, 3),
        in_one_of_two_groups().change(2, 3, effort=SPINNING),
        in_one_of_two_groups().change(2, 3, process="gone", effort=None),
    )
    for job in jobs:
        assert named(job.judge()) == ("still", "rank_stalled", [1], AT_LOAD)


def test_a_root_that_moves_is_reported_only_at_half_the_timeout():
    job = stalled(2).move(2)
    assert job.judge() is None
    hang = job.wait(LONG_S).judge()
    assert named(hang)[:3] == ("overdue", "rank_stalled", [2])
    assert "Rank 2 on gpu0001 went on with other operations" in hang.verdict.summary


def test_a_node_that_does_not_report_is_a_gap_and_no_culprit():
    job = stalled(2).hide(2, 3)
    assert job.judge() is None
    hang = job.wait(LONG_S).judge()
    verdict = hang.verdict
    assert (*named(hang)[:3], verdict.candidate_ranks) == ("overdue", "undetermined", [], [2, 3])
    assert verdict.summary.endswith("for 5.5 min, and no snapshot shows ranks 2-3.")
    assert [(gap.what, gap.why[:11]) for gap in verdict.gaps] == [("ranks 2-3", "no snapshot")]


def test_a_wait_longer_than_half_the_timeout_still_leaves_time_for_every_node_to_report():
    job = stalled(2).hide(2, 3).wait(400)
    job.fields["wait_s"] = 430
    assert job.judge() is None
    assert job.wait(20).judge().reason == "overdue"


def test_a_rank_whose_process_is_gone_is_named_but_its_host_is_not_marked():
    hang = stalled(2).change(2, process="gone", effort=None).judge()
    verdict = hang.verdict
    assert named(hang)[:3] == ("still", "rank_died", [2])
    assert verdict.summary.startswith("Rank 2 on gpu0001 has no process any more")
    assert (verdict.suspect_hosts, verdict.findings[0].died_silently) == ([], False)


def test_a_suspended_job_is_silent():
    job = stalled(2).change(0, 1, 2, 3, main=IN_BARRIER, process="stopped")
    assert job.wait(LONG_S).judge() is None


def test_a_pipeline_whose_dumps_are_young_moves_whatever_its_pulse_says():
    assert stalled(1, dp=1, pp=4, age_s=2).judge() is None


def test_a_rank_that_goes_through_code_with_an_operation_pending_does_not_wait():
    assert stalled(1, dp=2).change(0, effort=WANDERING).wait(LONG_S).judge() is None


def test_all_ranks_in_one_collective_hang_unless_one_moves_data():
    fault = Fault("network", 2, "gradients")
    hang = simulated(fault).judge()
    assert (*named(hang)[:3], hang.verdict.suspect_hosts) == ("still", "network_fault", [], [])
    transfer = simulated(fault).change(1, effort=WRITING)
    assert transfer.judge() is None
    assert transfer.wait(LONG_S).judge().reason == "overdue"


def test_the_first_collective_of_a_group_may_take_long_to_connect():
    job = simulated(Fault("network", 2, "gradients", step=0))
    assert job.judge() is None
    assert job.wait(LONG_S).judge().reason == "overdue"


def test_a_gloo_group_in_an_nccl_job_waits_by_its_stack():
    job = stalled(0, 1, 2, 3).change(0, 1, 3, main=IN_BARRIER, effort=STILL)
    assert named(job.judge()) == ("still", "rank_stalled", [2], AT_LOAD)
    assert job.change(2, effort=SPINNING).judge() is None


def test_a_side_threads_operations_do_not_make_a_stalled_rank_move():
    def with_a_late_operation(caller):
        job = stalled(2)
        dump = job.dumps[2]
        last = dump.entries[-1]
        late = last._replace(call=len(dump.calls), seq=1, created_ns=dump.written_ns)
        call = dump.calls[last.call]._replace(group=len(dump.groups), stack=len(dump.stacks))
        side = dump.groups[0]._replace(name="9", desc="side", members="2", enqueued=1, finished=1)
        changes = {
            "entries": Entries.of([*dump.entries, late]),
            "groups": [*dump.groups, side],
            "calls": [*dump.calls, call],
            "stacks": [*dump.stacks, stack("/srv/job/train.py:beat:5", caller)[:-1]],
        }
        job.dumps[2] = dump.model_copy(update=changes)
        return job.judge()

    by_a_thread = with_a_late_operation(f"{PYTHON}/threading.py:_bootstrap:1")
    assert named(by_a_thread) == ("still", "rank_stalled", [2], AT_LOAD)
    assert with_a_late_operation("/srv/job/train.py:main:1") is None


def test_the_common_answers_need_no_graph(monkeypatch):
    monkeypatch.delattr(judge_module, "Case")
    assert stalled(0, 1, 2, 3).judge() is None
    assert stalled(2).change(2, effort=SPINNING).judge() is None
    assert stalled(2, tp=2, dp=2).hide(2, 3).judge() is None
