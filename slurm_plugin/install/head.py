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


def set_up_service(changes: FileChanges, settings: Settings) -> None:
    changes.user(SERVICE_USER)
    changes.folder(settings.service.data_dir, 0o700, SERVICE_USER)
    changes.give_contents(settings.service.data_dir, SERVICE_USER)
    admin_token = own_token(changes, settings, "admin", settings.admin.token_file)
    changes.token(settings.admin.token_file, admin_token, "root")
    changes.keep_private(proxy_file())
    units.write(changes, units.SERVICE, SERVICE_USER, {}, f"EnvironmentFile=-{proxy_file()}")


def set_up_controller(
    changes: FileChanges, settings: Settings, conf: SlurmConf, token: str | None
) -> None:
    """Set up a controller. With no `token`, it keeps the one that it has."""
    changes.folder(settings.controller.state_dir, 0o700, conf.slurm_user)
    if token is not None:
        changes.token(settings.controller.token_file, token, conf.slurm_user)
    units.write(changes, units.CONTROLLER, conf.slurm_user, slurm_location.find().variables)


def remove(changes: FileChanges, settings: Settings) -> None:
    """Stop the service and the controller, and remove their units and tokens. Their data stays."""
    units.remove(changes, (units.SERVICE, units.CONTROLLER))
    changes.remove(settings.admin.token_file)
    changes.remove(settings.controller.token_file)


def own_token(changes: FileChanges, settings: Settings, role: str, path: Path) -> str:
    """Return the token in the file if this host's service signed it, and otherwise a new one."""
    token = path.read_text().strip() if path.exists() else ""
    if changes.dry_run:  # Credentials makes the secret if there is none.
        return token
    credentials = Credentials(settings.service)
    if credentials.check(token) is None:
        return credentials.issue(Caller(role, "default", role))
    return token
