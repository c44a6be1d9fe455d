"""Ask running ranks for their Flight Recorder dumps, and digest those."""

import time
from collections.abc import Mapping

from triage.model.facts.dump import Group, RankDump
from triage.model.facts.gap import Gap
from triage.node.watch.pulse_files import Pulse, PulseFiles
from triage.readers.job_files import JobFileReader, Source
from triage.readers.known_issues.catalogue import Catalogue
from triage.util.ranges import fold_ranks, fold_strides

_ANSWER_TIME_LIMIT_S = 4


def take_dumps(ranks: Mapping[int, PulseFiles], gaps: list[Gap]) -> list[RankDump]:
    """Return the dumps of these ranks, and add a gap for each rank that gives none.

    No dump is left behind, so none can later be taken for a sign of how the job ended.
    """
    if not ranks:
        return []
    for files in ranks.values():
        files.ask_for_dump()
    deadline = time.monotonic() + _ANSWER_TIME_LIMIT_S
    while time.monotonic() < deadline and not all(files.has_dump() for files in ranks.values()):
        time.sleep(0.05)
    sources = []
    for rank, files in ranks.items():
        files.remove("request")
        if files.has_dump():
            sources.append(Source(files.dump, f"live_rank_{rank}"))
        else:
            why = f"the rank gave none within {_ANSWER_TIME_LIMIT_S} s"
            gaps.append(Gap(what=f"rank {rank}'s dump", why=why))
    facts = JobFileReader(Catalogue(), on_node=True).job_facts(sources, logs=[])
    for files in ranks.values():
        files.remove("dump")
    gaps += facts.gaps
    for dump in facts.dumps:
        if dump.rank in ranks and (pulse := ranks[dump.rank].read()):
            dump.groups = [_with_members(group, pulse) for group in dump.groups]
    return facts.dumps


def _with_members(group: Group, pulse: Pulse) -> Group:
    members = pulse.members.get(group.name, [])
    if group.members or pulse.rank not in members:
        return group
    return group._replace(members=fold_strides(fold_ranks(members)))
