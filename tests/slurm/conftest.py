import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.slurm.cluster import Cluster, why_not_here
from tests.support.waiting import eventually


def show_logs(cluster):
    """pytest shows this if the test has failed."""
    outputs = sorted(cluster.work.glob("*.out"), key=os.path.getmtime)
    for log in [*cluster.root.glob("*.log"), *outputs[-2:]]:
        lines = log.read_text(errors="replace").splitlines()
        told = [line for line in lines if not line.startswith("munged") and "pmix" not in line]
        print(f"--- {log.name}", *told[-12:], sep="\n")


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
    except BaseException:
        show_logs(cluster)
        raise
    finally:
        os.umask(umask)
        cluster.stop()
        shutil.rmtree(cluster.root)


@pytest.fixture(scope="package")
def _running_cluster():
    with running_cluster(agents=True) as cluster:
        yield cluster


@pytest.fixture
def cluster(_running_cluster):
    """Idle, with every daemon up, whatever the test before did."""
    cluster = _running_cluster
    yield cluster
    show_logs(cluster)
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
