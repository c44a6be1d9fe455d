"""Record what this release stores, for test_releases.py to open in every later one.

    .venv/bin/pytest tests/service/record_release.py --basetemp /tmp/release

It writes tests/data/release-X.Y, and refuses if that exists. pytest runs it only when it is named.
"""

import contextlib
import json
import shutil
import sqlite3
from importlib.metadata import version

from k8s_operator.agent.container_run import RunState
from k8s_operator.operator.attempts import advance
from tests.k8s_operator.pods import NOW, pod, state
from tests.service.conftest import on_one_database
from tests.service.live.conftest import RunningJob
from tests.support.command import REPOSITORY, SAMPLES
from triage.model.actions.burn_in import BurnInReport, BurnInTest
from triage.node import job_folder
from triage.node.agent import cursor
from triage.service.credentials import Caller, Credentials
from triage.settings.schema import ServiceSettings

SECRET = "only-for-tests"


@on_one_database
def test_record(site):
    folder = REPOSITORY / f"tests/data/release-{version('nccl-triage').rpartition('.')[0]}"
    (folder / "service").mkdir(parents=True)
    _play(site)
    _save_tokens_and_links(site, folder)
    saved = site.admin.send("GET", "/incidents/2/evidence")
    (folder / "nccl-triage-evidence.jsonl.zst").write_bytes(saved)
    with contextlib.closing(sqlite3.connect(site.cluster.root / "service/triage.db")) as stored:
        stored.execute("VACUUM INTO ?", [str(folder / "service/triage.db")])
    _save_nodes(site, folder)
    _save_kubernetes_objects(folder)


def _play(site):
    """Two incidents, a drained host with a note and a burn-in, and a job that seems stuck."""
    site.add_actions()
    site.run("1", SAMPLES / "stuck-loader")
    site.run("2", SAMPLES / "gpu-off-the-bus")
    test = BurnInTest(name="dcgmi diag", outcome="failed", summary="GPU 3")
    report = BurnInReport(outcome="failed", summary="dcgmi diag: GPU 3", tests=[test])
    site.scheduler.burn_in_runner.reports["n4"] = report
    site.order("test", "n4", note="ticket 12")
    site.settle()
    RunningJob(site).hang()


def _save_tokens_and_links(site, folder):
    (folder / "service/secret").write_text(SECRET)
    signer = Credentials(ServiceSettings(data_dir=folder / "service"))
    valid, revoked = (signer.sign(Caller("admin", "default", "a"), serial) for serial in "12")
    site.context.tokens._credentials = signer
    site.context.tokens.revoke(revoked.text)
    site.context.tokens._credentials = site.context.credentials
    given = {"valid": valid.text, "revoked": revoked.text}
    given |= {"report_key": signer.report_key(2), "stall_key": signer.stall_key(1)}
    (folder / "given-out.json").write_text(json.dumps(given, indent=1))


def _save_nodes(site, folder):
    """Job 3 waits in the spools, with its note for the controller. Job 4 still runs on n1."""
    site.cluster.run_job("3", "job3", SAMPLES / "extra-gather")
    attempt = site.scheduler.ended.pop().attempt
    note = [1, 3, 0, "researcher", attempt.started_at, attempt.ended_at, "n[1-4]", "job3", "", ""]
    (folder / "3.job").write_text("".join(f"{field}\0" for field in note))
    node = site.cluster.nodes["n1"].node
    job_folder.begin(node, job_folder.JobIdentity("n1", "4", 0, "researcher", 0, 0, gpus=(0, 1)))
    place = cursor.Cursor(source="/dev/kmsg", boot_id="b", position=7, read_at=NOW, xids_seen={79})
    cursor.save(node.state_dir, place)
    for host, settings in site.cluster.nodes.items():
        shutil.copytree(settings.node.state_dir, folder / host)


def _save_kubernetes_objects(folder):
    failed = pod("a", state(0, 9), gpus="8")
    [attempt] = advance([], [failed], False, NOW + 10)
    (folder / "jobattempt.json").write_text(json.dumps(attempt.as_object()))
    run = RunState(pod=failed, run=failed.runs[0], boot_id="b", attempt=attempt)
    (folder / "state.json").write_text(run.model_dump_json(by_alias=True))
