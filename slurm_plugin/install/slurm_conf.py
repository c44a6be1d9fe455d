"""Read the site's Slurm configuration, and work out where our hooks go beside its own."""

import glob
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from slurm_plugin.install.hook_scripts import HOOKS
from slurm_plugin.slurm_config import MAX_INCLUDE_DEPTH, SlurmConfig
from triage.settings.file import settings_path
from triage.util.errors import TriageError

PLUGIN = "nccl_triage.so"
# An absolute path with no pattern in it, except for one `*` in the file's name.
_PLAIN_HOOK_PATH = re.compile(r"/(?:[^*?\[%]*/)?[^*?\[%/]*\*?[^*?\[%/]*")
# Where slurmd keeps the files that it fetches from slurmctld, on a configless node.
_FETCHED_CONF = Path("/run/slurm/conf/slurm.conf")
_FIRST_WITH_SEVERAL_HOOK_LINES = (24, 5)


class HookPlacement(NamedTuple):
    """How Slurm comes to run one of our hooks."""

    ours: Path  # Our script.
    theirs: Path | None  # The site's own hook, or its pattern for a folder of them.
    entry: Path  # The file that Slurm runs: our script itself, or a script that calls it.
    value: Path  # What slurm.conf must say for this hook.
    is_set: bool  # Whether it says so already.
    next_line: str = ""  # The site's own hook, if it must keep a line of its own after ours.


class SlurmConf:
    def __init__(self, copy: Path | None = None) -> None:
        """Ask slurmctld for its settings, or read them from a `copy` of slurm.conf."""
        self.is_copy = copy is not None
        self.config = SlurmConfig.from_file(copy) if copy else _ask_slurmctld()
        self.hooks = settings_path().absolute().with_name("hooks")  # The folder of our scripts.
        self.slurm_user = self.config.get("SlurmUser", "root").partition("(")[0]
        self._conf_file = copy or self._local_conf_file()
        name = self.config.get("PlugStackConfig", "plugstack.conf")
        plugstack = self._conf_file.parent / name
        self.plugins = [Path(path).name for path in _spank_plugins(plugstack)]
        self.has_pyxis = any("pyxis" in plugin for plugin in self.plugins)
        self.plugstack_to_edit = str(plugstack)
        if plugstack.parent == _FETCHED_CONF.parent:
            self.plugstack_to_edit = f"slurmctld's {name}"

    @property
    def needs_plugin(self) -> bool:
        """Whether the SPANK plugin is to stand in for the TaskProlog."""
        if self.has_pyxis or PLUGIN in self.plugins:
            return True
        if _is_relative(self.config.get("TaskProlog")):  # Slurm takes only one TaskProlog.
            return True
        if self.placement("TaskProlog").is_set:
            return False
        was_asked_for_before = (self.hooks / PLUGIN).exists()
        # A copy of slurm.conf may come without plugstack.conf. If it has our hooks but for the
        # TaskProlog, the cluster uses the plugin.
        return was_asked_for_before or (self.is_copy and self.placement("EpilogSlurmctld").is_set)

    @property
    def plugin_precedes_pyxis(self) -> bool:
        """Whether Pyxis runs after our plugin, and so writes an image's variables over ours."""
        if PLUGIN not in self.plugins:
            return False
        return any("pyxis" in plugin for plugin in self.plugins[self.plugins.index(PLUGIN) :])

    def require_plugstack(self) -> None:
        """Raise TriageError on a configless node that cannot yet tell whether it has Pyxis."""
        is_configless = "enable_configless" in self.config.get("SlurmctldParameters").lower()
        if is_configless and not self._conf_file.exists():
            raise TriageError(
                "this host has not fetched plugstack.conf, which says whether it has Pyxis; "
                "start slurmd first, or give --slurm-conf"
            )

    def placement(self, hook: str) -> HookPlacement:
        """Place one of our hooks, so that the site's own hook of that name keeps running.

        A script that runs ours and then theirs is named `<ours>-then/<their path>`. So slurm.conf
        itself says what is chained, and no host has to remember that.
        """
        ours = self.hooks / HOOKS[hook].file_name
        chains = Path(f"{ours}-then")
        alone = HookPlacement(ours, None, entry=ours, value=ours, is_set=False)
        lines = self.config.all(hook)
        if not lines:
            return alone
        for value in map(Path, lines):
            if value == ours:
                return alone._replace(is_set=True)
            if value.is_relative_to(chains):
                theirs = "/" / value.relative_to(chains)
                return HookPlacement(ours, theirs, entry=value, value=value, is_set=True)
        # Configless Slurm sends nodes a hook that slurm.conf names by a relative path. It would
        # stop sending one that only our script named.
        if _is_relative(lines[0]) and hook == "TaskProlog":
            return alone
        if _is_relative(lines[0]) and hook in ("Prolog", "Epilog") and self._takes_several_lines():
            return alone._replace(next_line=lines[0])
        if not _PLAIN_HOOK_PATH.fullmatch(lines[0]):
            raise TriageError(f"cannot run beside {hook}={lines[0]}; make it a plain absolute path")
        current = Path(lines[0])
        if "*" in current.name:
            # Slurm runs a folder's hooks from z to a, and stops at the first that fails.
            entry = current.with_name(current.name.replace("*", "zz-nccl-triage"))
            return HookPlacement(ours, current, entry=entry, value=current, is_set=True)
        entry = chains / current.relative_to("/")
        return HookPlacement(ours, current, entry=entry, value=entry, is_set=False)

    def _takes_several_lines(self) -> bool:
        release = self.config.release
        return release is None or release >= _FIRST_WITH_SEVERAL_HOOK_LINES

    def _local_conf_file(self) -> Path:
        """Return this host's slurm.conf. slurmctld shows the path on its own host."""
        if _FETCHED_CONF.exists() and self.config.controller_index() is None:
            return _FETCHED_CONF
        return Path(os.environ.get("SLURM_CONF") or self.config.get("SLURM_CONF"))


def require_open(folder: Path) -> None:
    """Raise TriageError unless users can reach the folder. A TaskProlog out of reach fails jobs."""
    for path in (folder, *folder.parents):
        if path.exists() and not path.stat().st_mode & 0o001:
            raise TriageError(f"users cannot pass through {path}; run: chmod o+x {path}")


def _ask_slurmctld() -> SlurmConfig:
    if shutil.which("scontrol") is None:
        raise TriageError("scontrol is not on PATH; add the folder of Slurm's commands to it")
    return SlurmConfig.from_slurmctld()


def _is_relative(hook_path: str) -> bool:
    return bool(hook_path) and not hook_path.startswith("/")


def _spank_plugins(conf: Path, depth: int = 0) -> Iterator[str]:
    """Yield the path of each plugin in a plugstack.conf, and in the files that it includes."""
    if not conf.is_file() or depth >= MAX_INCLUDE_DEPTH:
        return
    text = conf.read_text(errors="replace")
    for word, path in re.findall(r"^\s*(include|required|optional)\s+(\S+)", text, re.MULTILINE):
        if word == "include":
            for included in sorted(glob.glob(str(conf.parent / path))):
                yield from _spank_plugins(Path(included), depth + 1)
        else:
            yield path
