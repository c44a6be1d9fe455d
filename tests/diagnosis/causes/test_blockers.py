"""The line of the worker, the child or the thread that a stuck rank waits for."""

import pytest

from tests.diagnosis.live.snapshots import PACKAGES, PYTHON, line, recorded, stack, stalled
from tests.support.analysis import analyze, named

WORKER_LOOP = f"{PACKAGES}/torch/utils/data/_utils/worker.py:_worker_loop:300"
IN_LOADER = f"{PACKAGES}/torch/utils/data/dataloader.py:_BaseDataLoaderIter.__next__:700"
THREAD = f"{PYTHON}/threading.py:Thread._bootstrap:1000"
POOL_THREAD = f"{PYTHON}/concurrent/futures/thread.py:_worker:80"
JOIN = f"{PYTHON}/threading.py:Thread.join:1100"
EVENT = f"{PYTHON}/threading.py:Event.wait:600"
RESULT = f"{PYTHON}/concurrent/futures/_base.py:Future.result:450"
BACKWARD = f"{PACKAGES}/torch/autograd/graph.py:_engine_run_backward:800"
FETCH, BEAT = "/srv/job/data.py:fetch:7", "/srv/job/monitor.py:beat:3"


def other(*frames):
    """Make the stack of a thread or a child, which does not begin in the script."""
    return stack(*frames)[:-1]


@pytest.mark.parametrize(
    ("waits_in", "threads", "children", "expected"),
    [
        (JOIN, [other(FETCH, THREAD)], [], "data.py:7"),
        (JOIN, [other(FETCH, THREAD), other(BEAT, THREAD)], [], "train.py:41"),
        (EVENT, [other(BEAT, THREAD)], [], "train.py:41"),
        (RESULT, [other(BEAT, THREAD), other(FETCH, POOL_THREAD, THREAD)], [], "data.py:7"),
        (RESULT, [other(BEAT, THREAD)], [other(FETCH)], "data.py:7"),
        (BACKWARD, [other(BEAT, THREAD), other(FETCH)], [], "data.py:7"),
        (EVENT, [], [other(FETCH, WORKER_LOOP)], "train.py:41"),
        (IN_LOADER, [], [other(BEAT), other(FETCH, WORKER_LOOP)], "data.py:7"),
        (
            IN_LOADER,
            [],
            [stack(f"{PYTHON}/multiprocessing/queues.py:Queue.get:113", WORKER_LOOP)],
            "train.py:41",
        ),
    ],
)
def test_another_line_is_named_only_where_the_rank_plainly_waits_for_it(
    waits_in, threads, children, expected
):
    main = stack(waits_in, "/srv/job/train.py:load:41")
    verdict = stalled(2).change(2, main=main, threads=threads, children=children).judge().verdict
    assert (verdict.culprit_ranks, verdict.findings[0].call_site) == ([2], expected)
    assert expected in verdict.summary


def test_stacks_that_were_taken_at_a_timeout_name_the_workers_line_as_plain_text(tmp_path):
    for rank, saved in recorded("loader").stacks.items():
        text = saved.model_copy(update={"why": "timeout"}).model_dump_json()
        (tmp_path / f"{rank}.stack").write_text(text.replace("Data.__get", "\\u001b[2JData.__get"))
    verdict = analyze(tmp_path)
    assert (named(verdict), verdict.findings[0].call_site) == (
        ("rank_stalled", [1]),
        line("worker"),
    )
    assert f"Data.__getitem__ ({line('worker')})" in verdict.summary
    assert "\x1b" not in verdict.summary


def test_a_common_bug_is_recognised_by_the_qualified_names_that_py_spy_gives():
    job = recorded("lock")
    job.dumps.clear()
    gathering = stack(
        f"{PACKAGES}/torch/distributed/distributed_c10d.py:all_gather:3000",
        f"{PACKAGES}/transformers/trainer.py:Trainer.evaluate:4000",
        "/srv/job/train.py:validate:20",
    )
    verdict = job.change(1, main=gathering).judge().verdict
    assert named(verdict) == ("collective_mismatch", [1])
    assert "through Trainer.evaluate" in verdict.summary
