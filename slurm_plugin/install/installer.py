"""Install on the slurmctld host or on a compute node, and uninstall.

Neither ever edits a file of Slurm's. They print what the admin must put in slurm.conf.
"""

import json
import socket
from pathlib import Path

from slurm_plugin.install import hook_scripts, units
from slurm_plugin.install.file_changes import FileChanges
from slurm_plugin.install.hook_scripts import HOOKS
from slurm_plugin.install.slurm_conf import PLUGIN, HookPlacement, SlurmConf, require_open
from triage.service.credentials import Caller, Credentials
from triage.settings.file import settings_path
from triage.settings.schema import Settings, load
from triage.util.errors import TriageError

SERVICE_USER = "nccl-triage"
ENROOT_MOUNT = Path("/etc/enroot/mounts.d/50-nccl-triage.fstab")

_SETTINGS = """\
# docs/settings.md lists every setting. This file holds no secret, so one copy serves every host.
url = {url}
capture_stacks = false  # true finds the line that a stuck rank was in; then install again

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
_SLURM_CONF_ADVICE = """\
# Slurm drains a node that lacks a hook. So once EVERY node is installed, put these
# in slurm.conf, each in place of the first line of its name. Then restart slurmctld,
# which a new hook of its own needs, and run scontrol reconfigure."""


def install(changes: FileChanges, node_token: str | None, url: str | None, spank: bool) -> None:
    """Install on this host, which is a compute node if there is a `node_token`.

    Everything that is printed is either a comment or a line for slurm.conf.
    """
    conf = SlurmConf()
    uses_spank = spank or conf.has_pyxis or PLUGIN in conf.plugins
    hooks = [hook for hook in HOOKS if not (uses_spank and hook == "TaskProlog")]
    # These two can fail, so they come before any change is made.
    placements = {hook: conf.placement(hook) for hook in hooks}
    plugin = hook_scripts.build_spank_plugin() if uses_spank else None
    settings = _write_settings(changes, url, is_node=node_token is not None)
    require_open(conf.hooks)
    require_open(settings.node.state_dir)
    _write_hooks(changes, conf, settings, placements)
    jobs = settings.node.state_dir / "jobs"
    if plugin:
        changes.file(conf.hooks / PLUGIN, plugin)
    if ENROOT_MOUNT.parent.is_dir():
        changes.file(ENROOT_MOUNT, f"{jobs} {jobs} none x-create=dir,bind,nosuid,nofail\n".encode())
    if node_token is None:
        _set_up_head(changes, settings, conf)
        units.write(changes, units.SERVICE, SERVICE_USER)
        units.write(changes, units.CONTROLLER, conf.slurm_user)
    else:
        changes.folder(jobs, 0o711)
        changes.file(settings.node.token_file, node_token.encode(), 0o600)
        for unit in (units.FLUSH, units.AGENT):
            units.write(changes, unit, "root")
            units.enable(changes, unit)
        units.start_agent(changes)

    if not changes.count:
        print("# Nothing had to change.")
    if node_token is None:
        names = f"{units.SERVICE.name} {units.CONTROLLER.name}"
        print(f"# Now run: systemctl daemon-reload && systemctl enable {names}")
        print(f"#          systemctl restart {names}")
    if plugin and PLUGIN not in conf.plugins:
        print(f"# Add to {conf.plugstack}: optional {conf.hooks / PLUGIN} {jobs}")
    missing = [f"{hook}={place.value}" for hook, place in placements.items() if not place.is_set]
    if missing:
        print(_SLURM_CONF_ADVICE, *missing, sep="\n")


def uninstall(changes: FileChanges) -> None:
    """Remove the hooks, the units and the tokens. The settings, the data and any drains stay."""
    conf = SlurmConf()
    settings = load()
    placements = {hook: conf.placement(hook) for hook in HOOKS}
    _require_unused(conf, placements)
    units.remove(changes, units.ALL)
    for placement in placements.values():
        if not placement.entry.is_relative_to(conf.hooks):  # It is in the site's folder of hooks.
            changes.remove(placement.entry)
    for hook in HOOKS.values():
        changes.remove(conf.hooks / hook.file_name)
        changes.remove(conf.hooks / f"{hook.file_name}-then")
    changes.remove(conf.hooks / PLUGIN)
    changes.remove(ENROOT_MOUNT)
    for role in (settings.node, settings.controller, settings.admin):
        changes.remove(role.token_file)
    kept = (settings_path(), settings.service.data_dir, settings.node.state_dir)
    print(f"# Kept: {', '.join(str(path) for path in kept if path.exists())}, and any drains.")


def _require_unused(conf: SlurmConf, placements: dict[str, HookPlacement]) -> None:
    """Refuse to remove what Slurm still names, since it drains a node that lacks a hook."""
    steps = []
    for hook, placement in placements.items():
        if placement.is_set and placement.value.is_relative_to(conf.hooks):
            steps.append(f"set {hook}={placement.theirs}" if placement.theirs else f"remove {hook}")
    if PLUGIN in conf.plugins:
        steps.append(f"remove {PLUGIN} from {conf.plugstack}")
    if steps:
        todo = "; ".join(steps)
        raise TriageError(f"Slurm still uses the hooks. In slurm.conf, {todo}; then reconfigure")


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


def _write_settings(changes: FileChanges, url: str | None, is_node: bool) -> Settings:
    """Return the settings, and write a first file if there is none.

    An existing one is never changed.
    """
    path = settings_path()
    if not path.exists():
        if is_node and not url:
            raise TriageError(f"copy {path} here from the slurmctld host first, or give --url")
        url = url or f"http://{socket.getfqdn()}:8470"
        if not url.startswith(("http://", "https://")):
            raise TriageError("--url should be such as http://ctl:8470")
        changes.file(path, _SETTINGS.format(url=json.dumps(url)).encode())
        return Settings(url=url) if changes.dry_run else load()
    settings = load()
    if url and url.rstrip("/") != settings.url:
        raise TriageError(f"{path} has the url {settings.url}; change it there")
    return settings


def _set_up_head(changes: FileChanges, settings: Settings, conf: SlurmConf) -> None:
    """Make the service's user, the folders and the tokens on the slurmctld host."""
    changes.user(SERVICE_USER)
    changes.folder(settings.service.data_dir, 0o700, SERVICE_USER)
    changes.folder(settings.controller.state_dir, 0o700, conf.slurm_user)
    for role, path, owner in (
        ("admin", settings.admin.token_file, "root"),
        ("controller", settings.controller.token_file, conf.slurm_user),
    ):
        token = path.read_text() if path.exists() else ""
        if not changes.dry_run:  # Credentials makes the secret if there is none.
            credentials = Credentials(settings.service)
            if credentials.check(token.strip()) is None:
                token = credentials.issue(Caller(role, "default", role))
        changes.file(path, token.encode(), 0o600, owner)
