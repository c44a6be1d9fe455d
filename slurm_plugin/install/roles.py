"""Decide what a host is: the head, a controller's host, a compute node, or several of those.

A host's units are the record of its roles. Every release has written them, so that also holds for a
host that was installed before roles were told apart.
"""

from typing import NamedTuple

from slurm_plugin.install import units
from slurm_plugin.install.slurm_conf import SlurmConf
from slurm_plugin.scontrol import scontrol
from triage.client import Client
from triage.service.credentials import Credentials
from triage.settings.schema import Settings
from triage.util.errors import TriageError


class Roles(NamedTuple):
    head: bool = False  # Runs the service, and holds the first admin token.
    controller: bool = False  # Each slurmctld has one beside it.
    node: bool = False


def installed(settings: Settings) -> Roles:
    signs_of_a_node = (
        units.FLUSH.path,
        units.AGENT.path,
        settings.node.token_file,
        settings.node.join_token_file,
    )
    return Roles(
        head=units.SERVICE.path.exists(),
        controller=units.CONTROLLER.path.exists(),
        node=any(path.exists() for path in signs_of_a_node),
    )


def to_install(asked: Roles, settings: Settings, conf: SlurmConf) -> Roles:
    """Return the roles that the host has, and those asked for. With neither, it is a new head."""
    has = installed(settings)
    if is_head_by_mistake(settings, conf):
        has = has._replace(head=False, controller=False)
    if asked.controller and has.head:
        raise TriageError("this host runs the service; first run `slurm uninstall --head`")
    is_beside_slurmctld = conf.config.controller_index() is not None
    if not any(has) and not any(asked):
        _require_fit_for_head(conf)
        return Roles(head=True, controller=is_beside_slurmctld or len(conf.config.controllers) < 2)
    # A controller on any other host would act at the same time as those beside the slurmctlds.
    is_head_beside_slurmctld = asked.head and is_beside_slurmctld
    return Roles(
        head=has.head or asked.head,
        controller=has.controller or asked.controller or is_head_beside_slurmctld,
        node=has.node or asked.node,
    )


def is_head_by_mistake(settings: Settings, conf: SlurmConf) -> bool:
    """Return whether release 0.1's `install`, run again without --node, made this node a head.

    Such a host has a service and a controller but no slurmctld, and its node token is from another
    host's service. A real head whose secret was replaced did not sign its node token either. So the
    service at `url` is asked, and only its yes counts.
    """
    has = installed(settings)
    if not (has.head and has.controller) or conf.config.controller_index() is not None:
        return False
    secret = settings.service.secret_file or settings.service.data_dir / "secret"
    try:
        token = settings.node.token_file.read_text().strip()
        if not secret.exists() or Credentials(settings.service).check(token) is not None:
            return False
        Client(settings, "node").send("GET", "/node", timeout_s=5)
    except (OSError, TriageError):  # Also if it is no node, or in another user's dry run.
        return False
    return True


def _require_fit_for_head(conf: SlurmConf) -> None:
    """Refuse to start a second service unasked. Its tokens would be worth nothing to the first."""
    index = conf.config.controller_index()
    otherwise = "or --head if the service is to run here"
    if index is not None and index > 0:
        raise TriageError(f"this is a backup slurmctld's host; give --controller, {otherwise}")
    if index is None and (conf.is_copy or scontrol("show", "aliases").split()):
        raise TriageError(f"this is not slurmctld's host; give --node, {otherwise}")
