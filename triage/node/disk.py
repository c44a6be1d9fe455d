"""Recognise a full disk under the node's state folder, which any job can bring about.

The Slurm hooks import this on every job, so it uses only the standard library.
"""

import errno
import os
from pathlib import Path

# With less than this, a rank's dump may not have fitted.
_LEAST_BYTES = 256 << 10
_LEAST_FILES = 16


def is_full(folder: Path) -> bool:
    """Return whether an ordinary user has next to no room left there."""
    try:
        disk = os.statvfs(folder)
    except OSError:
        return False
    # A file system that has no such limit gives a total of 0.
    lacks_bytes = disk.f_blocks > 0 and disk.f_bavail * disk.f_frsize < _LEAST_BYTES
    lacks_files = disk.f_files > 0 and disk.f_favail < _LEAST_FILES
    return lacks_bytes or lacks_files


def is_out_of_room(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)
