"""Merge an attempt's stored node reports into the Evidence for one diagnosis."""

from collections.abc import Iterable
from dataclasses import replace

import zstandard
from pydantic_core import from_json

from triage.model.evidence import Evidence
from triage.model.facts.dump import RankDump
from triage.model.facts.gap import MIDDLE_NOT_READ, Gap
from triage.model.facts.log import SIGNS_OF_A_HANG
from triage.model.node_report import NodeReport
from triage.readers.common_bugs.catalogue import common_bugs
from triage.service.incidents.merge_logs import Logs
from triage.service.parsed_reports import ParsedReports
from triage.util.ranges import fold_hosts
from triage.util.text import printable


def merge_reports(
    bodies: Iterable[bytes], nodes: list[str] | None, report_cache: ParsedReports | None = None
) -> Evidence:
    """Merge compressed reports. `nodes` is the allocation, or None if it was never announced.

    A report from outside the allocation counts only if it has the attempt's key. Kubernetes'
    operator gives that to agents, and cannot list a pod that came and went while it was down.
    """
    evidence = Evidence(collected=True, nodes=nodes or [], common_bugs=common_bugs())
    allocated = set(evidence.nodes)
    reported = set()
    logs = Logs()
    for body in bodies:
        cached = report_cache.take(body) if report_cache else None
        report = cached or _parse(body)
        if not allocated or report.node in allocated or report.attempt.key:
            reported.add(report.node)
            _add(evidence, report)
            logs.add(report.node, report.job)
    logs.add_to(evidence)
    evidence.lines = list(dict.fromkeys(evidence.lines))
    has_last_stacks = any(stack.why != "running" for stack in evidence.stacks)
    shows_a_hang = has_last_stacks or any(line.kind in SIGNS_OF_A_HANG for line in evidence.lines)
    if evidence.logs_read and not shows_a_hang:
        # Dumps under a path of the user's own may be another job's, since this job's log is clean.
        evidence.dumps = [dump for dump in evidence.dumps if not dump.elsewhere]
    _unplace_if_shared([dump for dump in evidence.dumps if dump.elsewhere])
    if evidence.dump_paths:
        # A node that did not read the line which names that path has not looked there.
        evidence.complete_nodes.clear()
    if silent := allocated - reported:
        evidence.gaps.insert(0, Gap(what=printable(fold_hosts(silent), 500), why="never reported"))
    if nodes is None:
        evidence.gaps.append(Gap(what="the job's nodes", why="the scheduler has not announced it"))
    return evidence


def _parse(body: bytes) -> NodeReport:
    text = zstandard.ZstdDecompressor().stream_reader(body).read()
    return NodeReport.model_validate(from_json(text))


def _add(evidence: Evidence, report: NodeReport) -> None:
    job = report.job
    for dump in job.dumps:
        # Without the node's name, the dumps of one step have the same series on every node.
        dump.series = dump.series.removeprefix(f"{report.node}/")
        dump.host = report.node
    for stack in job.stacks:
        stack.host = report.node
    if report.host.kernel:
        # A known issue's line may be a record of this node's kernel, which names no host.
        records = {(event.source, event.text) for event in report.host.kernel}
        job.lines = [
            replace(line, host=report.node) if (line.file, line.text) in records else line
            for line in job.lines
        ]
    evidence.dumps += job.dumps
    evidence.stacks += job.stacks
    evidence.dump_paths += [line.text for line in job.dump_paths]
    evidence.issues += job.issues
    evidence.checks[report.node] = report.host.checks
    evidence.logs_read += job.logs_read
    if job.logs_read:
        evidence.hosts_with_logs.add(report.node)
    evidence.gaps += job.gaps + report.host.gaps
    evidence.kernel[report.node] = report.host.kernel
    evidence.scheduler.events += report.scheduler.events
    if report.scheduler.exclude_option:
        evidence.scheduler.exclude_option = report.scheduler.exclude_option
    could_get_dumps = job.had_dump_folder or job.dumps
    # Any job that runs long enough has a long log, and that casts no doubt on its dumps.
    read_them_all = all(gap.why == MIDDLE_NOT_READ for gap in job.gaps)
    if could_get_dumps and read_them_all and not any(dump.elsewhere for dump in job.dumps):
        evidence.complete_nodes.add(report.node)


def _unplace_if_shared(dumps: list[RankDump]) -> None:
    """Forget which node found these dumps, unless each plainly found them on its own disk.

    They lie under a path of the user's own. On shared storage, the node that found a dump need not
    be the one that ran its rank.
    """
    each_found_once = len({(dump.series, dump.rank) for dump in dumps}) == len(dumps)
    on_several_nodes = len({dump.host for dump in dumps}) > 1
    none_passed_over = all(dump.elsewhere == "all" for dump in dumps)
    if not (each_found_once and on_several_nodes and none_passed_over):
        for dump in dumps:
            dump.host = None
