"""Install on a host of the cluster, and uninstall.

Neither ever edits a file of Slurm's. They print what the admin must put in slurm.conf. Every host
gets the settings and the hooks. head.py and node.py add what its roles need.
"""

import json
import socket
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from slurm_plugin.install import advice, head, hook_scripts, node, roles
from slurm_plugin.install.file_changes import FileChanges
from slurm_plugin.install.hook_scripts import HOOKS
from slurm_plugin.install.roles import Roles
from slurm_plugin.install.slurm_conf import PLUGIN, HookPlacement, SlurmConf, require_open
from triage.settings.file import settings_path
from triage.settings.schema import Settings, load
from triage.util.errors import TriageError

ENROOT_MOUNT = Path("/etc/enroot/mounts.d/50-nccl-triage.fstab")

_SETTINGS = """\
# docs/settings.md lists every setting. This file holds no secret, so one copy serves every host.
url = {url}
watch_jobs = false  # true announces a hang while it lasts; then install again
capture_stacks = false  # true gives dumps to Gloo jobs and cancelled ones; then install again

[service]
host = "0.0.0.0"
# tls_file = "/etc/nccl-triage/tls.pem"  # and make the url https

[policy]
mode = "enforce"  # "observe" only proposes

[slack]
# token_file = "/etc/nccl-triage/slack.token"
# email_pattern = "{{user}}@example.org"
# fallback_channel = "C0123456789"
# admin_channel = "C0123456789"
"""


class Request(NamedTuple):
    """What the admin gave `install`."""

    roles: Roles  # The roles to add to those that the host has.
    token: str | None  # For the role that is added.
    url: str | None
    spank: bool
    slurm_conf: Path | None  # A copy to read, in place of asking slurmctld.


def install(changes: FileChanges, request: Request) -> None:
    """Bring this host up to date in each of its roles, and print what is left to do."""
    # Whatever can be refused comes before any change is made.
    conf = SlurmConf(request.slurm_conf)
    settings = _read_settings(request)
    host = roles.to_install(request.roles, settings, conf)
    if not changes.dry_run:
        _require_token(request, settings)
    if not request.spank:
        conf.require_plugstack()
    uses_spank = request.spank or conf.needs_plugin
    hooks = [hook for hook in HOOKS if not (uses_spank and hook == "TaskProlog")]
    placements = {hook: conf.placement(hook) for hook in hooks}
    plugin = hook_scripts.build_spank_plugin(settings) if uses_spank else None
    require_open(conf.hooks)
    require_open(settings.node.state_dir)

    if not settings_path().exists():
        changes.file(settings_path(), _SETTINGS.format(url=json.dumps(settings.url)).encode())
    _write_hooks(changes, conf, settings, placements)
    jobs = settings.node.state_dir / "jobs"
    if plugin:
        changes.file(conf.hooks / PLUGIN, plugin)
    if ENROOT_MOUNT.parent.is_dir():
        changes.file(ENROOT_MOUNT, f"{jobs} {jobs} none x-create=dir,bind,nosuid,nofail\n".encode())
    _set_up_roles(changes, host, request, settings, conf)

    if not changes.count:
        print("# Nothing had to change.")
    for line in advice.next_steps(host, conf, placements, jobs):
        print(line)


def uninstall(changes: FileChanges) -> None:
    """Remove the hooks, the units and the tokens. The settings, the data and any drains stay."""
    conf = SlurmConf()
    settings = load()
    placements = {hook: conf.placement(hook) for hook in HOOKS}
    _require_unused(conf, placements)
    head.remove(changes, settings)
    node.remove(changes, settings)
    for placement in placements.values():
        if not placement.entry.is_relative_to(conf.hooks):  # It is in the site's folder of hooks.
            changes.remove(placement.entry)
    for hook in HOOKS.values():
        changes.remove(conf.hooks / hook.file_name)
        changes.remove(conf.hooks / f"{hook.file_name}-then")
    changes.remove(conf.hooks / PLUGIN)
    changes.remove(ENROOT_MOUNT)
    kept = (settings_path(), settings.service.data_dir, settings.node.state_dir)
    print(f"# Kept: {', '.join(str(path) for path in kept if path.exists())}, and any drains.")


def uninstall_head(changes: FileChanges) -> None:
    """Remove only the service and the controller. The hooks stay, so Slurm needs no change."""
    settings = load()
    head.remove(changes, settings)
    print(f"# Kept: the hooks, and any data in {settings.service.data_dir}.")


def _set_up_roles(
    changes: FileChanges, host: Roles, request: Request, settings: Settings, conf: SlurmConf
) -> None:
    if host.head:
        head.set_up_service(changes, settings)
    elif roles.installed(settings).head:
        print("# An earlier install made this compute node a head by mistake. That is undone.")
        uninstall_head(changes)
    if host.controller:
        token = request.token if request.roles.controller else None
        if host.head:
            token = head.own_token(changes, settings, "controller", settings.controller.token_file)
        head.set_up_controller(changes, settings, conf, token)
    if host.node:
        node.set_up(changes, settings, request.token if request.roles.node else None)


def _require_token(request: Request, settings: Settings) -> None:
    """Refuse to add a role for which the host has no token, and is given none."""
    if request.token:
        return
    has_node_token = settings.node.token_file.exists() or settings.node.join_token_file.exists()
    where = "on standard input, or in --token-file"
    if request.roles.node and not has_node_token:
        commands = "`nccl-triage token join` or `nccl-triage token node NAME`"
        raise TriageError(f"expected the output of {commands} {where}")
    if request.roles.controller and not settings.controller.token_file.exists():
        raise TriageError(f"expected the output of `nccl-triage token controller` {where}")


def _require_unused(conf: SlurmConf, placements: dict[str, HookPlacement]) -> None:
    """Refuse to remove what Slurm still names, since it drains a node that lacks a hook."""
    steps = []
    for hook, placement in placements.items():
        if placement.is_set and placement.value.is_relative_to(conf.hooks):
            if placement.theirs:
                steps.append(f"set {hook}={placement.theirs}")
            else:
                steps.append(f"remove {hook}={placement.value}")
    if PLUGIN in conf.plugins:
        steps.append(f"remove {PLUGIN} from {conf.plugstack_to_edit}")
    if steps:
        todo = "; ".join(steps)
        raise TriageError(
            f"Slurm still uses the hooks. In slurm.conf, {todo}; "
            "then restart slurmctld, and reconfigure"
        )


def _write_hooks(
    changes: FileChanges, conf: SlurmConf, settings: Settings, placements: dict[str, HookPlacement]
) -> None:
    # A hook that the plugin replaces is written too, in case slurm.conf still names it.
    for name, hook in HOOKS.items():
        script = hook_scripts.script(name, settings)
        changes.file(conf.hooks / hook.file_name, script.encode(), 0o755)
    for placement in placements.values():
        if placement.theirs:
            # In a folder of hooks, Slurm runs the site's own by itself.
            then = Path("true") if "*" in placement.theirs.name else placement.theirs
            changes.file(placement.entry, hook_scripts.chain(placement.ours, then).encode(), 0o755)


def _read_settings(request: Request) -> Settings:
    """Return the settings, or those of the first file if there is none yet.

    An existing file is never changed.
    """
    path = settings_path()
    url = request.url
    if path.exists():
        settings = load()
        if url and url.rstrip("/") != settings.url:
            raise TriageError(f"{path} has the url {settings.url}; change it there")
        return settings
    if not url and (request.roles.node or request.roles.controller):
        raise TriageError(f"copy {path} here from the slurmctld host first, or give --url")
    try:
        return Settings(url=url or f"http://{socket.getfqdn()}:8470")
    except ValidationError as error:
        raise TriageError("--url should be such as http://ctl:8470") from error
