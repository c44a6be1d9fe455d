"""Say which of a job's processes are ranks, and which rank each is, whoever started the job.

Call it as the job's user, in a process with no other threads. It keeps to a time limit of its own,
and never signals a process of the job.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from triage.node.watch.process_facts import ProcessFacts, is_loader_worker, read_facts
from triage.node.watch.pulse_files import Pulse, PulseFiles
from triage.util.ranges import MAX_RANKS
from triage.util.text import printable

# Each launcher's variables for the rank and for the world's size. The inner launchers come first,
# since their ranks inherit the outer ones' variables.
_NUMBERINGS = {
    "RANK": "WORLD_SIZE",
    "OMPI_COMM_WORLD_RANK": "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_RANK": "MV2_COMM_WORLD_SIZE",
    "PMI_RANK": "PMI_SIZE",
    "SLURM_PROCID": "SLURM_NTASKS",
}
_TORCHRUN = "pt_elastic"


class FoundRank(NamedTuple):
    pid: int
    rank: int
    is_guess: bool = False  # Nothing gave its number, so the ranks were numbered by their age.
    world_size: int | None = None
    world: str = ""  # It tells apart the programs of a job that runs several at once.
    pulse: Pulse | None = None
    pulse_files: PulseFiles | None = None


def find_ranks(pids: Iterable[int]) -> list[FoundRank]:
    """Return the ranks among these processes, by world and then by rank."""
    return ranks_among(read_facts(pids))


def ranks_among(processes: Sequence[ProcessFacts]) -> list[FoundRank]:
    """Do the same for processes that have been read. They are given oldest first."""
    ranks = _rank_processes(processes)
    by_world: dict[str, list[ProcessFacts]] = defaultdict(list)
    for process in ranks:
        by_world[_world_of(process, ranks)].append(process)
    found = [rank for world, members in by_world.items() for rank in _numbered(members, world)]
    return sorted(found, key=lambda rank: (rank.world, rank.rank))


def _rank_processes(processes: Sequence[ProcessFacts]) -> list[ProcessFacts]:
    workers = {process.pid for process in processes if is_loader_worker(process)}
    pythons = [
        process
        for process in processes
        if process.is_python and workers.isdisjoint([process.pid, *process.ancestors])
    ]
    sure = [process for process in pythons if process.has_process_group or process.pulse]
    # A rank has no group before `init_process_group`, and an old torch names no threads.
    unsure = [process for process in pythons if process not in sure and process.name != _TORCHRUN]
    # A rank may set RANK as it runs. Only its helpers then show that, such as Python's forkserver.
    sure_pids = {process.pid for process in sure}
    unsure = [process for process in unsure if sure_pids.isdisjoint(process.ancestors)]
    ranks = list(sure)
    # Children inherit the variables, so of the processes that share them one is taken.
    for process in sorted(unsure, key=lambda process: not process.has_loaded_torch):
        is_new = not any(_numbers(process).items() <= _numbers(rank).items() for rank in ranks)
        if _is_lightnings_first(process, pythons) or (
            _numbers(process) and is_new and not _is_launcher(process, pythons)
        ):
            ranks.append(process)
    return [process for process in processes if process in ranks]


def _is_launcher(process: ProcessFacts, pythons: Sequence[ProcessFacts]) -> bool:
    """Return whether it has started ranks. It may have a RANK itself, which numbers its node."""
    return any(
        below.has_process_group or below.pulse or _numbers(below) not in ({}, _numbers(process))
        for below in pythons
        if process.pid in below.ancestors
    )


def _is_lightnings_first(process: ProcessFacts, pythons: Sequence[ProcessFacts]) -> bool:
    """Lightning's first process is local rank 0. It starts the others with LOCAL_RANK alone."""
    children = [child for child in pythons if child.ancestors[:1] == [process.pid]]
    local_ranks = [
        _number(child, "LOCAL_RANK")
        for child in children
        if _number(child, "RANK") == _number(process, "RANK")
    ]
    return not _number(process, "LOCAL_RANK") and 1 in local_ranks and 0 not in local_ranks


def _world_of(process: ProcessFacts, ranks: Sequence[ProcessFacts]) -> str:
    # Lightning's first process chose the port after its start, so only its children show it.
    family = [process, *(rank for rank in ranks if rank.ancestors[:1] == [process.pid])]
    if process.variables is None:
        family += [rank for rank in ranks if rank.ancestors[:1] == process.ancestors[:1]]
    for name in ("MASTER_PORT", "SLURM_STEP_ID"):
        for member in family:
            if value := (member.variables or {}).get(name):
                return printable(f"{name}={value}")
    return ""


def _numbered(members: Sequence[ProcessFacts], world: str) -> list[FoundRank]:
    numbers, world_size = _from_variables(members)
    for process in members:
        if process.pulse:
            numbers[process.pid], world_size = process.pulse.rank, process.pulse.world_size
    # Launchers start their ranks in order, and nodes have equally many.
    first = min(_node_number(members) * len(members), MAX_RANKS - 2 * len(members))
    unused = (number for number in itertools.count(first) if number not in numbers.values())
    return [
        FoundRank(
            pid=process.pid,
            rank=numbers[process.pid] if process.pid in numbers else next(unused),
            is_guess=process.pid not in numbers,
            world_size=world_size,
            world=world,
            pulse=process.pulse,
            pulse_files=PulseFiles(process.pulse_stem) if process.pulse_stem else None,
        )
        for process in members
    ]


def _from_variables(members: Sequence[ProcessFacts]) -> tuple[dict[int, int], int | None]:
    """Return ranks by pid and the world's size, from the first variable that differs in all."""
    readable = [process for process in members if process.variables is not None]
    if not readable:
        return {}, None
    for variable, size_variable in _NUMBERINGS.items():
        numbers = {p.pid: n for p in readable if (n := _number(p, variable)) is not None}
        if len(set(numbers.values())) == len(readable):
            return numbers, _number(readable[0], size_variable) or None
    local = {process.pid: _number(process, "LOCAL_RANK") or 0 for process in readable}
    if len(set(local.values())) == len(readable) > 1:
        first = _node_number(members) * (max(local.values()) + 1)
        if first + max(local.values()) < MAX_RANKS:
            numbers = {pid: first + local_rank for pid, local_rank in local.items()}
            return numbers, _number(readable[-1], "WORLD_SIZE") or None
    return {}, None


def _node_number(members: Sequence[ProcessFacts]) -> int:
    """Return the node's place in the job. A rank variable that all its ranks share gives that."""
    for variable in ("NODE_RANK", "GROUP_RANK", *_NUMBERINGS):
        values = {_number(process, variable) for process in members} - {None}
        if len(values) == 1:
            return values.pop() or 0
    return 0


def _numbers(process: ProcessFacts) -> dict[str, int]:
    """Return the variables that could give the process's rank."""
    names = (*_NUMBERINGS, "LOCAL_RANK")
    return {name: number for name in names if (number := _number(process, name)) is not None}


def _number(process: ProcessFacts, variable: str) -> int | None:
    variables = process.variables or {}
    if variable.startswith("SLURM_") and "SLURM_STEP_ID" not in variables:
        return None  # A batch script has SLURM_PROCID too, and is no task.
    value = variables.get(variable, "")
    return int(value) if re.fullmatch(r"[0-9]{1,6}", value) and int(value) < MAX_RANKS else None
