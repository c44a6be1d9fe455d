"""Find the dumps that a job wrote under a path of its own, and not in its folder on the node.

A hook notes such a path if it is set when a task starts. A trainer that sets it later, inside its
process, may say so in its log, as torchtitan does.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from triage.model.node_report import JobFacts
from triage.node.collect.task_output import FILE_SERVER_SLACK_S, read_notes
from triage.node.job_folder import OWN_PATHS, JobRecord
from triage.readers.files.safe_open import open_plain
from triage.readers.job_files import JobFileReader, Source
from triage.util.text import printable

MAX_DUMPS = 256
MAX_PREFIXES = 4
MAX_NODE_RANKS = 64  # More dumps than this in one place cannot all be one node's.
_CLOCK_SLACK_S = 2


class Found(NamedTuple):
    """The dumps that this node should read."""

    sources: list[Source]
    is_share: bool  # They are only this node's share of many, on storage that all nodes see.
    has_overflowed: bool


class _Share(NamedTuple):
    """This node's place among those that know of a path."""

    node_index: int
    node_count: int


def add_to_facts(
    facts: JobFacts, reader: JobFileReader, found: Found, record: JobRecord
) -> list[Source]:
    """Read the dumps, add those from this job's time to the facts, and return their files.

    A file server's clock may be wrong, so a dump is dated by its own last entry.
    """
    more = reader.job_facts(found.sources, [])
    started_ns = (record.started_at - _CLOCK_SLACK_S) * 1e9
    kept = set()
    for dump in more.dumps:
        last_active_ns = dump.entries[-1].created_ns if dump.entries else dump.written_ns or 0
        if last_active_ns >= started_ns:
            dump.elsewhere = "share" if found.is_share else "all"
            dump.written_ns = None
            facts.dumps.append(dump)
            kept.add(dump.source)
    facts.gaps += more.gaps
    return [source for source in found.sources if source.name in kept]


# The functions below run in the sandbox, as the job's user.


def find(folder: Path, record: JobRecord, facts: JobFacts) -> Found:
    """List the dumps from the job's time under the user's own prefixes.

    Where there are too many to be one node's, the storage is shared, and the nodes divide them.
    """
    earliest = record.started_at - FILE_SERVER_SLACK_S
    latest = record.ended_at + FILE_SERVER_SLACK_S
    sources = []
    is_share = False
    has_overflowed = False
    for prefix, share in (_logged_prefixes(folder, facts) | _noted_prefixes(folder)).items():
        ranks = _ranks_with_dumps(prefix)
        if len(ranks) > MAX_NODE_RANKS:
            ranks = [rank for rank in ranks if int(rank) % share.node_count == share.node_index]
            is_share = True
        has_overflowed |= len(ranks) > MAX_DUMPS
        for rank in ranks[:MAX_DUMPS]:
            path = Path(prefix + rank)
            if earliest <= path.lstat().st_mtime <= latest:
                sources.append(Source(path, printable(str(path)[-600:])))
    has_overflowed |= len(sources) > MAX_DUMPS
    return Found(sources[:MAX_DUMPS], is_share, has_overflowed and bool(sources))


def _noted_prefixes(folder: Path) -> dict[str, _Share]:
    if not os.path.lexists(folder / OWN_PATHS):
        return {}
    with open_plain(folder / OWN_PATHS, follow_links=False) as file:
        lines = re.findall(rb"(?m)^(\d{1,6}) ([1-9]\d{0,5}) (/.*)$", file.read(1 << 20))
    shares = {os.fsdecode(path): _Share(int(index), int(count)) for index, count, path in lines}
    return dict(list(shares.items())[-MAX_PREFIXES:])


def _logged_prefixes(folder: Path, facts: JobFacts) -> dict[str, _Share]:
    """A relative path is looked for from each folder that the job's processes worked in."""
    if not facts.dump_paths:
        return {}
    steps = list(read_notes(folder))
    work_dirs = {work_dir for step in steps for work_dir in step.work_dirs.values()}
    widest = max(steps, key=lambda step: step.node_count, default=None)
    tasks_own = {file.name for file in facts.log_files if (file.task, file.rank) != (None, None)}
    # Other nodes know of the path only if their own tasks' logs show it too.
    share = _Share(0, 1)
    if widest and any(line.file in tasks_own for line in facts.dump_paths):
        share = _Share(widest.node_index, max(widest.node_count, 1))
    prefixes = {}
    for given in list(dict.fromkeys(line.text for line in facts.dump_paths))[-MAX_PREFIXES:]:
        for work_dir in ["/"] if given.startswith("/") else sorted(work_dirs):
            parent, start = os.path.split(os.path.join(work_dir, given))
            prefixes[os.path.join(os.path.normpath(parent), start)] = share
    return prefixes


def _ranks_with_dumps(prefix: str) -> list[str]:
    """Return the digits of each file that is named by this prefix and a rank."""
    parent, start = os.path.split(prefix)
    names = os.listdir(parent) if os.path.isdir(parent) else []
    endings = [name.removeprefix(start) for name in names if name.startswith(start)]
    return sorted((ending for ending in endings if re.fullmatch("[0-9]{1,6}", ending)), key=int)
