"""Write a file so that a reader sees all of the new content or none of it.

The content goes to a draft in the same folder, which is then renamed into place. The Slurm hooks
use this on every job, so it imports only what Python loads quickly.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

StrPath = str | os.PathLike[str]

# A process that is killed while it writes leaves a hidden file with this suffix.
DRAFT_SUFFIX = ".partial"


@contextmanager
def atomic_write(
    path: StrPath, *, mode: int = 0o600, durable: bool = False, overwrite: bool = True
) -> Iterator[BufferedWriter]:
    """Yield a draft file, and put it at `path` if the block ends without an error.

    With `durable`, the file is on disk when the block ends, so it survives a power cut. Without
    `overwrite`, a file that is already at `path` stays, and FileExistsError is raised.
    """
    draft = os.path.join(_folder_of(path), f".{os.urandom(8).hex()}{DRAFT_SUFFIX}")
    try:
        with open(draft, "xb", opener=_open_private) as file:
            os.fchmod(file.fileno(), mode)
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if overwrite:
            os.replace(draft, path)
        else:
            os.link(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    if durable:
        _sync_folder(_folder_of(path))


def create_for_folders_owner(path: StrPath, data: bytes) -> None:
    """Write a private file unless there is one. If root writes it, the folder's owner gets it.

    Root may issue a token before the service's user has ever run.
    """
    if os.path.exists(path):
        return
    with suppress(FileExistsError), atomic_write(path, durable=True, overwrite=False) as file:
        file.write(data)
        if os.geteuid() == 0:
            folder = os.stat(_folder_of(path))
            os.fchown(file.fileno(), folder.st_uid, folder.st_gid)


def _open_private(path: str, flags: int) -> int:
    """Create the file for its owner alone, so that nobody opens it before its mode is set."""
    return os.open(path, flags, 0o600)


def _folder_of(path: StrPath) -> str:
    return os.path.dirname(path) or os.curdir


def _sync_folder(folder: str) -> None:
    """Flush the folder's entries to disk. Until then, a crash could undo a rename in it."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
