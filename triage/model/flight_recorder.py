"""The environment variables that make torch's Flight Recorder write dumps.

The Slurm TaskProlog, the SPANK plugin and the Kubernetes webhook all take them from here. torch 2.8
renamed two of them, and warns if it finds an old name. So the old names are set only for a job that
uses one, or whose torch is known to be older. A job's own value is kept, under either name.
"""

from typing import NamedTuple


class Renamed(NamedTuple):
    """A variable's name from torch 2.8 on, and its name before that."""

    new: str
    old: str


# How many operations the ring buffer holds. Through torch 2.10 the default is none.
BUFFER_SIZE = Renamed("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
DEFAULT_BUFFER_SIZE = "2000"
# Each rank writes its dump to this path, followed by its rank.
DUMP_PREFIX = Renamed("TORCH_FR_DUMP_TEMP_FILE", "TORCH_NCCL_DEBUG_INFO_TEMP_FILE")
# With "1", the watchdog makes every rank write its dump when a collective times out. That is
# the default in torch 2.8 and later, so it is set only along with the old names.
DUMP_ON_TIMEOUT = "TORCH_NCCL_DUMP_ON_TIMEOUT"
# Each rank makes a named pipe with this prefix, and dumps when something is written to it.
PIPE_PREFIX = "TORCH_NCCL_DEBUG_INFO_PIPE_FILE"
