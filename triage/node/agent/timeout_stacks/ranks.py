"""Find a job's ranks on this node, with the variables that say where their files go."""

import json
import os
import re
from collections.abc import Callable
from typing import NamedTuple

import psutil
from pydantic import TypeAdapter

from triage.model.flight_recorder import DUMP_PREFIX
from triage.node.pulse import SWITCH_VARIABLE
from triage.node.watch.find_ranks import FoundRank, find_ranks
from triage.node.watch.process_facts import TIME_LIMIT_S, environment_of
from triage.util.sandbox import run_each

# The rest of the environment may hold secrets, and is dropped at once.
_KEPT_VARIABLES = re.compile(rf"SLURMD?_\w+|NCCL_TRIAGE_\w+|{DUMP_PREFIX.new}")
_VARIABLES = TypeAdapter(dict[str, str])


class LiveRank(NamedTuple):
    found: FoundRank
    variables: dict[str, str]


def ranks_that_allow_it(is_of_job: Callable[[int], bool]) -> list[LiveRank]:
    """Leave out the ranks whose owner has switched the watching off, or may have."""
    found = find_ranks(filter(is_of_job, psutil.pids()))
    ranks = [
        LiveRank(rank, _VARIABLES.validate_json(answer))
        for rank, answer in run_each(_variables_of, found, TIME_LIMIT_S)
        if isinstance(answer, bytes)
    ]
    return [rank for rank in ranks if rank.variables.get(SWITCH_VARIABLE) != "0"]


def _variables_of(rank: FoundRank) -> bytes:
    """This runs in the sandbox, since a stuck process can block the reader of its environment."""
    environment = environment_of(rank.pid)
    kept = {name: value for name, value in environment.items() if _KEPT_VARIABLES.fullmatch(name)}
    return os.fsencode(json.dumps(kept))
