"""Write tables of statistics as CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from triage.model.stats import By, Losses, Stats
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


def of_groups(stats: Stats, by: By) -> str:
    """Write a row for each period and each cause, or each blame."""
    rows = (
        {"since": period.since, "until": period.until, by: name} | dict(losses)
        for period in stats.periods
        for name, losses in period.grouped(by).items()
    )
    return _write(["since", "until", by, *_LOSSES], rows)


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
