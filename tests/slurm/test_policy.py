"""The quarantine policy and its guards, on real Slurm whose nodes run their hooks alone."""

import pytest

from tests.slurm.agents import hooks_alone
from tests.slurm.jobs import (
    ADMINS,
    ALL_IDLE,
    OWNER,
    STARTED,
    TIMEOUT_LINE,
    XID_79,
    short_job_with_a_fault,
    wait_for_start,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


@pytest.fixture(scope="module", autouse=True)
def _no_agents(_running_cluster):
    with hooks_alone(_running_cluster):
        yield


def fault_on(cluster, node):
    job, let_it_end = short_job_with_a_fault(cluster, node)
    let_it_end()
    cluster.wait_for_end(job)
    return job


def listed(cluster):
    return {q["host"]: q["guard"] or q["state"] for q in cluster.triage("quarantine", "list")}


def test_a_host_on_which_ranks_of_two_users_keep_dying_is_drained_until_resumed_by_hand(cluster):
    cluster.start_afresh(burst_s=1, same_fault_hosts=9)
    for index, user in enumerate(["researcher", "user2", "researcher"]):
        assert cluster.states() == ALL_IDLE
        job = cluster.train("--fault=kill", "--culprit=2", sbatch=["-J", f"run{index}"], user=user)
        cluster.wait_for_end(job)
        [incident] = eventually(lambda job=job: cluster.incidents(job))
        assert (incident["cause"], incident["blamed_hosts"]) == ("rank_died", ["n3"])
    eventually(lambda: cluster.states()["n3"] == "drained")
    assert cluster.reason("n3").startswith("nccl-triage: 3 strikes from 2 users in 7 days")

    cluster.run("scontrol", "update", "NodeName=n3", "State=RESUME")
    eventually(lambda: not listed(cluster))
    cluster.submit(
        f"{TIMEOUT_LINE}; echo 'srun: error: Node failure on n3'", "-w", "n3", user="user2"
    )

    def strikes_that_count():
        return sum(
            sign["counts"] for sign in cluster.triage("quarantine", "show", "n3")[0]["signs"]
        )

    assert eventually(strikes_that_count) == 1
    assert cluster.states() == ALL_IDLE


def test_forged_xid_lines_drain_nothing_however_often_one_user_prints_them(cluster):
    cluster.start_afresh(burst_s=1, strike_luck=1, same_fault_hosts=9)
    script = f"echo '{XID_79}'; {TIMEOUT_LINE}; echo 'srun: error: Node failure on n2'"
    for index in range(3):
        job = cluster.submit(script, "-w", "n2", "-J", f"forgery{index}")
        eventually(lambda job=job: cluster.incidents(job))
    eventually(lambda: "repeat_offender" in str(cluster.triage("quarantine", "list")))
    assert (listed(cluster), cluster.states()) == ({"n2": "proposed"}, ALL_IDLE)


def test_the_cap_holds_a_second_host_back_until_an_admin_confirms_it(cluster):
    fault_on(cluster, "n1")
    job = fault_on(cluster, "n2")
    assert listed(cluster) == {"n1": "drained", "n2": "cap"}
    assert cluster.states() == ALL_IDLE | {"n1": "drained"}
    eventually(lambda: any("the cap is reached" in m for m in cluster.messages(job, ADMINS)))
    cluster.triage("quarantine", "confirm", "n2")
    assert cluster.states() == ALL_IDLE | {"n1": "drained", "n2": "drained"}
    cluster.triage("quarantine", "dismiss", "n[1-2]")
    assert cluster.states() == ALL_IDLE


def test_an_admins_own_drain_is_neither_overwritten_nor_lifted(cluster):
    job, let_it_end = short_job_with_a_fault(cluster, "n1")
    cluster.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=fan [bay 2] swap")
    let_it_end()
    cluster.wait_for_end(job)
    assert [q["state"] for q in cluster.triage("quarantine", "list")] == ["held_by_other"]
    cluster.triage("quarantine", "release", "n1")
    assert (cluster.states()["n1"], cluster.reason("n1")) == ("drained", "fan [bay 2] swap")


def test_our_drain_applies_when_a_health_check_resumes_the_node(cluster):
    job, let_it_end = short_job_with_a_fault(cluster, "n1")
    cluster.run("scontrol", "update", "NodeName=n1", "State=DRAIN", "Reason=NHC: disk full")
    let_it_end()
    cluster.wait_for_end(job)
    assert cluster.reason("n1") == "NHC: disk full"
    cluster.run("scontrol", "update", "NodeName=n1", "State=RESUME")
    eventually(lambda: cluster.reason("n1").startswith("nccl-triage: Xid 79"))


def test_adding_a_host_kills_no_job_and_its_reason_stays_text(cluster):
    job = cluster.submit(f"{STARTED}; sleep 600", "-w", "n4")
    wait_for_start(cluster, job)
    cluster.triage("quarantine", "add", "n4", "--reason=fan; $(x) State=DOWN")
    assert (cluster.states()["n4"], cluster.job_state(job)) == ("draining", "RUNNING")
    assert cluster.reason("n4") == "nccl-triage: fan; $(x) State=DOWN"


def test_a_node_in_an_exempt_partition_is_only_proposed(cluster):
    cluster.start_afresh(exempt_partitions=["p"])
    try:
        fault_on(cluster, "n1")
        assert "one of policy.exempt_partitions" in cluster.triage("quarantine", "list")[0]["note"]
        assert cluster.states() == ALL_IDLE
    finally:
        cluster.start_afresh(same_fault_hosts=9)


def test_a_jobs_comment_names_whom_to_tell(cluster):
    job = cluster.submit(TIMEOUT_LINE, "--comment=run 4 nccl-triage-notify=user2")
    eventually(lambda: cluster.messages(job, "D-U2"))
    assert cluster.messages(job, OWNER) == []
