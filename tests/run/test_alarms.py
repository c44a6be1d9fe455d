"""The alarms and last verdicts of several `run`s with one out folder, on recorded snapshots."""

import itertools
import time

import pytest

from tests.diagnosis.live.snapshots import GLOO_LONG_S, line, recorded
from tests.support.command import SAMPLES
from triage.model.watch_times import WatchTimes
from triage.node.watch.pulse_files import Pulse
from triage.run import out_folder, verdict_files
from triage.run.failure.post_mortem import conclude
from triage.run.hang.watching import WatchedJob
from triage.run.plan import Peers, Plan
from triage.run.process.job_end import JobEnd

STUCK_AT_BLOCK = ("rank_stalled", [1], line("block"))


def stalled():
    """Rank 0 waits for rank 1."""
    return recorded("two_spawned")


class Task:
    """One `run`, with some of the ranks of a world of two."""

    def __init__(self, plan, node, ranks, monkeypatch):
        self.plan, self.node, self.ranks = plan, node, ranks
        self.port, self.pid = "29500", 100
        self._monkeypatch = monkeypatch
        plan.scratch.mkdir()
        out_folder.prepare(plan)
        self.start_watcher()

    def start_watcher(self):
        self._job = WatchedJob(self.plan)

    def sees(self, job=None):
        """Return whether it would now end the job."""
        self._monkeypatch.setenv("SLURMD_NODENAME", self.node)
        fields = {"format_version": 1, "world_size": 2, "wait": "", "at": 0, "groups": {}}
        fields |= {"store": self.port, "started_tick": 1, "thread_id": 1}
        pulses = [Pulse(rank=rank, pid=self.pid + rank, **fields) for rank in self.ranks]
        snapshots = []
        if job:
            job.fields["world"] = pulses[0].world
            job.nodes = {rank: self.node if rank in self.ranks else "other" for rank in job.nodes}
            snapshots = [each for each in job.snapshots() if each.node == self.node]
        self._job.step(snapshots, pulses)
        return self._job.is_to_end()

    def ends(self, exit_code, output="", was_signalled=False):
        self._monkeypatch.setenv("SLURMD_NODENAME", self.node)
        (self.plan.scratch / "stderr.log").write_text(output)
        conclude(self.plan, JobEnd(exit_code, was_signalled))

    def verdict(self):
        verdict = verdict_files.load(self.plan)
        if verdict is None:
            return None
        return verdict.state, verdict.cause, verdict.culprit_ranks, verdict.findings[0].call_site


@pytest.fixture
def task(tmp_path, monkeypatch):
    numbers = itertools.count()

    def task(node, *ranks, peers=None):
        name = f"run{next(numbers)}"
        plan = Plan(
            command=["torchrun"],
            out=tmp_path / "out",
            out_is_new=False,
            scratch=tmp_path / name,
            ends_a_hang=True,
            times=WatchTimes(),
            peers=peers or Peers(name),
            started_at=time.time(),
        )
        return Task(plan, node, ranks, monkeypatch)

    return task


@pytest.fixture
def confirms_at_once(monkeypatch):
    monkeypatch.setattr(WatchTimes, "confirm_s", 0)


@pytest.mark.parametrize("others_port", ["29500", "29501"])
def test_a_hang_ends_its_own_peers_and_no_other_job(task, confirms_at_once, others_port):
    first, second, other = task("a0", 0), task("a1", 1), task("b1", 1)
    other.port = others_port
    assert not second.sees(stalled())
    assert first.sees(stalled())
    assert (second.sees(), other.sees()) == (True, False)


def test_a_job_that_went_well_does_not_take_another_jobs_alarm_for_its_own(task):
    first, second, other = task("a0", 0), task("a1", 1), task("b0", 0, 1)
    second.sees(stalled())
    first.sees(stalled())
    other.sees()
    other.ends(0)
    assert first.verdict() == ("hanging", *STUCK_AT_BLOCK)


def test_a_restart_is_no_resumption(task):
    run = task("a0", 0, 1)
    run.sees(stalled())
    run.pid = 200
    run.sees(stalled().wait(60).move(0, 1))
    assert run.verdict() == ("ended", *STUCK_AT_BLOCK)
    run.sees(stalled().wait(120))
    assert run.verdict() == ("hanging", *STUCK_AT_BLOCK)


@pytest.mark.parametrize(
    "without_the_culprit",
    [lambda job: job.change(1, process="gone", effort=None), lambda job: job.hide(1)],
    ids=["gone", "left out"],
)
def test_a_hang_keeps_its_verdict_when_a_cancel_kills_the_culprit_first(task, without_the_culprit):
    run = task("a0", 0, 1)
    run.sees(stalled())
    run.sees(without_the_culprit(stalled()).wait(GLOO_LONG_S))
    assert run.verdict() == ("hanging", *STUCK_AT_BLOCK)
    run.ends(1, was_signalled=True)
    assert run.verdict() == ("ended", *STUCK_AT_BLOCK)


def test_a_hang_is_still_ended_if_its_waiters_outlive_the_culprit(task, monkeypatch):
    run = task("a0", 0, 1)
    assert not run.sees(stalled())
    monkeypatch.setattr(WatchTimes, "confirm_s", 0)
    assert run.sees(stalled().change(1, process="gone", effort=None).wait(60))


def test_a_new_watcher_keeps_quiet_at_a_known_pause(task, confirms_at_once):
    run = task("a0", 0, 1)
    run.sees(stalled())
    run.sees(stalled().wait(60).move(0, 1))
    run.start_watcher()
    assert not run.sees(stalled().wait(120))
    assert run.verdict() == ("resumed", *STUCK_AT_BLOCK)


def test_a_new_watcher_takes_over_the_alarm_that_peers_share(task):
    first, second = task("a0", 0), task("a1", 1)
    second.sees(stalled())
    first.sees(stalled())
    first.start_watcher()
    first.sees(stalled())
    for each in (second, first):
        each.sees(stalled().wait(60).move(0, 1))
    assert first.verdict() == ("resumed", *STUCK_AT_BLOCK)


def test_a_lone_runs_alarm_is_printed_before_the_out_folder_is_touched(task, monkeypatch):
    run = task("a0", 0, 1)
    out, seen = run.plan.out, []
    before = set(out.rglob("*"))
    monkeypatch.setattr("triage.run.terminal.write", lambda _: seen.append(set(out.rglob("*"))))
    run.sees(stalled())
    assert seen[0] == before


@pytest.mark.parametrize(("has_died", "state"), [(True, "ended"), (False, "resumed")])
def test_an_exit_with_0_after_an_alarm_is_judged_by_the_output(task, has_died, state):
    run = task("a0", 0, 1)
    run.sees(stalled())
    run.ends(0, (SAMPLES / "stuck-loader/job.log").read_text() if has_died else "Saved. Done.\n")
    assert run.verdict() == (state, *STUCK_AT_BLOCK)


def test_a_job_that_deals_with_a_signal_and_goes_well_gets_no_verdict(task):
    run = task("a0", 0, 1)
    run.ends(0, "Preempted. Saved.\n", was_signalled=True)
    assert not any(path.is_file() for path in run.plan.out.rglob("*"))


def test_a_script_that_retries_in_one_step_gets_a_verdict_each_time(task, monkeypatch):
    monkeypatch.setattr("triage.run.failure.post_mortem._WAIT_FOR_PEERS_S", 0)
    log = (SAMPLES / "stuck-loader/job.log").read_text()
    for _ in range(2):
        tasks = [task(f"a{n}", n, peers=Peers("7.0", n, task_count=2)) for n in (0, 1)]
        assert tasks[0].verdict() is None
        for each in tasks:
            each.ends(1, log)
        assert tasks[0].verdict()[0] == "ended"
