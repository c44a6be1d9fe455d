"""A job that moves: whom the others wait for, and that a balanced job names nobody."""

import pytest

from tests.diagnosis.live.inspection.made_up import (
    ALL_REDUCE,
    AUGMENT,
    BACKWARD,
    BRANCH,
    FORWARD,
    ITEM,
    LOADER,
    WORKER,
    inspected,
    sampled,
    staying,
    stepping,
)


def late(*late_ranks, by_s=0.2, at=AUGMENT, forward_s=0.1):
    def own_work(rank, rng):
        return {FORWARD: forward_s * rng.uniform(0.9, 1.1), at: by_s * (rank in late_ranks)}

    return own_work


@pytest.mark.parametrize("size", [2, 3, 16])
@pytest.mark.parametrize(
    ("waits_in", "device"), [(BACKWARD, "cpu"), (ALL_REDUCE, "cpu"), (ITEM, "gpu")]
)
def test_the_late_rank_is_named_with_its_delay_and_its_line(size, waits_in, device):
    found = inspected(*stepping(late(1), size, waits_in, device=device))
    assert (found.outcome, found.cause, found.state) == ("slow", "none", "running")
    assert (found.straggler_ranks, found.culprit_ranks) == ([1], [])
    [straggler] = found.stragglers
    assert straggler.delay_share == pytest.approx(0.65, abs=0.08)
    assert straggler.step_ms == pytest.approx(305, rel=0.15)
    assert straggler.delay_ms_per_step == pytest.approx(200, rel=0.2)
    assert (straggler.profile[0].call_site, straggler.profile[0].peers_share) == ("data.py:5", 0)
    assert [(group.ranks, group.activity) for group in found.groups] == [
        ([1], "working"),
        ([rank for rank in range(size) if rank != 1], "waiting"),
    ]


def test_the_line_that_sets_it_apart_leads_though_another_takes_longer():
    [straggler] = inspected(*stepping(late(2, by_s=0.04))).stragglers
    assert [row.call_site for row in straggler.profile] == [
        "data.py:5",
        "train.py:11",
        "train.py:13",
    ]


def test_ranks_that_are_late_at_one_line_are_named_together():
    found = inspected(*stepping(late(4, 5, 6, 7), size=8))
    assert [straggler.ranks for straggler in found.stragglers] == [[4, 5, 6, 7]]


def test_a_slow_loader_is_named_even_if_the_peers_line_does_not_show_their_wait():
    ranks = stepping(late(3, at=LOADER), waits_in=BRANCH, cpu_share=1, workers=[WORKER])
    found = inspected(*ranks)
    assert (found.straggler_ranks, found.stragglers[0].worker_call_site) == ([3], "data.py:30")
    assert found.summary.endswith("DataLoader, whose worker is in __getitem__ (data.py:30).")


def test_steps_too_short_to_count_give_the_delay_for_each_collective_by_the_pulse():
    ranks = stepping(late(1, by_s=0.01, forward_s=0.005), operations=250)
    [straggler] = inspected(*ranks).stragglers
    assert (straggler.step_ms, straggler.delay_ms_per_step) == (None, None)
    assert straggler.delay_ms_per_collective == pytest.approx(10, rel=0.2)


def test_a_job_whose_samples_all_fell_in_one_long_wait_is_slow_if_the_waiters_woke():
    waiter = staying(ALL_REDUCE, wakeups=12)
    found = inspected(waiter, staying(AUGMENT), waiter)
    assert (found.outcome, found.straggler_ranks, found.culprit_ranks) == ("slow", [1], [])


@pytest.mark.parametrize("step_s", [0.02, 0.1, 0.4])
@pytest.mark.parametrize("size", [2, 4])
def test_a_balanced_job_names_nobody_however_much_its_steps_vary(size, step_s):
    def own_work(_, rng):
        return {FORWARD: step_s * rng.uniform(0.5, 1.5)}

    found = [inspected(*stepping(own_work, size, seed=seed)) for seed in range(15)]
    assert [one.straggler_ranks for one in found] == [[]] * 15
    assert {one.outcome for one in found} <= {"moving", "uneven"}


def test_one_slow_moment_does_not_make_a_straggler():
    usual = [FORWARD] * 9 + [BACKWARD]
    waiter = sampled(usual * 20 + [BACKWARD] * 120 + usual * 18, wakeups=9)
    logger = sampled(usual * 20 + [AUGMENT] * 120 + usual * 18, wakeups=9)
    found = inspected(logger, waiter, waiter)
    assert (found.outcome, found.straggler_ranks, found.candidate_ranks) == ("uneven", [], [])


def test_a_job_that_stopped_while_it_was_sampled_is_not_called_slow():
    steps = ([FORWARD] * 9 + [BACKWARD]) * 5
    waiter, stuck = (sampled(steps + [stack] * 450, wakeups=5) for stack in (BACKWARD, AUGMENT))
    assert inspected(waiter, stuck, waiter).outcome == "uneven"


def test_a_job_whose_collectives_are_too_short_to_be_sampled_still_moves():
    sleeper = staying(FORWARD, wakeups=10, gloo_has_run=True)
    found = inspected(sleeper, sleeper)
    assert (found.outcome, found.groups[0].activity) == ("moving", "working")
