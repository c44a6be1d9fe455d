"""Give the job the variables that switch Flight Recorder and the pulse on. Its own are kept."""

import contextlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from triage.model import flight_recorder
from triage.model.flight_recorder import BUFFER_SIZE, DUMP_PREFIX, Renamed
from triage.node import pulse
from triage.node.old_torch import has_old_torch
from triage.node.watch.yama import yama_scope
from triage.run.plan import Plan
from triage.run.terminal import say


def environment_for(plan: Plan, given: Mapping[str, str]) -> dict[str, str]:
    env = _with_the_callers_locale(given) | _flight_recorder_variables(plan, given)
    try:
        return env | _pulse_variables(plan, given)
    except OSError as error:
        say(f"the job is not watched, as {plan.scratch} cannot be written: {error.strerror}")
        return env


def own_value(variable: Renamed, env: Mapping[str, str]) -> str:
    return env.get(variable.new) or env.get(variable.old, "")


def _with_the_callers_locale(given: Mapping[str, str]) -> dict[str, str]:
    """Undo what Python has done to our own environment: in the C locale, it sets LC_CTYPE."""
    env = dict(given)
    with contextlib.suppress(OSError):
        at_start = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        env.pop("LC_CTYPE", None)
        env.update(entry.partition("=")[::2] for entry in at_start if entry.startswith("LC_CTYPE="))
    return env


def _flight_recorder_variables(plan: Plan, given: Mapping[str, str]) -> dict[str, str]:
    values = {
        BUFFER_SIZE: own_value(BUFFER_SIZE, given) or flight_recorder.DEFAULT_BUFFER_SIZE,
        DUMP_PREFIX: own_value(DUMP_PREFIX, given) or str(plan.own_evidence_folder / "rank_"),
    }
    variables = {variable.new: value for variable, value in values.items()}
    if any(variable.old in given for variable in values) or _uses_old_torch(plan, given):
        variables |= {variable.old: value for variable, value in values.items()}
        variables[flight_recorder.DUMP_ON_TIMEOUT] = given.get(flight_recorder.DUMP_ON_TIMEOUT, "1")
    return variables


def _uses_old_torch(plan: Plan, given: Mapping[str, str]) -> bool:
    """Look beside the command first, since it may be in an environment that is not active."""
    beside = os.path.dirname(os.path.abspath(shutil.which(plan.command[0]) or "/"))
    folders = [beside] if "/" in plan.command[0] else []
    path = ":".join([*folders, given.get("PATH", "")])
    with contextlib.suppress(OSError):
        return has_old_torch({**given, "PATH": path}, sees_its_files=True)
    return False


def _pulse_variables(plan: Plan, given: Mapping[str, str]) -> dict[str, str]:
    python_folder = plan.scratch / "python"
    python_folder.mkdir()
    plan.pulse_folder.mkdir()
    for source in pulse.SOURCES:
        shutil.copy(source, python_folder)
    variables = {
        pulse.FOLDER_VARIABLE: str(plan.pulse_folder),
        "PYTHONPATH": ":".join(filter(None, (str(python_folder), given.get("PYTHONPATH")))),
    }
    if yama_scope() == 1:
        variables[pulse.READER_VARIABLE] = str(os.getpid())
    return variables
