"""Limit what pods leave in their dump folders, and their watchers in their stack folders."""

import subprocess
import time
from collections.abc import Callable, Collection
from pathlib import Path

MAX_POD_BYTES = 1 << 30
UNCLAIMED_S = 3600


def clean_dump_dirs(folder: Path, in_use: Collection[str]) -> None:
    """Remove the folders of pods that are long gone, and empty those that are too large.

    `in_use` holds the uids of the pods that exist, or whose evidence is still being gathered.
    """
    for pod_dir in folder.iterdir():
        if pod_dir.name not in in_use and time.time() - pod_dir.lstat().st_ctime > UNCLAIMED_S:
            _run("rm", "-rf", "--one-file-system", "--", pod_dir)
        elif size_of(pod_dir) > MAX_POD_BYTES:
            _run("find", pod_dir, "-xdev", "-mindepth", "1", "-delete")


def clean_stack_folders(folder: Path, in_use: Callable[[str], bool]) -> None:
    """Remove the folders that are no longer needed. `in_use` is asked with the id of each run."""
    for run_dir in folder.iterdir():
        if not in_use(run_dir.name):
            _run("rm", "-rf", "--one-file-system", "--", run_dir)


def size_of(folder: Path) -> int:
    """Return how many bytes the folder takes on disk."""
    size = _run("du", "--summarize", "--one-file-system", "--block-size=1", "--", folder).split()
    return int(size[0]) if size else 0


def _run(*command: str | Path) -> bytes:
    """Run a tool, which handles any depth of folders and links that a pod may have left."""
    quiet = subprocess.DEVNULL
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=quiet, check=False).stdout
