import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.slurm.cluster import Cluster, why_not_here
from tests.support.waiting import eventually


@contextlib.contextmanager
def running_cluster(**options):
    if reason := why_not_here():
        pytest.skip(reason)
    # Not tmp_path: other users must be able to reach it, and a socket's path must be short.
    cluster = Cluster(Path(tempfile.mkdtemp(prefix="slurm-", dir="/tmp")), **options)
    umask = os.umask(0o022)
    try:
        cluster.start()
        yield cluster
    finally:
        os.umask(umask)
        cluster.stop()
        shutil.rmtree(cluster.root)


@pytest.fixture(scope="package")
def _running_cluster():
    with running_cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_running_cluster):
    """Idle, with every daemon up, whatever the test before did."""
    cluster = _running_cluster
    yield cluster
    for log in [
        *cluster.root.glob("*.log"),
        *sorted(cluster.work.glob("*.out"), key=os.path.getmtime)[-2:],
    ]:
        lines = log.read_text(errors="replace").splitlines()
        told = [line for line in lines if not line.startswith("munged") and "pmix" not in line]
        print(f"--- {log.name}", *told[-12:], sep="\n")  # shown on failure
    cluster.run("scancel", "--partition=p")
    for name in {"service", "controller"} - cluster.daemons.keys():
        cluster.start_daemon(name)
    cluster.start_stopped_agents()
    for listed in cluster.triage("quarantine", "list"):
        cluster.triage("quarantine", "release", listed["host"])
    cluster.run("scontrol", "update", "NodeName=n[1-4]", "State=RESUME", check=False)
    eventually(lambda: set(cluster.states().values()) == {"idle"})
    for folder in cluster.root.glob("disk/*/nccl-triage/jobs/*"):  # whose Epilog a test broke
        shutil.rmtree(folder, ignore_errors=True)
