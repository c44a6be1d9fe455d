"""Decide which controller acts, on a cluster with a backup slurmctld.

A controller runs beside each slurmctld. The one whose slurmctld is in control acts. Slurm records
which that is in the file `heartbeat` in StateSaveLocation, which all of them share. So every
controller gets the same answer, even when the hosts cannot reach each other.
"""

import logging
import struct
import time
from pathlib import Path

from slurm_plugin.slurm_config import SlurmConfig
from triage.util.errors import TriageError

# A controller that takes over waits this long, so that the other's last request arrives first.
HANDOVER_S = 2
_REREAD_CONFIG_S = 300
# The file holds the time, and the index of the SlurmctldHost line of the one that wrote it.
_HEARTBEAT = struct.Struct("!QQ")
_READ_TRIES = 3

log = logging.getLogger(__name__)


class Failover:
    def __init__(self) -> None:
        self._config: SlurmConfig | None = None
        self._config_due_at = 0.0
        self._in_control_since: float | None = None

    def is_in_charge(self) -> bool:
        config = self._current_config()
        here = config.controller_index()
        if len(config.controllers) < 2 or here is None:
            return True
        if index_in_control(config) != here:
            if self._in_control_since is not None:
                log.info("another slurmctld has taken control, so this controller stands by")
            self._in_control_since = None
            return False
        if self._in_control_since is None:
            log.info("this host's slurmctld is in control, so this controller takes charge")
            self._in_control_since = time.monotonic()
        return time.monotonic() - self._in_control_since >= HANDOVER_S

    def _current_config(self) -> SlurmConfig:
        """Reread the settings now and then, since a site may add a backup at any time."""
        if self._config is None or time.monotonic() >= self._config_due_at:
            self._config_due_at = time.monotonic() + _REREAD_CONFIG_S
            self._config = SlurmConfig.from_slurmctld()
        return self._config


def index_in_control(config: SlurmConfig) -> int:
    """Return which of `config.controllers` is in control. With no heartbeat, it is the primary."""
    path = Path(config.get("StateSaveLocation"), "heartbeat")
    for _ in range(_READ_TRIES):
        try:
            _written_at, index = _HEARTBEAT.unpack_from(path.read_bytes())
        except (FileNotFoundError, struct.error):
            time.sleep(0.1)  # Slurm removes the file for a moment each time that it renews it.
        except OSError as error:
            problem = f"cannot tell from {path} which slurmctld is in control: {error.strerror}"
            raise TriageError(problem) from error
        else:
            return int(index)
    return 0
