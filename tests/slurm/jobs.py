"""Small jobs and faults that the Slurm tests share."""

import sys

from tests.slurm.cluster import NODES
from tests.support.command import REPOSITORY, SAMPLES
from tests.support.waiting import eventually

OWNER, ADMINS = "D-U1", "C-ADMINS"
XID_79 = "[ 812.402117] NVRM: Xid (PCI:0000:1b:00): 79, pid=4121, GPU has fallen off the bus.\n"
ALL_IDLE = dict.fromkeys(NODES, "idle")


def log_in_kernel(cluster, node, line=XID_79):
    with open(cluster.kernel_log(node), "a") as log:
        log.write(line)


def wait_for_start(cluster, job):
    eventually(lambda: (cluster.work / f"started-{job}").exists())


STARTED = "srun true; touch started-$SLURM_JOB_ID"


def short_job_with_a_fault(cluster, node):
    job = cluster.submit(f"{STARTED}; until [ -e go-$SLURM_JOB_ID ]; do sleep .1; done", "-w", node)
    wait_for_start(cluster, job)
    log_in_kernel(cluster, node)
    return job, (cluster.work / f"go-{job}").touch


TIMEOUT_LINE = "echo '[rank0]: Watchdog caught collective operation timeout' >&2"

DDP = REPOSITORY / "tests/jobs/ddp.py"
STUCK_AT = (
    f"load_batch (ddp.py:{DDP.read_text().splitlines().index('        time.sleep(3600)') + 1})"
)
TORCHRUN = f"{sys.executable} -m torch.distributed.run"
MEET = "export MASTER_ADDR=n1 MASTER_PORT=$((20000 + SLURM_JOB_ID)) GLOO_SOCKET_IFNAME=lo\n"


def ddp(options=""):
    """Three ranks that srun starts itself."""
    ranks = f"RANK=$SLURM_PROCID WORLD_SIZE=3 exec {sys.executable} {DDP}"
    return f"{MEET}srun sh -c '{ranks} --touch=started-$SLURM_JOB_ID {options}'"


ALLOWS_REQUEUE = "--comment=nccl-triage-allow=requeue"


def checkpointed(cluster, name):
    """Two ranks on any two nodes, which keep their checkpoint in a new folder of this name."""
    (folder := cluster.work / name).mkdir()
    folder.chmod(0o777)
    program = f"{sys.executable} -Wignore {REPOSITORY / 'tests/jobs/checkpointed.py'} {folder}"
    ranks = f"RANK=$SLURM_PROCID WORLD_SIZE=2 exec {program}"
    return f"{MEET}export MASTER_ADDR=$SLURMD_NODENAME\nsrun sh -c '{ranks}'"


def replay(sample="stuck-loader", srun="srun", log=True):
    """Each task leaves its rank's dump of a recorded hang where the hooks say, as torch did."""
    copy = (
        f"cp {SAMPLES / sample}/nccl_trace_rank_$SLURM_PROCID $TORCH_FR_DUMP_TEMP_FILE$SLURM_PROCID"
    )
    return f"{srun} sh -c '{copy}'\n" + f"cat {SAMPLES / sample}/job.log\n" * log


def heterogeneous(cluster):
    """The recorded hang, as a job of two components."""
    (cluster.work / "het.sh").write_text(f"#!/bin/sh\n{replay(srun='srun --het-group=0,1')}")
    components = ["-w", "n1", ":", "--nodes=3", "-w", "n[2-4]"]
    return cluster.run("sbatch", "--parsable", *components, "het.sh", user="researcher")


def verdicts(cluster, job, count=1):
    """Of each attempt in turn, once nothing is left to send."""
    eventually(lambda: len(cluster.incidents(job)) >= count and not cluster.files_on_nodes())
    found = sorted(cluster.incidents(job), key=lambda incident: incident["restart"])
    assert len(found) == count
    return [incident["verdict"] for incident in found]


def culprit(verdict):
    return verdict["cause"], verdict["culprit_ranks"], verdict["culprit_hosts"]


RANK_2_STALLED = ("rank_stalled", [2], ["n3"])
