"""The Python files that the webhook brings into a pod, and where they lie in their volume.

Python finds `sitecustomize` through PYTHONPATH, and `usercustomize` through PYTHONUSERBASE. The
volume's top serves as either for the capture module, and its folder PULSE_FOLDER for the pulse.
"""

from pathlib import Path
from typing import NamedTuple

from triage.node import capture, pulse

PULSE_FOLDER = "pulse"

_OLD = ["2.7", "3.5", "3.6", "3.7", "3.8"]
_FREE_THREADED = [f"3.{minor}t" for minor in range(13, 17)]
_SUPPORTED = [f"3.{minor}" for minor in range(9, 17)] + _FREE_THREADED


class Module(NamedTuple):
    """One file. An annotation is the one way to bring it in with no image and no other object."""

    annotation: str
    text: str
    paths: list[str]  # Where it appears in the volume.


def _module(name: str, source: str | Path, paths: list[str], folder: str = "") -> Module:
    paths = [str(Path(folder, path)) for path in paths]
    return Module(f"nccl-triage/{name}-module", Path(source).read_text(), paths)


def _in_user_base(versions: list[str]) -> list[str]:
    return [f"lib/python{version}/site-packages/usercustomize.py" for version in versions]


_OLD_PYTHON = Path(__file__).with_name("old_python.py")
_PULSE_USER_BASE = Path(__file__).with_name("pulse_user_base.py")
_PULSE_LOADER, _PULSE = pulse.SOURCES

FOR_CAPTURE = [
    _module("capture", capture.SOURCE, ["sitecustomize.py", *_in_user_base(_SUPPORTED)]),
    _module("old-python", _OLD_PYTHON, _in_user_base(_OLD)),
]
FOR_PULSE = [
    _module("pulse", _PULSE, [Path(_PULSE).name], PULSE_FOLDER),
    _module("pulse-loader", _PULSE_LOADER, ["sitecustomize.py", "usercustomize.py"], PULSE_FOLDER),
    _module("pulse-user-base", _PULSE_USER_BASE, _in_user_base(_SUPPORTED), PULSE_FOLDER),
    _module("old-python", _OLD_PYTHON, _in_user_base(_OLD), PULSE_FOLDER),
]
