"""Every way in which a job ends. Where the ending is the point, a recorded hang is replayed."""

import json
import time

import pytest

from tests.slurm.cluster import NODES, TRIAGE
from tests.slurm.jobs import (
    DDP,
    MEET,
    OWNER,
    RANK_2_STALLED,
    STARTED,
    STUCK_AT,
    TIMEOUT_LINE,
    TORCHRUN,
    culprit,
    ddp,
    heterogeneous,
    replay,
    verdicts,
    wait_for_start,
)
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm


def assert_silent(cluster, job):
    cluster.wait_for_end(job)
    eventually(lambda: not cluster.files_on_nodes())
    assert cluster.incidents(job) == cluster.messages(job, OWNER) == []
    assert not list(cluster.work.glob(f"nccl-triage-{job}.*"))


def test_an_ordinary_script_under_torchrun_is_told_the_rank_the_host_and_the_line(cluster):
    launch = f"{TORCHRUN} --nnodes=4 --node-rank=$SLURM_NODEID --master-addr=n1"
    launch += " --master-port=$MASTER_PORT"
    job = cluster.submit(f"{MEET}srun -K sh -c 'exec {launch} {DDP} --stuck 2'", "--nodes=4")
    cluster.wait_for_end(job)
    [verdict] = verdicts(cluster, job)
    [message] = eventually(lambda: cluster.messages(job, OWNER))
    assert culprit(verdict) == RANK_2_STALLED and f"Rank 2 on n3 was in {STUCK_AT}" in message

    text, data = (cluster.work / f"nccl-triage-{job}.{suffix}" for suffix in ("txt", "json"))
    assert STUCK_AT in text.read_text() and json.loads(data.read_text()) == verdict
    assert data.stat().st_uid == cluster.ids["researcher"][0]
    cluster.triage("incidents", "fetch", cluster.incidents(job)[0]["id"], f"fetched-{job}")
    assert (
        cluster.triage("analyze", f"fetched-{job}", f"slurm-{job}.out")["summary"]
        == verdict["summary"]
    )


def test_a_hung_job_that_is_cancelled_before_its_timeout_is_triaged(cluster):
    job = cluster.submit(ddp("--stuck 2 --timeout=40 --workers=1"), "-w", "n[1-3]")
    wait_for_start(cluster, job)
    time.sleep(23)  # past half of its timeout
    cluster.run("scancel", job)
    [verdict] = verdicts(cluster, job)
    assert "Timed out" not in (cluster.work / f"slurm-{job}.out").read_text()
    assert culprit(verdict) == RANK_2_STALLED
    assert "waiting for its DataLoader's workers" in verdict["summary"]


def test_cancelling_a_healthy_job_or_its_time_limit_is_silent_and_a_hung_ones_is_not(cluster):
    cancelled, timed = (
        cluster.submit(ddp(f"--timeout=60 --workers={count}"), "-w", "n[1-3]", "-t5")
        for count in (1, 0)
    )
    hung = cluster.submit(f"{TIMEOUT_LINE}; {STARTED}; sleep 600", "-t5", "-w", "n4")
    for job in (cancelled, timed, hung):
        wait_for_start(cluster, job)
    cluster.run("scancel", cancelled)
    for job in (timed, hung):
        cluster.run("scontrol", "update", f"JobId={job}", "EndTime=now+2")  # Not yet past.
    for job in (timed, hung):
        cluster.wait_for_end(job)
        assert cluster.job_state(job) == "TIMEOUT"
    assert verdicts(cluster, hung)[0]["cause"] == "undetermined"
    assert_silent(cluster, cancelled)
    assert_silent(cluster, timed)


def test_a_dead_node_is_named_without_its_report_and_its_late_epilog_adds_no_incident(cluster):
    job = cluster.submit(f"{STARTED}; srun sleep 600", "--nodes=4", "--no-requeue")
    wait_for_start(cluster, job)
    eventually(lambda: list(cluster.root.glob(f"disk/n3/nccl-triage/jobs/{job}/user/step1")))
    with cluster.crashed("n3"):
        cluster.run("scontrol", "update", "NodeName=n3", "State=DOWN", "Reason=not responding")
        [incident] = eventually(lambda: cluster.incidents(job))
    assert incident["cause"] == "rank_died"
    assert {"what": "n3", "why": "never reported"} in incident["verdict"]["gaps"]

    # Slurm may never run its Epilog. After a reboot, the flush unit reports the job.
    for record in cluster.root.glob(f"disk/n3/nccl-triage/jobs/{job}/record.json"):
        record.write_text(json.dumps(json.loads(record.read_text()) | {"boot_id": "earlier"}))
    eventually(lambda: cluster.run("pgrep", "--full", "^slurmd -D -N n3", check=False))
    cluster.run(*TRIAGE, "flush", node="n3")
    eventually(lambda: "never reported" not in str(verdicts(cluster, job)))


def test_a_node_that_ran_no_step_reports_too(cluster):
    job = cluster.submit(f"{TIMEOUT_LINE}; srun -N1 -n1 true", "--nodes=4")
    assert "never reported" not in str(verdicts(cluster, job))


def test_a_requeued_jobs_attempts_are_kept_apart_though_the_second_empties_the_log(cluster):
    first = f"{replay()}touch started-$SLURM_JOB_ID; sleep 600"
    script = f'if [ -z "$SLURM_RESTART_COUNT" ]; then\n{first}\nfi\n{replay("extra-gather")}'
    job = cluster.submit(script, "--nodes=4")
    wait_for_start(cluster, job)
    cluster.run("scontrol", "requeue", job)
    found = verdicts(cluster, job, 2)
    assert [culprit(v) for v in found] == [RANK_2_STALLED, ("collective_mismatch", [1], ["n2"])]
    assert all(f"slurm-{job}.out" in str(verdict["evidence"]) for verdict in found)


def test_each_step_has_its_own_folder_and_a_later_healthy_one_hides_nothing(cluster):
    where = "srun -N1 -n1 printenv TORCH_FR_DUMP_TEMP_FILE >>prefixes-$SLURM_JOB_ID\n"
    job = cluster.submit(where + replay() + where, "--nodes=4")
    assert culprit(verdicts(cluster, job)[0]) == RANK_2_STALLED
    prefixes = (cluster.work / f"prefixes-{job}").read_text().split()
    assert [prefix.split("/")[-2] for prefix in prefixes] == ["step0", "step2"]


def test_after_a_torchrun_restart_the_last_attempts_culprit_is_named(cluster):
    launch = f"{TORCHRUN} --nproc-per-node=3 --max-restarts=1 --master-port=$MASTER_PORT"
    job = cluster.submit(f"{MEET}{launch} {DDP} --timeout=5 --stuck 1 2", "-w", "n1")
    cluster.wait_for_end(job)
    [verdict] = verdicts(cluster, job)
    assert culprit(verdict) == ("rank_stalled", [2], ["n1"]) and STUCK_AT in verdict["summary"]


def test_each_task_of_an_array_is_its_own_incident_and_only_those_that_hung(cluster):
    job = cluster.submit(
        f"[ $SLURM_ARRAY_TASK_ID = 1 ] || {TIMEOUT_LINE}", "--array=0-2", "-J", "sweep"
    )

    def logs():
        found = [i for i in cluster.triage("incidents", "list") if i["job_name"] == "sweep"]
        return sorted(verdicts(cluster, i["job_id"])[0]["evidence"][0]["source"] for i in found)

    eventually(lambda: len(logs()) >= 2)
    assert logs() == [f"slurm-{job}_0.out:1", f"slurm-{job}_2.out:1"]


def test_a_heterogeneous_job_is_one_incident(cluster):
    job = heterogeneous(cluster)
    [verdict] = verdicts(cluster, job)
    assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])
    assert cluster.incidents(str(int(job) + 1)) == []


def test_two_users_on_the_same_nodes_see_and_get_only_their_own(cluster):
    wait = "touch started-$SLURM_JOB_ID; until [ -e go-$SLURM_JOB_ID ]; do sleep .1; done"
    first = cluster.submit(replay() + wait, "--nodes=4")
    wait_for_start(cluster, first)
    peek = f"cat /var/tmp/nccl-triage/jobs/{first}/user/step0/rank_0 2>&1\n"
    second = cluster.submit(peek + replay("extra-gather"), "--nodes=4", user="user2")
    cluster.wait_for_end(second)
    (cluster.work / f"go-{first}").touch()
    assert "Permission denied" in (cluster.work / f"slurm-{second}.out").read_text()
    assert culprit(verdicts(cluster, first)[0]) == RANK_2_STALLED
    assert verdicts(cluster, second)[0]["cause"] == "collective_mismatch"
    eventually(lambda: cluster.messages(first, OWNER) and cluster.messages(second, "D-U2"))


def test_a_huge_log_on_a_nodes_own_disk_is_read_at_its_ends_and_answered_there(cluster):
    (folder := cluster.root / "disk/n2/scratch").mkdir()
    folder.chmod(0o777)
    grow = "truncate -s 50G /var/tmp/scratch/$SLURM_JOB_ID-n2.log; echo"
    output = ["-o", "/var/tmp/scratch/%j-%N.log", "--open-mode=append"]
    job = cluster.submit(f"{grow}; {TIMEOUT_LINE}; {TIMEOUT_LINE}", "-w", "n2", *output)
    [verdict] = verdicts(cluster, job)
    assert [seen["source"] for seen in verdict["evidence"]] == [f"{job}-n2.log"]
    assert (folder / f"nccl-triage-{job}.json").exists()


@pytest.mark.parametrize(("disk", "hosts"), [("$PWD", []), ("/var/tmp/own", ["n3"])])
def test_a_dump_path_of_the_users_own_is_read_and_a_shared_one_names_no_host(cluster, disk, hosts):
    for node in NODES:
        (cluster.root / "disk" / node / "own").mkdir(exist_ok=True)
        (cluster.root / "disk" / node / "own").chmod(0o777)
    own = f"export TORCH_FR_DUMP_TEMP_FILE={disk}/mine_"
    job = cluster.train("--fault=stall", "--culprit=2", before=own)
    cluster.wait_for_end(job)
    assert culprit(verdicts(cluster, job)[0]) == ("rank_stalled", [2], hosts)

    later = cluster.submit(f"{own}; srun true; {TIMEOUT_LINE}", "--nodes=4")
    assert verdicts(cluster, later)[0]["gaps"] == [{"what": "all ranks", "why": "no usable dump"}]
