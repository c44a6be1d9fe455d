"""Give the last verdict on a job under `run`, once it has ended.

Each peer leaves its evidence, and one of them gives the verdict on all of it. If some still run,
that verdict is replaced when the last of them ends.
"""

import contextlib
import shutil
import time
from pathlib import Path

from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.live.final_verdict import final_verdict
from triage.model.facts.gap import Gap
from triage.model.facts.scheduler import SchedulerEvent
from triage.model.verdict import Verdict
from triage.readers.folder.reader import read_paths
from triage.run import verdict_files
from triage.run.failure import evidence
from triage.run.hang.exchange import standing_alarm
from triage.run.notes import Notes
from triage.run.out_folder import CLAIM_ON_PART, CLAIM_ON_WHOLE
from triage.run.plan import Plan
from triage.run.process.job_end import JobEnd
from triage.run.terminal import say
from triage.settings.file import known_issues_dir
from triage.util.errors import TriageError

_WAIT_FOR_PEERS_S = 10


def conclude(plan: Plan, end: JobEnd) -> None:
    our_ranks = Notes.load(plan).ranks
    if end.exit_code == 0 and not end.was_ended_by_us:
        if not standing_alarm(plan, our_ranks):
            end = JobEnd(0)  # It may have had a signal, and have dealt with that.
        elif not end.was_signalled:
            end = end._replace(hid_a_failure=_output_shows_a_failure(plan, end))
    folder = _keep_evidence(plan, end)
    is_shared = plan.peers.task_count > 1 and folder == plan.evidence_folder
    missing = _wait_for_peers(plan, end) if is_shared else 0
    has_failed = end.has_failed or (is_shared and bool(evidence.failed_peers(plan)))
    if missing and not end.has_failed:
        return
    if is_shared and not _claim(plan, missing):
        return
    hang = standing_alarm(plan, our_ranks)
    if has_failed:
        post_mortem = _analyze(folder, end, missing)
        verdict = final_verdict(hang.verdict, post_mortem) if hang else post_mortem
        is_overtaken = missing and (plan.evidence_folder / CLAIM_ON_WHOLE).exists()
        if verdict and not is_overtaken:
            _tell(plan, verdict)
    else:
        if hang:
            say("the job has resumed, and has run to its end.")
            verdict_files.save(plan, hang.verdict.model_copy(update={"state": "resumed"}))
        evidence.remove_marks(plan)
    if not missing:
        _clear_up(plan, hang is not None and has_failed)


def _output_shows_a_failure(plan: Plan, end: JobEnd) -> bool:
    """Tell a job that has resumed just before its end from one that has died of its hang."""
    folder = plan.scratch / "evidence"
    try:
        evidence.keep(plan, folder)
    except OSError:
        return False
    verdict = _analyze(folder, end, missing=0)
    return verdict is not None and verdict.cause != "none"


def _keep_evidence(plan: Plan, end: JobEnd) -> Path:
    """Return the folder that holds the evidence. It is our own if the out folder has no room."""
    try:
        if end.has_failed:
            evidence.keep(plan, plan.own_evidence_folder)
        if plan.peers.task_count > 1:
            evidence.mark_ended(plan, end.has_failed)
    except OSError:
        evidence.keep(plan, plan.scratch / "evidence")
        return plan.scratch / "evidence"
    return plan.evidence_folder


def _wait_for_peers(plan: Plan, end: JobEnd) -> int:
    """Return how many have not ended. Only a failed job waits, and its launcher waits for us."""
    deadline = time.monotonic() + (_WAIT_FOR_PEERS_S if end.has_failed else 0)
    while (missing := plan.peers.task_count - len(evidence.ended_peers(plan))) > 0:
        if time.monotonic() >= deadline:
            return missing
        time.sleep(0.5)
    return 0


def _claim(plan: Plan, missing: int) -> bool:
    """Return whether we are the first peer to speak, of those that lack some evidence or none."""
    try:
        (plan.evidence_folder / (CLAIM_ON_PART if missing else CLAIM_ON_WHOLE)).touch(
            exist_ok=False
        )
    except OSError:
        return False
    return True


def _analyze(folder: Path, end: JobEnd, missing: int) -> Verdict | None:
    try:
        facts = read_paths([folder], known_issues_dir())
    except TriageError:
        return None  # The command wrote nothing at all.
    if end.was_signalled or end.was_ended_by_us:
        cancel = SchedulerEvent(kind="cancelled", text="a signal ended the job", source="run")
        facts.scheduler.events.append(cancel)
    if missing:
        why = "they had not ended yet, or do not share the out folder"
        facts.gaps.append(Gap(what=f"the output of {missing} of the tasks", why=why))
    return diagnose(facts)


def _tell(plan: Plan, verdict: Verdict) -> None:
    before = verdict_files.load(plan)
    is_known = before and before.state != "resumed" and _gist(before) == _gist(verdict)
    if is_known or verdict.cause == "none":
        say(f"the job has ended. {verdict.summary} {verdict_files.save(plan, verdict)}")
    else:
        verdict_files.save_and_print(plan, verdict, "the job has failed.")


def _gist(verdict: Verdict) -> object:
    return verdict.cause, verdict.culprit_ranks


def _clear_up(plan: Plan, has_hung: bool) -> None:
    if not evidence.failed_peers(plan):
        with contextlib.suppress(OSError):
            (plan.evidence_folder / CLAIM_ON_WHOLE).unlink()
    # With a launcher that we do not know there may be peers all the same, which need the alarm.
    may_have_peers = plan.peers.task_count == 1 and any(plan.live_folder.glob("*.snapshot"))
    if not (has_hung and may_have_peers):
        shutil.rmtree(plan.live_folder, ignore_errors=True)
