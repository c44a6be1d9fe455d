"""How long a rank has been quiet, by the beats that it writes."""

import os

import pytest

from triage.diagnosis.live.effort import is_working
from triage.model.facts.dump import Frame
from triage.model.watch_times import WatchTimes
from triage.node.watch.processes import Usage
from triage.node.watch.pulse_files import Pulse, PulseFiles
from triage.node.watch.py_spy import Stacks
from triage.node.watch.sampling import Sample
from triage.node.watch.tracked_rank import TrackedRank


def beat(files, at, groups):
    identity = {"rank": 0, "world_size": 2, "store": "29500", "wait": ""}
    process = {"pid": os.getpid(), "thread_id": 0, "started_tick": started_tick()}
    pulse = Pulse(format_version=1, at=at, groups=groups, **identity, **process)
    files.stem.with_suffix(".pulse").write_text(pulse.model_dump_json())
    return pulse


def started_tick():
    with open("/proc/self/stat") as stat:
        return int(stat.read().rpartition(")")[2].split()[19])


def seen_after(tmp_path, groups):
    """Follow a rank whose one operation was at 100 s, and that has these groups at 130 s."""
    files = PulseFiles(tmp_path / "rank")
    rank = TrackedRank(files, beat(files, 100, {"0": (1, 100)}), os.getpid(), WatchTimes(25))
    beat(files, 130, groups)
    rank.refresh(130)
    seen = rank.as_watched(130, wait_s=25)
    return seen.process, seen.quiet_s, seen.any_operation_s


def test_a_rank_that_destroys_its_groups_has_not_moved(tmp_path):
    assert seen_after(tmp_path, {}) == ("running", 30, 30)


def test_a_group_that_moves_shows_beside_the_one_that_has_stopped(tmp_path):
    assert seen_after(tmp_path, {"0": (1, 100), "1": (9, 129)}) == ("running", 30, 1)


def test_a_busy_rank_does_not_look_still_after_a_short_suspension_of_the_whole_job(tmp_path):
    files, groups = PulseFiles(tmp_path / "rank"), {"0": (1, 100)}
    rank = TrackedRank(files, beat(files, 100, groups), os.getpid(), WatchTimes(25))
    cpu_s_at = {at: at - 105 for at in range(105, 130, 3)} | {155: 25}
    for at, cpu_s in cpu_s_at.items():
        beat(files, at, groups)
        rank.refresh(at)
        rank.add_sample(Sample(at, Usage(cpu_s, 0, 0), {}, Stacks([()], gil_is_held=False)))
    seen = rank.as_watched(155, wait_s=25)
    assert (seen.effort is not None, is_working(seen)) == (True, True)


@pytest.mark.parametrize(("left_at", "works"), [(100, False), (110, False), (140, True)])
def test_a_rank_that_has_just_come_out_of_a_recv_is_not_still(tmp_path, left_at, works):
    own = Frame("stage", "/work/train.py", 7)
    recv = Frame("recv", "/venv/site-packages/torch/distributed/distributed_c10d.py", 2500)
    files, groups = PulseFiles(tmp_path / "rank"), {"0": (1, 100)}
    rank = TrackedRank(files, beat(files, 100, groups), os.getpid(), WatchTimes(25))
    for at in range(105, 142, 3):
        beat(files, at, groups)
        rank.refresh(at)
        stack = (recv, own) if at < left_at else (own,)
        rank.add_sample(Sample(at, Usage(0, 0, 0), {}, Stacks([stack], gil_is_held=False)))
    assert is_working(rank.as_watched(141, wait_s=25)) is works
