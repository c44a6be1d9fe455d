"""Word the Slack messages for job owners and admins. service/notify sends them.

A user's text must never become a mention or a link. So it goes only in `plain_text` blocks, and is
escaped in a message's fallback text.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from triage.model.admin_api import (
    AboutAJob,
    IncidentSummary,
    Quarantine,
    QuarantineState,
    Stall,
    StallState,
)
from triage.model.verdict import Verdict
from triage.reports.labels import CLUSTER_EVENT, headline
from triage.util.ranges import fold_hosts, name_ranks
from triage.util.text import printable

Block = dict[str, Any]
_LINE_LIMIT = 700  # A phone's screen holds little more.
_TEXT_LIMIT = 3900  # Slack allows 4,000 characters in the fallback text of an edit.
_QUARANTINE_TITLES: dict[QuarantineState, str] = {
    "proposed": "{} was not drained after all",
    "draining": "Quarantining {}",
    "drained": "{} is quarantined",
    "held_by_other": "{} is quarantined, behind someone else's drain",
    "releasing": "{} was quarantined, and is being released",
    "released": "{} was quarantined, and is released",
}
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


class Message(BaseModel, populate_by_name=True):
    """A Slack message. The outbox stores it as JSON, with the aliases as its keys."""

    text: str  # The fallback text, which notifications show.
    blocks: list[Block]
    private_blocks: list[Block] = []  # Added where only the job's own user reads the message.
    # A webhook cannot edit a message, so it posts a new version only if this key has changed.
    dedup_key: str = Field(alias="gist")

    def blocks_for(self, private: bool) -> list[Block]:
        return self.blocks + self.private_blocks if private else self.blocks


class Links(NamedTuple):
    report: str
    opt_out: str


def owner_message(
    incident: IncidentSummary,
    verdict: Verdict,
    links: Links,
    repeats: int = 0,
    has_thread: bool = True,
) -> Message:
    """Tell an owner about an incident. `repeats` counts later failures of its crash loop."""
    lines = [f"{_job_name(incident)}: {verdict.summary}"]
    if incident.stall_id is not None:
        lines.append("The job was seen stuck while it ran, and has now ended.")
    if verdict.candidate_ranks:
        lines.append(f"Candidates: {name_ranks(verdict.candidate_ranks)}.")
    if incident.cluster_event:
        lines.append(CLUSTER_EVENT)
    else:
        if verdict.suspect_hosts:
            lines.append(f"Suspect hosts: {fold_hosts(verdict.suspect_hosts)}.")
        lines += _advice(verdict)
    if repeats:
        times = "times" if repeats > 1 else "time"
        where = "; see the thread" if has_thread else ""
        lines.append(f"It happened {repeats} more {times} since{where}.")
    title = headline(verdict, incident.cluster_event)
    return _to_owner(title, lines, verdict, links, f"{title} {verdict.suspect_hosts}"[:300])


def stall_message(
    stall: Stall, verdict: Verdict, links: Links, is_last: bool, job_has_ended: bool
) -> Message:
    """Tell an owner how a running job's stall stands. `is_last` says that a cap is reached."""
    if stall.state == "hanging":
        lines = [f"{_job_name(stall)}: {verdict.summary}"]
        if verdict.candidate_ranks:
            lines.append(f"Candidates: {name_ranks(verdict.candidate_ranks)}.")
        lines += _advice(verdict)
        lines.append("The job is still running, and nccl-triage will not end it.")
    else:
        went_on_unseen = stall.state == "resumed" and job_has_ended
        outcome = _WENT_ON_UNSEEN if went_on_unseen else _STALL_OUTCOMES[stall.state]
        lines = [f"{_job_name(stall)}: {outcome}"]
        lines.append(f"At the time: {verdict.summary}")
    if stall.state in ("hanging", "resumed"):
        lines.append(_IF_IT_IS_MEANT)
    if is_last:
        lines.append("That is a lot of stalls, so the next ones may not be announced.")
    title = _STALL_TITLES[stall.state].format(printable(stall.known_as, 90))
    # A webhook posts again only if the job resumes. If it ends, its incident says so.
    return _to_owner(title, lines, verdict, links, f"stall resumed={stall.state == 'resumed'}")


def _advice(verdict: Verdict) -> list[str]:
    do = [advice.text for advice in verdict.advice if advice.kind == "do"]
    avoid = [f"Avoid: {advice.text}" for advice in verdict.advice if advice.kind == "avoid"]
    return do[:2] + avoid[:1]


def _to_owner(
    title: str, lines: list[str], verdict: Verdict, links: Links, dedup_key: str
) -> Message:
    footer = f"{_link(links.report, 'Full report')} · {verdict.confidence} confidence"
    message = _message(title, lines, footer, dedup_key)
    message.private_blocks = [_footer(_link(links.opt_out, "Stop these messages"))]
    return message


def _job_name(job: AboutAJob) -> str:
    """Name a job, such as `Job 12 (train), restart 1, of alice`."""
    # On Kubernetes the id is `namespace/name`, so the name would only be repeated.
    adds_to_id = job.job_name not in ("", job.job_id.partition("/")[2])
    name = f" ({printable(job.job_name, 80)})" if adds_to_id else ""
    restart = f", restart {job.restart}," if job.restart else ""
    return f"Job {job.known_as}{name}{restart} of {printable(job.user, 80)}"


def quarantine_message(quarantine: Quarantine, url: str) -> Message:
    """Tell the admins about an automatic quarantine, and which commands they can answer with."""
    host = quarantine.host
    lines = [_in_cluster(quarantine.reason, quarantine.cluster), *quarantine.evidence[:3]]
    if quarantine.note:
        lines.append(f"Note: {quarantine.note}.")
    if quarantine.state not in ("releasing", "released"):
        if quarantine.review == "confirmed":
            lines.append(f"Confirmed. nccl-triage quarantine release {host}")
        else:
            lines.append(f"nccl-triage quarantine confirm | dismiss | release {host}")
    title = _QUARANTINE_TITLES[quarantine.state].format(host)
    was_called_off = quarantine.state == "proposed"
    dedup_key = f"{quarantine.reason} {was_called_off}"
    return _message(title, lines, _link(url, "Review"), dedup_key)


def alarm_message(
    title: str, cluster: str, items: Sequence[str], total: int, advice: str, url: str
) -> Message:
    """Tell the admins about `total` hosts or jobs, of which `items` lists the first few."""
    lines = [printable(item, 150) for item in items]
    if total > len(items):
        lines.append(f"and {total - len(items):,} more")
    lines.append(advice)
    # The key changes for each of the first four items, and then whenever the total doubles.
    dedup_key = f"{title} {min(total, 4)} {total.bit_length()}"
    return _message(_in_cluster(title, cluster), lines, _link(url, "Review"), dedup_key)


def _in_cluster(text: str, cluster: str) -> str:
    return text if cluster == "default" else f"{text} ({cluster})"


def _message(title: str, lines: list[str], footer: str, dedup_key: str) -> Message:
    """Build a message within Slack's limits. Only the footer is markup."""
    title = printable(title, 150)
    lines = [printable(line, _LINE_LIMIT) for line in lines]
    text = _escape("\n".join([title, *lines]))
    if len(text) > _TEXT_LIMIT:
        text = text[:_TEXT_LIMIT].rpartition("\n")[0]
    blocks: list[Block] = [{"type": "header", "text": _plain(title)}]
    blocks += [{"type": "section", "text": _plain(line)} for line in lines]
    blocks.append(_footer(footer))
    return Message(text=text, blocks=blocks, dedup_key=dedup_key)


def _footer(mrkdwn: str) -> Block:
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": mrkdwn}]}


def _link(url: str, label: str) -> str:
    return f"<{_escape(url)}|{label}>"


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
