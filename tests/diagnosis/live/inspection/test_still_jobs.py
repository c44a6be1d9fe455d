"""A job that does not move, or of which only a part can be seen."""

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
    collective,
    inspected,
    node,
    sampled,
    spinning,
    staying,
    stepping,
)
from triage.diagnosis.live.inspection.conclude import conclude
from triage.model.facts.dump import Frame
from triage.model.facts.gap import Gap
from triage.reports.inspection import page, render
from triage.reports.terminal import as_text

WAITER = staying(ALL_REDUCE)


def blamed(found):
    lines = [finding.call_site for finding in found.findings]
    return found.state, found.cause, found.culprit_ranks, lines


def test_a_rank_that_waits_on_its_loader_is_named_with_its_workers_line():
    found = inspected(staying(BACKWARD), staying(LOADER, workers=[WORKER]), staying(BACKWARD))
    assert found.summary == (
        "Rank 1 on n1 seems stuck: for the 5 s sampled, it stayed in main (train.py:10), waiting "
        "for its DataLoader, whose worker is in __getitem__ (data.py:30), while ranks 0, 2 waited "
        "in backward at main (train.py:13)."
    )
    assert [(g.ranks, g.activity, g.call_site, g.worker_call_site) for g in found.groups] == [
        ([1], "still", "train.py:10", "data.py:30"),
        ([0, 2], "waiting", "train.py:13", None),
    ]
    assert (found.cause, found.culprit_ranks, found.confidence) == ("rank_stalled", [1], "medium")


@pytest.mark.parametrize("waiter", [WAITER, spinning(ITEM), spinning(BACKWARD), spinning(BRANCH)])
def test_a_still_rank_is_named_wherever_its_peers_wait(waiter):
    found = inspected(waiter, waiter, staying(AUGMENT))
    assert blamed(found) == ("hanging", "rank_stalled", [2], ["data.py:5"])


@pytest.mark.parametrize(
    ("rank", "activity", "line"),
    [
        (staying(ALL_REDUCE, is_stopped=True), "stopped", "train.py:16"),
        (staying(AUGMENT, gil_is_held=True), "holding_gil", "data.py:5"),
        (spinning(AUGMENT, gil_is_held=True, pulse_is_stale=True), "holding_gil", "data.py:5"),
    ],
)
def test_a_rank_that_is_stopped_or_holds_the_gil_is_named(rank, activity, line):
    found = inspected(WAITER, rank, WAITER)
    assert blamed(found) == ("hanging", "rank_stalled", [1], [line])
    assert found.groups[0].activity == activity


def test_a_loop_that_polls_is_still():
    found = inspected(WAITER, sampled([AUGMENT] * 490 + [FORWARD] * 5 + [BRANCH] * 5, wakeups=50))
    assert blamed(found) == ("hanging", "rank_stalled", [1], ["data.py:5"])


def test_a_rank_that_works_while_the_others_wait_is_no_culprit():
    found = inspected(staying(AUGMENT, cpu_share=1, gil_is_held=True), WAITER, WAITER)
    assert blamed(found) == ("running", "none", [], [])
    assert (found.outcome, found.straggler_ranks) == ("held_up", [0])


def test_a_stall_is_found_while_another_group_keeps_moving():
    movers = stepping(lambda *_: {FORWARD: 0.1}, size=2)
    found = inspected(*movers, WAITER, staying(AUGMENT))
    assert blamed(found) == ("hanging", "rank_stalled", [3], ["data.py:5"])


def test_a_collective_that_one_rank_alone_calls_is_a_mismatch():
    found = inspected(WAITER, staying(collective("all_gather", 20)), WAITER, WAITER)
    assert blamed(found) == ("hanging", "collective_mismatch", [1], ["train.py:20"])


def test_nobody_is_blamed_if_all_wait_at_one_line():
    assert blamed(inspected(*[spinning(ITEM)] * 3)) == ("hanging", "undetermined", [], [])


def test_ranks_that_stalled_together_are_all_named():
    found = inspected(WAITER, *[staying(LOADER)] * 3)
    assert blamed(found) == ("hanging", "rank_stalled", [1, 2, 3], ["train.py:10"])


def test_a_long_backward_pass_on_the_cpu_is_work():
    assert inspected(*[staying(BACKWARD, cpu_share=1)] * 2).outcome == "moving"


def test_ranks_that_all_rest_are_idle_and_their_line_is_named():
    found = inspected(*[staying(LOADER, workers=[WORKER])] * 2)
    assert (found.outcome, found.cause, found.culprit_ranks) == ("idle", "none", [])
    assert found.summary.endswith("whose worker is in __getitem__ (data.py:30).")


def test_ranks_that_could_not_be_seen_are_candidates_and_gaps():
    waiter, unread = staying(ALL_REDUCE, world_size=5), sampled([], world_size=5)
    silent = Gap(what="n2", why="it did not answer in time")
    found = conclude([node("n1", [waiter, waiter, unread])], [silent])
    assert blamed(found) == ("hanging", "undetermined", [], [])
    assert found.candidate_ranks == [2, 3, 4]
    assert [gap.what for gap in found.gaps] == ["n2", "ranks 3-4"]


def test_a_job_that_could_not_be_read_is_not_called_healthy():
    found = inspected(sampled([]), sampled([FORWARD]))
    assert (found.outcome, found.cause) == ("unknown", "undetermined")


def test_a_pulse_tells_how_long_the_wait_has_been_and_then_no_longer_look_is_advised():
    found = inspected(staying(ALL_REDUCE, operations=0, quiet_s=600), staying(AUGMENT))
    assert "rank 0 waited (10.0 min so far) in all_reduce" in found.summary
    assert not any("--seconds" in advice.text for advice in found.advice)


def test_of_two_programs_the_stuck_one_is_shown_and_the_other_is_a_gap():
    movers = stepping(lambda *_: {FORWARD: 0.1}, world="a")
    stuck = [staying(stack, world="b") for stack in (ALL_REDUCE, AUGMENT)]
    found = conclude([node("n1", movers), node("n2", stuck)])
    assert (found.culprit_ranks, found.culprit_hosts, found.world_size) == ([1], ["n2"], 2)
    assert [gap.what for gap in found.gaps] == ["another program's ranks 0-3 on n1, as in pid 100"]


def test_ranks_that_share_numbers_across_nodes_are_numbered_anew_as_a_guess():
    found = conclude([node("n1", [WAITER, WAITER]), node("n2", [WAITER, staying(AUGMENT)])])
    assert (found.culprit_ranks, found.culprit_hosts) == ([3], ["n2"])
    assert [gap.what for gap in found.gaps] == ["the numbers of ranks 0-3"]


def test_a_jobs_names_stay_text_in_the_terminal_and_on_the_page():
    name = "<script>[red]\x1b[2J"
    found = inspected(WAITER, staying((Frame(name, "/home/a.py", 1),)))
    text, html = as_text(render(found)), page(found, name)
    assert "<script>[red] (a.py:1)" in text and "\x1b" not in text
    assert "&lt;script&gt;[red]" in html and "<script" not in html


def test_a_still_rank_is_named_from_its_own_node_of_a_larger_job():
    found = inspected(*(staying(stack, world_size=16) for stack in (BACKWARD, AUGMENT, BACKWARD)))
    assert blamed(found) == ("hanging", "rank_stalled", [1], ["data.py:5"])
    assert [gap.what for gap in found.gaps] == ["ranks 3-15"]


def test_a_rank_that_waits_at_a_line_of_its_own_is_a_candidate_where_no_dump_says_more():
    found = inspected(spinning(ITEM), spinning(BACKWARD), spinning(ITEM))
    assert (found.cause, found.culprit_ranks, found.candidate_ranks) == ("undetermined", [], [1])
    assert found.summary.endswith(", and rank 1 waited in backward at main (train.py:13).")
