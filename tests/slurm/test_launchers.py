"""Jobs as people launch them: where their output and their dumps go, and what they print.

The `site` of a test has either the TaskProlog or the SPANK plugin.
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.slurm.agents import watching
from tests.slurm.conftest import running_cluster
from tests.slurm.jobs import MEET, RANK_2_STALLED, TORCHRUN, culprit, replay, verdicts
from tests.support.command import REPOSITORY
from tests.support.waiting import eventually

pytestmark = pytest.mark.slurm

TRAIN = REPOSITORY / "tests/jobs/train.py"
NO_STACKS = ("NCCL_TRIAGE_CAPTURE=0", "NCCL_TRIAGE_WATCH=0")
NO_DUMPS = {"what": "all ranks", "why": "no usable dump"}
RANK_2_DIED = ("rank_died", [2], ["n3"])
OLD_NAMES = (
    "TORCH_NCCL_TRACE_BUFFER_SIZE TORCH_NCCL_DEBUG_INFO_TEMP_FILE TORCH_NCCL_DUMP_ON_TIMEOUT"
)
# The task that is named raises an exception, and the others lose their connection to it.
CRASH = """#!/bin/sh
sleep 0.3
# A file that only this task has open must be seen by the helper before the task ends.
notes=${TORCH_FR_DUMP_TEMP_FILE%/*}/.notes.json log=$(readlink /proc/$$/fd/2)
for _ in $(seq 100); do
    [ -f /proc/$$/fd/2 ] && ! grep -qsF "${log##*/}" "$notes" && sleep 0.1 || break
done
prefix="[rank$SLURM_PROCID]: "
if [ $SLURM_PROCID = $1 ]; then
    [ "$2" = anonymously ] && prefix=
    echo "${prefix}Traceback (most recent call last):"
    echo "$prefix"'  File "/code/train.py", line 9, in <module>'
    echo "${prefix}KeyError: 'label'"
else
    echo "${prefix}RuntimeError: [gloo/transport/tcp/pair.cc:9] Connection closed by peer [::1]:9"
fi >&2
exit 1
"""


@pytest.fixture(scope="module")
def with_pyxis():
    """A cluster whose plugstack.conf has a stand-in for Pyxis, and then our plugin."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        plugin = f"{folder}/spank_pyxis.so"
        source = Path(__file__).with_name("pyxis_standin.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", plugin, source], check=True)
        with running_cluster(plugstack=f"required {plugin}\n") as cluster:
            (cluster.root / "image").mkdir()
            yield cluster


@pytest.fixture(params=["cluster", "with_pyxis"], ids=["TaskProlog", "SPANK"])
def site(request):
    return request.getfixturevalue(request.param)


def sources(verdict):
    """Return the names of the files that a verdict quotes."""
    return {item["source"].partition(":")[0] for item in verdict["evidence"] if item["source"]}


def advice(verdict):
    return " ".join(step["text"] for step in verdict["advice"])


def crash(cluster):
    path = cluster.work / "crash"
    if not path.exists():
        path.write_text(CRASH)
        path.chmod(0o755)
    return path


def output_of(cluster, script, *options):
    job = cluster.submit(script, *options)
    cluster.wait_for_end(job)
    return (cluster.work / f"slurm-{job}.out").read_text()


def torchrun(options, *job_options, srun="srun"):
    """Two nodes with two ranks each."""
    launch = f"{TORCHRUN} --nnodes=2 --nproc-per-node=2 --node-rank=$SLURM_NODEID"
    launch += f" --master-addr=n1 --master-port=$MASTER_PORT {options}"
    train = f"{TRAIN} --timeout=3 {' '.join(job_options)}"
    return f"{MEET}export {' '.join(NO_STACKS)}\n{srun} sh -c 'exec {launch} {train}'"


def submitit(cluster, folder, *options):
    submit = [sys.executable, REPOSITORY / "tests/jobs/submit.py", folder, *options]
    return cluster.run("env", *NO_STACKS, *submit, user="researcher")


def test_the_log_is_found_with_an_inherited_step_id_and_the_symbols_of_later_releases(cluster):
    with patch.dict(cluster.env, SLURM_STEP_ID="3", SLURM_STEPID="3"):
        job = cluster.submit(replay(), "--nodes=4", "--output=late-%j-%b-%r-%S.out")
    [verdict] = verdicts(cluster, job)
    [output] = cluster.work.glob(f"late-{job}-*")
    assert (culprit(verdict), verdict["gaps"]) == (RANK_2_STALLED, [])
    assert output.name in sources(verdict)
    eventually((cluster.work / f"nccl-triage-{job}.json").exists)


def test_sruns_files_are_read_however_they_are_divided(cluster):
    # Each way has what rank 2's traceback is marked with, and the files of rank 2 and rank 0.
    ways = {
        "--output=rank-%j-%t.log": ("anonymously", "rank-{}-2.log", "rank-{}-0.log"),
        "-o /dev/null -e %j-%2t.err": ("anonymously", "{}-02.err", "{}-00.err"),
        "--output=%j-%N.log": ("", "{}-n2.log", "{}-n1.log"),
        "--output=step-%j.%s.log": ("", "step-{}.0.log", "step-{}.0.log"),
        "--label -o label-%j-%n.log": ("anonymously", "label-{}-1.log", "label-{}-0.log"),
    }
    jobs = {
        option: cluster.submit(
            f"srun {option} {crash(cluster)} 2 {how}", "-w", "n[1-2]", "-n4", "-c4"
        )
        for option, (how, *_) in ways.items()
    }
    for option, job in jobs.items():
        [verdict] = verdicts(cluster, job)
        assert culprit(verdict)[:2] == ("rank_died", [2]), option
        assert "KeyError: 'label'" in verdict["summary"] and verdict["gaps"] == [NO_DUMPS], option
        assert sources(verdict) == {name.format(job) for name in ways[option][1:]}
        # Nothing says where a rank ran if its lines are mixed with others' and have no label.
        assert verdict["culprit_hosts"] == (["n2"] if ways[option][0] else []), option


def test_of_files_that_are_appended_to_only_this_jobs_last_failed_step_counts(cluster):
    srun = f"srun --open-mode=append --output=appended-%t.log {crash(cluster)}"
    earlier = cluster.submit(f"{srun} 3", "--nodes=4")
    assert culprit(verdicts(cluster, earlier)[0]) == ("rank_died", [3], ["n4"])
    healthy = cluster.submit(f"{srun.replace(str(crash(cluster)), 'sleep')} 0.3", "--nodes=4")
    cluster.wait_for_end(healthy)
    eventually(lambda: not cluster.files_on_nodes())
    assert cluster.incidents(healthy) == []

    [verdict] = verdicts(cluster, cluster.submit(f"{srun} 1; sleep 3; {srun} 2", "--nodes=4"))
    assert culprit(verdict) == RANK_2_DIED
    assert verdict["gaps"][1:] == [
        {
            "what": "appended-0.log (earlier part 1) and 3 more",
            "why": "set aside as another step or restart, which also failed",
        }
    ]


def test_files_of_one_name_on_the_nodes_own_disks_are_kept_apart(cluster):
    for folder in cluster.root.glob("disk/*"):
        (folder / "local").mkdir()
        (folder / "local").chmod(0o777)
    redirected = f"exec {crash(cluster)} 2 anonymously 2>/var/tmp/local/train.log"
    [verdict] = verdicts(cluster, cluster.submit(f"srun sh -c '{redirected}'", "--nodes=4"))
    assert culprit(verdict) == RANK_2_DIED
    assert sources(verdict) == {"n1/train.log", "n3/train.log"}


def test_torchruns_redirected_workers_are_read_and_the_silent_one_is_named(cluster):
    no_dumps = "--dump-prefix=/var/tmp/nccl-triage/jobs/$SLURM_JOB_ID/user/.lost/ --quietly"
    script = torchrun("--log-dir=redirected --redirects=3", "--fault=stall", no_dumps)
    job = cluster.submit(script, "-w", "n[1-2]")
    cluster.wait_for_end(job)
    [verdict] = verdicts(cluster, job)
    assert culprit(verdict) == ("rank_stalled", [2], ["n2"]) and verdict["gaps"] == [NO_DUMPS]
    [source] = sources(verdict)
    assert re.fullmatch(r"none_\w+/attempt_0/\d/stderr.log", source)
    assert "let it keep the TORCH_FR_DUMP_TEMP_FILE that it starts with" in advice(verdict)


def test_a_trainer_that_moves_its_dumps_and_says_so_is_followed_into_a_container(with_pyxis):
    # As torchtitan's own script does, only each node's first worker is copied to the job's output.
    options = "--log-dir=/workspace/teed --tee=3 --local-ranks-filter=0"
    faults = ("--fault=stall", "--culprit=3", "--dump-prefix=./outputs/comm_traces/rank_")
    srun = f"STANDIN_ROOT={with_pyxis.root}/image srun"
    job = with_pyxis.submit(torchrun(options, *faults, srun=srun), "-w", "n[1-2]")
    with_pyxis.wait_for_end(job)
    [verdict] = verdicts(with_pyxis, job)
    assert (culprit(verdict), verdict["gaps"]) == (("rank_stalled", [3], ["n2"]), [])
    assert verdict["confidence"] == "high"


@pytest.mark.parametrize("ours_is_first", [False, True])
def test_the_plugin_works_on_either_side_of_pyxis_but_for_capture(with_pyxis, ours_is_first):
    plugstack = with_pyxis.root / "plugstack.conf"
    usual = plugstack.read_text()
    lines = usual.splitlines()
    plugstack.write_text("\n".join(lines[::-1] if ours_is_first else lines) + "\n")
    srun = f"STANDIN_ROOT={with_pyxis.root}/image srun"
    try:
        python_path = output_of(with_pyxis, f"{srun} printenv PYTHONPATH").strip()
        job = with_pyxis.submit(f"{srun} -o in-%j-%t {crash(with_pyxis)} 2 anonymously", "-N4")
        [verdict] = verdicts(with_pyxis, job)
    finally:
        plugstack.write_text(usual)
    assert culprit(verdict) == RANK_2_DIED
    capture = "" if ours_is_first else r"/var/tmp/nccl-triage/jobs/\d+/python:"
    assert re.fullmatch(f"{capture}/image/python", python_path)


def test_the_plugin_gives_the_pulse_to_a_container_unless_the_owner_has_other_plans(with_pyxis):
    show = "sh -c 'echo $NCCL_TRIAGE_PULSE_DIR $PYTHONPATH'"
    script = (
        f"{show}; srun {show}; unset PYTHONPATH NCCL_TRIAGE_PULSE_DIR\n"
        f"STANDIN_ROOT={with_pyxis.root}/image NCCL_TRIAGE_CAPTURE=0 srun {show}\n"
        f"NCCL_TRIAGE_WATCH=0 srun {show}; NCCL_TRIAGE_PULSE_DIR=/runs srun {show}"
    )
    with watching(with_pyxis, ["n1"]):
        printed = output_of(with_pyxis, script, "-w", "n1")
    assert re.sub(r"/var/tmp/nccl-triage/jobs/\d+/", "", printed).splitlines() == [
        "pulse python:pulse_python",
        "pulse python:pulse_python",
        "pulse pulse_python:/image/python",
        "python",
        "/runs python",
    ]


@pytest.mark.parametrize(
    ("hooks", "options", "cause", "words"),
    [
        ("cluster", ["--fault=raise"], "rank_died", "raised ValueError: sample 5 has no label"),
        ("with_pyxis", ["--fault=stall", "--srun=--wait=5"], "rank_stalled", "reached all_reduce"),
    ],
)
def test_submitits_culprit_is_named_and_analyze_agrees(request, hooks, options, cause, words):
    cluster = request.getfixturevalue(hooks)
    job = submitit(cluster, cause, *options)
    cluster.wait_for_end(job)
    [collected] = verdicts(cluster, job)
    eventually((cluster.work / cause / f"nccl-triage-{job}.json").exists)
    started = (cluster.work / cause / f"{job}_2_log.out").read_text()
    for verdict in (collected, cluster.triage("analyze", cause)):
        assert culprit(verdict) == (cause, [2], re.findall(r"hostname=(\w+)", started))
        assert words in verdict["summary"] and verdict["gaps"] == [NO_DUMPS]


def test_a_healthy_submitit_job_that_is_warned_of_its_time_limit_is_no_incident(cluster):
    options = ["--steps=9999", "--tasks-per-node=1", "--timeout=60", "--touch=under-way"]
    job = submitit(cluster, "warned", *options)
    eventually((cluster.work / "under-way").exists, 120)
    cluster.run("scancel", "--signal=USR2", job)
    cluster.wait_for_end(job)
    eventually(lambda: not cluster.files_on_nodes())
    assert "Connection" in (cluster.work / f"warned/{job}_1_log.err").read_text()
    assert cluster.incidents(job) == []
    assert cluster.triage("analyze", "warned")["cause"] == "none"


def test_a_healthy_torch_job_prints_the_same_with_and_without_the_hooks(site):
    ours = "TORCH_FR_BUFFER_SIZE TORCH_FR_DUMP_TEMP_FILE PYTHONPATH"
    job = f"{sys.executable} {TRAIN} --steps=2"
    without_hooks = site.run(
        *("env", "RANK=0", "WORLD_SIZE=1", "MASTER_ADDR=n1", "MASTER_PORT=19999"),
        *("GLOO_SOCKET_IFNAME=lo", "sh", "-c", f"! printenv {ours} && {job} 2>&1"),
        user="researcher",
    )
    with_hooks = output_of(site, f"{MEET}srun printenv {ours} >/dev/null && srun {job} 2>&1")

    def without_times(text):
        return sorted(re.sub(r"\[W\d+ [\d:.]+ ", "[W ", text).strip().splitlines())

    assert "step 1 done" in without_hooks
    assert without_times(with_hooks) == without_times(without_hooks)


def test_the_old_names_follow_the_torch_that_each_step_would_find(site):
    for version in ("2.7.1", "2.8.0"):
        venv = site.work / f"torch-{version}"
        (venv / f"lib/python3.11/site-packages/torch-{version}.dist-info").mkdir(parents=True)
        (venv / "bin").mkdir()
        shutil.copy("/bin/false", venv / "bin/python")
    show = f"sh -c 'echo $0 $(printenv {OLD_NAMES})'"
    script = (
        f"{show} batch; srun {show} same\n"
        f"export PATH={site.work}/torch-2.8.0/bin:$PATH; srun {show} newer\n"
        f"TORCH_NCCL_TRACE_BUFFER_SIZE=50 srun {show} own"
    )
    with patch.dict(site.env, PATH=f"{site.work}/torch-2.7.1/bin:{site.env['PATH']}"):
        printed = re.sub(r"/\S+/user/", "", output_of(site, script))
    assert printed.splitlines() == [
        "batch 2000 step-batch/rank_ 1",
        "same 2000 step0/rank_ 1",
        "newer 1",  # The batch script's last setting is a newer torch's default anyway.
        "own 50 step2/rank_ 1",
    ]
    assert output_of(site, f"srun {show} unseen") == "unseen\n"


def test_a_dead_file_server_holds_no_task_and_no_helper_outlives_its_job(site):
    # A FUSE mount that nobody serves blocks whoever looks at it, as a dead file server does.
    dead = site.root / "dead-packages"
    dead.mkdir()
    options = "fd=3,rootmode=40000,user_id=0,group_id=0,allow_other"
    serve = f"exec 3<>/dev/fuse; mount -i -c -t fuse -o {options} none {dead}\n"
    server = site.run("sh", "-c", serve + "sleep 600 >/dev/null 2>&1 & echo $!", node="n1")
    helpers = ("pgrep", "--full", "slurm_plugin.task_helper")
    try:
        script = f"PYTHONPATH={dead} srun printenv TORCH_FR_BUFFER_SIZE"
        assert output_of(site, script, "-w", "n1") == "2000\n"
        assert site.run(*helpers, check=False)  # It is still stuck there.
    finally:
        site.run("kill", server, node="n1")
    eventually(lambda: not site.run(*helpers, check=False))
