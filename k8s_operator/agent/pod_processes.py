"""Find a pod's processes on its node, and the user that its ranks run as.

The kernel says both, so a pod cannot forge them. Only what /proc shows to everyone is read, and
nothing that can block on a stuck process. Without hostPID, the agent finds no process.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from triage.node.job_processes import JobProcesses
from triage.node.watch.process_facts import GROUP_THREADS, PYTHON
from triage.util.sandbox import User

PROC = Path("/proc")


class RankUser(NamedTuple):
    user: User
    # The kernel lets a user read their own process only if it has no rights that the reader lacks.
    needs_ptrace: bool


def processes_of(pod_uid: str) -> JobProcesses:
    """Describe the processes in a pod's cgroup.

    With the cgroupfs driver that is named `podUID`. With systemd it is `kubepods-QOS-podUID.slice`,
    and the uid has underscores. Its parents are not matched, since they show as `..` in a private
    cgroup namespace. Only the first pod in a path counts, since a pod may make cgroups in its own.
    """
    uid = "[-_]".join(map(re.escape, pod_uid.split("-")))
    return JobProcesses(cgroup=rf"^(?:(?!pod[0-9a-f]{{8}}).)*[/-]pod{uid}(?:\.slice)?(?:[/:]|$)")


def rank_user(pod_uid: str) -> RankUser | None:
    """Return the user of the pod's process that is most like a rank, or None if none is.

    The pod's spec cannot say. The image may choose the user, and sshd or a script may change it.
    """
    likeness = {folder: _likeness_to_a_rank(folder) for folder in _process_folders(pod_uid)}
    for folder in sorted(likeness, key=likeness.__getitem__, reverse=True):
        if likeness[folder]:
            with contextlib.suppress(OSError):  # It has ended.
                return _user_of(folder)
    return None


def _process_folders(pod_uid: str) -> Iterator[Path]:
    in_pod = re.compile(processes_of(pod_uid).cgroup, re.MULTILINE)
    for folder in PROC.glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if in_pod.search(_read(folder / "cgroup")):
                yield folder


def _likeness_to_a_rank(folder: Path) -> int:
    """Return 0 for a process that is surely no rank, and more the more it looks like one.

    An old torch does not name its threads. A rank is then the Python with the most of them.
    """
    try:
        threads = [_read(thread / "comm") for thread in (folder / "task").iterdir()]
        is_python = PYTHON.match(_read(folder / "comm"))
    except OSError:
        return 0
    if any(map(GROUP_THREADS.match, threads)):
        return 1 << 32
    return len(threads) if is_python else 0


def _user_of(folder: Path) -> RankUser:
    lines = (line.partition(":") for line in _read(folder / "status").split("\n"))
    status = {name: values.split() for name, _, values in lines}
    user = User(int(status["Uid"][0]), int(status["Gid"][0]), tuple(map(int, status["Groups"])))
    has_capabilities = int(status["CapPrm"][0], 16) != 0
    has_several_gids = len(set(status["Gid"])) > 1
    has_own_user_namespace = _read(folder / "uid_map") != _read(PROC / "self/uid_map")
    return RankUser(user, has_capabilities or has_several_gids or has_own_user_namespace)


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="replace")
