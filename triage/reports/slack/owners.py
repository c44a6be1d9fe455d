"""The messages to a job's owner: an incident, a stall, and what was done to the job."""

from typing import NamedTuple

from triage.model.actions.jobs import JobVerb
from triage.model.admin_api import (
    AboutAJob,
    ActionState,
    IncidentSummary,
    JobActionView,
    Stall,
    StallState,
)
from triage.model.verdict import Advice, Verdict
from triage.reports.labels import CLUSTER_EVENT, advice_on, headline
from triage.reports.slack.buttons import who_pressed
from triage.reports.slack.message import Message, build, footer, link
from triage.util.ranges import fold_hosts, name_ranks
from triage.util.text import printable

_STALL_TITLES: dict[StallState, str] = {
    "hanging": "Job {} seems stuck",
    "unheard": "Job {} seemed stuck, and is no longer heard from",
    "gone": "Job {} was stuck, and those ranks have ended",
    "resumed": "Job {} has resumed",
}
_STALL_OUTCOMES: dict[StallState, str] = {
    "unheard": "Its nodes have stopped sending snapshots. It may have ended, or may still hang.",
    "gone": "They were ended or restarted, and were not seen to move again.",
    "resumed": "It was only a pause. Another like it in this job raises no alarm.",
}
# No snapshot tells a pause that ends with the job from a hang that a restart has cured.
_WENT_ON_UNSEEN = "It went on, by itself or after a restart of its ranks, and has now ended."
_IF_IT_IS_MEANT = (
    "If this pause is meant, set NCCL_TRIAGE_WAIT_S=300 in the job's environment for a longer "
    "wait, or NCCL_TRIAGE_WATCH=0 to switch the watching off."
)
_HOW_TO_CONSENT = (
    "A job can allow its own requeue or cancel, and this one allows neither. On Slurm, that takes "
    "--comment=nccl-triage-allow=requeue,cancel. On Kubernetes, the annotation is "
    "nccl-triage/allow."
)
_UNFINISHED = (
    "nccl-triage began to act on it, and has not been able to finish. The admins have been told. "
    "You can release or resume the job yourself."
)
_DONE: dict[JobVerb, str] = {"requeue": "requeued", "hold": "held", "cancel": "cancelled"}
_ACTION_TITLES: dict[ActionState, str] = {
    "begun": "Job {job} may be left held or suspended",
    "done": "Job {job} was {done}",
    "left_alone": "Job {job} was not {done}",
    "withheld": "Job {job} would have been {done}",
    "failed": "Job {job} could not be {done}",
}


class Links(NamedTuple):
    report: str
    opt_out: str


class StallNotes(NamedTuple):
    """What a stall's message says beside its verdict."""

    is_last: bool = False  # A cap on the owner's messages is reached.
    job_has_ended: bool = False
    remedy: JobVerb | None = None  # What is done to the job once the hang is confirmed.
    could_consent: bool = False  # The site acts on jobs, and this one allows nothing.
    answer: str | None = None  # The button that the owner has pressed.


def owner_message(
    incident: IncidentSummary,
    verdict: Verdict,
    links: Links,
    repeats: int = 0,
    has_thread: bool = True,
    answer: str | None = None,
    is_requeued: bool = False,
) -> Message:
    """Tell an owner about an incident. `repeats` counts later failures of its crash loop.

    `answer` is the button that the owner pressed while the job hung. `is_requeued` says that we
    have requeued the job, or are about to.
    """
    lines = [f"{_job_name(incident)}: {verdict.summary}"]
    if incident.stall_id is not None:
        lines.append("The job was seen stuck while it ran, and has now ended.")
    if answer:
        lines.append(who_pressed(incident.user, answer))
    if is_requeued:
        lines.append("nccl-triage puts it back in the queue, so do not submit it again.")
    if verdict.candidate_ranks:
        lines.append(f"Candidates: {name_ranks(verdict.candidate_ranks)}.")
    if incident.cluster_event:
        lines.append(CLUSTER_EVENT)
    elif verdict.suspect_hosts:
        lines.append(f"Suspect hosts: {fold_hosts(verdict.suspect_hosts)}.")
    lines += _advice(advice_on(verdict, incident.cluster_event, is_requeued))
    if repeats:
        times = "times" if repeats > 1 else "time"
        where = "; see the thread" if has_thread else ""
        lines.append(f"It happened {repeats} more {times} since{where}.")
    title = headline(verdict, incident.cluster_event)
    return _to_owner(title, lines, verdict, links, f"{title} {verdict.suspect_hosts}"[:300])


def stall_message(stall: Stall, verdict: Verdict, links: Links, notes: StallNotes) -> Message:
    """Tell an owner how a running job's stall stands."""
    title = _STALL_TITLES[stall.state]
    if stall.state == "hanging":
        lines = [f"{_job_name(stall)}: {verdict.summary}"]
        if verdict.candidate_ranks:
            lines.append(f"Candidates: {name_ranks(verdict.candidate_ranks)}.")
        lines += _advice(verdict.advice)
        if not notes.answer:
            lines.append(_what_comes_next(notes.remedy))
    elif notes.answer == "not_stuck":
        title = "Job {} is not stuck"
        lines = [f"{_job_name(stall)}: Another pause like this one in this job raises no alarm."]
        lines.append(f"At the time: {verdict.summary}")
    else:
        went_on_unseen = stall.state == "resumed" and notes.job_has_ended
        outcome = _WENT_ON_UNSEEN if went_on_unseen else _STALL_OUTCOMES[stall.state]
        lines = [f"{_job_name(stall)}: {outcome}"]
        lines.append(f"At the time: {verdict.summary}")
    if stall.state == "hanging" and notes.could_consent:
        lines.append(_HOW_TO_CONSENT)
    if stall.state in ("hanging", "resumed"):
        lines.append(_IF_IT_IS_MEANT)
    if notes.answer:
        lines.append(who_pressed(stall.user, notes.answer))
    if notes.is_last:
        lines.append("That is a lot of stalls, so the next ones may not be announced.")
    title = title.format(printable(stall.known_as, 90))
    # A webhook posts again only if the job resumes. If it ends, its incident says so.
    return _to_owner(title, lines, verdict, links, f"stall resumed={stall.state == 'resumed'}")


def action_message(action: JobActionView, report_url: str) -> Message:
    """Tell an owner what came of a requeue, a hold or a cancel."""
    job = printable(action.known_as, 90)
    title = _ACTION_TITLES[action.state].format(job=job, done=_DONE[action.kind])
    lines = [f"{_job_name(action)}: {action.reason}"]
    if action.state == "begun":
        lines.append(_UNFINISHED)
    if action.detail:
        lines.append(action.detail)
    return build(title, lines, link(report_url, "Full report"), f"action {action.id}")


def _what_comes_next(remedy: JobVerb | None) -> str:
    if remedy is None:
        return "The job is still running, and nccl-triage will not end it."
    return f"The job is still running. If it stays stuck, it may be {_DONE[remedy]}, as it allows."


def _advice(steps: list[Advice]) -> list[str]:
    do = [advice.text for advice in steps if advice.kind == "do"]
    avoid = [f"Avoid: {advice.text}" for advice in steps if advice.kind == "avoid"]
    return do[:2] + avoid[:1]


def _to_owner(
    title: str, lines: list[str], verdict: Verdict, links: Links, dedup_key: str
) -> Message:
    small_print = f"{link(links.report, 'Full report')} · {verdict.confidence} confidence"
    message = build(title, lines, small_print, dedup_key)
    message.private_blocks = [footer(link(links.opt_out, "Stop these messages"))]
    return message


def _job_name(job: AboutAJob) -> str:
    """Name a job, such as `Job 12 (train), restart 1, of alice`."""
    # On Kubernetes the id is `namespace/name`, so the name would only be repeated.
    adds_to_id = job.job_name not in ("", job.job_id.partition("/")[2])
    name = f" ({printable(job.job_name, 80)})" if adds_to_id else ""
    restart = f", restart {job.restart}," if job.restart else ""
    return f"Job {job.known_as}{name}{restart} of {printable(job.user, 80)}"
