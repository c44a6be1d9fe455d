"""Make the hook scripts and the SPANK plugin from the templates in slurm_plugin/hooks.

A template has blanks such as `@PYTHON@`, which are filled with this installation's values.
"""

import os
import re
import shlex
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slurm_plugin.install import slurm_location
from slurm_plugin.install.file_changes import run
from triage.model import flight_recorder
from triage.settings.file import PATH_VARIABLE, settings_path
from triage.settings.schema import Settings
from triage.util.errors import TriageError

_PACKAGE = Path(__file__).parents[1]
TEMPLATES = _PACKAGE / "hooks"


class Hook(NamedTuple):
    file_name: str
    template: str
    blanks: Mapping[str, str]  # The values that only this hook's script has.


# By the name that slurm.conf gives each hook.
HOOKS = {
    "Prolog": Hook("prolog", "node.sh", {"HOOK": "prolog", "LIMIT_S": "10"}),
    "TaskProlog": Hook("task_prolog", "task_prolog.sh", {}),
    "Epilog": Hook("epilog", "node.sh", {"HOOK": "epilog", "LIMIT_S": "60"}),
    "PrologSlurmctld": Hook("prolog_slurmctld", "prolog_slurmctld.sh", {}),
    "EpilogSlurmctld": Hook("epilog_slurmctld", "epilog_slurmctld.sh", {}),
}
_FLIGHT_RECORDER_BLANKS = {
    "BUFFER_SIZE": flight_recorder.BUFFER_SIZE.new,
    "OLD_BUFFER_SIZE": flight_recorder.BUFFER_SIZE.old,
    "DEFAULT_BUFFER_SIZE": flight_recorder.DEFAULT_BUFFER_SIZE,
    "DUMP_PREFIX": flight_recorder.DUMP_PREFIX.new,
    "OLD_DUMP_PREFIX": flight_recorder.DUMP_PREFIX.old,
    "DUMP_ON_TIMEOUT": flight_recorder.DUMP_ON_TIMEOUT,
}


def script(hook: str, settings: Settings) -> str:
    """Return the text of one hook's script."""
    arguments = {
        **_shared_with_plugin(settings),
        "SEARCH_PATH": slurm_location.find().search_path,
        "NODE_DIR": settings.node.state_dir,
        "KERNEL_LOG": settings.node.kernel_log,
        "HOST_ROOT": settings.node.host_root,
        "CONTROLLER_DIR": settings.controller.state_dir,
        "CAPTURE": "yes" if settings.capture_stacks else "no",
        "PULSE": "yes" if settings.watch_jobs else "no",
    }
    blanks = {name: shlex.quote(str(value)) for name, value in arguments.items()}
    config = shlex.quote(str(settings_path().absolute()))
    blanks["SETTINGS"] = f"[ -e {config} ] && export {PATH_VARIABLE}={config}"
    return _filled(HOOKS[hook].template, {**blanks, **HOOKS[hook].blanks})


def chain(ours: Path, theirs: Path) -> str:
    """Return a script that runs our hook and then the site's own."""
    return (
        "#!/bin/sh\n"
        "# nccl-triage's hook and then the site's own, whose exit code Slurm gets.\n"
        f"{shlex.quote(str(ours))}\n"
        f'exec {shlex.quote(str(theirs))} "$@"\n'
    )


def build_spank_plugin(settings: Settings) -> bytes:
    """Compile the plugin on this host. Slurm loads only one that was built for its own release."""
    values = _shared_with_plugin(settings)
    blanks = {name: _c_string(value) for name, value in values.items()}
    commands = slurm_location.find().commands
    includes = [f"-I{Path(commands).parent / 'include'}"] if commands else []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "spank.c")
        built = Path(folder, "spank.so")
        source.write_text(_filled("spank.c", blanks))
        try:
            run("cc", "-shared", "-fPIC", "-O2", *includes, "-o", built, source)
        except TriageError as error:
            needs = "the SPANK plugin needs cc and slurm/spank.h (on Debian: gcc libslurm-dev)"
            raise TriageError(f"{needs}; {error}") from error
        return built.read_bytes()


def _shared_with_plugin(settings: Settings) -> dict[str, str]:
    """Return the values that both the scripts and the SPANK plugin need, not yet quoted."""
    return {
        "PYTHON": sys.executable,
        "PACKAGES": str(_PACKAGE.parent),
        "OLD_TORCH": "yes" if settings.old_torch else "no",
    }


def _c_string(text: str) -> str:
    """Quote any text for C, by writing each of its bytes as an escape."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _filled(template: str, blanks: Mapping[str, str]) -> str:
    values = {**_FLIGHT_RECORDER_BLANKS, **blanks}
    text = (TEMPLATES / template).read_text()
    return re.sub(r"@([A-Z_]+)@", lambda blank: values[blank[1]], text)
