"""Render what `inspect` found, for a terminal or as one HTML page."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from triage.model.inspection import Inspection, Outcome, ProfileRow, RankActivity, StackGroup
from triage.reports.html import CONTENT_POLICY, environment
from triage.reports.terminal import plain, table
from triage.util.ranges import fold_hosts, name_ranks

_HEADLINES: dict[Outcome, tuple[str, str]] = {
    "stuck": ("Seems stuck", "red"),
    "held_up": ("Waiting for a rank that works", "yellow"),
    "slow": ("Slowed by a straggler", "yellow"),
    "uneven": ("Moving, unevenly", "yellow"),
    "moving": ("Moving", "green"),
    "idle": ("Idle", "yellow"),
    "unknown": ("Could not be read", "yellow"),
    "no_ranks": ("No ranks", "yellow"),
}
_ACTIVITIES: dict[RankActivity, str] = {
    "waiting": "waiting for others",
    "working": "working",
    "still": "still",
    "stopped": "stopped",
    "holding_gil": "holding the GIL",
    "unknown": "could not be read",
}
_GROUPS_SHOWN = 12
_FRAMES_SHOWN = 6
_NAMES_SHOWN = 4


def render(inspection: Inspection) -> RenderableType:
    headline, colour = _HEADLINES[inspection.outcome]
    parts: list[RenderableType] = [Text(headline, f"bold {colour}"), plain(inspection.summary)]
    for group in inspection.groups[:_GROUPS_SHOWN]:
        parts += [Text(), plain(_title(group), "bold"), *map(_indented, _stack_lines(group))]
    if (more := len(inspection.groups) - _GROUPS_SHOWN) > 0:
        parts.append(plain(f"{more} more groups are in the JSON and on the page.", "dim"))
    for straggler in inspection.stragglers[:_NAMES_SHOWN]:
        who = name_ranks(straggler.ranks)
        rows = [(f"{r.share:.0%}", f"{r.peers_share:.0%}", _line(r)) for r in straggler.profile]
        parts += [Text("\nWhere the time goes", "bold")]
        parts += [_indented(table([who, "the others", "line"], rows))]
    sections = {
        "Evidence": [observation.text for observation in inspection.evidence],
        "Gaps": [f"{gap.what}: {gap.why}" for gap in inspection.gaps],
        "Next": [f"{advice.kind.title()}: {advice.text}" for advice in inspection.advice],
    }
    for name, lines in sections.items():
        if lines:
            parts += [Text(f"\n{name}", "bold"), *(_indented(plain(f"- {x}")) for x in lines)]
    return Group(*parts)


def page(inspection: Inspection, subject: str) -> str:
    template = environment("triage.reports").get_template("inspection.html")
    return template.render(
        inspection=inspection,
        subject=subject,
        headline=_HEADLINES[inspection.outcome][0],
        content_policy=CONTENT_POLICY,
        title_of=_title,
        line_of=_line,
    )


def _title(group: StackGroup) -> str:
    if group.ranks:
        who = name_ranks(group.ranks)
    else:
        who = "pid " + ", ".join(map(str, group.pids[:_NAMES_SHOWN]))
        who += " and more" if len(group.pids) > _NAMES_SHOWN else ""
    hosts = group.hosts
    where = fold_hosts(hosts) if len(hosts) <= _NAMES_SHOWN else f"{len(hosts)} hosts"
    pid = f" (pid {group.pids[0]})" if len(group.ranks) == 1 else ""
    share = f", {group.share:.0%} of the time here" if 0 < group.share < 1 else ""
    return f"{who} on {where}{pid}: {_ACTIVITIES[group.activity]}{share}"


def _line(place: StackGroup | ProfileRow) -> str:
    line = f"{place.function} ({place.call_site})" if place.call_site else "no line of the job's"
    return f"{line}, in {place.call}" if place.call else line


def _stack_lines(group: StackGroup) -> list[Text]:
    if not group.share:
        return []
    lines = [plain(_line(group))]
    lines += [plain(f"  from {frame}", "dim") for frame in group.frames[1:_FRAMES_SHOWN]]
    if group.worker_frames:
        innermost, *callers = group.worker_frames[:_FRAMES_SHOWN]
        lines.append(plain(f"its DataLoader's worker is in {innermost}"))
        lines += [plain(f"  from {frame}", "dim") for frame in callers]
    return lines


def _indented(part: RenderableType) -> RenderableType:
    return Padding(part, (0, 0, 0, 2), expand=False)
