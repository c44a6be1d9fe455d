"""Real four-node jobs, from sbatch to the verdict, the drain and the message.

The nodes run their hooks alone here. test_agent.py has what the agent adds.
"""

import pytest

from tests.slurm.agents import hooks_alone
from tests.slurm.cluster import NODES, TRIAGE
from tests.slurm.jobs import (
    ADMINS,
    ALL_IDLE,
    OWNER,
    STARTED,
    TIMEOUT_LINE,
    XID_79,
    log_in_kernel,
    short_job_with_a_fault,
    wait_for_start,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module", autouse=True)
def _no_agents(_running_cluster):
    with hooks_alone(_running_cluster):
        yield


def test_a_rank_stuck_in_its_data_loader_is_named_and_no_node_is_drained(cluster):
    log_in_kernel(cluster, "n3")  # from before the job, so it does not count
    job = cluster.train("--fault=stall", "--culprit=2", after="true", sbatch=["-J", "<!channel> a"])
    cluster.wait_for_end(job)
    assert cluster.job_state(job) == "COMPLETED"  # the script masked the failure
    eventually(lambda: cluster.messages(job, OWNER) and not cluster.files_on_nodes())

    [incident] = cluster.incidents(job)
    verdict = incident["verdict"]
    assert incident["nodes_with_dumps"] == NODES
    assert (verdict["cause"], verdict["confidence"]) == ("rank_stalled", "high")
    assert (verdict["culprit_ranks"], verdict["culprit_hosts"]) == ([2], ["n3"])
    assert verdict["gaps"] == verdict["suspect_hosts"] == []
    assert any(seen["source"].startswith(f"slurm-{job}.out:") for seen in verdict["evidence"])
    [message] = cluster.messages(job, OWNER)
    assert "Rank 2 on n3" in message and "&lt;!channel&gt; a" in message
    assert cluster.states() == ALL_IDLE
    assert cluster.triage("quarantine", "list") == []

    cluster.triage("incidents", "fetch", incident["id"], "fetched")
    again = cluster.triage("analyze", "fetched")
    assert (again["cause"], again["culprit_hosts"]) == ("rank_stalled", ["n3"])


def test_a_node_with_xid_79_is_drained_before_a_waiting_job_can_start_on_it(cluster):
    job = cluster.train("--fault=kill", "--culprit=2", before=STARTED)
    wait_for_start(cluster, job)
    wants_n3, wants_n1 = (cluster.submit("true", "-w", node) for node in ("n3", "n1"))
    log_in_kernel(cluster, "n3")
    assert cluster.job_state(wants_n3) == "PENDING"
    cluster.wait_for_end(job)
    cluster.wait_for_end(wants_n1)

    eventually(lambda: cluster.messages(job, OWNER) and cluster.messages(job, ADMINS))
    [incident] = cluster.incidents(job)
    assert cluster.job_state(wants_n3) == "PENDING"
    assert cluster.states() == ALL_IDLE | {"n3": "drained"}
    assert (
        cluster.reason("n3") == f"nccl-triage: Xid 79 during job {job} (incident {incident['id']})"
    )
    verdict = incident["verdict"]
    assert verdict["cause"] == "hardware_fault"
    assert (verdict["culprit_ranks"], verdict["suspect_hosts"]) == ([2], ["n3"])
    assert [(q["host"], q["state"]) for q in cluster.triage("quarantine", "list")] == [
        ("n3", "drained")
    ]

    assert [q["state"] for q in cluster.triage("quarantine", "release", "n3")] == ["released"]
    cluster.wait_for_end(wants_n3)
    assert cluster.job_state(wants_n3) == "COMPLETED"
    assert cluster.states() == ALL_IDLE
    assert cluster.triage("quarantine", "list") == []


def test_a_healthy_job_leaves_no_incident_no_message_and_nothing_on_the_nodes(cluster):
    job = cluster.train(before=STARTED)
    wait_for_start(cluster, job)
    assert cluster.files_on_nodes()
    cluster.wait_for_end(job)
    assert cluster.job_state(job) == "COMPLETED"
    eventually(
        lambda: not cluster.files_on_nodes() and not list(cluster.root.glob("controller/*/*"))
    )
    assert cluster.incidents(job) == cluster.messages(job, OWNER) == []
    assert cluster.states() == ALL_IDLE
    eventually(lambda: not cluster.run("pgrep", "-f", "triage.cli flush", check=False))


def test_with_the_service_stopped_jobs_end_and_the_hang_is_triaged_when_it_returns(cluster):
    cluster.stop_daemon("service")
    job = cluster.train("--fault=branch", "--culprit=1")
    cluster.wait_for_end(job)
    following = cluster.submit("srun true", "--nodes=4")
    cluster.wait_for_end(following)
    assert cluster.job_state(following) == "COMPLETED"
    assert cluster.states() == ALL_IDLE
    eventually(lambda: sum(path.suffix == ".report" for path in cluster.files_on_nodes()) == 4)

    cluster.start_daemon("service")
    eventually(lambda: cluster.messages(job, OWNER) and not cluster.files_on_nodes())
    [incident] = cluster.incidents(job)
    verdict = incident["verdict"]
    assert (verdict["cause"], verdict["culprit_hosts"]) == ("collective_mismatch", ["n2"])
    assert len(cluster.messages(job, OWNER)) == 1
    assert cluster.states() == ALL_IDLE


def test_a_fault_reported_while_the_service_is_stopped_drains_once_it_returns(cluster):
    cluster.stop_daemon("service")
    job, let_it_end = short_job_with_a_fault(cluster, "n4")
    let_it_end()
    cluster.wait_for_end(job)
    assert cluster.states() == ALL_IDLE
    cluster.start_daemon("service")
    eventually(lambda: cluster.reason("n4").startswith("nccl-triage: Xid 79"))


def test_the_faulty_node_holds_its_job_until_a_slow_controller_has_drained_it(cluster):
    cluster.stop_daemon("controller")
    job, let_it_end = short_job_with_a_fault(cluster, "n2")
    waiting = cluster.submit("true", "-w", "n2", "--exclusive")
    let_it_end()
    eventually(lambda: cluster.triage("quarantine", "list"))
    assert cluster.job_state(job) == "COMPLETING"
    cluster.start_daemon("controller")
    cluster.wait_for_end(job)
    assert (cluster.states()["n2"], cluster.job_state(waiting)) == ("drained", "PENDING")

    cluster.run("scontrol", "update", "NodeName=n2", "State=RESUME")  # by hand, which wins
    eventually(lambda: not cluster.triage("quarantine", "list"))
    cluster.wait_for_end(waiting)
    assert cluster.states() == ALL_IDLE


def test_a_requeued_attempt_is_filed_under_the_restart_count_it_started_with(cluster):
    job, _ = short_job_with_a_fault(cluster, "n4")
    cluster.run("scontrol", "requeue", job)
    [incident] = eventually(lambda: cluster.incidents(job))
    assert (incident["restart"], incident["job_name"][:4]) == (0, "job-")
    assert [gap["what"] for gap in incident["verdict"]["gaps"]] == ["all ranks"]


def test_broken_settings_drain_no_node_and_fail_no_job(cluster):
    config = cluster.root / "config.toml"
    good = config.read_text()
    config.write_text("[node")
    try:
        job = cluster.submit("srun true", "--nodes=4")
        cluster.wait_for_end(job)
    finally:
        config.write_text(good)
    assert cluster.job_state(job) == "COMPLETED"
    assert cluster.states() == ALL_IDLE

    for node in NODES:  # What an Epilog could not send has waited for the settings.
        cluster.run(*TRIAGE, "flush", node=node)
    eventually(lambda: not cluster.files_on_nodes())


def test_a_users_own_flight_recorder_settings_are_kept(cluster):
    script = (
        "export TORCH_NCCL_DEBUG_INFO_TEMP_FILE=/data/mine_ TORCH_FR_BUFFER_SIZE=50\n"
        "srun printenv TORCH_FR_DUMP_TEMP_FILE TORCH_NCCL_TRACE_BUFFER_SIZE"
    )
    job = cluster.submit(script)
    cluster.wait_for_end(job)
    assert (cluster.work / f"slurm-{job}.out").read_text().split() == ["/data/mine_", "50"]


def test_a_job_cannot_make_the_collector_read_roots_files_or_forge_a_drain(cluster):
    secret = cluster.root / "secret.log"
    secret.write_text("[rank0]: Watchdog caught collective operation timeout: ROOTS-SECRET\n")
    secret.chmod(0o600)
    script = (
        'cd "$(dirname "$TORCH_FR_DUMP_TEMP_FILE")"\n'
        f"ln -s {secret} trace_0; mkfifo trace_1; echo 0 {secret} >>../logs\n"
        f"echo '[rank1]: Watchdog caught collective operation timeout'; echo '{XID_79}'\n"
        f"echo '{XID_79}' >dmesg-n1.log"
    )
    job = cluster.submit(script, "-w", "n1")
    [incident] = eventually(lambda: cluster.incidents(job))
    gaps = {gap["what"]: gap["why"] for gap in incident["verdict"]["gaps"]}
    assert "symbolic link" in gaps["n1/step-batch/trace_0"]
    assert "not a regular file" in gaps["n1/step-batch/trace_1"]
    assert "Permission denied" in gaps["secret.log"]
    assert "ROOTS-SECRET" not in str(incident)
    assert incident["verdict"]["suspect_hosts"] == cluster.triage("quarantine", "list") == []
    eventually(lambda: not cluster.files_on_nodes())
    assert secret.exists()


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (["-J", "it's $(x)", "-o", "%x-%4j-%N-%u%%.log"], "it's $(x)-{job:0>4}-n1-researcher%.log"),
        (["-o", "/dev/null", "-e", "%A.%2a.err", "--array=7"], "{job}.07.err"),
        (["--array=3"], "slurm-{job}_3.out"),
    ],
)
def test_a_timeout_that_only_the_log_shows_is_found_whatever_named_the_log(cluster, options, name):
    job = cluster.submit(TIMEOUT_LINE, "-w", "n1", *options)
    [incident] = eventually(lambda: cluster.incidents(job))
    assert incident["cause"] == "undetermined"
    assert [seen["source"] for seen in incident["verdict"]["evidence"]] == [
        name.format(job=job) + ":1"
    ]


def test_an_earlier_jobs_timeout_in_an_appended_log_is_not_this_jobs(cluster):
    options = ["-o", "shared.log", "--open-mode=append"]
    jobs = []
    for script in (TIMEOUT_LINE, "echo fine", TIMEOUT_LINE):
        jobs.append(cluster.submit(script, *options))
        cluster.wait_for_end(jobs[-1])
        eventually(lambda: not cluster.files_on_nodes())
    eventually(lambda: cluster.incidents(jobs[2]))
    assert [len(cluster.incidents(job)) for job in jobs] == [1, 0, 1]
