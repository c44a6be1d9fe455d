"""Choose the environment variables that the webhook gives to one container. No I/O here."""

from typing import NamedTuple

from k8s_operator import names, sshd
from k8s_operator.kube.client import Json
from k8s_operator.operator.pod_modules import PULSE_FOLDER
from triage.model import flight_recorder
from triage.node import pulse

HOST_MOUNT = f"{names.DUMP_MOUNT}-host"
PYTHON_MOUNT = f"{names.DUMP_MOUNT}-python"
POD_UID = "NCCL_TRIAGE_POD_UID"

_CAPTURE_PREFIX = "NCCL_TRIAGE_CAPTURE_PREFIX"
_RENAMED = (flight_recorder.BUFFER_SIZE, flight_recorder.DUMP_PREFIX)


class Choices(NamedTuple):
    """What a pod is to get, by the site's settings and its own annotations."""

    on_host: bool  # Its dumps go to a folder on the node.
    capture: bool
    pulse: bool
    wait: str  # The owner's own wait for the pulse, as it was typed.
    old_torch: bool
    dump_pipe: bool
    patch_sshd: bool


def env_for(container: Json, choices: Choices) -> list[Json]:
    """Return the container's variables followed by ours. A value that it sets itself is kept."""
    env = list(container.get("env") or [])
    given = {variable["name"]: variable for variable in env}
    folder = HOST_MOUNT if choices.on_host else names.DUMP_MOUNT
    dump_prefix = f"{folder}/{container['name']}_rank_"

    for_ranks = _flight_recorder_variables(given, dump_prefix, choices.old_torch)
    if choices.dump_pipe:
        # torch throws if it cannot make its pipe, and only an emptyDir is sure to be writable.
        pipe_prefix = f"{names.DUMP_MOUNT}/{container['name']}_pipe_"
        for_ranks.append({"name": flight_recorder.PIPE_PREFIX, "value": pipe_prefix})
    module_folders = []  # In the order in which their modules load each other.
    if choices.pulse and not _is_switched_off(given, pulse.SWITCH_VARIABLE):
        for_ranks += _pulse_variables(given, choices.wait)
        module_folders.append(f"{PYTHON_MOUNT}/{PULSE_FOLDER}")
    if choices.capture and not _is_switched_off(given, "NCCL_TRIAGE_CAPTURE"):
        for_ranks.append({"name": _CAPTURE_PREFIX, "value": dump_prefix})
        module_folders.append(PYTHON_MOUNT)
    if module_folders:
        # The image's own PYTHONPATH cannot be seen, so only one that the pod sets is changed.
        python_path = given.get("PYTHONPATH")
        if python_path and "valueFrom" not in python_path:
            longer = ":".join(filter(None, (*module_folders, python_path.get("value"))))
            env = [each | {"value": longer} if each is python_path else each for each in env]
            for_ranks.append(python_path)
        elif "PYTHONUSERBASE" not in given:
            for_ranks.append({"name": "PYTHONUSERBASE", "value": module_folders[0]})

    ours = list(for_ranks)
    if choices.on_host:
        ours.append({"name": POD_UID, "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}})
    if choices.patch_sshd:
        ours.append(sshd.option_variable(variable["name"] for variable in for_ranks))
    return env + [variable for variable in ours if variable["name"] not in given]


def _is_switched_off(given: dict[str, Json], switch: str) -> bool:
    return bool(given.get(switch, {}).get("value") == "0")


def _pulse_variables(given: dict[str, Json], wait: str) -> list[Json]:
    """Return the variables that the pulse reads. The container's own are listed for sshd's sake."""
    variables = [{"name": pulse.FOLDER_VARIABLE, "value": names.PULSE_MOUNT}]
    if wait or pulse.WAIT_VARIABLE in given:
        variables.append({"name": pulse.WAIT_VARIABLE, "value": wait})
    if pulse.SWITCH_VARIABLE in given:
        variables.append(given[pulse.SWITCH_VARIABLE])
    return variables


def _flight_recorder_variables(
    given: dict[str, Json], dump_prefix: str, old_torch: bool
) -> list[Json]:
    """Return the variables that switch dumps on, with the container's own values if it has them.

    From 2.8 on, torch warns of the old names in every rank. So they are set only for a job that is
    said to need them, or that uses one itself.
    """
    with_old_names = old_torch or any(renamed.old in given for renamed in _RENAMED)
    variables = []
    defaults = (flight_recorder.DEFAULT_BUFFER_SIZE, dump_prefix)
    for renamed, default in zip(_RENAMED, defaults, strict=True):
        chosen = given.get(renamed.new) or given.get(renamed.old) or {"value": default}
        variables.append(chosen | {"name": renamed.new})
        if with_old_names:
            variables.append(chosen | {"name": renamed.old})
    if with_old_names:
        # A newer torch dumps without this. In the oldest ones it delays a failed job's end.
        variables.append({"name": flight_recorder.DUMP_ON_TIMEOUT, "value": "1"})
    return variables
