"""The part of `slurm check` that says whether `watch_jobs` can work on this node."""

import re
from collections.abc import Iterator
from pathlib import Path

from slurm_plugin.install import units
from slurm_plugin.install.node import agent_note
from slurm_plugin.install.slurm_conf import PLUGIN, SlurmConf, require_open
from slurm_plugin.scontrol import scontrol
from triage.client import Client
from triage.model.facts.host import Check
from triage.node.pulse import FOLDER_VARIABLE
from triage.node.watch import py_spy
from triage.node.watch.yama import yama_scope
from triage.settings.schema import Settings
from triage.util.errors import TriageError

_INSTALL = "Run `nccl-triage slurm install --node`."
_MOUNTS = Path("/proc/mounts")


def watching_checks(settings: Settings, conf: SlurmConf) -> list[Check]:
    problems = [Check("watching", "fail", *problem) for problem in _problems(settings, conf)]
    detail = f"jobs get the pulse, and may seem stuck after {settings.watch_wait_s:g} s"
    return problems or [Check("watching", "pass", detail)]


def _problems(settings: Settings, conf: SlurmConf) -> Iterator[tuple[str, str]]:
    """Yield each problem with its fix."""
    if not units.AGENT.path.exists():
        yield "it is the agent that watches jobs, and this node has none", _INSTALL
    elif not units.is_active(units.AGENT):
        yield "the agent is not running", f"Run `systemctl start {units.AGENT.name}`."
    elif agent_note(settings) not in units.AGENT.path.read_text():
        yield "the agent was started with other settings or another release", _INSTALL
    plugin = conf.hooks / PLUGIN
    has_plugin = conf.needs_plugin and plugin.exists()
    if has_plugin and FOLDER_VARIABLE.encode() not in plugin.read_bytes():
        yield f"{plugin} is from a release that has no pulse", _INSTALL
    if problem := _py_spy_problem():
        yield problem, "Install nccl-triage, with py-spy, where all users can run it."
    if yama_scope() == 3:
        why = "kernel.yama.ptrace_scope is 3, so no stack can be read"
        yield why, "Set it to 2 or less, and reboot."
    if _hides_processes() and "proctrack/cgroup" not in scontrol("show", "config"):
        why = "/proc is mounted with hidepid, so a job's processes cannot be told from others"
        yield why, "Set ProctrackType=proctrack/cgroup in slurm.conf."
    if _service_is_too_old(settings):
        yield f"{settings.url} is too old to take snapshots", "Upgrade and restart the service."


def _py_spy_problem() -> str:
    program = Path(py_spy.program())
    if not program.is_absolute() or not program.is_file():
        return "py-spy is not installed"
    try:
        require_open(program.resolve().parent)
    except TriageError as error:
        return str(error)
    return "" if program.stat().st_mode & 0o001 else f"{program} is not for all users to run"


def _hides_processes() -> bool:
    return bool(re.search(r"(?m)^\S+ /proc proc \S*hidepid=(?!0|off)", _MOUNTS.read_text()))


def _service_is_too_old(settings: Settings) -> bool:
    try:
        return Client(settings, "node").service_is_too_old()
    except TriageError:  # Other checks test the token and the connection.
        return False
