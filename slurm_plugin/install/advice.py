"""Say what is left for the admin to do after `install`.

Everything that is printed is either a comment or a line for slurm.conf.
"""

from collections.abc import Iterator
from pathlib import Path

from slurm_plugin.install import units
from slurm_plugin.install.roles import Roles
from slurm_plugin.install.slurm_conf import PLUGIN, HookPlacement, SlurmConf

_SLURM_CONF = """\
# Slurm drains a node that lacks a hook. So once EVERY node is installed, put these
# in slurm.conf, each in place of the first line of its name. Then restart slurmctld,
# which a new hook of its own needs, and run scontrol reconfigure."""
_BACKUPS = """\
# Each slurmctld needs the hooks to start, and a controller of its own. If you have not
# yet, run `nccl-triage slurm install --controller` on: {hosts}"""
_UNLESS_PYXIS = """\
# If the nodes have Pyxis, a TaskProlog would fail their jobs. Install with --spank instead."""
_TASK_PROLOG_HARMS = """\
# This host has Pyxis, where our TaskProlog fails jobs. Take it out of slurm.conf."""


def next_steps(
    roles: Roles, conf: SlurmConf, placements: dict[str, HookPlacement], jobs: Path
) -> Iterator[str]:
    """`placements` has no TaskProlog if the SPANK plugin stands in for it."""
    has_unit = {units.SERVICE: roles.head, units.CONTROLLER: roles.controller}
    if names := " ".join(unit.name for unit, has_it in has_unit.items() if has_it):
        yield f"# Now run: systemctl daemon-reload && systemctl enable {names}"
        yield f"#          systemctl restart {names}"
    if roles.head and (others := _other_controllers(roles, conf)):
        yield _BACKUPS.format(hosts=" ".join(others))
    if "TaskProlog" not in placements:
        yield from _plugin_steps(conf, jobs)
    elif not placements["TaskProlog"].is_set:
        yield _UNLESS_PYXIS
    missing = {hook: placement for hook, placement in placements.items() if not placement.is_set}
    if missing:
        yield _SLURM_CONF
    for hook, placement in missing.items():
        yield f"{hook}={placement.value}"
        if placement.next_line:
            yield f"{hook}={placement.next_line}"


def _other_controllers(roles: Roles, conf: SlurmConf) -> list[str]:
    hosts = conf.config.controllers
    here = conf.config.controller_index()
    if roles.controller and len(hosts) < 2:
        return []
    return [host for index, host in enumerate(hosts) if index != here]


def _plugin_steps(conf: SlurmConf, jobs: Path) -> Iterator[str]:
    line = f"optional {conf.hooks / PLUGIN} {jobs}"
    if PLUGIN not in conf.plugins:
        yield f"# Add as the last line of {conf.plugstack_to_edit}: {line}"
    elif conf.plugin_precedes_pyxis:
        yield f"# Move our line below Pyxis's, to the end of {conf.plugstack_to_edit}."
    if conf.has_pyxis and conf.placement("TaskProlog").is_set:
        yield _TASK_PROLOG_HARMS
