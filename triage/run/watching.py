"""The loop of the helper that watches a job under `run`."""

import contextlib
import json
import os
import time

import psutil

from triage.node.watch.watcher import Watcher
from triage.node.watch.world import Place
from triage.run import exchange
from triage.run.alarms import WorldAlarm
from triage.run.job_end import HANG_IS_CONFIRMED
from triage.run.plan import Plan
from triage.run.terminal import say


def watch(plan: Plan, supervisor: int) -> int:
    """Watch until the job is to be ended, or the supervisor is gone. Returns an exit code."""
    watcher = Watcher(plan.pulse_folder, Place(plan.node), plan.times, _is_ours)
    alarms: dict[str, WorldAlarm] = {}
    known_pauses: list[str] = []
    noted_ranks: set[int] = set()
    while os.getppid() == supervisor:
        for snapshot in watcher.step():
            if snapshot.world not in alarms:
                alarms[snapshot.world] = WorldAlarm(plan, snapshot.world, known_pauses)
            alarms[snapshot.world].exchange.publish(snapshot)
        pulses = [rank.pulse for rank in watcher.ranks]
        for world in alarms.keys() - {pulse.world for pulse in pulses}:
            alarms.pop(world).close("ended")  # As when torchrun restarts its ranks.
        for alarm in alarms.values():
            alarm.step()
        if new_ranks := {pulse.rank for pulse in pulses} - noted_ranks:
            noted_ranks |= new_ranks
            with contextlib.suppress(OSError):
                plan.local_ranks_file.write_text(json.dumps(sorted(noted_ranks)))
        has_peers = any(pulse.world_size > len(noted_ranks) for pulse in pulses)
        if plan.ends_a_hang and _is_to_end(plan, list(alarms.values()), has_peers):
            return HANG_IS_CONFIRMED
        time.sleep(watcher.interval_s)
    return 0


def _is_ours(pid: int) -> bool:
    return psutil.Process(pid).uids().real == os.getuid()


def _is_to_end(plan: Plan, alarms: list[WorldAlarm], has_peers: bool) -> bool:
    if not any(alarm.is_confirmed for alarm in alarms):
        return has_peers and exchange.is_told_to_end(plan.live_folder)
    say("the hang is confirmed, so the job is being ended.")
    if has_peers:
        exchange.tell_peers_to_end(plan.live_folder)
    return True
