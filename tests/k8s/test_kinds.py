"""Workloads other than a plain Job, and what the webhook does to a healthy one, on a real cluster.

No controller of these kinds runs here. Their pods are made with the marks that it would give them.
"""

import os
import re
import shutil
import subprocess
import zipfile

import pytest

from tests.k8s.cluster import NODES
from tests.k8s.images import CACHE
from tests.k8s.site import NOT_WATCHED, PRELUDE, item, pod
from tests.k8s_operator.pods import submitter_env
from tests.support.waiting import eventually

pytestmark = pytest.mark.k8s

MPI = CACHE / "mpi"
# Each of two pods leaves the dumps of two ranks of a recorded job, in which rank 2 is stuck.
LEAVE_DUMPS = """
for rank in $RANKS; do
    cp /samples/stuck-loader/nccl_trace_rank_$rank $TORCH_FR_DUMP_TEMP_FILE$rank
done
"""


def culprit(report):
    return [report[key] for key in ("job", "cause", "culpritRanks", "culpritPods", "culpritNodes")]


def ssh_account(folder):
    """Make the files with which the pods' user can run sshd and log in, and return their mounts."""
    ssh = folder / "home/.ssh"
    ssh.mkdir(parents=True)
    key = ssh / "id_ed25519"
    subprocess.run([MPI / "bin/ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    shutil.copy(key.with_suffix(".pub"), ssh / "authorized_keys")
    (ssh / "config").write_text("Port 2222\nStrictHostKeyChecking no\nLogLevel ERROR\n")
    (ssh / "sshd_config").write_text("Port 2222\nHostKey /home/mpi/.ssh/id_ed25519\nPidFile none\n")
    (folder / "home/rank.sh").write_text(
        f"{PRELUDE}export RANK=$OMPI_COMM_WORLD_RANK WORLD_SIZE=3 MASTER_ADDR=launcher.train\n"
        "train --fault=stall --culprit=2\n"
    )
    (folder / "passwd").write_text("mpi:*:1000:0::/home/mpi:/bin/sh\n")
    for path in folder.rglob("*"):
        os.chown(path, 1000, 0)
    return {"/home/mpi": folder / "home", "/etc/passwd": folder / "passwd", MPI: MPI}


def test_ranks_that_mpirun_starts_through_sshd_leave_dumps_and_so_does_the_launcher(site):
    mounts = ssh_account(site.root / "mpi")
    labels = {"training.kubeflow.org/job-name": "mpi"}
    owner = {"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "name": "mpi", "uid": "1"}
    peers = {"clusterIP": "None", "selector": labels, "publishNotReadyAddresses": True}
    site.create(item("v1", "Service", "train", peers, site.namespace("mpi")))
    for index, node in enumerate(NODES[1:], 1):
        spec = site.trainer_spec("", more_mounts=mounts)
        sshd = [f"{MPI}/bin/sshd", "-De", "-f", "/home/mpi/.ssh/sshd_config"]
        spec["containers"][0] |= {"name": "worker", "command": sshd}
        place = {"job-role": "worker", "replica-index": str(index)}
        metadata = {
            "labels": labels | {f"training.kubeflow.org/{k}": v for k, v in place.items()},
            "annotations": NOT_WATCHED | {"nccl-triage/patch-sshd": "true"},
            "ownerReferences": [owner | {"controller": True}],
        }
        site.create(pod("mpi", f"worker-{index}", spec, node, **metadata))
    hosts = "worker-1.train worker-2.train"
    script = f"""
        export PATH={MPI}/bin:$PATH
        for host in {hosts}; do until ssh $host true; do sleep .2; done; done
        {MPI}/bin/mpirun --prtemca prte_keep_fqdn_hostnames 1 --bind-to none \\
            --host localhost,{hosts.replace(" ", ",")} sh /home/mpi/rank.sh
    """
    launcher = labels | {"training.kubeflow.org/job-role": "launcher"}
    spec = site.trainer_spec(script, more_mounts=mounts)
    metadata = {"labels": launcher, "annotations": NOT_WATCHED}
    site.create(pod("mpi", "launcher", spec, "n1", {"K_MPI_JOB_ROLE": "launcher"}, **metadata))

    try:
        [report] = eventually(lambda: site.reports("mpi"), 180)
    finally:
        print(site.kubectl("logs", "--namespace=mpi", "launcher", check=False))  # on failure
    assert culprit(report) == ["mpi", "rank_stalled", "2", ["worker-2"], ["n3"]]
    eventually(lambda: site.incident(report)["nodes_with_dumps"] == NODES)
    assert site.incident(report)["verdict"]["gaps"] == []
    assert "was in load_batch (train.py:" in report["summary"]
    site.kubectl("delete", "pods", "--all", "--namespace=mpi", "--wait=false")


def test_a_rayjobs_log_and_its_clusters_dumps_are_one_incident_while_the_cluster_lives_on(site):
    site.namespace("ray")
    labels = {"ray.io/cluster": "tune-x7", "ray.io/node-type": "worker"}
    for name, node, ranks in [("worker-a", "n2", "0 1"), ("worker-b", "n3", "2 3")]:
        spec = site.trainer_spec(f"await ray; {LEAVE_DUMPS} sleep 600")
        site.create(pod("ray", name, spec, node, {"RANKS": ranks}, labels=labels))
    # Ray's driver puts this before each line of an actor's.
    relay = "sed 's/^/(Worker pid=71, ip=10.79.2.9) /' /samples/stuck-loader/job.log"
    spec = site.trainer_spec(f"await ray; {relay}; exit 1")
    submitter = pod("ray", "submitter", spec, "n1", submitter_env("tune-x7"))
    job = {"backoffLimit": 0, "template": {"spec": submitter["spec"]}}
    site.create(item("batch/v1", "Job", "tune", job, "ray"))
    site.running("ray")
    site.let_go("ray")

    [report] = eventually(lambda: site.reports("ray"))
    assert culprit(report) == ["tune-x7", "rank_stalled", "2", ["worker-b"], ["n3"]]
    assert (report["confidence"], site.incident(report)["verdict"]["gaps"]) == ("high", [])
    assert site.phases("ray") == ["Failed", "Running", "Running"]
    site.kubectl("delete", "pods", "--selector=ray.io/cluster", "--namespace=ray", "--wait=false")


def test_a_kueue_pod_group_is_one_job(site):
    site.namespace("kueue")
    script = f"{LEAVE_DUMPS} await kueue; grep -v '^.rank[^'$RANK']' /samples/stuck-loader/job.log"
    for index, (node, ranks) in enumerate([("n2", "0 1"), ("n3", "2 3")]):
        group = {"name": "group", "pod-index": str(index)}
        labels = {f"kueue.x-k8s.io/pod-group-{key}": value for key, value in group.items()}
        env = {"RANKS": ranks, "RANK": ranks.replace(" ", "")}
        spec = site.trainer_spec(f"{script}; exit 1")
        site.create(pod("kueue", f"part-{index}", spec, node, env, labels=labels))
    site.running("kueue", 2)
    site.let_go("kueue")

    [report] = eventually(lambda: site.reports("kueue"))
    assert culprit(report) == ["group", "rank_stalled", "2", ["part-1"], ["n3"]]


def test_a_healthy_job_can_install_packages_and_prints_what_it_would_without_us(site):
    with zipfile.ZipFile(site.root / "signals/extra-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("extra.py", "print(__file__.partition('/lib/')[0])")
        wheel.writestr(
            "extra-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: extra\nVersion: 1"
        )
        wheel.writestr("extra-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("extra-1.dist-info/RECORD", "")
    script = """
        set -e; exec 2>&1
        python -m pip install --quiet --user --no-index /signals/extra-*.whl
        python -c 'import extra'
        train --steps=1
    """
    env = {"HOME": "/tmp", "RANK": "0", "WORLD_SIZE": "1", "MASTER_ADDR": "127.0.0.1"}
    site.namespace("quiet")
    for name, node, labels, annotations in [
        ("skipped", "n1", {"nccl-triage/skip": "true"}, {}),
        ("patched", "n2", {}, {}),
        ("old", "n3", {}, NOT_WATCHED | {"nccl-triage/old-torch": "true"}),
    ]:
        metadata = {"labels": labels | {"nccl-triage/job": name}, "annotations": annotations}
        site.create(pod("quiet", name, site.trainer_spec(script), node, env, **metadata))
    eventually(lambda: site.phases("quiet") == ["Succeeded"] * 3, 180)

    # torch does not pad the month: its warnings begin with W101 in January, and W1201 in December.
    logs = {
        name: re.sub(r"\d{3,4} [\d:.]+", "TIME", site.kubectl("logs", "--namespace=quiet", name))
        for name in site.pods("quiet")
    }
    patched = str(site.pods("quiet")["patched"]["spec"])
    assert "PYTHONUSERBASE" in patched and "NCCL_TRIAGE_PULSE_DIR" in patched
    assert logs["patched"] == logs["skipped"] and "/tmp/.local" in logs["patched"].splitlines()
    assert "TORCH_NCCL_TRACE_BUFFER_SIZE is deprecated" in logs["old"]
