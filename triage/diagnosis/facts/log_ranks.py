"""Work out the job's size, and which rank wrote each log line that does not say so outright."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from triage.model.evidence import Evidence
from triage.model.facts.log import COMMUNICATION_FAILURES, ENDINGS, LogLine


def declared_size(evidence: Evidence) -> int:
    """Return the job's size, or 0 if nothing that knows it says so.

    A `world_size` that the job prints may be a setting that nothing uses. So it counts only as
    confirming the highest rank that the log shows anyway.
    """
    if by_dumps := max((dump.world_size or 0 for dump in evidence.dumps), default=0):
        return by_dumps
    by_hosts = 0 if evidence.collected else max(evidence.hosts, default=-1) + 1
    by_log = (line.size or 0 for line in evidence.lines if line.kind == "identity")
    if size := max([by_hosts, *by_log]):
        return size
    # With a size of 0, only the ranks' own numbers can show that the tasks are ranks.
    if (task_count := _task_count(evidence)) and _tasks_are_ranks(evidence, size=0):
        return task_count
    numbers = (line.group_rank if line.rank is None else line.rank for line in evidence.lines)
    seen = max((number for number in numbers if number is not None), default=-1) + 1
    hints = {line.size for line in evidence.lines if line.kind == "size_hint"}
    return seen if seen in hints else 0


def attribute(evidence: Evidence, size: int) -> list[LogLine]:
    """Return the lines, with `rank` filled in wherever it can be told."""
    has_several_nodes = _has_several_nodes(evidence)
    lines = list(_with_one_ending_each(evidence.lines, has_several_nodes))
    lines = _without_misplaced_ranks(lines, evidence.hosts)
    group_ranks_are_global = _group_ranks_are_global(lines, size)
    tasks_are_ranks = _tasks_are_ranks(evidence, size)
    first_node = None if has_several_nodes else _FirstNode(evidence, lines, size)
    started = [line for line in lines if line.kind == "identity" and line.size == size]
    hosts_of: dict[int | None, set[str | None]] = defaultdict(set)
    ranks_with_pid: dict[int | None, set[int | None]] = defaultdict(set)
    for line in started:
        hosts_of[line.group_rank].add(line.host)
        ranks_with_pid[line.pid].add(line.group_rank)

    def rank_of(line: LogLine) -> int | None:
        if line.kind == "identity" and line.task_count:
            return line.task if tasks_are_ranks else None
        if line.kind == "identity":
            # A communicator of the job's whole size numbers its ranks as the job does.
            is_whole_job = line.size == size and len(hosts_of[line.group_rank]) == 1
            return line.group_rank if is_whole_job else None
        if line.group_rank is not None and (group_ranks_are_global or line.group == "default"):
            return line.group_rank
        if line.local_rank is not None:
            # Another node may have used the same pid, unless every rank's is known.
            if line.pid and len(ranks_with_pid[line.pid]) == 1 and len(hosts_of) >= size:
                return next(iter(ranks_with_pid[line.pid]))
            return line.local_rank if first_node and first_node.wrote(line) else None
        return line.task if tasks_are_ranks else None

    attributed = []
    for line in lines:
        rank = rank_of(line) if line.rank is None else None
        attributed.append(line if rank is None else replace(line, rank=rank))
    return attributed


def _has_several_nodes(evidence: Evidence) -> bool:
    """Each pod has a launcher of its own, as a node has."""
    return len({*evidence.nodes, *evidence.hosts.values()}) > 1 or len(evidence.pods) > 1


def _with_one_ending_each(lines: list[LogLine], has_several_nodes: bool) -> Iterator[LogLine]:
    """torchrun reports its first failure by the local rank, and then again in its table."""
    endings = [line for line in lines if line.kind in ENDINGS]
    in_a_table = {(line.file, line.pid) for line in endings if line.local_rank is None and line.pid}
    for line in lines:
        if line.kind not in ENDINGS or line.local_rank is None:
            yield line
        elif (line.file, line.pid) not in in_a_table:
            # Lightning's local rank has been taken for the global one, which holds on one node.
            yield replace(line, rank=None) if has_several_nodes else line


def _without_misplaced_ranks(lines: list[LogLine], hosts: dict[int, str]) -> list[LogLine]:
    """If MPI's rank ran on another host than the job's rank did, it is not that rank.

    mpirun may have started a launcher on each host. torchrun's own numbers are always the job's.
    """
    short_names = {rank: host.partition(".")[0] for rank, host in hosts.items()}
    known = set(short_names.values())

    def is_misplaced(line: LogLine) -> bool:
        if line.kind not in ENDINGS or line.rank is None or not line.host:
            return False
        host = line.host.partition(".")[0]
        is_elsewhere = host in known and short_names.get(line.rank, host) != host
        return is_elsewhere and not line.text.startswith("torchrun")

    return [replace(line, rank=None) if is_misplaced(line) else line for line in lines]


class _FirstNode:
    """Tells whether a launcher's line is from the job's first node, where its ranks are global."""

    def __init__(self, evidence: Evidence, lines: list[LogLine], size: int) -> None:
        ranks = [dump.rank for dump in evidence.dumps] + list(evidence.hosts)
        ranks += [line.rank for line in lines if line.rank is not None]
        self._lowest = min(ranks, default=None)
        self._size = max(size, max(ranks, default=-1) + 1)
        self._size_is_declared = size > 0
        self._is_the_only_host = bool(evidence.hosts or evidence.nodes)
        reports = {(line.local_rank, line.pid) for line in lines if line.local_rank is not None}
        self._launchers_that_failed = len(reports)

    def wrote(self, line: LogLine) -> bool:
        local_size = line.local_size or 0
        ran_every_rank = self._size <= local_size
        if self._size_is_declared and ran_every_rank:
            return True
        if self._lowest is None or self._lowest >= local_size or self._launchers_that_failed > 1:
            return False
        # torchrun, which gives a pid, often runs on several nodes that share one log.
        return line.pid is None or ran_every_rank or self._is_the_only_host


def _group_ranks_are_global(lines: list[LogLine], size: int) -> bool:
    """`Rank N` counts within a group. Only the whole job's group reaches past half its size."""
    numbered = [line for line in lines if line.group_rank is not None and line.kind != "identity"]
    if not size or any(line.rank not in (None, line.group_rank) for line in numbered):
        return False
    ranks = {line.group_rank or 0 for line in numbered}
    if not ranks or not size / 2 <= max(ranks) < size:
        return False
    seqs = {line.work.seq for line in numbered if line.work}
    return len(seqs) <= 1 or len(ranks) == size


def _task_count(evidence: Evidence) -> int | None:
    """Return how many tasks the step had, unless the logs are of steps of different sizes."""
    counts = {line.task_count for line in evidence.lines if line.task_count}
    return counts.pop() if len(counts) == 1 else None


def _tasks_are_ranks(evidence: Evidence, size: int) -> bool:
    """Return whether the lines' task labels are ranks. A task may also be a node's launcher."""
    labelled = [line for line in evidence.lines if line.task is not None]
    if not labelled or any(line.kind == "launcher" for line in evidence.lines):
        return False
    if any(line.rank not in (None, line.task) for line in labelled):
        return False
    failed = [line for line in labelled if line.kind in COMMUNICATION_FAILURES]
    if any(line.group_rank not in (None, line.task) for line in failed):
        return False
    if size and (task_count := _task_count(evidence)):
        return task_count == size
    hosts = len(evidence.nodes or set(evidence.hosts.values()))
    highest = max(line.task or 0 for line in labelled)
    labels_agree = any(line.task and line.task in (line.rank, line.group_rank) for line in labelled)
    more_tasks_than_hosts = 0 < hosts <= highest < size
    one_rank_on_each_host = 0 < highest < size == hosts
    return labels_agree or more_tasks_than_hosts or one_rank_on_each_host
