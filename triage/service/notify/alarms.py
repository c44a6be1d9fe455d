"""The alarms for the admins' channel, with one function for each occasion.

To avoid a flood, all alarms with the same title within an hour share one message. The stored alarm
is found by its title, so rewording a title starts a new message.
"""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from triage.model.policy import Guard, HostEvent
from triage.reports.labels import BURN_IN_STATES
from triage.reports.slack.admins import alarm_message
from triage.reports.slack.message import Block
from triage.service.context import Context
from triage.service.notify import outbox
from triage.service.store.tables import ActionRow, AlarmRow, AttemptRow, QuarantineRow

GATHERS_S = 3600
_ITEMS_KEPT = 20
_STILL_IN_SERVICE = "They are still in service. Confirm one to drain it, or dismiss it."
_TITLES: dict[Guard | None, str] = {
    None: "Hosts proposed for quarantine",
    "stale": "Not drained: the evidence is stale",
    "exempt": "Not drained: exempt",
    "paused": "Not drained: quarantine is paused",
    "widespread": "Not drained: many hosts show the same fault",
    "cap": "Not drained: the cap is reached",
    "rate": "Not drained: the rate limit is reached",
    "observe": "Would be drained, but the policy only observes",
}
_ADVICE: dict[Guard | None, str] = {
    "widespread": "Look for what they share: a driver, a switch, power. Any that were drained "
    "before the pattern showed stay drained; the rest are still in service.",
    "cap": f"{_STILL_IN_SERVICE} Confirming or releasing a quarantined host makes room.",
    "observe": "Confirm or dismiss them, to keep score of the policy.",
}


def host_proposed(context: Context, session: Session, row: QuarantineRow) -> AlarmRow:
    advice = _ADVICE.get(row.guard, _STILL_IN_SERVICE)
    return _add_to_alarm(
        context, session, row.cluster, _TITLES[row.guard], advice, f"{row.host}: {row.reason}"
    )


def host_resumed(context: Context, session: Session, row: QuarantineRow) -> None:
    advice = "That stands, and the old evidence is spent. If it was a slip, add the host again."
    title = "Quarantined hosts were resumed by hand"
    _add_to_alarm(context, session, row.cluster, title, advice, f"{row.host}: {row.reason}")


def host_taken_over(context: Context, session: Session, row: QuarantineRow) -> None:
    advice = "Someone else's drain was lifted, so ours applies. Release any that were repaired."
    title = "Resumed hosts are drained again"
    _add_to_alarm(context, session, row.cluster, title, advice, f"{row.host}: {row.reason}")


def host_is_still_out(context: Context, session: Session, row: QuarantineRow, why: str) -> None:
    advice = "Someone else has drained them since we did, and only they should undo that."
    title = "Released hosts are still out of service"
    _add_to_alarm(context, session, row.cluster, title, advice, f"{row.host}: {why}")


def host_redrained(context: Context, session: Session, row: QuarantineRow) -> None:
    advice = "That is done once for each reboot. If the host is repaired, release it."
    title = "Uncordoned just after a reboot, and cordoned again"
    _add_to_alarm(context, session, row.cluster, title, advice, f"{row.host}: {row.reason}")


def job_in_cluster_event(context: Context, session: Session, attempt: AttemptRow) -> None:
    title = "Several users' jobs hung within minutes"
    advice = "Look at what they share, such as storage or the network. No host gets a strike."
    item = f"job {attempt.alias or attempt.job_id} of {attempt.user}: {attempt.cause}"
    _add_to_alarm(context, session, attempt.cluster, title, advice, item)


def flapped_together(context: Context, session: Session, cluster: str, event: HostEvent) -> None:
    advice = "Look at what they share, such as a switch. No host gets a strike."
    item = f"{event.host}: {event.code} during job {event.attempt.job_id}"
    _add_to_alarm(context, session, cluster, "Links flapped on many hosts together", advice, item)


def nodes_are_silent(context: Context, session: Session, cluster: str, items: list[str]) -> None:
    title = "Nodes run jobs and do not report"
    advice = "A fault on them would go unseen. `nccl-triage nodes` says more."
    _add_to_alarm(context, session, cluster, title, advice, *items)


def burn_in_ended(
    context: Context, session: Session, row: QuarantineRow, action: ActionRow
) -> None:
    title = f"Burn-in {BURN_IN_STATES[action.outcome or 'could_not_test']}"
    advice = "They are still out of service. `nccl-triage quarantine show` has the tests' output."
    if row.released_by_burn_in:
        title += ", and the hosts are released"
        advice = "One that is quarantined again soon will wait for a person."
    _add_to_alarm(context, session, row.cluster, title, advice, f"{row.host}: {action.detail}")


def job_action_is_stuck(context: Context, session: Session, action: ActionRow) -> None:
    title = "Jobs may be left held or suspended"
    advice = "A controller has not finished with them. See that it runs, or release them by hand."
    item = f"job {action.alias or action.target} of {action.user}. {action.detail}".strip()
    _add_to_alarm(context, session, action.cluster, title, advice, item)


def write(
    context: Context, session: Session, row: AlarmRow, controls: Sequence[Block] = ()
) -> None:
    """Write or rewrite an alarm's message. `controls` are the buttons for its hosts."""
    url = context.review_url()
    message = alarm_message(row.title, row.cluster, row.items, row.total, row.advice, url)
    message.blocks += controls
    outbox.put(session, context.clock.now(), f"alarm {row.id}", message)


def _add_to_alarm(
    context: Context, session: Session, cluster: str, title: str, advice: str, *items: str
) -> AlarmRow:
    """Add hosts or jobs to the last hour's alarm with this title, or start a new alarm."""
    now = context.clock.now()
    alike = select(AlarmRow).filter_by(cluster=cluster, title=title)
    row = session.scalar(alike.where(AlarmRow.raised_at > now - GATHERS_S))
    if row is None:
        row = AlarmRow(
            cluster=cluster, title=title, advice=advice, items=[], total=0, raised_at=now
        )
        session.add(row)
        session.flush()
    row.items = [*row.items, *items][:_ITEMS_KEPT]
    row.total += len(items)
    write(context, session, row)
    return row
