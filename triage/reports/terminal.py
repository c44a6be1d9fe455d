"""Render a verdict or a list of checks for a terminal, with rich.

A user's text always goes in through `plain`, so that it is never read as markup or as an escape
code.
"""

from collections.abc import Iterable, Sequence

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from triage.model.facts.host import Check
from triage.model.verdict import Activity, Observation, StackView, Verdict
from triage.reports.labels import CLUSTER_EVENT, STATES, advice_on, role_names, title
from triage.util.ranges import fold_hosts, name_ranks, shorten
from triage.util.text import printable

_ROLE_STYLES = {"culprit": "bold red", "candidate": "yellow"}
_STATUS_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "not applicable": "dim"}
_ACTIVITIES_SHOWN = 10
_FRAMES_SHOWN = 6

_Row = tuple[Text, ...]


def plain(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style=style)


def as_text(part: RenderableType, for_stdout: bool = False) -> str:
    """Render a part as a string.

    It gets colours and the terminal's width only if it is `for_stdout`, and that is a terminal.
    """
    terminal = None if for_stdout else False
    console = Console(force_terminal=terminal, markup=False, highlight=False, emoji=False)
    console.width = min(console.width, 120) if console.is_terminal else 100
    with console.capture() as captured:
        console.print(part)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    result = Table(box=None, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*map(plain, row))
    return result


def render(verdict: Verdict, cluster_event: bool = False) -> RenderableType:
    is_calm = verdict.cause == "none" or verdict.state == "resumed"
    colour = "bold green" if is_calm else "bold red"
    heading = Text.assemble(
        (title(verdict, cluster_event), colour),
        (f"  ({verdict.cause}, {verdict.confidence} confidence)", "dim"),
    )
    parts: list[RenderableType] = [heading, plain(verdict.summary)]
    if verdict.state in STATES:
        parts.append(plain(STATES[verdict.state]))
    if cluster_event:
        parts.append(plain(CLUSTER_EVENT))
    if verdict.candidate_ranks:
        parts.append(plain(f"Candidates: {name_ranks(verdict.candidate_ranks)}"))
    if verdict.suspect_hosts and not cluster_event:
        parts.append(plain(f"Suspect hosts: {fold_hosts(verdict.suspect_hosts)}", "bold"))
    details = verdict.details
    activities = details.activities[:_ACTIVITIES_SHOWN]
    steps = advice_on(verdict, cluster_event)
    sections: dict[str, list[_Row]] = {
        "Ranks": [_activity_row(activity, cluster_event) for activity in activities],
        "Evidence": [_evidence_row(observation) for observation in verdict.evidence],
        "Stacks": [row for view in details.stacks[:2] for row in _stack_rows(view)],
        "Gaps": [(plain("-"), plain(f"{gap.what}: {gap.why}")) for gap in verdict.gaps],
        "Next": [(plain(advice.kind.title()), plain(advice.text)) for advice in steps],
    }
    for name, rows in sections.items():
        if rows:
            parts += [Text(f"\n{name}", style="bold"), _indented_grid(rows)]
    return Group(*parts)


def _indented_grid(rows: list[_Row]) -> RenderableType:
    grid = Table.grid(padding=(0, 1))
    for _ in rows[0]:
        grid.add_column(overflow="fold")
    for row in rows:
        grid.add_row(*row)
    return Padding(grid, (0, 0, 0, 2), expand=False)


def _activity_row(activity: Activity, cluster_event: bool) -> _Row:
    role = plain(role_names(cluster_event)[activity.role], _ROLE_STYLES.get(activity.role, ""))
    return plain(shorten(activity.ranks, 3)), role, plain(activity.doing)


def _evidence_row(observation: Observation) -> _Row:
    source = f" [{observation.source}]" if observation.source else ""
    return plain("-"), plain(observation.text) + plain(source, "dim")


def _stack_rows(view: StackView) -> list[_Row]:
    """Show a stack from just above where it parts from the other one, or its innermost frames."""
    start = len(view.frames) - _FRAMES_SHOWN if view.parts_at is None else view.parts_at - 1
    rows: list[_Row] = [(plain(f"{name_ranks(view.ranks)} {view.title}:"),)]
    for index in range(max(start, 0), len(view.frames)):
        marker = "  <- they part here" if index == view.parts_at else ""
        rows.append((plain(f"  {view.frames[index]}") + plain(marker, "yellow"),))
    return rows


def checks_table(checks: Sequence[Check]) -> RenderableType:
    result = table(["check", "result", "detail"], [])
    for check in checks:
        detail = plain(check.detail)
        if check.fix:
            detail += Text("\nFix: ") + plain(check.fix)
        result.add_row(check.name, plain(check.status, _STATUS_STYLES[check.status]), detail)
    return result
