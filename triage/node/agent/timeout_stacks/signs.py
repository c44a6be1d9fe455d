"""Notice the signs of a timeout in a job whose folder is as collect/user_files.py describes."""

import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

from triage.node.agent.timeout_stacks.log_follower import LogFollower
from triage.node.agent.watching import privileges
from triage.node.collect.user_files import newest_steps

_DUMP_NAME = re.compile(r"rank_\d+")
_MAX_LISTED = 1024


class Dumps:
    """The dumps in the job's folder, which is on the node's own disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._newest_ns = self._newest()  # Those from before we began say nothing of the present.

    def has_a_new_one(self) -> bool:
        before, self._newest_ns = self._newest_ns, max(self._newest_ns, self._newest())
        return self._newest_ns > before

    def _newest(self) -> int:
        times = [0]
        for step in newest_steps(self._folder):
            with contextlib.suppress(OSError), os.scandir(step) as listing:
                entries = (entry for entry, _ in zip(listing, range(_MAX_LISTED), strict=False))
                dumps = (entry for entry in entries if _DUMP_NAME.fullmatch(entry.name))
                times += [dump.stat(follow_symlinks=False).st_mtime_ns for dump in dumps]
        return max(times)


def follow_logs(folder: Path, log_script: Path | None, is_of_job: Callable[[int], bool]) -> int:
    """Fork a process that follows the job's logs. Return a pipe, which gets a byte at a timeout.

    A dead file server holds up that one process, and dumps and pulses are still seen.
    """
    from_follower, to_watcher = os.pipe()
    if os.fork() != 0:
        os.close(to_watcher)
        return from_follower
    try:
        # The agent learns of the watcher's death when no process has its output open any more.
        for descriptor in (sys.stdin.fileno(), sys.stdout.fileno()):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        os.close(from_follower)
        privileges.drop_capabilities()
        privileges.die_with_parent()
        LogFollower(folder, log_script, is_of_job).run(lambda: os.write(to_watcher, b"\n"))
    except Exception as error:
        print(f"following the logs of {folder} failed: {error!r}", file=sys.stderr)
    finally:
        os._exit(1)
