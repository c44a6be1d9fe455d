"""Read a Python stack: which frames are the user's, and what the innermost ones were doing."""

import re
from functools import lru_cache

from triage.model.facts.dump import Frame, Stack

_INSTALLED = re.compile(r"/(?:site|dist)-packages/")
_PYTHONS_OWN = re.compile(r"^<(?:frozen|string)|/lib(?:64)?/python3[\d.]*t?/(?!\w+-packages/)")
# torch is known by its place among the installed packages, or in a source tree by its own folders.
# A user's folder may be called `torch` too.
_TORCHS_OWN = re.compile(
    r"-packages/torch/|(?:^|/)torch/(?:_\w+|autograd|cuda|distributed|multiprocessing|optim"
    r"|nn/(?:modules|parallel|functional)|utils/(?:data|checkpoint|_\w+)|serialization)(?:/|\.py)"
)
_COMMUNICATION = re.compile(r"torch/(?:distributed/(?!elastic|checkpoint/)|nn/parallel/)")
_GPU_OR_BACKWARD = re.compile(r"torch/(?:autograd|cuda)/")
_DISPATCHER = re.compile(r"torch/(?:_ops\.py|_library/)")  # Functional collectives go through it.
_COLLECTIVES = "torch/distributed/distributed_c10d.py"
# The watcher adds this frame, which Python does not show, to a rank in `irecv(...).wait()`.
WORK_WAIT = Frame("Work.wait", "torch/distributed/(C++)", 0)
_POINT_TO_POINT = ("send", "recv", "isend", "irecv", "batch_isend_irecv", "_wait_batch_p2p")
_EVENT_LOOP = r"asyncio/base_events\.py:(?:\w+\.)?_run_once$"
_SOCKET_READ = r"(?:/socket|/ssl|httpcore/_backends/sync)\.py:(?:\w+\.)?(?:read|readinto|recv)$"
_FILE_LIBRARIES = re.compile(
    r"torch/(?:serialization|distributed/checkpoint/(?:filesystem|_fsspec))"
    r"|-packages/(?:safetensors|fsspec|h5py|pyarrow|PIL)/"
    r"|/python3[\d.]*/(?:shutil|pathlib|tarfile|zipfile|gzip|glob|tempfile)\b"
)
_FILE_WORDS = {
    "checkpoint",
    "ckpt",
    "dataset",
    "save",
    "load",
    "download",
    "read",
    "write",
    "fsync",
}
# With one of these, "checkpoint" and "load" are about computing, as in `checkpoint_forward`.
_COMPUTE_WORDS = {"forward", "backward", "activation", "activations", "gradient", "balance"}


@lru_cache(maxsize=4096)
def own_frames(stack: Stack) -> Stack:
    """Return the stack without torch's and Python's frames. A framework's frames stay."""
    scripts = {f.file for f in stack if f.function == "<module>" and not _INSTALLED.search(f.file)}
    return tuple(
        frame
        for frame in stack
        if not _PYTHONS_OWN.search(frame.file)
        and (frame.file in scripts or not _TORCHS_OWN.search(frame.file))
    )


@lru_cache(maxsize=4096)
def user_frames(stack: Stack) -> Stack:
    """Return the frames of the user's own code, or if there are none, those of their framework."""
    frames = own_frames(stack)
    return tuple(frame for frame in frames if not _INSTALLED.search(frame.file)) or frames


def call_site(stack: Stack) -> Frame | None:
    """Return the innermost line of the user's own code."""
    return next(iter(user_frames(stack)), None)


def inner_frames(stack: Stack) -> Stack:
    """Return the frames that the user's innermost line has called."""
    site = call_site(stack)
    return stack[: stack.index(site)] if site else stack


@lru_cache(maxsize=4096)
def portable(stack: Stack) -> Stack:
    """Drop the folders from the frames, since hosts may keep the same code in different places."""
    return tuple(frame._replace(file=frame.file.rpartition("/")[2]) for frame in stack)


def has_frame(stack: Stack, pattern: str) -> bool:
    """Return whether the pattern matches some frame, written as `path:function`."""
    return any(re.search(pattern, f"{frame.file}:{_bare_name(frame)}") for frame in stack)


def runs_users_code(stack: Stack) -> bool:
    return any(not _INSTALLED.search(frame.file) for frame in own_frames(stack))


def is_of_a_side_thread(stack: Stack) -> bool:
    """Return whether the stack is that of a `threading.Thread`."""
    return bool(stack) and stack[-1].file.endswith("/threading.py")


def is_communicating(stack: Stack) -> bool:
    """Return whether the innermost frame is one in which a rank waits for others."""
    return _is_torchs(stack, _COMMUNICATION)


def may_be_communicating(stack: Stack) -> bool:
    """Return whether the rank is in a backward pass or waits for its GPU.

    Collectives are waited for there too, in frames that Python does not show.
    """
    return _is_torchs(stack, _GPU_OR_BACKWARD)


def is_blocked_in_library(stack: Stack) -> bool:
    """Return whether the innermost frame is one of Python's own, such as a socket's or a queue's.

    An innermost frame of the user's own does not show which C function it has called. That could
    be `sleep`, but also `work.wait()` or `loss.item()`, which wait for other ranks.
    """
    in_torch_distributed = any(_COMMUNICATION.search(frame.file) for frame in inner_frames(stack))
    return bool(stack and _PYTHONS_OWN.search(stack[0].file)) and not in_torch_distributed


def operation_name(stack: Stack) -> str:
    """Name the call in which a stack waits, such as `barrier` or `backward`. It may be empty."""
    if is_point_to_point(stack):
        return "send or recv"
    if is_communicating(stack):
        public = (f.function for f in inner_frames(stack) if f.file.endswith(_COLLECTIVES))
        return next((name for name in public if not name.startswith("_")), "a collective")
    return "backward" if stack and "torch/autograd/" in stack[0].file else ""


def is_point_to_point(stack: Stack) -> bool:
    if not is_communicating(stack):
        return False
    return stack[0].function in _POINT_TO_POINT or stack[0] == WORK_WAIT


def waits_for_data_loader(stack: Stack) -> bool:
    return any(frame.file.endswith("utils/data/dataloader.py") for frame in inner_frames(stack))


def reads_a_socket(stack: Stack) -> bool:
    return has_frame(stack[:1], _SOCKET_READ)


def waits_in_an_event_loop(stack: Stack) -> bool:
    return has_frame(stack[:2], _EVENT_LOOP)


def handles_files(stack: Stack) -> bool:
    """Return whether the stack is in a library for files, or in a function named for file work."""
    if any(_FILE_LIBRARIES.search(frame.file) for frame in inner_frames(stack)):
        return True
    for frame in own_frames(stack)[:3]:
        words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", _bare_name(frame))}
        if words & _FILE_WORDS and not words & _COMPUTE_WORDS:
            return True
    return False


def _bare_name(frame: Frame) -> str:
    """py-spy may give `Data.__getitem__`, where a dump or a traceback gives `__getitem__`."""
    return frame.function.rpartition(".")[2]


def _is_torchs(stack: Stack, files: re.Pattern[str]) -> bool:
    """Return whether the innermost frame, apart from the dispatcher's, is in these torch files."""
    innermost = next((frame for frame in stack if not _DISPATCHER.search(frame.file)), None)
    return bool(innermost and files.search(innermost.file)) and innermost not in own_frames(stack)
