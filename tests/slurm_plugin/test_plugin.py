"""The parts of the Slurm plugin that need no cluster."""

import subprocess
import sys
import time

import pytest

from slurm_plugin.actions.exclusions import node_kinds
from slurm_plugin.install.hook_scripts import script
from slurm_plugin.install.node import agent_note
from slurm_plugin.job_comment import consent_in
from slurm_plugin.output_paths import output_script
from slurm_plugin.scheduler import parse_note
from slurm_plugin.scontrol import parse_nodes
from triage.settings.schema import Settings
from triage.util.ranges import unfold_hosts


@pytest.mark.parametrize(
    ("state", "in_service"),
    [
        ("MIXED+COMPLETING", True),
        ("IDLE+CLOUD+POWERED_DOWN", True),
        ("IDLE+DRAIN+POWERING_DOWN", False),
        ("DOWN+NOT_RESPONDING", False),
        ("ALLOCATED+FAIL", False),
    ],
)
def test_a_node_is_in_service_unless_drained_down_or_failing(state, in_service):
    shown = (
        f"NodeName=n1 Arch=x86_64\n   State={state} ThreadsPerCore=1\n"
        "   Reason=nccl-triage: Xid 79 [slurm@2026-01-01T00:00:00]\n   Comment=State=IDLE\n"
    )
    [node] = parse_nodes(shown)
    assert (node.in_service, node.drained_by_us) == (in_service, not in_service)


def test_a_node_list_keeps_its_order_and_padding():
    assert unfold_hosts("z[08-10],a1,r[1-2]n[1,3]") == [
        *("z08", "z09", "z10", "a1"),
        *("r1n1", "r1n3", "r2n1", "r2n3"),
    ]


def test_slurmctlds_hooks_time_a_job_finely_enough_to_tell_it_from_a_resume_just_before(tmp_path):
    settings = Settings(controller={"state_dir": tmp_path})
    job = {"SLURM_JOB_ID": "7", "SLURM_JOB_USER": "researcher", "SLURM_JOB_NODELIST": "n1"}
    before = time.time()
    for hook in ("PrologSlurmctld", "EpilogSlurmctld"):
        subprocess.run(["sh", "-c", script(hook, settings)], env=job, check=True)
    [note] = (tmp_path / "ended").iterdir()
    attempt = parse_note(note.read_bytes()).attempt
    assert before < attempt.started_at < attempt.ended_at < time.time()


def test_the_hooks_that_hold_a_node_import_only_the_standard_library():
    program = (
        "import sys; before = set(sys.modules); import slurm_plugin.node_hook\n"
        "added = {name.split('.')[0] for name in set(sys.modules) - before}\n"
        "print(*sorted(added - sys.stdlib_module_names))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [
        b"slurm_plugin",
        b"triage",
    ]


def listed_logs(tmp_path, pattern, **variables):
    """Run the TaskProlog in a folder of output files, and return the names that it lists."""
    job = tmp_path / "jobs/7"
    (job / "user").mkdir(parents=True)
    prolog_env = {"SLURM_JOB_WORK_DIR": str(tmp_path), "SLURM_JOB_STDOUT": pattern}
    (job / "outputs.sh").write_text(output_script(prolog_env))
    task_prolog = script("TaskProlog", Settings(node={"state_dir": tmp_path}))
    subprocess.run(
        ["sh", "-c", task_prolog],
        env={"SLURM_JOB_ID": "7", "NCCL_TRIAGE_FIND_OUTPUT": "0", **variables},
        check=True,
    )
    logs = job / "user/logs"
    return logs.read_text().replace(f"0 {tmp_path}/", "").split() if logs.exists() else []


@pytest.mark.parametrize(
    ("step", "listed"),
    [({}, ["7.out"]), ({"SLURM_STEP_ID": "-5"}, ["7.out"]), ({"SLURM_STEP_ID": "0"}, [])],
)
def test_the_batch_script_has_no_step_id_or_a_negative_one(tmp_path, step, listed):
    (tmp_path / "7.out").touch()
    assert listed_logs(tmp_path, "%j.out", **step) == listed


@pytest.mark.parametrize("name", ["03-2-s5K1", "03-%r-%S", "%2b-%r-%S"])
def test_a_pattern_is_followed_whichever_of_its_symbols_this_slurm_knows(tmp_path, name):
    (tmp_path / name).touch()
    job = {"SLURM_ARRAY_TASK_ID": "13", "SLURM_RESTART_COUNT": "2", "SLURM_JOB_SLUID": "s5K1"}
    assert listed_logs(tmp_path, "%2b-%r-%S", **job) == [name]


@pytest.mark.parametrize(
    ("comment", "allows"),
    [
        ("nccl-triage-allow=requeue", "requeue"),
        ("run 7 nccl-triage-allow=Cancel, Requeue nccl-triage-notify=alice", "requeue,cancel"),
        ("nccl-triage-notify=alice,nccl-triage-allow='requeue+cancel'", "requeue,cancel"),
        ("nccl-triage-allow=requeue cancel it by hand if it is slow", "requeue"),
        ("nccl-triage-allow=no-requeue", ""),
        ("not-nccl-triage-allow=requeue", ""),
        ("requeue", ""),
    ],
)
def test_consent_is_read_from_a_comment_as_people_type_it(comment, allows):
    assert str(consent_in(comment)) == allows


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [
        ("(null)", None),
        ("gpu:8", 8),
        ("gpu:h100:8(S:0-1),shard:h100:64(S:0-1)", 8),
        ("gpu:a100:2(S:0,2),gpu:v100:4(S:1,3)", 6),
    ],
)
def test_a_nodes_gpus_are_counted(gres, gpus):
    [node] = parse_nodes(f"NodeName=n1 Arch=x86_64\n   Gres={gres}\n   State=IDLE\n")
    assert node.gpus == gpus


@pytest.mark.parametrize(
    ("change", "restarts"),
    [
        ({"watch_jobs": True}, True),
        ({"healing": {"enabled": True}}, True),
        ({"node": {"heartbeat_s": 5}}, True),
        ({"policy": {"strikes": 5}}, False),
    ],
)
def test_an_install_restarts_the_agent_only_for_a_setting_that_it_reads(change, restarts):
    assert (agent_note(Settings(**change)) != agent_note(Settings())) == restarts


def test_nodes_are_of_one_kind_if_they_have_the_same_gpus_on_whichever_sockets():
    nodes = {
        "a": ("gpu:h100:8(S:0-1)", "ib,rack1"),
        "b": ("gpu:h100:8(S:0,1)", "rack2,ib"),
        "c": ("gpu:a100:8(S:0-1)", "ib,rack1"),
        "d": ("(null)", "(null)"),
    }
    shown = "".join(
        f"NodeName={name} Arch=x86_64\n   AvailableFeatures={features}\n   Gres={gres}\n\n"
        for name, (gres, features) in nodes.items()
    )
    h100, a100 = {"gpu:h100:8"}, {"gpu:a100:8"}
    assert node_kinds(shown, with_features=False) == {"a": h100, "b": h100, "c": a100, "d": set()}
    assert node_kinds(shown, with_features=True)["b"] == h100 | {"ib", "rack2"}
