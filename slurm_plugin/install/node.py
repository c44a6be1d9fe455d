"""Set up and remove the parts that only a compute node has: its token, its agent and its flush."""

import hashlib
from pathlib import Path

import slurm_plugin
import triage
from slurm_plugin.install import slurm_location, units
from slurm_plugin.install.file_changes import FileChanges
from triage.settings.schema import Settings


def set_up(changes: FileChanges, settings: Settings, token: str | None) -> None:
    """`token` is the node's own or a join token. With none, the node keeps what it has."""
    changes.folder(settings.node.state_dir / "jobs", 0o711)
    if token is not None:
        is_join_token = token.startswith("join:")
        path = settings.node.join_token_file if is_join_token else settings.node.token_file
        changes.token(path, token)
    variables = slurm_location.find().variables
    units.write(changes, units.FLUSH, "root", variables)
    units.write(changes, units.AGENT, "root", variables, agent_note(settings))
    units.enable(changes, units.FLUSH)
    units.enable(changes, units.AGENT)
    units.start_agent(changes)


def remove(changes: FileChanges, settings: Settings) -> None:
    units.remove(changes, (units.FLUSH, units.AGENT))
    changes.remove(settings.node.token_file)
    changes.remove(settings.node.join_token_file)


def agent_note(settings: Settings) -> str:
    return f"# For the code and the settings with the digest {_digest(settings)}."


def _digest(settings: Settings) -> str:
    """Sum up what a running agent has loaded, so that a change of it changes the agent's unit.

    That is how `install` knows to restart the agent after an upgrade, and at no other time.
    """
    of_the_agent = {"url", "ca_file", "known_issues_dir", "node"}
    of_the_agent |= {"watch_jobs", "watch_wait_s", "stacks_at_timeout"}
    digest = hashlib.sha256(settings.model_dump_json(include=of_the_agent).encode())
    digest.update(f"healing.enabled={settings.healing.enabled}".encode())
    for package in (triage, slurm_plugin):
        folder = Path(package.__path__[0])
        for path in sorted([*folder.rglob("*.py"), *folder.rglob("*.toml")]):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]
