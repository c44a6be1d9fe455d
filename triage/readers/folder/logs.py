"""Read the job's logs in a folder, and the other text files that prove to be logs."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import PurePath
from typing import NamedTuple

from triage.model.evidence import Evidence
from triage.model.facts.gap import Gap
from triage.model.facts.log import LogLine
from triage.model.node_report import JobFacts
from triage.readers.folder import attempts
from triage.readers.folder.file_kinds import Kind
from triage.readers.job_files import JobFileReader, Source
from triage.readers.job_log.attempts.last_failed import shows_failure
from triage.readers.job_log.reader import QUOTES_A_KERNEL_LOG

_PERHAPS_LOGS: tuple[Kind, ...] = ("json", "named_like_a_dump", "other_text", "kernel_log")
_SUFFIXES_OF_PASTES = ("", ".txt", ".text", ".log", ".out", ".err", ".json", ".jsonl", ".ndjson")


class Found(NamedTuple):
    logs: set[str]  # The names of the files that were logs.
    with_kernel_lines: list[Source]  # Other text files, which hold some lines of a kernel log.


def read(reader: JobFileReader, by_kind: Mapping[Kind, list[Source]], evidence: Evidence) -> Found:
    """Add the logs' facts to the evidence."""
    logs = [source._replace(task=attempts.task_of(source.name)) for source in by_kind["log"]]
    facts = reader.job_facts([], logs)
    _add(evidence, facts)
    unread = {gap.what for gap in facts.gaps} - {line.file for line in facts.lines}
    names = {source.name for source in logs} - unread
    more = reader.job_facts([], [source for kind in _PERHAPS_LOGS for source in by_kind[kind]])
    quoting = {gap.what for gap in more.gaps if gap.why == QUOTES_A_KERNEL_LOG}
    proven = _keep_real_logs(more, by_kind, has_other_logs=bool(names))
    _add(evidence, more)
    quoting = set(filter(_may_be_a_paste, quoting - proven))
    return Found(names | proven, [text for text in by_kind["other_text"] if text.name in quoting])


def _add(evidence: Evidence, facts: JobFacts) -> None:
    evidence.lines += facts.lines
    evidence.dump_paths += [line.text for line in facts.dump_paths]
    evidence.issues += facts.issues
    evidence.logs_read += facts.logs_read
    evidence.gaps += facts.gaps


def _keep_real_logs(
    facts: JobFacts, by_kind: Mapping[Kind, list[Source]], has_other_logs: bool
) -> set[str]:
    """Remove what came from files that are no logs, and return the names of the rest.

    Code and notes quote errors too. So it takes a rank's own line, or else a failure in a file that
    may be a paste, where there is no other log.
    """
    lines: dict[str, list[LogLine]] = defaultdict(list)
    for line in facts.lines:
        lines[line.file].append(line)
    logs = {file for file in lines if any(map(_is_a_ranks_own, lines[file]))}
    pastes = {
        file
        for file in lines.keys() - logs
        if _may_be_a_paste(file) and shows_failure(lines[file], facts.issues)
    }
    exports = {source.name for source in by_kind["json"]}
    logs |= pastes & exports if has_other_logs else pastes
    kernel_logs = {source.name for source in by_kind["kernel_log"]}
    facts.gaps = [
        gap
        for gap in facts.gaps
        if gap.what in exports or gap.what in logs or gap.what.rpartition(":")[0] in logs
        if gap.why != QUOTES_A_KERNEL_LOG or gap.what not in kernel_logs
    ]
    why = "it quotes a failure, but may be no log; to have it read, give it by name"
    facts.gaps += [Gap(what=file, why=why) for file in sorted(pastes - logs - kernel_logs)]
    facts.lines = [line for line in facts.lines if line.file in logs]
    facts.dump_paths = [line for line in facts.dump_paths if line.file in logs]
    facts.logs_read = len(logs)
    return logs


def _may_be_a_paste(file: str) -> bool:
    return PurePath(file).suffix.lower() in _SUFFIXES_OF_PASTES


def _is_a_ranks_own(line: LogLine) -> bool:
    return line.rank is not None or line.work is not None or line.pid is not None
