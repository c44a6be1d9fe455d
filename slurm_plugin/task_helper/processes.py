"""Read what /proc shows of the user's own processes. Any call raises OSError once one has ended."""

import os
import re

# These index the fields of /proc/PID/stat that follow the process's name.
_PARENT, _START_OF_CODE = 1, 23


class Mount:
    def __init__(self, device: str, root: str, point: str) -> None:
        self.device = device
        self.root = root  # The folder of that device which is mounted.
        self.point = point


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}


def is_ours(pid: int) -> bool:
    return os.stat(f"/proc/{pid}").st_uid == os.geteuid()


def parent_of(pid: int) -> int:
    return _stat_field(pid, _PARENT)


def program_of(pid: int) -> str:
    return os.path.basename(os.readlink(f"/proc/{pid}/exe"))


def arguments_of(pid: int) -> list[str]:
    return _read(pid, "cmdline").split("\0")


def environment_of(pid: int) -> dict[str, str]:
    """Return the variables that the process started with. Later changes do not show.

    In the middle of an exec, /proc shows no variables yet. That raises BlockingIOError.
    """
    text = _read(pid, "environ")
    if not text:
        if not _stat_field(pid, _START_OF_CODE):  # Linux sets it after the variables.
            raise BlockingIOError(f"process {pid} is still starting its program")
        text = _read(pid, "environ")  # The exec may have ended since the first read.
    pairs = (entry.partition("=") for entry in text.split("\0"))
    return {name: value for name, _, value in pairs}


def file_behind(pid: int, descriptor: int) -> str | None:
    """Return a descriptor's path, unless it is a pipe, a device or deleted. No server is asked."""
    path = os.readlink(f"/proc/{pid}/fd/{descriptor}")
    is_device = path.startswith("/dev/") and not path.startswith("/dev/shm/")
    return path if path.startswith("/") and not is_device and " (deleted)" not in path else None


def appends(pid: int, descriptor: int) -> bool:
    flags = re.search(r"flags:\s*([0-7]+)", _read(pid, f"fdinfo/{descriptor}"))
    return bool(flags and int(flags[1], 8) & os.O_APPEND)


def path_on_host(pid: int, path: str, status: os.stat_result) -> str:
    """Return where the node finds a file that a process, perhaps in a container, calls `path`.

    If the node has no way to it, the path stays as it is, and the collector will list a gap.
    """
    if _leads_to(path, status):
        return path
    holders = [mount for mount in _mounts(pid) if _is_under(path, mount.point)]
    if not holders:
        return path
    holder = max(reversed(holders), key=lambda mount: len(mount.point))
    on_device = _moved(path, holder.point, holder.root)
    # Under Pyxis this process is in the container's namespace too, and sees no mounts of its own.
    for mount in _mounts("self") or _mounts(1):
        if mount.device == holder.device and _is_under(on_device, mount.root):
            candidate = _moved(on_device, mount.root, mount.point)
            if _leads_to(candidate, status):
                return candidate
    return path


def _stat_field(pid: int, index: int) -> int:
    # The process's name comes first, in brackets, and may hold anything.
    return int(_read(pid, "stat").rpartition(")")[2].split()[index])


def _leads_to(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), status)
    except OSError:
        return False


def _mounts(process: int | str) -> list[Mount]:
    def unescaped(field: str) -> str:
        return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)

    try:
        rows = [line.split(" ") for line in _read(process, "mountinfo").split("\n") if line]
    except OSError:
        return []
    return [Mount(*map(unescaped, row[2:5])) for row in rows]


def _is_under(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _moved(path: str, old_folder: str, new_folder: str) -> str:
    return os.path.normpath(os.path.join(new_folder, os.path.relpath(path, old_folder)))


def _read(process: int | str, name: str) -> str:
    with open(f"/proc/{process}/{name}", "rb") as file:
        return os.fsdecode(file.read())
