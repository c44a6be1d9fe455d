"""Jobs that are requeued with no person, and nodes that are tested while they stay drained."""

import json
import re

import pytest

from tests.slurm.agents import configured, install_again, watching
from tests.slurm.cluster import TRIAGE
from tests.slurm.jobs import (
    ADMINS,
    ALLOWS_REQUEUE,
    OWNER,
    STARTED,
    checkpointed,
    log_in_kernel,
    replay,
    wait_for_start,
)
from tests.support.waiting import eventually
from triage.util.ranges import unfold_hosts

pytestmark = pytest.mark.slurm

SETTINGS = """
healing.enabled = true
burn_in.reboot_first = true
burn_in.release_on_pass = true
burn_in.commands.site = ["sh", "-c", "hostname; id -un; . /var/tmp/burn-in.sh"]
"""


@pytest.fixture(scope="module", autouse=True)
def _healing(_running_cluster):
    nodes = ["n1", "n2", "n3"]
    with configured(_running_cluster, SETTINGS), watching(_running_cluster, nodes):
        yield
    install_again(_running_cluster, nodes)
    _running_cluster.run(*TRIAGE, "flush", node="n4")  # As its unit would, after a reboot.


def actions_on(cluster, job):
    listed = cluster.triage("incidents", "actions")
    return [(a["kind"], a["state"]) for a in listed if a["job_id"] == job]


def nodes_of(cluster, job):
    return unfold_hosts(cluster.job_field(job, "NodeList"))


def steps_in(log):
    return re.findall(r"(?m)^\w+ \w+ step \d+$", log.read_text())


def burn_in_of(cluster, host):
    [history] = cluster.triage("quarantine", "show", host)
    return history["burn_ins"][0]


def test_a_job_that_hangs_on_a_faulty_node_finishes_from_its_checkpoint_on_others(cluster):
    without_consent = cluster.submit(checkpointed(cluster, "left"), "-w", "n[1,3]")
    eventually(lambda: cluster.messages(without_consent, OWNER), 180)
    # The last task of an array has the array's own id, with which Slurm would requeue every task.
    sibling = "[ $SLURM_ARRAY_TASK_ID = 1 ] || exec sleep 600\n"
    options = ["--array=0-1", "--nodes=2", "--exclude=n4", ALLOWS_REQUEUE]
    job = cluster.submit(sibling + checkpointed(cluster, "healed"), *options)
    task = f"{job}_1"
    [alarm] = eventually(lambda: cluster.messages(task, OWNER), 180)
    assert "it may be requeued" in alarm and cluster.job_field(task, "RestartCnt") == "0"
    faulty = nodes_of(cluster, task)[1]
    log_in_kernel(cluster, faulty)

    eventually(lambda: cluster.job_field(task, "RestartCnt") == "1")
    cluster.stop_daemon("controller")
    assert cluster.job_field(task, "PriorityLong") == "0"
    cluster.start_daemon("controller")
    cluster.wait_for_end(task)

    log = cluster.work / f"slurm-{task}.out"
    assert cluster.job_state(task) == "COMPLETED"
    assert steps_in(log) == ["starting at step 5", "finished after step 9"]
    assert steps_in(log.with_suffix(".out.restart-0")) == ["starting at step 0"]
    assert set(nodes_of(cluster, task)) == {"n1", "n2", "n3"} - {faulty}
    assert actions_on(cluster, job) == [("requeue", "done")]
    [incident] = cluster.incidents(job)
    assert (incident["cause"], incident["blamed_hosts"]) == ("hardware_fault", [faulty])
    assert cluster.messages(task, OWNER)[1].startswith(f"Job {task} was requeued\n")
    for untouched in (f"{job}_0", without_consent):
        assert cluster.job_field(untouched, "State", "RestartCnt") == "RUNNING 0"
    assert actions_on(cluster, without_consent) == []
    eventually(lambda: cluster.triage("stats")["restart_gpu_hours"] > 0)


def test_a_job_that_a_machine_killed_is_requeued_and_one_that_was_cancelled_is_not(cluster):
    died = f"{replay('gpu-off-the-bus', srun='srun --distribution=block')}{STARTED}\n"
    died += "until [ -e go ]; do sleep .1; done; exit 1"
    script = f'[ -z "$SLURM_RESTART_COUNT" ] || exit 0\n{died}'
    options = ["--nodes=2", "--ntasks=4", ALLOWS_REQUEUE]
    job = cluster.submit(script, *options)
    wait_for_start(cluster, job)
    nodes = nodes_of(cluster, job)
    cancelled = cluster.submit(script, *options, f"--nodelist={','.join(nodes)}")
    wait_for_start(cluster, cancelled)
    log_in_kernel(cluster, nodes[1])
    cluster.run("scancel", cancelled, user="researcher")
    eventually(lambda: cluster.job_state(cancelled) == "CANCELLED")
    (cluster.work / "go").touch()

    eventually(lambda: cluster.job_state(job) == "COMPLETED")
    assert cluster.job_field(job, "RestartCnt") == "1" and nodes[1] not in nodes_of(cluster, job)
    assert "Connection" in (cluster.work / f"slurm-{job}.out.restart-0").read_text()
    assert actions_on(cluster, job) == [("requeue", "done")]
    assert [incident["cause"] for incident in cluster.incidents(cancelled)] == ["hardware_fault"]
    assert cluster.job_field(cancelled, "State", "RestartCnt") == "CANCELLED 0"


def test_a_burn_in_waits_for_the_job_and_a_reboot_and_only_a_pass_releases_the_node(cluster):
    script = cluster.root / "disk/n4/burn-in.sh"
    script.write_text("echo 'GPU 3 is slow' >&2; exit 1")
    job = cluster.submit(f"{STARTED}; sleep 600", "-w", "n4")
    wait_for_start(cluster, job)
    cluster.triage("quarantine", "add", "n4", "--reason=slow")
    [entry] = cluster.triage("quarantine", "test", "n4")
    assert entry["burn_in"]["state"] == burn_in_of(cluster, "n4")["state"] == "waiting"
    assert not (cluster.root / "disk/n4/reboots").exists()

    cluster.run("scancel", job)
    eventually(lambda: burn_in_of(cluster, "n4")["state"] not in ("waiting", "running"))
    failed = burn_in_of(cluster, "n4")
    assert failed["summary"] == "site: it exited with 1: GPU 3 is slow"
    assert [(t["name"], t["outcome"]) for t in failed["tests"]] == [
        ("doctor", "passed"),
        ("site", "failed"),
    ]
    assert failed["tests"][1]["output"] == "n4\nslurm\nGPU 3 is slow\n"
    assert (cluster.root / "disk/n4/reboots").read_text() == "reboot\n"
    assert cluster.states()["n4"] == "drained"

    script.write_text("exit 0")
    [entry] = cluster.triage("quarantine", "test", "n4", "--wait")
    assert entry["burn_in"]["state"] == "passed"
    eventually(lambda: cluster.states()["n4"] == "idle")
    assert not list(cluster.root.glob("disk/n4/nccl-triage/jobs/*"))
    told = json.loads((cluster.root / "messages.json").read_text())
    titles = [m["text"].splitlines()[0] for m in told if m["channel"] == ADMINS]
    assert "Burn-in failed" in titles


def test_a_release_ends_a_burn_in_before_the_node_takes_a_job(cluster):
    (cluster.root / "disk/n4/burn-in.sh").write_text("exec sleep 601")
    cluster.triage("quarantine", "add", "n4", "--reason=slow")
    cluster.triage("quarantine", "test", "n4")
    eventually(lambda: cluster.run("pgrep", "--full", "^sleep 601", check=False))

    [entry] = cluster.triage("quarantine", "release", "n4")
    eventually(lambda: cluster.states()["n4"] == "idle")
    assert not cluster.run("pgrep", "--full", "^sleep 601", check=False)
    assert entry["burn_in"]["state"] == "could_not_test"
