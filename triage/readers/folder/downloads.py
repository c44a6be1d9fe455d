"""Decide whether `analyze` goes by an incident's download, or by the other files that it has.

A download holds the service's saved evidence, each node's raw dumps as NODE.tar, and hosts.json.
The saved evidence is never pooled with other files. It has their facts already, or else they may be
another job's. Whichever side is not read is listed as a gap.
"""

import filecmp
from collections.abc import Collection, Sequence
from pathlib import Path, PurePath

from triage.model.evidence import HOSTS_NAME, Evidence
from triage.model.facts.gap import Gap
from triage.readers.job_files import Source
from triage.util.errors import TriageError

_SET_ASIDE = "an incident's download is analysed alone; to analyse this one, give it by name"
_NOT_READ = (
    "not read, since an incident's download is analysed alone; to use its raw dumps with other "
    "files, unpack it and give its NODE.tar files and hosts.json by name"
)


def is_given(path: Path, paths: Collection[Path]) -> bool:
    """Return whether the user named this saved evidence, or the folder that it lies in."""
    return path in paths or path.parent in paths


def set_aside(saved: Sequence[Source]) -> list[Gap]:
    return [Gap(what=source.name, why=_SET_ASIDE) for source in saved]


def is_beside(source: Source, saved: Sequence[Source]) -> bool:
    """Return whether a file may be the raw dumps or the host map of one of these downloads."""
    name = PurePath(source.name)
    # A packed download is `dumps.tar`, or `dumps (1).tar`, and may be another incident's.
    is_a_nodes_tar = name.suffix == ".tar" and not name.name.startswith("dumps")
    is_named_so = is_a_nodes_tar or name.name == HOSTS_NAME
    return is_named_so and any(name.parent == PurePath(one.name).parent for one in saved)


def read(saved: Sequence[Source], others: Sequence[Source]) -> Evidence:
    """Read a download's saved evidence, and list the other files as not read.

    There may be several copies of it, as when an archive lies beside what was unpacked from it.
    """
    # It is imported only here, since its validators take time to build.
    from triage.readers import saved_evidence

    first = saved[0]
    for other in saved[1:]:
        if not filecmp.cmp(first.path, other.path, shallow=False):
            raise TriageError(f"{first.name} and {other.name} are different downloads; give one")
    try:
        evidence = saved_evidence.read(first.path)
    except TriageError as error:
        way_out = "the raw dumps beside it can still be given by name"
        raise TriageError(f"{first.name}: {error}; {way_out}") from error
    own_names = {HOSTS_NAME, *(f"{node}.tar" for node in evidence.kernel)}
    unread = [source.name for source in others if PurePath(source.name).name not in own_names]
    if unread:
        more = f" and {len(unread) - 1:,} more" if len(unread) > 1 else ""
        add_gaps(evidence, [Gap(what=min(unread) + more, why=_NOT_READ)])
    return evidence


def add_gaps(evidence: Evidence, gaps: Sequence[Gap]) -> None:
    """Add gaps to saved evidence, and to its alarm, whose verdict may be the one that is kept."""
    evidence.gaps += gaps
    if evidence.alarm:
        evidence.alarm.gaps += gaps
