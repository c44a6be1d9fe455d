"""The node agent, and the nodes' coverage, on real Slurm."""

import contextlib
import json

import pytest

from tests.slurm.agents import cursor_file, hooks_alone
from tests.slurm.cluster import NODES, TRIAGE
from tests.slurm.jobs import (
    ADMINS,
    ALL_IDLE,
    OWNER,
    STARTED,
    TIMEOUT_LINE,
    XID_79,
    log_in_kernel,
    wait_for_start,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

UNTIL_TOLD = "until [ -e go-$SLURM_JOB_ID ]; do sleep .1; done"
XID_48 = XID_79.replace("): 79,", "): 48,")
ALL_OK = dict.fromkeys(NODES, "ok")


@pytest.fixture(scope="module", autouse=True)
def _agents_and_no_history(_running_cluster):
    cluster = _running_cluster
    had_agents, cluster.with_agents = cluster.with_agents, True
    cluster.start_stopped_agents()
    cluster.start_afresh(same_fault_hosts=9, max_drains_per_hour=100)
    eventually(lambda: statuses(cluster) == ALL_OK)
    eventually(lambda: all(cursor_file(cluster, node).exists() for node in NODES))
    yield
    cluster.with_agents = had_agents
    if not had_agents:
        for node in list(cluster.agents):
            cluster.stop_agent(node)


def statuses(cluster):
    return {node["name"]: node["status"] for node in cluster.triage("nodes")}


def faults(cluster, node):
    [history] = cluster.triage("quarantine", "show", node)
    return [sign["code"] for sign in reversed(history["signs"]) if sign["kind"] == "fault"]


def finish(cluster, job):
    (cluster.work / f"go-{job}").touch()
    cluster.wait_for_end(job)


def wait_for_drain(cluster, node):
    eventually(lambda: cluster.states()[node].startswith("drain"))
    return cluster.reason(node)


def step_less_job(cluster, node):
    """Its script runs on n1. It holds `node` too, where Slurm then runs no Prolog."""
    job = cluster.submit(f"touch started-$SLURM_JOB_ID; {UNTIL_TOLD}", "-w", f"n1,{node}", "-N2")
    wait_for_start(cluster, job)
    assert not (cluster.root / "disk" / node / "nccl-triage/jobs" / job).exists()
    return job


@contextlib.contextmanager
def small_disk(cluster, node):
    """The node's state folder on a disk of 4 MiB."""
    eventually(lambda: not cluster.files_on_nodes())
    cluster.run("mount", "-t", "tmpfs", "-o", "size=4m,mode=711", "none", STATE, node=node)
    try:
        yield
    finally:
        cluster.run("umount", "--lazy", STATE, node=node)


STATE = "/var/tmp/nccl-triage"
FILL_THE_DISK = 'cat /dev/zero >"$(dirname "$TORCH_FR_DUMP_TEMP_FILE")/junk"'


def job_folders(cluster, node):
    return cluster.run("find", f"{STATE}/jobs", f"{STATE}/ended", "-mindepth", "1", node=node)


def test_a_fault_on_an_idle_node_drains_it_and_tells_the_admins(cluster):
    log_in_kernel(cluster, "n2")
    assert wait_for_drain(cluster, "n2") == "nccl-triage: Xid 79 in the kernel log"
    assert cluster.states() == ALL_IDLE | {"n2": "drained"}
    [entry] = cluster.triage("quarantine", "list")
    assert entry["evidence"] == [XID_79.partition("] ")[2].strip()]

    def told():
        messages = json.loads((cluster.root / "messages.json").read_text())
        return [m for m in messages if m["text"].startswith("n2 is quarantined\nXid 79 in the")]

    assert [message["channel"] for message in eventually(told)] == [ADMINS]


def test_a_shared_node_is_drained_while_its_job_runs_on_and_that_job_adopts_the_fault(cluster):
    before = faults(cluster, "n3")
    job = cluster.submit(f"{STARTED}; {UNTIL_TOLD}; exit 1", "-w", "n3")
    wait_for_start(cluster, job)
    log_in_kernel(cluster, "n3")
    assert wait_for_drain(cluster, "n3") == f"nccl-triage: Xid 79 during job {job}"
    waiting = cluster.submit("true", "-w", "n3")
    assert (cluster.job_state(job), cluster.incidents(job)) == ("RUNNING", [])
    finish(cluster, job)
    [incident] = eventually(lambda: cluster.incidents(job))
    assert (incident["cause"], incident["blamed_hosts"]) == ("hardware_fault", ["n3"])
    assert [entry["incident_id"] for entry in cluster.triage("quarantine", "list")] == [
        incident["id"]
    ]
    assert faults(cluster, "n3") == [*before, "Xid 79"]
    assert cluster.job_state(waiting) == "PENDING"


def test_a_node_on_which_its_job_ran_no_step_is_drained_by_the_agent(cluster):
    job = step_less_job(cluster, "n4")
    log_in_kernel(cluster, "n4")
    assert wait_for_drain(cluster, "n4") == "nccl-triage: Xid 79 in the kernel log"
    assert cluster.job_state(job) == "RUNNING"
    finish(cluster, job)


def test_without_an_agent_a_step_less_jobs_epilog_reads_the_jobs_part_of_the_log(cluster):
    with hooks_alone(cluster, ["n4"]):
        finish(cluster, step_less_job(cluster, "n4"))
        log_in_kernel(cluster, "n4", XID_48)
        cluster.run("touch", "--date=-1 minute", cluster.kernel_log("n4"))
        finish(cluster, step_less_job(cluster, "n4"))
        eventually(lambda: not cluster.files_on_nodes())
        assert cluster.triage("quarantine", "list") == []

        job = step_less_job(cluster, "n4")
        log_in_kernel(cluster, "n4")
        finish(cluster, job)
        assert cluster.states() == ALL_IDLE | {"n4": "drained"}
        assert cluster.reason("n4").startswith(f"nccl-triage: Xid 79 during job {job} (incident ")


def test_a_restarted_agent_sends_what_it_missed_and_nothing_twice(cluster):
    before = faults(cluster, "n1")
    log_in_kernel(cluster, "n1")
    wait_for_drain(cluster, "n1")
    cluster.stop_agent("n1")
    cluster.triage("quarantine", "release", "n1")
    cluster.start_agent("n1")
    cluster.stop_daemon("service")
    log_in_kernel(cluster, "n1", XID_48)
    eventually(lambda: "Xid 48" in cursor_file(cluster, "n1").read_text())
    with cluster.crashed("n1"):
        cluster.start_daemon("service")
    eventually(lambda: faults(cluster, "n1") == [*before, "Xid 79", "Xid 48"])
    [entry] = cluster.triage("quarantine", "list")
    assert entry["reason"] == "Xid 48 in the kernel log"


def test_a_first_start_drains_nothing_for_old_lines(cluster):
    before = faults(cluster, "n2")
    with hooks_alone(cluster, ["n2"]):
        log_in_kernel(cluster, "n2", XID_48)
    log_in_kernel(cluster, "n2")
    assert wait_for_drain(cluster, "n2") == "nccl-triage: Xid 79 in the kernel log"
    assert faults(cluster, "n2") == [*before, "Xid 79"]


def test_a_guard_holds_the_agents_drain_too(cluster):
    log_in_kernel(cluster, "n1")
    wait_for_drain(cluster, "n1")
    log_in_kernel(cluster, "n2")
    eventually(lambda: len(cluster.triage("quarantine", "list")) == 2)
    assert [entry["guard"] for entry in cluster.triage("quarantine", "list")] == [None, "cap"]
    assert cluster.states() == ALL_IDLE | {"n1": "drained"}


def test_a_job_that_fills_the_disk_is_reported_and_its_space_is_freed_without_an_agent(cluster):
    with hooks_alone(cluster, ["n3"]), small_disk(cluster, "n3"):
        job = cluster.submit(f"{FILL_THE_DISK}; {STARTED}; {UNTIL_TOLD}", "-w", "n3")
        wait_for_start(cluster, job)
        for pid in range(50):  # More than the job's record has room for.
            log_in_kernel(cluster, "n3", XID_79.replace("4121", str(pid)))
        finish(cluster, job)
        assert cluster.states() == ALL_IDLE | {"n3": "drained"}
        eventually(lambda: not job_folders(cluster, "n3"))

        def gaps():
            return [gap["why"] for i in cluster.incidents(job) for gap in i["verdict"]["gaps"]]

        eventually(lambda: "the node's disk was full, so some may not have been written" in gaps())


def test_the_agent_sends_a_fault_from_a_full_disk_and_frees_what_an_earlier_job_left(cluster):
    with small_disk(cluster, "n3"):
        job = cluster.submit(f"{STARTED}; {UNTIL_TOLD}", "-w", "n3")
        wait_for_start(cluster, job)
        # Release 0.1 left the folder of such a job where it was.
        leave = f"cp -a {job} 999999; cat /dev/zero >999999/user/junk"
        cluster.run("sh", "-c", f"cd {STATE}/jobs; {leave}", node="n3", check=False)
        log_in_kernel(cluster, "n3")
        wait_for_drain(cluster, "n3")
        cluster.stop_agent("n3")
        cluster.start_agent("n3")
        eventually(lambda: "junk" not in job_folders(cluster, "n3"))
        assert f"{STATE}/jobs/{job}/record.json" in job_folders(cluster, "n3")
        assert cluster.job_state(job) == "RUNNING"
        finish(cluster, job)
        cluster.stop_agent("n3")


def test_a_refused_token_shows_everywhere_and_the_fault_is_sent_once_it_is_mended(cluster):
    eventually(lambda: statuses(cluster) == ALL_OK)
    cluster.triage("token", "revoke", "node", "n4")
    eventually(lambda: statuses(cluster) == ALL_OK | {"n4": "token refused"})
    log_in_kernel(cluster, "n4")
    job = cluster.submit(f"{STARTED}; {UNTIL_TOLD}", "-w", "n4")
    wait_for_start(cluster, job)
    checks = json.loads(cluster.run(*TRIAGE, "slurm", "check", "--json", check=False))
    assert [(c["name"], c["detail"]) for c in checks if c["status"] == "fail"] == [
        ("nodes: token refused", "n4: its token is refused: this token is revoked")
    ]

    def alarms():
        messages = json.loads((cluster.root / "messages.json").read_text())
        return [m["text"] for m in messages if "n4: its token is refused" in m["text"]]

    [alarm] = eventually(alarms)
    assert alarm.startswith("Nodes run jobs and do not report")
    assert cluster.triage("quarantine", "list") == []

    token = cluster.run(*TRIAGE, "token", "node", "n4")
    cluster.run(*TRIAGE, "slurm", "install", "--node", node="n4", input=token)
    assert wait_for_drain(cluster, "n4").startswith("nccl-triage: Xid 79")
    eventually(lambda: statuses(cluster) == ALL_OK)
    finish(cluster, job)


def test_another_nodes_token_does_not_get_that_node_drained(cluster):
    tokens = {node: cluster.root / "disk" / node / "node.token" for node in ("n1", "n2")}
    own = tokens["n2"].read_text()
    cluster.stop_agent("n2")
    tokens["n2"].write_text(tokens["n1"].read_text())
    try:
        cluster.start_agent("n2")
        eventually(lambda: statuses(cluster) == ALL_OK | {"n2": "token refused"})
        log_in_kernel(cluster, "n2")
        agents_log = cluster.root / "agent-n2.log"
        refused = "watching the kernel log failed: the service answered 403"
        eventually(lambda: refused in agents_log.read_text())
        assert cluster.triage("quarantine", "list") == []
    finally:
        tokens["n2"].write_text(own)
    wait_for_drain(cluster, "n2")
    assert cluster.states() == ALL_IDLE | {"n2": "drained"}


def test_an_array_task_is_named_as_its_owner_knows_it(cluster):
    job = cluster.submit(f"[ $SLURM_ARRAY_TASK_ID = 3 ] || {TIMEOUT_LINE}", "--array=2,3")
    [message] = eventually(lambda: cluster.messages(f"{job}_2", OWNER))
    [incident] = [i for i in cluster.triage("incidents", "list") if i["alias"] == f"{job}_2"]
    assert incident["job_id"] != job and f"Job {incident['job_id']} " not in message
    assert f"{job}_2" in cluster.run(*TRIAGE, "incidents", "list")
    eventually((cluster.work / f"nccl-triage-{incident['job_id']}.json").exists)
    assert (cluster.work / f"nccl-triage-{job}_2.txt").read_text().startswith("Undetermined")
