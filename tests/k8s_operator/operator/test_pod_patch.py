"""What the webhook adds to a pod."""

import json
import subprocess
import sys
import sysconfig

import pytest

from k8s_operator.operator.pod_patch import patch_for
from tests.k8s_operator.pods import raw
from triage.settings.schema import Settings

INDEXED = {"batch.kubernetes.io/job-completion-index": "0"}
RAY = {"ray.io/cluster": "ray"}
DUMPS = "/var/run/nccl-triage/main_rank_"
PIPE = {"TORCH_NCCL_DEBUG_INFO_PIPE_FILE": "/var/run/nccl-triage/main_pipe_"}
NEW_NAMES = {"TORCH_FR_BUFFER_SIZE": "2000", "TORCH_FR_DUMP_TEMP_FILE": DUMPS}
OLD_NAMES = {
    "TORCH_NCCL_TRACE_BUFFER_SIZE": "2000",
    "TORCH_NCCL_DEBUG_INFO_TEMP_FILE": DUMPS,
    "TORCH_NCCL_DUMP_ON_TIMEOUT": "1",
}


def patched(pod, **settings):
    """Return what the patch sets, by the last part of each path."""
    steps = patch_for(pod, Settings(**settings))
    return {step["path"].rpartition("/")[2]: step["value"] for step in steps}


def env_of(pod, **settings):
    variables = patched(pod, **settings)["env"]
    env = {variable["name"]: variable["value"] for variable in variables}
    assert len(env) == len(variables)
    return env


def with_container(**fields):
    pod = raw("a")
    pod["spec"]["containers"][0] |= fields
    return pod


def test_a_users_own_dump_path_is_kept_under_both_of_its_names():
    own = {"name": "TORCH_NCCL_DEBUG_INFO_TEMP_FILE", "valueFrom": {"secretKeyRef": {"key": "k"}}}
    env = patched(with_container(env=[own]))["env"]
    assert env[0] == own and own | {"name": "TORCH_FR_DUMP_TEMP_FILE"} in env
    assert len({variable["name"] for variable in env}) == len(env)


@pytest.mark.parametrize("path", ["/var/run/nccl-triage", "/run/", "/var/run", "/var"])
def test_a_pod_with_a_mount_in_the_way_is_left_alone(path):
    assert patched(with_container(volumeMounts=[{"name": "v", "mountPath": path}])) == {}


@pytest.mark.parametrize(
    ("old_torch", "annotation", "env", "more"),
    [
        (False, None, {}, {}),
        (False, None, {"TORCH_FR_BUFFER_SIZE": "2000"}, {}),
        (False, None, {"TORCH_NCCL_TRACE_BUFFER_SIZE": "2000"}, OLD_NAMES),
        (True, None, {}, OLD_NAMES),
        (False, "true", {}, OLD_NAMES),
        (True, "false", {}, {}),
    ],
)
def test_torchs_old_names_are_set_only_where_they_are_asked_for(old_torch, annotation, env, more):
    annotations = {"nccl-triage/old-torch": annotation} if annotation else {}
    pod = raw("a", INDEXED, env=env, annotations=annotations)
    assert env_of(pod, old_torch=old_torch) == NEW_NAMES | PIPE | more


@pytest.mark.parametrize(
    ("labels", "annotation", "pipe"),
    [(RAY, None, {}), ({}, None, {}), (RAY, "true", PIPE), (INDEXED, "false", {})],
    ids=["Ray", "a Job without indexes", "asked for", "refused"],
)
def test_a_pod_that_may_hold_several_worlds_gets_no_pipe(labels, annotation, pipe):
    annotations = {"nccl-triage/dump-pipe": annotation} if annotation else {}
    assert env_of(raw("a", labels, annotations=annotations)) == NEW_NAMES | pipe


def test_a_container_that_switches_capture_off_keeps_its_python_as_it_is():
    own = {"NCCL_TRIAGE_CAPTURE": "0"}
    assert env_of(raw("a", env=own), capture_stacks=True) == own | NEW_NAMES


@pytest.mark.parametrize(
    ("setting", "annotation", "is_wrapped"),
    [(False, None, False), (True, None, True), (False, "true", True), (True, "false", False)],
)
def test_an_sshd_command_is_changed_only_when_that_is_asked_for(setting, annotation, is_wrapped):
    annotations = {"nccl-triage/patch-sshd": annotation} if annotation else {}
    pod = raw("a", command=["/usr/sbin/sshd", "-De"], annotations=annotations)
    assert ("command" in patched(pod, kubernetes={"patch_sshd": setting})) == is_wrapped


def test_no_other_command_is_changed():
    pod = raw("a", command=["sh", "-c", "/usr/sbin/sshd"])
    assert "command" not in patched(pod, kubernetes={"patch_sshd": True})


def test_a_python_too_old_for_capture_gets_its_user_base_back(tmp_path):
    """This Python stands in for 3.8, and gets the file that the volume holds for that one."""
    patch = patched(raw("a"), capture_stacks=True)
    files = {file["path"]: file for file in patch["volumes"][-1]["downwardAPI"]["items"]}
    field = files["lib/python3.8/site-packages/usercustomize.py"]["fieldRef"]["fieldPath"]
    packages = f"lib/python{sysconfig.get_python_version()}/site-packages"
    for base, text in [("ours", patch["annotations"][field.split("'")[1]]), (".local", "own = 1")]:
        (tmp_path / base / packages).mkdir(parents=True)
        (tmp_path / base / packages / "usercustomize.py").write_text(text)
    show = (
        "import json, sys, sysconfig, usercustomize\n"
        "print(json.dumps([sys.path, sysconfig.get_paths('posix_user'), usercustomize.own]))"
    )

    def seen_with(**env):
        command = [sys._base_executable, "-c", show]  # A virtual environment has no user base.
        return json.loads(subprocess.check_output(command, env={"HOME": tmp_path, **env}))

    assert seen_with(PYTHONUSERBASE=tmp_path / "ours") == seen_with()


PULSE = {
    "NCCL_TRIAGE_PULSE_DIR": "/var/run/nccl-triage-pulse",
    "PYTHONUSERBASE": "/var/run/nccl-triage-python/pulse",
}


def test_a_pod_gets_the_pulse_in_a_volume_of_its_own_and_only_with_the_setting():
    patch = patched(raw("a"), watch_jobs=True)
    assert env_of(raw("a"), watch_jobs=True) == NEW_NAMES | PULSE
    assert {"name": "nccl-triage-pulse", "emptyDir": {}} in patch["volumes"]
    mount = {"name": "nccl-triage-pulse", "mountPath": PULSE["NCCL_TRIAGE_PULSE_DIR"]}
    assert mount in patch["volumeMounts"]
    assert "pulse" not in str(patched(raw("a"), capture_stacks=True))


def test_an_owner_can_switch_the_pulse_off_but_not_on():
    def annotated(value):
        return raw("a", annotations={"nccl-triage/watch-job": value})

    assert patched(annotated("false"), watch_jobs=True) == patched(raw("a"))
    assert patched(annotated("true")) == patched(raw("a"))
    own = {"NCCL_TRIAGE_WATCH": "0"}
    assert env_of(raw("a", env=own), watch_jobs=True) == own | NEW_NAMES


@pytest.mark.parametrize(("env", "wait"), [({}, "300"), ({"NCCL_TRIAGE_WAIT_S": "90"}, "90")])
def test_the_owners_wait_and_the_pulse_reach_ranks_behind_sshd(env, wait):
    pod = raw("a", env=env, annotations={"nccl-triage/watch-wait-s": "300"})
    found = env_of(pod, watch_jobs=True, kubernetes={"patch_sshd": True})
    option = found.pop("NCCL_TRIAGE_SSHD_OPTION")
    assert found == NEW_NAMES | PULSE | {"NCCL_TRIAGE_WAIT_S": wait}
    assert all(f'"{name}=$({name})"' in option for name in found)


def test_the_modules_never_take_a_pods_annotations_past_their_limit():
    def annotations_with(own_bytes):
        pod = raw("a", annotations={"x": "x" * (own_bytes - 1)})
        return patched(pod, watch_jobs=True, capture_stacks=True).get("annotations")

    fullest = annotations_with(200 << 10)
    assert sum(len(f"{key}{text}".encode()) for key, text in fullest.items()) < 256 << 10
    assert annotations_with((200 << 10) + 1) is None
