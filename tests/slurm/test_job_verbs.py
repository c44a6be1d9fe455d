"""The verbs that act on a job, called as the controller calls them, on jobs that only sleep."""

import json
import sys

import pytest

from tests.slurm.jobs import ALLOWS_REQUEUE
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

CALL = """
import json, sys
from slurm_plugin.scheduler import Slurm
from triage.model.actions.jobs import JobAction
from triage.settings.schema import load
verbs = Slurm(load()).job_verbs
print(json.dumps([getattr(verbs, v)(JobAction(**action)) for v, action in json.load(sys.stdin)]))
"""
# pyslurm's calls, as its source names them. Each is noted, and then made through Slurm's commands.
PYSLURM = """
import subprocess, types
def run(call, *command):
    with open("pyslurm-calls", "a") as calls:
        print(call, file=calls)
    subprocess.run(list(map(str, command)), check=True)
JobSubmitDescription = Node = types.SimpleNamespace
class Job(int):
    def requeue(self, hold=False):
        run("requeue", "scontrol", "requeuehold" if hold else "requeue", self)
    def modify(self, changes):
        hosts = changes.excluded_nodes
        run("modify", "scontrol", "update", f"JobId={self}", "ExcNodeList=" + hosts)
    def release(self):
        run("release", "scontrol", "release", self)
    def cancel(self):
        run("cancel", "scancel", self)
class Nodes:
    def load():
        fields = {"state": "IDLE", "reason": None, "partitions": ["p"]}
        return {n: types.SimpleNamespace(name=f"n{n}", **fields) for n in range(1, 5)}
"""
UNTOUCHED = ["untouched", ""]
MAY_NEED_N2 = "It may need n2, so it can run there again."


def action(job, kind="requeue", **fields):
    defaults = {"id": 1, "restart": 0, "key": "", "user": "researcher", "watcher_count": 1}
    return defaults | {"job_id": job, "kind": kind} | fields


def call(cluster, verb, *actions, env=()):
    calls = json.dumps([(verb, each) for each in actions])
    command = ["env", *env, sys.executable, "-c", CALL]
    return json.loads(cluster.run(*command, user="slurm", input=calls))


def running(cluster, *options):
    job = cluster.submit("sleep 600", *options)
    eventually(lambda: set(cluster.job_state(job).split()) == {"RUNNING"})
    return job


def excluded(cluster, job):
    return cluster.run("scontrol", "show", "job", job).partition("ExcNodeList=")[2].split()[0]


def test_only_the_attempt_that_was_judged_and_that_allows_it_is_within_reach(cluster):
    allowed, cancelled, restarted, held = (running(cluster, ALLOWS_REQUEUE) for _ in range(4))
    plain = running(cluster, "--requeue", f"--job-name=x {ALLOWS_REQUEUE}")
    no_requeue = running(cluster, ALLOWS_REQUEUE, "--no-requeue")
    cluster.run("scancel", cancelled, user="researcher")
    cluster.run("scontrol", "requeue", restarted)
    cluster.run("scontrol", "hold", held, check=False)
    salloc = ["salloc", "--no-shell", "--job-name=shell", ALLOWS_REQUEUE]
    interactive = cluster.run(*salloc, user="researcher", check=None).split("allocation ")[1]
    eventually(lambda: cluster.job_state(cancelled) == "CANCELLED")
    cases = [
        (action(allowed), ""),
        (action(allowed, "hold"), ""),
        (action(allowed, "cancel"), "The job does not allow that any more."),
        (action(allowed, user="user2"), "It had ended meanwhile."),
        (action(allowed, after_failure=True), "Its state in Slurm was RUNNING."),
        (action(allowed, watcher_count=0), "It has other nodes, which take no part in the hang."),
        (action(plain), "The job does not allow that any more."),
        (action(plain, by_click=True), ""),
        (action(cancelled), "It had been cancelled."),
        (action(cancelled, after_failure=True, has_begun=True), "It had been cancelled."),
        (action(restarted, by_click=True), "It had been restarted meanwhile."),
        (action(held), "Someone else has held it."),
        (action(no_requeue), "It has Requeue=0. Submit it with `sbatch --requeue`."),
        (action(no_requeue, by_click=True), ""),
        (action(interactive.split()[0]), "Slurm can requeue only a job that sbatch submitted."),
        (action("99999"), "It had ended meanwhile."),
    ]
    found = call(cluster, "look_at", *(asked for asked, _ in cases))
    assert found == [["out_of_reach", why] if why else UNTOUCHED for _, why in cases]


def test_a_requeue_adds_to_the_owners_exclusions_and_a_hold_is_the_owners_to_undo(cluster):
    (cluster.work / "sleep.sh").write_text("#!/bin/sh\nsleep 600\n")
    parts = [ALLOWS_REQUEUE, "-x", "n4", ":", "-x", "n1", "sleep.sh"]
    het = cluster.run("sbatch", "--parsable", *parts, user="researcher")
    eventually(lambda: set(cluster.job_state(het).split()) == {"RUNNING"})
    free = running(cluster, "--no-requeue", "-x", "n4")
    pinned = running(cluster, ALLOWS_REQUEUE, "-w", "n2")
    everywhere = running(cluster, ALLOWS_REQUEUE, "--nodes=4")
    looping = running(cluster, ALLOWS_REQUEUE)
    fields = {"has_begun": True, "by_click": True, "avoid_hosts": ["n2"]}
    requeues = [action(job, **fields) for job in (het, free, pinned, everywhere)]
    hold = action(looping, "hold", has_begun=True)

    call(cluster, "stop", *requeues, hold)
    eventually(lambda: call(cluster, "look_at", *requeues, hold) == [["stopped", ""]] * 5)
    notes = [note.partition("passed. ")[2] for note in call(cluster, "start_again", *requeues)]
    [undo] = call(cluster, "keep_held", hold)

    assert notes == ["It now excludes n2."] * 2 + [MAY_NEED_N2] * 2
    jobs = [f"{het}+0", f"{het}+1", free, pinned, everywhere]
    assert [excluded(cluster, job) for job in jobs] == ["n[2,4]", "n[1-2]", "n[2,4]"] + [
        "(null)"
    ] * 2
    assert call(cluster, "look_at", *requeues) == [["done", ""]] * 4
    assert "0" not in [cluster.job_field(job, "PriorityLong") for job in jobs]
    assert cluster.job_field(looping, "PriorityLong") == "0"
    cluster.run(*undo.split("`")[1].split(), user="researcher")
    assert cluster.job_field(looping, "PriorityLong") != "0"


def test_a_job_keeps_a_suspect_that_its_constraint_or_its_reservation_may_need(cluster):
    def give_features(features):
        for field in ("ActiveFeatures=", f"AvailableFeatures={features}"):
            cluster.run("scontrol", "update", "NodeName=n[1-2]", field)
        cluster.run("scontrol", "update", "NodeName=n[1-2]", f"ActiveFeatures={features}")

    reservation = ["ReservationName=r", "Nodes=n4", "Users=researcher", "Flags=IGNORE_JOBS"]
    give_features("big")
    cluster.run("scontrol", "create", *reservation, "StartTime=now", "Duration=10")
    jobs = []
    try:
        for options in (["-N2", "-Cbig"], ["-N1", "-Cbig"], ["-N2"], ["--reservation=r"]):
            jobs.append(running(cluster, ALLOWS_REQUEUE, "--time=5", *options))
        requeues = [action(job, has_begun=True, avoid_hosts=["n2"]) for job in jobs]
        requeues[-1]["avoid_hosts"] = ["n4"]
        call(cluster, "stop", *requeues)
        eventually(lambda: call(cluster, "look_at", *requeues) == [["stopped", ""]] * 4)
        call(cluster, "keep_held", *requeues)
        assert [excluded(cluster, job) for job in jobs] == ["(null)", "n2", "n2", "(null)"]
    finally:
        cluster.run("scancel", *jobs, check=False)
        eventually(lambda: not cluster.run("scontrol", "delete", "ReservationName=r", check=None))
        give_features("")


def test_pyslurm_serves_a_plain_job_and_scontrol_an_arrays_task(cluster):
    (folder := cluster.work / "stand-in").mkdir()
    (folder / "pyslurm.py").write_text(PYSLURM)
    env = [f"PYTHONPATH={folder}"]
    failed = cluster.submit("exit 1", ALLOWS_REQUEUE)
    plain = running(cluster)
    array = running(cluster, "--array=0-1")
    eventually(lambda: cluster.job_state(failed) == "FAILED")
    requeue = action(failed, after_failure=True, avoid_hosts=["n1"])

    call(cluster, "stop", requeue, env=env)
    call(cluster, "start_again", requeue, env=env)
    call(cluster, "cancel", action(plain, "cancel"), action(array, "cancel"), env=env)

    called = (cluster.work / "pyslurm-calls").read_text().split()
    assert called == ["requeue", "modify", "release", "cancel"]
    assert (cluster.job_field(failed, "RestartCnt"), excluded(cluster, failed)) == ("1", "n1")
    eventually(lambda: cluster.job_state(plain) == cluster.job_state(f"{array}_1") == "CANCELLED")
    assert cluster.job_state(f"{array}_0") == "RUNNING"
