"""The loop of the helper that watches a job under `run`."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence

import psutil

from triage.model.snapshot import Snapshot
from triage.node.watch.pulse_files import Pulse
from triage.node.watch.watcher import Watcher
from triage.node.watch.world import Place
from triage.run.hang import exchange
from triage.run.hang.alarms import WorldAlarm
from triage.run.notes import Notes
from triage.run.plan import Plan
from triage.run.process.job_end import HANG_IS_CONFIRMED
from triage.run.terminal import say


def watch(plan: Plan, supervisor: int) -> int:
    """Watch until the job is to be ended, or the supervisor is gone. Returns an exit code."""
    watcher = Watcher(plan.pulse_folder, Place(plan.node), plan.times, _is_ours)
    job = WatchedJob(plan)
    while os.getppid() == supervisor:
        snapshots = watcher.step()
        job.step(snapshots, [rank.pulse for rank in watcher.ranks])
        if plan.ends_a_hang and job.is_to_end():
            return HANG_IS_CONFIRMED
        time.sleep(watcher.interval_s)
    return 0


def _is_ours(pid: int) -> bool:
    return psutil.Process(pid).uids().real == os.getuid()


class WatchedJob:
    """The alarms of all the worlds that have ranks on this node."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._notes = Notes.load(plan)
        self._alarms: dict[str, WorldAlarm] = {}
        self._pulses: Sequence[Pulse] = []
        if self._notes.ranks:  # We replace a watcher. If its alarm still holds, we raise it anew.
            exchange.withdraw_own_alarms(plan)

    def step(self, snapshots: Sequence[Snapshot], pulses: Sequence[Pulse]) -> None:
        """Take in the watcher's new snapshots, and the last pulse of each rank that it follows."""
        notes_before = self._notes.model_copy(deep=True)
        for snapshot in snapshots:
            if snapshot.world not in self._alarms:
                alarm = WorldAlarm(self._plan, snapshot.world, self._notes.known_pauses)
                self._alarms[snapshot.world] = alarm
            self._alarms[snapshot.world].exchange.publish(snapshot)
        self._close_ended_worlds(pulses)
        self._pulses = pulses
        for alarm in self._alarms.values():
            alarm.step()
        for world, ranks in _ranks_by_world(pulses).items():
            self._notes.ranks.setdefault(world, set()).update(ranks)
        if self._notes != notes_before:
            self._notes.save(self._plan)

    def is_to_end(self) -> bool:
        """Return whether we or a peer have confirmed a hang. If we have, tell the peers."""
        for alarm in self._alarms.values():
            if alarm.is_confirmed:
                say("the hang is confirmed, so the job is being ended.")
                alarm.tell_peers_to_end()
                return True
        has_peers = any(pulse.world_size > len(self._pulses) for pulse in self._pulses)
        return has_peers and exchange.is_told_to_end(self._plan, _ranks_by_world(self._pulses))

    def _close_ended_worlds(self, pulses: Sequence[Pulse]) -> None:
        """A world has ended once a process has left it. Its successor may have the same name."""
        members = {(pulse.world, pulse.pid, pulse.started_tick) for pulse in pulses}
        for before in self._pulses:
            has_left = (before.world, before.pid, before.started_tick) not in members
            if has_left and before.world in self._alarms:
                self._alarms.pop(before.world).close("ended")


def _ranks_by_world(pulses: Sequence[Pulse]) -> dict[str, set[int]]:
    ranks = defaultdict(set)
    for pulse in pulses:
        ranks[pulse.world].add(pulse.rank)
    return ranks
