"""Read what shows whether a process is a rank. find_ranks.py decides that.

A process's environment and memory map can block their reader if it is stuck. So they are read in
the sandbox, under a time limit, and the caller must have no other threads.
"""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import psutil
from pydantic import BaseModel, ValidationError

from triage.node.pulse import FOLDER_VARIABLE
from triage.node.watch import processes
from triage.node.watch.pulse_files import Pulse, PulseFiles, list_pulses
from triage.util import sandbox

TIME_LIMIT_S = 3
# A forked child has none of these threads, and a launcher has only the store's.
GROUP_THREADS = re.compile(r"pt_gloo|gloo_tcp|pt_nccl")
PYTHON = re.compile(r"python|pypy|pt_")  # torch renames some processes, such as `pt_elastic`.
# `run`, and the task helper that Slurm's hook starts beside a task, have that task's variables.
_OUR_COMMAND = re.compile(
    rb"(?:[^\0]*\0)?(?:[^\0]*/)?nccl-triage\0|.{0,300}?(?:-m\0triage\.|\.task_helper )", re.DOTALL
)
# The rest of the environment may hold secrets, and is dropped at once.
_KEPT_VARIABLES = re.compile(
    r"(?:\w+_)?RANK|(?:\w+_)?WORLD_SIZE|PMI_SIZE|MASTER_PORT|SLURM_(?:PROCID|NTASKS|STEP_ID)"
)


class ProcessFacts(BaseModel):
    pid: int
    ancestors: list[int] = []  # Its parent comes first.
    name: str = ""
    started_tick: int = 0
    is_python: bool = False  # nccl-triage's own processes do not count.
    has_process_group: bool = False
    # The rest is read only of Python processes. `variables` is None if that failed.
    variables: dict[str, str] | None = None
    has_loaded_torch: bool = False
    pulse: Pulse | None = None
    pulse_stem: Path | None = None


def read_facts(pids: Iterable[int]) -> list[ProcessFacts]:
    """Describe the processes that still run, oldest first."""
    found = {}
    for pid in pids:
        with contextlib.suppress(*processes.UNREADABLE):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                found[pid] = read_without_blocking(pid)
    pythons = [facts for facts in found.values() if facts.is_python and not is_loader_worker(facts)]
    for facts, answer in sandbox.run_each(_with_the_rest, pythons, TIME_LIMIT_S):
        if isinstance(answer, bytes):
            with contextlib.suppress(ValidationError):
                found[facts.pid] = ProcessFacts.model_validate_json(answer)
    return sorted(found.values(), key=lambda facts: (facts.started_tick, facts.pid))


def is_loader_worker(facts: ProcessFacts) -> bool:
    return facts.name == "pt_data_worker"


def read_without_blocking(pid: int) -> ProcessFacts:
    """Read only what anyone may, and what never blocks. Raises one of `processes.UNREADABLE`."""
    name = _name_of(Path(f"/proc/{pid}"))
    program = ""
    with contextlib.suppress(OSError):
        program = Path(os.readlink(f"/proc/{pid}/exe")).name
    has_process_group = has_group_threads(pid)
    return ProcessFacts(
        pid=pid,
        ancestors=[parent.pid for parent in psutil.Process(pid).parents()],
        name=name,
        started_tick=processes.started_tick_of(pid),
        is_python=has_process_group or bool(PYTHON.match(program) or PYTHON.match(name)),
        has_process_group=has_process_group,
    )


def has_group_threads(pid: int) -> bool:
    """Return whether the process has a process group's threads. Raises OSError if it has ended."""
    return any(map(GROUP_THREADS.match, thread_names(pid)))


def thread_names(pid: int) -> list[str]:
    return [_name_of(thread) for thread in Path(f"/proc/{pid}/task").iterdir()]


def environment_of(pid: int) -> dict[str, str]:
    """Return the variables that the process started with. Call it in the sandbox: it can block."""
    entries = Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace").split("\0")
    return dict(entry.partition("=")[::2] for entry in entries)


def _name_of(thread: Path) -> str:
    with contextlib.suppress(OSError):
        return (thread / "comm").read_text(errors="replace").strip()
    return ""


def _with_the_rest(facts: ProcessFacts) -> bytes:
    folder = Path(f"/proc/{facts.pid}")
    if not facts.has_process_group and _OUR_COMMAND.match((folder / "cmdline").read_bytes()):
        facts.is_python = False
    environment = environment_of(facts.pid)
    facts.variables = {
        name: value[:20] for name, value in environment.items() if _KEPT_VARIABLES.fullmatch(name)
    }
    facts.has_loaded_torch = b"/libtorch" in (folder / "maps").read_bytes()
    if pulse_folder := environment.get(FOLDER_VARIABLE):
        # In a container, the folder has that name only for the process itself.
        seen_from = "root" if pulse_folder.startswith("/") else "cwd"
        for files in list_pulses(folder / seen_from / pulse_folder.lstrip("/")):
            if pulse := _pulse_if_of(facts, files):
                facts.pulse, facts.pulse_stem = pulse, files.stem
    return facts.model_dump_json().encode()


def _pulse_if_of(facts: ProcessFacts, files: PulseFiles) -> Pulse | None:
    pulse = files.read()
    if pulse is None or pulse.started_tick != facts.started_tick:
        return None
    return pulse if pulse.pid == processes.inner_id(facts.pid) else None
