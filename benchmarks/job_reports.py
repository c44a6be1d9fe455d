"""The node reports of the large job in fleet.py, as a given release's nodes would send them.

Digesting every rank's dump would take hours. So the release digests one dump for each part that a
rank can play, and reads the job's log. Each rank then gets a copy with its own name, its own groups
and its own times.
"""

import base64
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from pydantic import ConfigDict, TypeAdapter
from pydantic_core import to_json

from benchmarks import fleet
from tests.simulator.job import WATCHDOG
from tests.support.command import REPOSITORY
from tests.support.last_release import importing_from
from triage.model.facts.entries import STATES, Entries
from triage.model.node_report import Attempt
from triage.util.ranges import fold_ranks, fold_strides

_IMPORTS = """
from triage.model.node_report import JobFacts, NodeReport
from triage.readers.dumps.reader import digest
from triage.readers.known_issues.catalogue import Catalogue
"""
_IMPORTS_OF_THE_RELEASE = """
from triage.model.report import JobFacts, NodeReport
from triage.readers.catalogue import Catalogue
from triage.readers.dump import digest
"""
_PRINT_A_REPORT = """
import base64
import json, pathlib, sys
from triage.readers.job_log.reader import JobLog
folder = pathlib.Path(sys.argv[1])
log = JobLog("job.log", Catalogue())
log.read(enumerate((folder / "job.log").read_text().splitlines(), start=1))
dumps = [digest(path.read_bytes(), "") for path in sorted(folder.glob("part_*"))]
job = JobFacts(dumps=dumps, lines=log.lines, logs_read=1)
report = NodeReport(node="n", attempt=json.loads(sys.argv[2]), job=job, host={})
print(report.model_dump_json(exclude_none=True))
"""
_ENTRIES = TypeAdapter(Entries, config=ConfigDict(val_json_bytes="base64"))
_CLOCK_ERROR_NS = 5_000_000  # Of a host that NTP keeps.
_JITTER_NS = 900_000  # Of each call. The simulator's calls are a millisecond apart.
_WATCHDOG_POLL_MS = 100  # torch notices that an operation has ended only this often.
_TIMEOUT_NS = 600 * 10**9


def node_reports(world: int, attempt: Attempt, source: Path) -> Iterator[tuple[str, bytes]]:
    """Yield each node's name and its report as JSON, in the format of the code in `source`.

    The first node has also read the job's log, in which every rank but the culprit has timed out.
    """
    sample = _sample_report(world, attempt, source)
    digests = sample["job"]["dumps"]
    fold = cache(_fold_with_strides if source == REPOSITORY else fold_ranks)
    dice = random.Random(0)
    for first in range(0, world, fleet.TP):
        clock_error_ns = dice.randrange(_CLOCK_ERROR_NS)
        dumps = [
            _placed(digests[fleet.part_of(rank)], rank, world, fold)
            | _own_times(digests[fleet.part_of(rank)], clock_error_ns, dice)
            for rank in range(first, first + fleet.TP)
        ]
        without_log = {"lines": [], "logs_read": 0} if first else {}
        job = sample["job"] | {"dumps": dumps} | without_log
        node = fleet.host_of(first)
        yield node, to_json(sample | {"id": uuid4().hex, "node": node, "job": job})


def _sample_report(world: int, attempt: Attempt, source: Path) -> Any:
    """Have the code in `source` write one report, with the log and with a digest of each part."""
    work = {"seq": 9, "op": "ALLREDUCE", "numel_in": 1, "numel_out": 1}
    victims = (rank for rank in range(world) if rank != fleet.CULPRIT)
    log = "\n".join(WATCHDOG.format(rank=rank, local=0, **work) for rank in victims)
    script = (_IMPORTS if source == REPOSITORY else _IMPORTS_OF_THE_RELEASE) + _PRINT_A_REPORT
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.log").write_text(log)
        for part in {fleet.part_of(rank) for rank in range(world)}:
            Path(folder, f"part_{part:02}").write_bytes(fleet.dump(part, world))
        command = [sys.executable, "-c", script, folder, attempt.model_dump_json()]
        return json.loads(subprocess.check_output(command, env=importing_from(source)))


def _fold_with_strides(members: Iterable[int]) -> str:
    return fold_strides(fold_ranks(members))


def _placed(
    digest: dict[str, Any], rank: int, world: int, fold: Callable[[Iterable[int]], str]
) -> dict[str, Any]:
    """Return a part's digest with this rank's number, file name and groups."""
    own = fleet.groups_of(rank, world)
    groups = []
    for _, desc, _, *progress in digest["groups"]:
        name, members = own[desc]
        groups.append([name, desc, fold(members), *progress])
    series = f"{fleet.host_of(rank)}/step0/nccl_trace_rank_"
    return digest | {"rank": rank, "source": f"{series}{rank}", "series": series, "groups": groups}


def _own_times(digest: dict[str, Any], clock_error_ns: int, dice: random.Random) -> dict[str, Any]:
    """Return the fields of a digest in which no two real ranks agree."""
    entries = _ENTRIES.validate_json(to_json(digest["entries"]))
    for at, state in enumerate(entries.states):
        entries.created_ns[at] += clock_error_ns + int(dice.random() * _JITTER_NS)
        if STATES[state] == "done":
            entries.took_ms[at] += int(dice.random() * _WATCHDOG_POLL_MS)
    written_ns = entries.created_ns[-1] + _TIMEOUT_NS
    is_of_the_release = isinstance(digest["entries"], str)
    stored = _as_one_string(entries) if is_of_the_release else _ENTRIES.dump_python(entries)
    return {"entries": stored, "written_ns": written_ns}


def _as_one_string(entries: Entries) -> str:
    numbers = entries.calls + entries.seqs + entries.created_ns + entries.took_ms
    return base64.b64encode(numbers.tobytes() + entries.states).decode()
