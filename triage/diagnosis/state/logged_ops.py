"""Make a one-entry dump of a rank's timeout line, so that logs and dumps go through one engine.

Such an entry has its operation, its sequence number, its element counts and perhaps its stack. It
has no dtypes, no times and no history.
"""

from collections import Counter, defaultdict

from triage.diagnosis.facts.rank_lines import LogFacts
from triage.diagnosis.state.frames import operation_name
from triage.diagnosis.state.job import DEFAULT_GROUP
from triage.model.facts.dump import Call, Group, RankDump, Stack
from triage.model.facts.entries import Entries, Entry
from triage.model.facts.log import LogLine
from triage.util.ranges import has_rank

# A log's names for operations, and a dump's. Send, recv and batches are left out, since a line
# does not say who their peers were.
_DUMP_NAMES = {
    "ALLREDUCE": "all_reduce",
    "ALLREDUCE_COALESCED": "allreduce_coalesced",
    "BARRIER": "all_reduce_barrier",
    "BROADCAST": "broadcast",
    "REDUCE": "reduce",
    "ALLGATHER": "all_gather",
    "_ALLGATHER_BASE": "_all_gather_base",
    "REDUCE_SCATTER": "reduce_scatter",
    "_REDUCE_SCATTER_BASE": "_reduce_scatter_base",
    "GATHER": "gather",
    "SCATTER": "scatter",
    "ALLTOALL": "all_to_all",
    "ALLTOALL_BASE": "all_to_all",
}
_POINT_TO_POINT = ("SEND", "RECV", "COALESCED")


def one_entry_dumps(logs: LogFacts, dumps: list[RankDump]) -> list[RankDump]:
    """Return a dump for each rank that has none, and whose line shows its group and its place."""
    lines = {
        rank: own.failure for rank, own in logs.by_rank.items() if own.failure and own.failure.work
    }
    wanted = lines.keys() - {dump.rank for dump in dumps}
    if not wanted:
        return []
    groups = _Groups(list(lines.values()), dumps)
    made = []
    for rank in sorted(wanted):
        line = lines[rank]
        assert line.work is not None
        group = groups.of(rank, line)
        if group and line.work.seq and line.work.op in _DUMP_NAMES:
            made.append(_dump(rank, line, group, logs.of(rank).stack))
    return made


class _Groups:
    """Tells which process group a line is about."""

    def __init__(self, lines: list[LogLine], dumps: list[RankDump]) -> None:
        self._known: dict[str, dict[str | None, Group]] = defaultdict(dict)
        for dump in dumps:
            for group in dump.groups:
                name = "default" if group.desc == DEFAULT_GROUP else group.name
                self._known[name][group.members] = group
        # Older releases name no group. It is the default one if nothing hints at any other.
        self._unnamed_is_default = self._known.keys() <= {"default"} and all(
            line.group in (None, "default")
            and line.group_rank == line.rank
            and not (line.work and line.work.op in _POINT_TO_POINT)
            for line in lines
        )
        # Groups that were made by splitting can share a name. Their group ranks then repeat.
        places = Counter((line.group, line.group_rank) for line in lines if line.group != "default")
        self._shared_names = {name for (name, _), count in places.items() if count > 1}

    def of(self, rank: int, line: LogLine) -> Group | None:
        name = line.group or ("default" if self._unnamed_is_default else None)
        if name is None or line.names_a_local_group:
            return None
        for members, group in self._known.get(name, {}).items():
            if members is None or has_rank(members, rank):
                return group
        if name in self._known or name in self._shared_names:
            return None
        desc = DEFAULT_GROUP if name == "default" else ""
        return Group("0" if desc else name, desc, None, None, None, None, None, False, False, True)


def _dump(rank: int, line: LogLine, group: Group, stack: Stack) -> RankDump:
    work = line.work
    assert work is not None and work.seq is not None
    op = _DUMP_NAMES[work.op]
    if op == "all_reduce" and operation_name(stack) == "barrier":
        op = "all_reduce_barrier"
    call = Call(
        group=0,
        op=op,
        p2p=False,
        sends_to=(),
        receives_from=(),
        inputs="",
        outputs="",
        input_numel=-1 if work.numel_in is None else work.numel_in,
        output_numel=-1 if work.numel_out is None else work.numel_out,
        dtypes="",
        stack=0,
    )
    # The watchdog reports a group's oldest unfinished operation, so all before it have finished.
    progress = group._replace(
        enqueued=None, finished=work.seq - 1, p2p_finished=None, from_counters=False
    )
    return RankDump.model_construct(
        rank=rank,
        source=line.source,
        version="",
        on_gpu=True,
        from_start=False,
        hides_p2p=False,
        groups=[progress],
        stacks=[stack],
        calls=[call],
        entries=Entries.of([Entry(0, work.seq, "failed", 0, None)]),
    )
