"""The messages to the admins' channel: an automatic quarantine, and an alarm."""

from collections.abc import Sequence

from triage.model.admin_api import AuditEntry, Quarantine, QuarantineState
from triage.reports.labels import burn_in_line
from triage.reports.slack.buttons import admin_buttons
from triage.reports.slack.message import Block, Message, build, link, section
from triage.util.text import printable

_QUARANTINE_TITLES: dict[QuarantineState, str] = {
    "proposed": "{} was not drained after all",
    "draining": "Quarantining {}",
    "drained": "{} is quarantined",
    "held_by_other": "{} is quarantined, behind someone else's drain",
    "releasing": "{} was quarantined, and is being released",
    "released": "{} was quarantined, and is released",
}
_DID = {"add": "Added", "confirm": "Confirmed", "dismiss": "Dismissed", "release": "Released"}


def quarantine_message(quarantine: Quarantine, url: str) -> Message:
    """Tell the admins about an automatic quarantine, and which commands they can answer with."""
    host = quarantine.host
    lines = [_in_cluster(quarantine.reason, quarantine.cluster), *quarantine.evidence[:3]]
    if quarantine.note:
        lines.append(f"Note: {quarantine.note}.")
    if quarantine.burn_in:
        lines.append(burn_in_line(quarantine.burn_in))
    if quarantine.state not in ("releasing", "released"):
        if quarantine.review == "confirmed":
            lines.append(f"Confirmed. nccl-triage quarantine release {host}")
        else:
            lines.append(f"nccl-triage quarantine confirm | dismiss | release {host}")
    title = _QUARANTINE_TITLES[quarantine.state].format(host)
    was_called_off = quarantine.state == "proposed"
    dedup_key = f"{quarantine.reason} {was_called_off}"
    return build(title, lines, link(url, "Review"), dedup_key)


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
    return build(_in_cluster(title, cluster), lines, link(url, "Review"), dedup_key)


def entry_controls(entry: Quarantine, log: Sequence[AuditEntry], is_named: bool) -> list[Block]:
    """Return who has done what to an entry, and its buttons.

    `is_named` puts the host's name first, for a message that is about several.
    """
    deeds = [_deed(line) for line in log]
    name = f"{entry.host} is {entry.state.replace('_', ' ')}."
    line = " ".join([name, *deeds] if is_named else deeds)
    blocks = [section(line)] if line else []
    return blocks + admin_buttons(entry)


def _deed(line: AuditEntry) -> str:
    return f"{_DID.get(line.what, 'A burn-in was asked for')} by {line.who}."


def _in_cluster(text: str, cluster: str) -> str:
    return text if cluster == "default" else f"{text} ({cluster})"
