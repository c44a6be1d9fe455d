"""Tell whether a task's torch is older than 2.8, from the names of installed packages alone.

Nothing of the user's is run or imported. A task that changes its environment later can prove the
answer wrong, so it is `True` only if every torch in sight is old.
"""

import os
from collections.abc import Iterator, Mapping

_FIRST_WITH_NEW_NAMES = (2, 8)
_MOST_FOLDERS = 64


def has_old_torch(env: Mapping[str, str], sees_its_files: bool) -> bool:
    """For a task in a container, only the variable that PyTorch's and NVIDIA's images set tells."""
    versions = [env.get("PYTORCH_VERSION", "")]
    if sees_its_files:
        for folder in _package_folders(env):
            names = _names_in(folder, "torch-")
            versions += [name.removeprefix("torch-") for name in names if name.endswith("-info")]
    releases = [release for release in map(_release, versions) if release]
    return bool(releases) and max(releases) < _FIRST_WITH_NEW_NAMES


def _package_folders(env: Mapping[str, str]) -> Iterator[str]:
    """Yield the folders in which the first Python on the task's PATH looks for packages."""
    yield from _folders(env.get("PYTHONPATH", ""))
    prefix = next(map(os.path.dirname, filter(_has_python, _folders(env.get("PATH", "")))), None)
    if prefix is None:
        return
    prefixes = [prefix]
    if not os.path.exists(f"{prefix}/pyvenv.cfg"):
        prefixes.append(f"{env.get('HOME', '')}/.local")
    if prefix in ("/", "/usr"):
        prefixes.append("/usr/local")
    for prefix in prefixes:
        for python in _names_in(f"{prefix}/lib", "python3"):
            yield f"{prefix}/lib/{python}/site-packages"
            yield f"{prefix}/lib/{python}/dist-packages"


def _folders(search_path: str) -> list[str]:
    absolute = [folder for folder in search_path.split(":") if folder.startswith("/")]
    return [os.path.normpath(folder) for folder in absolute[:_MOST_FOLDERS]]


def _has_python(folder: str) -> bool:
    return any(os.access(f"{folder}/{name}", os.X_OK) for name in ("python3", "python"))


def _names_in(folder: str, start: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.startswith(start)]
    except OSError:
        return []


def _release(version: str) -> tuple[int, int] | None:
    """Return (2, 7) for `2.7.1+cu126.dist-info`."""
    try:
        major, minor = map(int, version.split(".")[:2])
    except ValueError:
        return None
    return major, minor
