"""Let other users run this checkout's Python."""

import shlex
import sys
from pathlib import Path

from tests.support.command import REPOSITORY


def mounts_that_expose(stash):
    """Python or this checkout may lie under a folder, such as /root, that only root can enter.

    Return a script for a new mount namespace. It covers that folder and puts back what is needed.
    """

    def closed(folder):
        return folder.stat().st_mode & 0o005 != 0o005

    roots = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, REPOSITORY)]
    needed = {
        p for root in roots for p in (root.iterdir() if closed(root) else [root]) if p.is_dir()
    }
    covers = {p: next(filter(closed, reversed(p.parents)), None) for p in sorted(needed)}
    hidden = [(path, stash / str(i)) for i, (path, cover) in enumerate(covers.items()) if cover]
    commands = [
        c for path, at in hidden for c in (["mkdir", "-p", at], ["mount", "--bind", path, at])
    ]
    commands += [
        ["mount", "-t", "tmpfs", "-o", "mode=755", "none", c] for c in set(covers.values()) if c
    ]
    commands += [
        c for path, at in hidden for c in (["mkdir", "-p", path], ["mount", "--bind", at, path])
    ]
    return "".join(shlex.join(map(str, command)) + "\n" for command in commands)
