"""Set up and remove the parts that run beside slurmctld: the service and the controller."""

from pathlib import Path

from slurm_plugin.install import slurm_location, units
from slurm_plugin.install.file_changes import FileChanges
from slurm_plugin.install.slurm_conf import SlurmConf
from triage.service.credentials import Caller, Credentials
from triage.settings.file import settings_path
from triage.settings.schema import Settings

SERVICE_USER = "nccl-triage"


def proxy_file() -> Path:
    """Return the admin's file of variables for the service, such as HTTPS_PROXY.

    It may hold a password. systemd reads it as root, so no other user needs to.
    """
    return settings_path().absolute().with_name("proxy.env")


def set_up_head(changes: FileChanges, settings: Settings, conf: SlurmConf) -> None:
    """Set up the service, and a controller with a token from it."""
    changes.user(SERVICE_USER)
    changes.folder(settings.service.data_dir, 0o700, SERVICE_USER)
    admin_token = _own_token(changes, settings, "admin", settings.admin.token_file)
    changes.file(settings.admin.token_file, admin_token.encode(), 0o600, "root")
    changes.keep_private(proxy_file())
    units.write(changes, units.SERVICE, SERVICE_USER, {}, f"EnvironmentFile=-{proxy_file()}")
    token = _own_token(changes, settings, "controller", settings.controller.token_file)
    set_up_controller(changes, settings, conf, token)


def set_up_controller(
    changes: FileChanges, settings: Settings, conf: SlurmConf, token: str | None
) -> None:
    """Set up a controller. With no `token`, it keeps the one that it has."""
    changes.folder(settings.controller.state_dir, 0o700, conf.slurm_user)
    if token is not None:
        changes.file(settings.controller.token_file, token.encode(), 0o600, conf.slurm_user)
    units.write(changes, units.CONTROLLER, conf.slurm_user, slurm_location.find().variables)


def remove(changes: FileChanges, settings: Settings) -> None:
    """Stop the service and the controller, and remove their units and tokens. Their data stays."""
    units.remove(changes, (units.SERVICE, units.CONTROLLER))
    changes.remove(settings.admin.token_file)
    changes.remove(settings.controller.token_file)


def _own_token(changes: FileChanges, settings: Settings, role: str, path: Path) -> str:
    """Return the token in the file if this host's service signed it, and otherwise a new one."""
    token = path.read_text() if path.exists() else ""
    if changes.dry_run:  # Credentials makes the secret if there is none.
        return token
    credentials = Credentials(settings.service)
    if credentials.check(token.strip()) is None:
        return credentials.issue(Caller(role, "default", role))
    return token
