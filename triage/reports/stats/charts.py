"""Draw a period's incidents and lost GPU-hours as stacked bars, with pygal.

Each chart is SVG for a page to include. It has no script and loads nothing. No user's text goes
into one: its only words are the names of causes, and dates.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple
from xml.etree.ElementTree import Element

import pygal
from markupsafe import Markup
from pygal.style import Style

from triage.model.stats import By, Period, Stats
from triage.reports.labels import CAUSES
from triage.reports.stats import words

# It gives the address of the incidents of one period that have one cause or blame.
LinkTo = Callable[[Period, By, str], str]

QUARANTINE = "quarantine"
# From Paul Tol's and Okabe and Ito's palettes, which stay apart for colour-blind readers.
COLOURS = {
    "rank_stalled": "#0072b2",
    "rank_died": "#e69f00",
    "collective_mismatch": "#56b4e9",
    "argument_mismatch": "#009e73",
    "deadlock": "#332288",
    "gpu_hang": "#cc79a7",
    "network_fault": "#999933",
    "hardware_fault": "#d55e00",
    "misconfiguration": "#882255",
    "undetermined": "#8a8f98",
    "none": "#d5d9e0",
    "code": "#0072b2",
    "machine": "#d55e00",
    "cluster": "#cc79a7",
    "unknown": "#8a8f98",
    QUARANTINE: "#2b2f36",
}
LABELS = dict[str, str]([(QUARANTINE, "Quarantined"), *CAUSES.items(), *words.SIDES.items()])
_DATES_SHOWN = 5


class Chart(NamedTuple):
    title: str
    svg: Markup
    series: list[str]  # Each has a colour and a label.


def charts(stats: Stats, link_to: LinkTo, pause: Callable[[], None]) -> Iterator[Chart]:
    """Draw the four charts. `pause` is called for each bar, so that more urgent work can run."""
    draw = partial(_chart, stats, link_to, pause)
    yield draw("Incidents by cause", "cause", in_hours=False)
    yield draw("GPU-hours lost, by cause", "cause", in_hours=True)
    yield draw("Incidents by code or machine", "blame", in_hours=False)
    yield draw("GPU-hours lost, by code or machine", "blame", in_hours=True)


def _chart(
    stats: Stats, link_to: LinkTo, pause: Callable[[], None], title: str, by: By, in_hours: bool
) -> Chart:
    def in_words(value: float) -> str:
        """Format a bar's value. pygal calls this as it draws each bar, so the pause is here."""
        pause()
        return words.hours(value) if in_hours else _whole(value)

    series: list[str] = list(stats.grouped(by))
    if in_hours and stats.quarantine_gpu_hours:
        series.append(QUARANTINE)
    bars = _stacked_bars(stats, [COLOURS[name] for name in series])
    for name in series:
        values = []
        for period in stats.periods:
            value = _value(period, by, name, in_hours)
            link = {"href": link_to(period, by, name), "target": "_self"} if value else None
            label = f"{LABELS[name]}, {_span(period)}"
            values.append({"value": value or None, "label": label, "xlink": link})
        bars.add(LABELS[name], values, formatter=in_words)
    bars.add_xml_filter(lambda svg: _for_a_page(svg, title))
    return Chart(title, Markup(bars.render()), series)


def _stacked_bars(stats: Stats, colours: list[str]) -> pygal.StackedBar:
    style = Style(
        background="transparent",
        plot_background="transparent",
        foreground="#59616e",
        foreground_strong="#59616e",
        guide_stroke_color="#d5d9e0",
        major_guide_stroke_color="#d5d9e0",
        colors=colours or ["#fff"],
        opacity="1",
        stroke_opacity="0",
        font_family="system-ui, sans-serif",
        label_font_size=13,
        major_label_font_size=13,
    )
    return pygal.StackedBar(
        style=style,
        width=480,
        height=230,
        margin=6,
        margin_right=28,
        js=[],
        disable_xml_declaration=True,
        show_legend=False,  # The page has one, whose text wraps on a phone.
        x_labels=[f"{period.since:%b %d}" for period in stats.periods],
        x_labels_major_count=_DATES_SHOWN,
        show_minor_x_labels=False,
        truncate_label=-1,
        max_scale=5,
        min_scale=1,
        value_formatter=lambda value: f"{value:,.10g}",
        no_data_text="None",
    )


def _for_a_page(svg: Element, title: str) -> Element:
    """Drop pygal's script, and keep the keyboard out of the hundreds of bars.

    The page's tables have the same figures and links.
    """
    for parent in list(svg.iter()):
        for child in list(parent):
            if child.tag == "script" or (parent is svg and child.tag == "title"):
                parent.remove(child)
            elif child.tag == "a":
                child.set("tabindex", "-1")
    svg.set("role", "img")
    svg.set("aria-label", title)
    return svg


def _value(period: Period, by: By, name: str, in_hours: bool) -> float:
    if name == QUARANTINE:
        return period.quarantine_gpu_hours
    losses = [each for group, each in period.grouped(by).items() if group == name]
    return sum(each.gpu_hours if in_hours else each.incidents for each in losses)


def _span(period: Period) -> str:
    return (
        f"{period.since}" if period.since == period.until else f"{period.since} to {period.until}"
    )


def _whole(value: float) -> str:
    return f"{value:,.0f}"
