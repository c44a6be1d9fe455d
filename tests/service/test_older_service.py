"""Nodes and commands that were upgraded first, beside the real service of release 0.1."""

import contextlib
import shutil
import subprocess
import sys

import pytest

from slurm_plugin.scheduler import parse_note
from tests.support.command import REPOSITORY, SAMPLES, triage_json
from tests.support.last_release import importing_from, unpack_release
from tests.support.postgres import free_port
from tests.support.waiting import eventually
from triage.client import Client
from triage.demo.cluster import SimulatedCluster
from triage.model.admin_api import Incident
from triage.node.spool import Spool
from triage.util.errors import TriageError

STORED = REPOSITORY / "tests/data/release-0.1"
SETTINGS = """
url = "http://127.0.0.1:{port}"
service = {{port = {port}, data_dir = "{root}/service"}}
admin = {{token_file = "{root}/admin.token"}}
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    port = free_port()
    (tmp_path / "config.toml").write_text(SETTINGS.format(root=tmp_path, port=port))
    monkeypatch.setenv("NCCL_TRIAGE_CONFIG", str(tmp_path / "config.toml"))
    return SimulatedCluster(tmp_path, ["n1", "n2", "n3", "n4"], f"http://127.0.0.1:{port}")


@contextlib.contextmanager
def serving(cluster, env=None):
    def answers():
        with contextlib.suppress(TriageError):
            return Client(cluster.nodes["n1"], "node").get("/node", str)

    with subprocess.Popen([sys.executable, "-m", "triage.cli", "serve"], env=env) as service:
        try:
            eventually(answers)
            yield
        finally:
            service.kill()


def test_reports_wait_in_the_spool_until_the_service_is_upgraded(cluster, tmp_path):
    spools = [Spool(settings.node.state_dir) for settings in cluster.nodes.values()]
    cluster.run_job("1", "job", SAMPLES / "stuck-loader")
    spooled = [spool.waiting() for spool in spools]
    with serving(cluster, importing_from(unpack_release(tmp_path / "release"))):
        for host in cluster.nodes:
            with pytest.raises(TriageError, match="too old to read this node's reports"):
                cluster.upload(host)
        Client(cluster.settings, "controller").post("/attempts", cluster.scheduler.ended[0], bool)
    assert [spool.waiting() for spool in spools] == spooled

    with serving(cluster):
        cluster.upload()
        admin = Client(cluster.settings, "admin")
        eventually(lambda: admin.get("/incidents", list[object]))
        incident = admin.get("/incidents/1", Incident)
    verdict = incident.verdict
    assert (verdict.cause, verdict.culprit_ranks, verdict.gaps) == ("rank_stalled", [2], [])
    assert incident.nodes_with_dumps == list(cluster.nodes)


def test_fetch_gets_only_the_dumps_and_says_so(cluster, tmp_path):
    for host in cluster.nodes:
        shutil.copytree(STORED / host, tmp_path / host, copy_function=shutil.copyfile)
    with serving(cluster, importing_from(unpack_release(tmp_path / "release"))):
        cluster.upload()
        ended = parse_note((STORED / "3.job").read_bytes())
        Client(cluster.settings, "controller").post("/attempts", ended, bool)
        eventually(lambda: triage_json("incidents", "list"))
        fetch = [sys.executable, "-m", "triage.cli", "incidents", "fetch", "1", tmp_path / "saved"]
        fetched = subprocess.run(fetch, capture_output=True, text=True, check=True)
    assert "too old to give more than the dumps" in fetched.stderr
    verdict = triage_json("analyze", tmp_path / "saved")
    assert (verdict["cause"], verdict["culprit_hosts"]) == ("collective_mismatch", ["n2"])
