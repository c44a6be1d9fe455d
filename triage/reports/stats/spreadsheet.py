"""Write tables of statistics as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from triage.model.stats import Losses, Period, Stats
from triage.util.text import printable

_LOSSES = list(Losses.model_fields)
# A spreadsheet runs a cell that begins with one of these. Some take the full-width forms too.
_FORMULA_SIGNS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def of_rows(kind: type[BaseModel], rows: Iterable[BaseModel]) -> str:
    """Write a column for each field. What a row is about comes before its losses."""
    names = [name for name in kind.model_fields if name not in _LOSSES]
    columns = names + _LOSSES if issubclass(kind, Losses) else list(kind.model_fields)
    return _write(columns, map(dict, rows))


def of_periods(stats: Stats) -> str:
    columns = ["since", "until", *_LOSSES, "quarantine_gpu_hours", "quarantine_host_hours"]
    return _write(columns, map(dict, stats.periods))


def of_causes(stats: Stats) -> str:
    """Write each period's losses twice: by cause, and by blame."""
    rows = (row for period in stats.periods for row in _by_cause_and_blame(period))
    return _write(["since", "until", "by", "name", *_LOSSES], rows)


def _by_cause_and_blame(period: Period) -> Iterable[dict[str, object]]:
    for by, groups in (("cause", period.by_cause), ("blame", period.by_blame)):
        for name, losses in groups.items():
            days = {"since": period.since, "until": period.until}
            yield days | {"by": by, "name": name} | dict(losses)


def _write(columns: list[str], rows: Iterable[Mapping[str, object]]) -> str:
    text = io.StringIO()
    # Where the separator is a semicolon, one in an unquoted name would begin a new cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 3)
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_SIGNS) else text
