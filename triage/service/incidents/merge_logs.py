"""Join the logs that an attempt's nodes have read, where tasks or ranks had files of their own.

Only here can it be seen that two nodes have read one file, or that files on different nodes belong
to different steps, or to different runs of torchrun's workers.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from triage.model.evidence import Evidence
from triage.model.facts.gap import Gap
from triage.model.facts.log import ENDINGS, SIGNS_OF_A_HANG, LineKind, LogLine
from triage.model.facts.log_file import LogFile, Span
from triage.model.node_report import JobFacts
from triage.readers.job_log.attempts.last_failed import shows_failure

# The files of one run are first seen within this time, even if some are closed again at once.
_OPENED_TOGETHER_S = 3
# srun and slurmstepd write these about others, in whichever file they have.
_ABOUT_OTHERS: tuple[LineKind, ...] = (*ENDINGS, "out_of_memory", "node_failed", "cancelled")


@dataclass
class _Log:
    node: str
    file: LogFile
    lines: list[LogLine]

    @property
    def span(self) -> Span:
        return self.file.span or Span(0, float("inf"))


class Logs:
    """Takes each node's lines, and then adds those that count to the evidence."""

    def __init__(self) -> None:
        self._logs: list[_Log] = []
        self._other_lines: list[LogLine] = []  # Of files that their node has not described.

    def add(self, node: str, job: JobFacts) -> None:
        logs = {file.name: _Log(node, file, []) for file in job.log_files}
        for line in job.lines:
            lines = logs[line.file].lines if line.file in logs else self._other_lines
            lines.append(line)
        self._logs += logs.values()

    def add_to(self, evidence: Evidence) -> None:
        logs = _each_read_once(self._logs)
        _make_names_distinct(logs)
        failed = _last_to_fail(logs, evidence)
        if failed:
            logs = _of_the_same_run(logs, failed, evidence)
        evidence.logs_read -= len(self._logs) - len(logs)
        _drop_what_tee_repeats(logs)
        evidence.lines += self._other_lines
        for log in logs:
            evidence.lines += _with_their_writer(log)
            if log.file.rank is not None:
                evidence.logs_of_rank[log.file.rank] += 1
            elif log.file.task is not None:
                evidence.logs_of_task[log.file.task] += 1
        if failed:  # Otherwise nothing shows which step's tasks were the job's ranks.
            evidence.lines += [_identity(log) for log in logs if _has_one_writer(log.file)]


def _each_read_once(logs: list[_Log]) -> list[_Log]:
    """Keep one node's reading of a file that several have written. It is then no one task's."""
    readers: dict[str, list[_Log]] = defaultdict(list)
    for log in logs:
        readers[log.file.identity].append(log)
    kept = []
    for readings in readers.values():
        first = min(readings, key=lambda log: (log.span.opened_at, log.node))
        own = [log for log in readings if log.node == first.node]
        if len(own) < len(readings):
            for log in own:
                log.file = log.file.model_copy(update={"task": None, "rank": None})
        kept += own
    return kept


def _make_names_distinct(logs: list[_Log]) -> None:
    """Nodes may each have a file of one name, as on their own disks."""
    uses = Counter(log.file.name for log in logs)
    for log in logs:
        if uses[log.file.name] > 1:
            name = f"{log.node}/{log.file.name}"[:1000]
            log.file = log.file.model_copy(update={"name": name})
            log.lines = [replace(line, file=name) for line in log.lines]


def _last_to_fail(logs: list[_Log], evidence: Evidence) -> _Log | None:
    """Return the newest log of a step that shows a hang, or else the newest with any failure."""
    of_steps = [log for log in logs if log.file.span]
    hung = [log for log in of_steps if any(line.kind in SIGNS_OF_A_HANG for line in log.lines)]
    failed = hung or [log for log in of_steps if shows_failure(log.lines, evidence.issues)]
    return max(failed, key=lambda log: log.span.opened_at, default=None)


def _of_the_same_run(logs: list[_Log], failed: _Log, evidence: Evidence) -> list[_Log]:
    """Keep the logs that were open with the failed one, and list those others that failed too."""
    kept = []
    also_failed = []
    for log in logs:
        first, second = sorted((log.span, failed.span))
        if second.opened_at <= max(first.closed_at, first.opened_at + _OPENED_TOGETHER_S):
            kept.append(log)
        elif shows_failure(log.lines, evidence.issues):
            also_failed.append(log.file.name[:900])
    if also_failed:
        more = f" and {len(also_failed) - 1:,} more" if len(also_failed) > 1 else ""
        why = "set aside as another step or restart, which also failed"
        evidence.gaps.append(Gap(what=min(also_failed) + more, why=why))
    return kept


def _drop_what_tee_repeats(logs: list[_Log]) -> None:
    """`torchrun --tee` copies a worker's lines to its own output. Keep each in one place.

    A copy that names its rank is the better one, since it stands among the launcher's lines.
    """
    of_ranks = [log for log in logs if log.file.rank is not None]
    if not of_ranks:
        return
    shared = [log for log in logs if log.file.rank is None]
    copies = {(line.kind, line.text, line.rank) for log in shared for line in log.lines}

    def has_named_copy(log: _Log, line: LogLine) -> bool:
        return (line.kind, line.text, log.file.rank) in copies

    _drop(of_ranks, has_named_copy)
    originals = {(line.kind, line.text) for log in of_ranks for line in log.lines}
    _drop(shared, lambda _, line: line.rank is None and (line.kind, line.text) in originals)


def _drop(logs: list[_Log], is_dropped: Callable[[_Log, LogLine], bool]) -> None:
    """Remove lines. A stack's frames move on to the first remaining line that has that stack."""
    for log in logs:
        stacks = {line.stack_id: line.stack for line in log.lines if line.stack}
        kept = [line for line in log.lines if not is_dropped(log, line)]
        log.lines = [replace(line, stack=stacks.pop(line.stack_id, None)) for line in kept]


def _with_their_writer(log: _Log) -> Iterator[LogLine]:
    for line in log.lines:
        if line.kind in _ABOUT_OTHERS or not _has_one_writer(log.file):
            yield line
        elif log.file.rank is not None:
            yield line if line.rank is not None else replace(line, rank=log.file.rank)
        else:
            yield line if line.task is not None else replace(line, task=log.file.task)


def _has_one_writer(file: LogFile) -> bool:
    return file.rank is not None or file.task is not None


def _identity(log: _Log) -> LogLine:
    """State, as a line of the log might have, which task or rank ran on this node."""
    file = log.file
    line = LogLine(kind="identity", text=f"written on {log.node}", file=file.name, host=log.node)
    if file.rank is not None:
        return replace(line, rank=file.rank, group_rank=file.rank, size=file.size)
    return replace(line, task=file.task, task_count=file.size)
