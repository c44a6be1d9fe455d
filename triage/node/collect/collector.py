"""Turn each ended job's folder into a report in the spool, and then remove the folder.

On Slurm, `nccl-triage flush` runs this after every Epilog. On Kubernetes, the agent does.
"""

import fcntl
import json
import logging
import os
import subprocess
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from triage.model.facts.gap import Gap
from triage.model.facts.host import Check
from triage.model.facts.log import ENDINGS, LineKind, LogLine
from triage.model.facts.scheduler import SchedulerFacts
from triage.model.node_report import MAX_REPORT_BYTES, Attempt, HostFacts, JobFacts, NodeReport
from triage.node import disk, job_folder
from triage.node.checks.probe import HostProbe
from triage.node.checks.run import WITH_AN_INCIDENT, WITH_EVERY_JOB, run_checks
from triage.node.collect import kept_log, user_files
from triage.node.collect.bundle import bundle
from triage.node.job_folder import JobRecord
from triage.node.job_user import user_of
from triage.node.spool import Spool
from triage.node.verdict_file import VerdictFileRequest
from triage.node.watch import first_collective
from triage.readers.job_files import JobFileReader, Source
from triage.readers.known_issues.catalogue import Catalogue
from triage.settings.file import NodeSettings
from triage.util.errors import TriageError
from triage.util.sandbox import User
from triage.util.text import printable


class FolderReader(NamedTuple):
    """How to read an ended job's folder. Each scheduler has its own layout."""

    # It returns the job's facts, and the raw dumps to send after them.
    job_facts: Callable[[Path, JobRecord, JobFileReader], tuple[JobFacts, list[Source]]]
    scheduler_facts: Callable[[Path, JobRecord], SchedulerFacts]


_LEFT_BY_HOOKS = FolderReader(user_files.read, user_files.scheduler_facts)

log = logging.getLogger(__name__)


def collect_ended(
    settings: NodeSettings,
    spool: Spool,
    site_issues: Path | None = None,
    read: FolderReader = _LEFT_BY_HOOKS,
    checks: Sequence[str] = WITH_AN_INCIDENT,
) -> None:
    """Collect every ended folder. Several collectors may run at once, so each locks its folder.

    `checks` names the host checks to run after a job that failed or may have hung.
    """
    for folder in job_folder.ended_folders(settings):
        try:
            handle = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            continue  # Another collector has finished it.
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if (folder / job_folder.RECORD).exists():
                _collect(folder, spool, settings.host_root, site_issues, read, checks)
            # The user may have left any depth of folders and links, which rm handles safely.
            subprocess.run(["/bin/rm", "-rf", "--", str(folder)], check=False)
        except BlockingIOError:
            continue  # Another collector is at work on it.
        except (OSError, ValueError, TypeError) as error:
            log.warning("cannot collect %s, and will try again: %s", folder, error)
        finally:
            os.close(handle)


def attempt_of(record: JobRecord) -> Attempt:
    job = record.job
    return Attempt(
        job_id=job.job_id,
        key=record.key,
        restart=job.restart,
        user=job.user,
        started_at=record.started_at,
        ended_at=record.ended_at,
    )


def host_facts(record: JobRecord) -> HostFacts:
    problem = record.kernel_problem
    gaps = [Gap(what=f"kernel log of {record.job.node}", why=problem)] if problem else []
    return HostFacts(boot_id=record.boot_id, kernel=list(record.kernel), gaps=gaps)


def _collect(
    folder: Path,
    spool: Spool,
    host_root: Path,
    site_issues: Path | None,
    read: FolderReader,
    checks: Sequence[str],
) -> None:
    """Spool one folder's report, its raw dumps, and a request for its verdict."""
    try:
        record = JobRecord.load(folder)
    except json.JSONDecodeError:
        log.warning("the record in %s is damaged, so its job is not reported", folder)
        return
    if not record.ended_at:  # The disk was too full even to complete the record.
        why = "it could not be stored, as the node's disk was full"
        record = record._replace(ended_at=time.time(), disk_was_full=True, kernel_problem=why)
    user = _user(record)
    catalogue, catalogue_gaps = usable_catalogue(site_issues)
    files = JobFileReader(catalogue, on_node=True, user=user)
    facts, dumps = read.job_facts(folder, record, files)
    raw_dumps = bundle(dumps, user) if dumps else None
    report = NodeReport(
        id=folder.name,
        node=record.job.node,
        attempt=attempt_of(record),
        job=_within_limit(facts, record.job.node),
        host=host_facts(record),
        scheduler=read.scheduler_facts(folder, record),
        gpus=len(record.job.gpus) or None,
        start_up_s=_start_up_s(folder, record),
    )
    went_wrong = report.notable or record.failed or _may_have_crashed(record, facts)
    report.host.checks = _checks(record, host_root, checks if went_wrong else WITH_EVERY_JOB)
    report.host.gaps += catalogue_gaps
    if record.disk_was_full:
        why = "the node's disk was full, so some may not have been written"
        report.job.gaps.append(Gap(what=f"the dumps of {report.node}", why=why))
        report.job.had_dump_folder = False
    output = user_files.output_file(folder, user)
    if output and record.keeps_log:
        kept_log.keep(folder, record, user)

    def add_to_spool() -> None:
        spool.add_report(report)
        if raw_dumps:
            spool.add_bundle(report, raw_dumps)
        if output:
            request = VerdictFileRequest(output=output, job_id=record.job.job_id, user=user)
            spool.add_verdict_file_request(report, request)

    try:
        add_to_spool()
    except OSError as error:
        if not disk.is_out_of_room(error):
            raise
        # The job's own files may be what fills the disk, and all of them have been read.
        _remove_users_files(folder, record)
        add_to_spool()
    # Without its record, a folder whose removal is interrupted is not collected again.
    (folder / job_folder.RECORD).unlink()


def _start_up_s(folder: Path, record: JobRecord) -> float | None:
    """Return how long the job took to reach its first collective, if it had pulses to show that."""
    reached_at = record.first_collective_at or first_collective.reached_at(
        folder / job_folder.PULSE_FOLDER, record.started_at
    )
    if reached_at is None or not record.started_at <= reached_at <= record.ended_at + 1:
        return None
    return reached_at - record.started_at


def _may_have_crashed(record: JobRecord, facts: JobFacts) -> bool:
    """Return whether the log shows a death, where the scheduler gave no exit code to go by."""
    shows_death = any(line.kind in (*ENDINGS, "exception", "crash") for line in facts.lines)
    return shows_death and not record.completed


def _remove_users_files(folder: Path, record: JobRecord) -> None:
    """Remove all but the list of logs, which is needed if the folder is collected again."""
    user_folder = folder / "user"
    keep: list[str | Path] = ["!", "-path", user_folder / job_folder.LOG_LIST]
    if user_folder.is_dir():
        subprocess.run(["find", user_folder, "-xdev", "-mindepth", "1", *keep, "-delete"])
        record._replace(disk_was_full=True).save(folder)


def usable_catalogue(site_issues: Path | None) -> tuple[Catalogue, list[Gap]]:
    """Load the known issues. If the site's are broken, go on without them and return a gap."""
    try:
        return Catalogue(site_issues), []
    except TriageError as error:
        return Catalogue(), [Gap(what="the site's known issues", why=printable(str(error), 500))]


def _checks(record: JobRecord, host_root: Path, names: Sequence[str]) -> list[Check]:
    """Run these host checks, and return those that warn or fail."""
    # With no counters from the job's start, no port counts as having been in use.
    host = HostProbe(host_root, links_at_start=record.links or {})
    checks = run_checks(host, names)
    return [check for check in checks if check.status in ("warn", "fail")]


def _user(record: JobRecord) -> User | None:
    """Return the job's user, to read its files as. Without root there is nobody to switch to."""
    return user_of(record.job) if os.geteuid() == 0 else None


def _within_limit(facts: JobFacts, node: str) -> JobFacts:
    """Cut the job's facts down until the report fits the service's limit.

    Otherwise a job could bloat the report, and the host's own facts would be refused along with it.
    """
    room = MAX_REPORT_BYTES - (1 << 20)
    why = f"left out, to keep the report under the limit of {MAX_REPORT_BYTES >> 20} MiB"
    if len(facts.model_dump_json(exclude_none=True)) <= room:
        return facts
    facts.dumps = []
    facts.stacks = []
    facts.gaps.append(Gap(what=f"the dumps of {node}", why=why))
    if len(facts.model_dump_json(exclude_none=True)) > room:
        facts.lines = _first_of_each_kind(facts.lines)
        facts.gaps.append(Gap(what="log lines past the first 1,000 of their kind", why=why))
    return facts


def _first_of_each_kind(lines: list[LogLine]) -> list[LogLine]:
    counts: Counter[LineKind] = Counter()
    kept = []
    for line in lines:
        counts[line.kind] += 1
        if counts[line.kind] <= 1000:
            kept.append(line)
    return kept
