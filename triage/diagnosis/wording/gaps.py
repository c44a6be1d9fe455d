"""List the evidence that is missing, and why."""

from collections import defaultdict

from triage.diagnosis.state.case import Case
from triage.diagnosis.wording import live, missing_dumps
from triage.diagnosis.wording.phrases import who
from triage.model.facts.gap import Gap
from triage.util.ranges import name_ranks

_LISTED = 50


def list_gaps(case: Case) -> list[Gap]:
    gaps = [*live.gaps(case), *_warnings(case)] if case.is_live else _of_an_ended_job(case)
    gaps += dict.fromkeys(case.evidence.gaps)
    if len(gaps) > _LISTED:
        gaps[_LISTED:] = [Gap(what=f"{len(gaps) - _LISTED} more", why="not listed")]
    return gaps


def _of_an_ended_job(case: Case) -> list[Gap]:
    job, evidence = case.job, case.evidence
    gaps = []
    if not evidence.dumps:
        gaps.append(Gap(what="all ranks", why="no usable dump"))
    elif job.without_dump:
        gaps.append(Gap(what=who(case, job.without_dump)[:500], why="no usable dump"))
    gaps += missing_dumps.gaps(case)
    gaps += _warnings(case)
    if not evidence.logs_read and not job.has_watchdog:
        gaps.append(Gap(what="the job's log", why="without it, failed calls look finished"))
    if job.hides_waits or (job.may_hide_waits and not case.logs.failures):
        gaps.append(Gap(what="send and recv", why="this backend does not record them"))
    return gaps


def _warnings(case: Case) -> list[Gap]:
    warned: dict[str, list[int]] = defaultdict(list)
    for dump in sorted(case.evidence.dumps, key=lambda dump: dump.rank):
        if dump.warning:
            warned[dump.warning].append(dump.rank)
    return [Gap(what=name_ranks(ranks), why=why) for why, ranks in warned.items()]
