"""Light work and polling both use little CPU. The figures are those of real loops, over 20 s."""

import pytest

from tests.diagnosis.live.snapshots import STILL
from triage.diagnosis.live.effort import is_working
from triage.model.snapshot import WatchedRank


@pytest.mark.parametrize(
    ("turns", "ms_a_turn", "answers", "works"),
    [
        pytest.param(200, 0.56, 0, True, id="a tiny model, ten times a second"),
        pytest.param(10, 1, 7, True, id="one request after another"),
        pytest.param(200, 0.13, 0, False, id="a poll for a file, ten times a second"),
        pytest.param(2000, 0.12, 0, False, id="the same, a hundred times a second"),
        pytest.param(40, 0.36, 0, False, id="a poll that lists a folder and prints"),
        pytest.param(1, 100, 1, False, id="the last work before it blocked on a socket"),
    ],
)
def test_light_work_is_told_from_polling(turns, ms_a_turn, answers, works):
    cpu_s = turns * ms_a_turn / 1000
    did = {"cpu_s": cpu_s, "main_thread_cpu_s": cpu_s, "wake_count": turns, "answer_count": answers}
    rank = WatchedRank(rank=0, process="running", quiet_s=25, effort=STILL.model_copy(update=did))
    assert is_working(rank) is works
