"""Installing, checking, harmless hooks, the two backends, and containers."""

import importlib.util
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.slurm.cluster import TRIAGE
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import (
    ADMINS,
    ALL_IDLE,
    RANK_2_STALLED,
    STUCK_AT,
    culprit,
    ddp,
    heterogeneous,
    replay,
    verdicts,
    wait_for_start,
)
from tests.support.command import SAMPLES
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

APPTAINER = Path("/var/cache/nccl-triage-tests/apptainer/bin/apptainer")
BACKENDS = [
    "scontrol.Scontrol",
    *["pyslurm_backend.Pyslurm"] * bool(importlib.util.find_spec("pyslurm")),
]


def test_the_sites_own_hooks_still_run_and_a_second_install_changes_nothing(cluster):
    job = cluster.submit("true")
    cluster.wait_for_end(job)
    assert (cluster.work / f"site-{job}").read_text().split() == ["10-site", "epilog"]
    assert f"Epilog={cluster.root}/hooks/epilog-then{cluster.root}/epilog" in cluster.installed
    for options, node in (([], None), (["--node"], "n2")):
        again = cluster.run(*TRIAGE, "slurm", "install", *options, node=node)
        assert again.startswith("# Nothing had to change") and "log=" not in again


def test_a_node_starts_its_agent_and_its_flush_at_boot(cluster):
    assert cluster.units("n2") == {
        "nccl-triage-agent.service",
        "nccl-triage-flush.service",
        "multi-user.target.wants/nccl-triage-agent.service",
        "multi-user.target.wants/nccl-triage-flush.service",
    }
    path = "/etc/systemd/system/multi-user.target.wants/nccl-triage-agent.service"
    unit = cluster.run("cat", path, node="n2").splitlines()
    assert {"User=root", "Restart=always", "KillMode=process"} <= set(unit)


def test_check_passes_and_then_says_how_to_mend_what_is_broken(cluster):
    eventually(lambda: cluster.checks_not_passed() == {})  # The agents may not have been heard yet.
    assert cluster.checks_not_passed("n2") == {}
    assert "can post here" in str(json.loads((cluster.root / "messages.json").read_text())[-1:])
    assert json.loads((cluster.root / "messages.json").read_text())[-1]["channel"] == ADMINS

    hook = cluster.root / "hooks/task_prolog"
    hook.chmod(0o700)
    cluster.stop_daemon("controller")
    eventually(lambda: "controller" in cluster.checks_not_passed())
    cluster.start_daemon("controller")
    assert "controller" not in cluster.checks_not_passed()  # The check waits for it to be heard.
    cluster.stop_daemon("service")
    failed = cluster.checks_not_passed()
    assert "slurm install" in failed["TaskProlog"] and "systemctl start" in failed["service"]
    assert f"would write {hook}" in cluster.run(*TRIAGE, "slurm", "install", "--dry-run")
    assert hook.stat().st_mode & 0o777 == 0o700
    cluster.run(*TRIAGE, "slurm", "install")
    assert hook.stat().st_mode & 0o777 == 0o755
    hook.parent.chmod(0o700)
    refusal = cluster.run(*TRIAGE, "slurm", "install", check=None)
    hook.parent.chmod(0o755)
    assert f"chmod o+x {hook.parent}" in refusal


@pytest.mark.parametrize("python", ["/bin/false", "/nowhere", "sh -c 'sleep 600' --"])
def test_a_broken_or_hung_python_fails_no_job_and_drains_no_node(cluster, python):
    hooks = {
        path: path.read_text() for path in (cluster.root / "hooks").glob("*log") if path.is_file()
    }
    for path, text in hooks.items():
        path.write_text(
            text.replace(sys.executable, python)
            .replace("-k 1 60", "-k 1 2")
            .replace("-k 1 10", "-k 1 2")
        )
    try:
        job = cluster.submit("srun true", "--nodes=4")
        cluster.wait_for_end(job)
    finally:
        for path, text in hooks.items():
            path.write_text(text)
    assert (cluster.job_state(job), cluster.states()) == ("COMPLETED", ALL_IDLE)


def test_a_full_disk_fails_no_job_and_drains_no_node(cluster):
    state = "/var/tmp/nccl-triage"
    eventually(lambda: not cluster.run("pgrep", "-f", "triage.cli flush", check=False))
    cluster.run("mount", "-t", "tmpfs", "-o", "size=4k,mode=711", "none", state, node="n1")
    try:
        cluster.run("dd", "if=/dev/zero", f"of={state}/filler", node="n1", check=False)
        job = cluster.submit("srun env", "-w", "n1")
        cluster.wait_for_end(job)
    finally:
        cluster.run("umount", "--lazy", state, node="n1")
    assert (cluster.job_state(job), cluster.states()) == ("COMPLETED", ALL_IDLE)
    assert "TORCH_" not in (cluster.work / f"slurm-{job}.out").read_text()


def test_a_hung_file_system_under_the_log_holds_no_node_and_loses_no_dump(cluster):
    # A FUSE mount that nobody serves blocks whoever looks at it, as a dead file server does.
    dead = cluster.root / "dead"
    dead.mkdir()
    options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other"
    serve = f"exec 3<>/dev/fuse; mount -i -c -t fuse -o {options} none {dead}\n"
    serve += "sleep 600 >/dev/null 2>&1 & echo $!"
    server = cluster.run("sh", "-c", serve, node="n1")
    try:
        name_it = f'echo 0 {dead}/job.log >>"${{TORCH_FR_DUMP_TEMP_FILE%/*}}/../logs"\n'
        job = cluster.submit(name_it + replay(), "--nodes=4")
        cluster.wait_for_end(job)
        assert cluster.states() == ALL_IDLE
        [verdict] = verdicts(cluster, job)
    finally:
        cluster.run("kill", server, node="n1")
    assert culprit(verdict) == RANK_2_STALLED and "took over the limit" in str(verdict["gaps"])


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_backend_drains_with_a_reason_and_undrains(cluster, backend):
    module, name = backend.split(".")
    script = (
        f"from slurm_plugin.{module} import {name}; slurm = {name}()\n"
        "for state, reason in (('DRAIN', 'a [b] c=d'), ('UNDRAIN', '')):\n"
        "    slurm.set_state('n2', state, reason)\n"
        "    print([(n.name, n.reason, n.partitions) for n in slurm.nodes() if not n.in_service])"
    )
    assert cluster.run(sys.executable, "-c", script) == "[('n2', 'a [b] c=d', ['p'])]\n[]"


def test_a_pyslurm_that_ends_its_process_is_replaced_by_scontrol(cluster):
    (folder := cluster.work / "broken").mkdir()
    (folder / "pyslurm.py").write_text("import os; os._exit(1)")
    script = (
        "from slurm_plugin.scheduler import Slurm; from triage.settings.schema import load\n"
        "slurm = Slurm(load()); first = type(slurm.backend).__name__\n"
        "print(first, len(slurm.nodes()), type(slurm.backend).__name__)"
    )
    ran = cluster.run("env", f"PYTHONPATH={folder}", sys.executable, "-c", script)
    assert ran == "Pyslurm 4 Scontrol"


def test_with_pyxis_the_spank_plugin_serves_also_in_apptainer_and_all_uninstalls():
    if not APPTAINER.exists():
        pytest.skip("Apptainer is not installed; `make test` installs it, with micromamba")
    with running_cluster(plugstack="optional /nowhere/spank_pyxis.so\n", agents=True) as cluster:
        assert "TaskProlog=" not in cluster.installed
        eventually(lambda: cluster.checks_not_passed() == {})
        jobs = "/var/tmp/nccl-triage/jobs"
        assert cluster.run("cat", "/etc/enroot/mounts.d/50-nccl-triage.fstab").startswith(jobs)

        job = cluster.submit(
            f"{ddp('--stuck 2 --timeout=5').replace('srun', 'srun -K')}", "-w", "n[1-3]"
        )
        wait_for_start(cluster, job)
        [verdict] = verdicts(cluster, job)
        assert culprit(verdict) == RANK_2_STALLED and STUCK_AT in verdict["summary"]
        assert f"slurm-{job}.out" in str(verdict["evidence"])
        own = "TORCH_NCCL_TRACE_BUFFER_SIZE=50 TORCH_NCCL_DEBUG_INFO_TEMP_FILE=/mine_"
        job = cluster.submit(f"{own} srun printenv TORCH_FR_BUFFER_SIZE TORCH_FR_DUMP_TEMP_FILE")
        cluster.wait_for_end(job)
        assert (cluster.work / f"slurm-{job}.out").read_text().split()[-2:] == ["50", "/mine_"]

        [verdict] = verdicts(cluster, heterogeneous(cluster))
        assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])

        image = cluster.root / "image"
        for name in ("bin", "dev", "etc", "proc", "sys", "tmp", "var/tmp"):
            (image / name).mkdir(parents=True)
        for name in ("sh", "cp"):
            shutil.copy("/bin/busybox", image / "bin" / name)
        inside = f"srun {APPTAINER} exec --contain --bind {jobs},{SAMPLES} {image}"
        job = cluster.submit(replay(srun=inside), "--nodes=4")
        [verdict] = verdicts(cluster, job)
        assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])

        refusal = cluster.run(*TRIAGE, "slurm", "uninstall", check=None)
        assert f"set Epilog={cluster.root}/epilog" in refusal
        (cluster.root / "plugstack.conf").write_text("")
        cluster.reconfigure(
            [f"Epilog={cluster.root}/epilog", "PrologSlurmctld=", "EpilogSlurmctld="]
        )
        eventually(lambda: "Kept" in cluster.run(*TRIAGE, "slurm", "uninstall", check=None))
        assert list((cluster.root / "hooks").iterdir()) == []
        cluster.run(*TRIAGE, "slurm", "uninstall", node="n2")
        assert cluster.units("n2") == set()
        assert [path.name for path in (cluster.root / "prolog.d").iterdir()] == ["10-site"]
        job = cluster.submit("srun true", "--nodes=4")
        cluster.wait_for_end(job)
        assert (cluster.job_state(job), cluster.states()) == ("COMPLETED", ALL_IDLE)
