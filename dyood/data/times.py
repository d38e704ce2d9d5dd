"""Reading a column of times, however they are spelled, as plain numbers or as seconds since 1970 in UTC."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from dyood.data.table import Table
from dyood.data.timeline import EPOCH_UNITS, Timeline, are_years
from dyood.errors import InputError

_CLOCKS = ("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p", " %H:%M:%S %z", " %H:%M:%S%z")
_CLEAR_DATES = ("%Y/%m/%d", "%d/%b/%y", "%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%a %d %b %Y")
_CLEAR = [date + clock for clock in _CLOCKS for date in _CLEAR_DATES]
_CLEAR += ["%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%G/W%V", "%Y%m%dT%H%M%S", "%Y%m%dT%H%M%SZ"]
# %y comes first because %Y would read 19 as the year 19.
_ORDERS = {
    order: [f"{start}/{year}{clock}" for clock in _CLOCKS for year in ("%y", "%Y")]
    for order, start in (("day-first", "%d/%m"), ("month-first", "%m/%d"))
}
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_FORMATS = ("number", "date", *EPOCH_UNITS, *_ORDERS)
_YEAR_1000, _YEAR_3000 = -30_610_224_000, 32_503_680_000


class Times(NamedTuple):
    """``values`` is NaN where a cell cannot be read in ``format``."""

    values: np.ndarray
    format: str

    @property
    def unread(self) -> int:
        return int(np.isnan(self.values).sum())


def read_times(table: Table, column: int, time_format: str | None = None) -> Times:
    """The times of a first table, in the given format or in the one that they show."""
    if time_format is not None and time_format not in _FORMATS and "%" not in time_format:
        raise InputError(
            f"--time-format must be a pattern such as %d/%m/%Y or one of {', '.join(_FORMATS)}; got {time_format!r}"
        )
    times = _detect(table, column) if time_format is None else _parse(table, column, time_format)
    _refuse_unread(table, column, times, np.isnan(times.values))
    return times


def read_later_times(table: Table, column: int, like: Times | Timeline, *, optional: bool = False) -> np.ndarray:
    """The times of a further table, on the scale of the first. With ``optional``, an empty cell gives NaN."""
    times = _parse(table, column, like.format)
    # Other spellings of dates are welcome, but the first table settles the order of day and month.
    doubtful = like.format in EPOCH_UNITS or times.unread == table.size or (times.unread and like.format == "date")
    if doubtful and like.format != "number":
        times = _nearest(times, _as_dates(table, column), _start(like))
    unread = np.isnan(times.values)
    if optional and unread.any():
        unread &= table.fetch([f"trim({table.text(column)}) <> ''"])[0]
    _refuse_unread(table, column, times, unread)
    return times.values


def holds_times(table: Table, column: int) -> bool:
    """Whether a column holds dates, timestamps or years, rather than any numbers or text."""
    try:
        times = _detect(table, column)
    except InputError:
        return True  # Dates, in an unknown order.
    known = times.values[~np.isnan(times.values)]
    return 2 * len(known) > table.size and (times.format != "number" or are_years(known))


def _refuse_unread(table: Table, column: int, times: Times, unread: np.ndarray) -> None:
    table.refuse(
        unread,
        column,
        f"which is not a time in the format {times.format!r}; correct the row, or check --time and --time-format",
    )


def _start(like: Times | Timeline) -> float:
    if isinstance(like, Times):
        return float(like.values.min())
    return like.origin * (365.25 / 12 * 86_400 if like.unit == "month" else 1)


def _as_dates(table: Table, column: int) -> Times:
    times = _detect(table, column)
    return _parse(table, column, "%Y") if times.format == "number" else times


def _nearest(first: Times, second: Times, start: float) -> Times:
    """Of two readings, the one that reads more cells, and then the one that lies nearer to ``start``."""
    if first.unread != second.unread or first.unread == len(first.values):
        return min(first, second, key=lambda times: times.unread)
    return min(first, second, key=lambda times: abs(np.nanmedian(times.values) - start))


def _detect(table: Table, column: int) -> Times:
    numbers = _parse(table, column, "number")
    filled = table.size if numbers.unread == 0 else table.one(f"count_if({table.text(column)} <> '')")[0]
    if 2 * (table.size - numbers.unread) > filled:
        return _detect_numbers(table, column, numbers)
    dates = _parse(table, column, "date")
    if table.size - dates.unread == filled:
        return dates
    day_first, month_first = (_parse(table, column, order) for order in _ORDERS)
    if day_first.unread != month_first.unread:
        return min(day_first, month_first, key=lambda times: times.unread)
    table.refuse(
        np.abs(day_first.values - month_first.values) > 0,
        column,
        "where day and month cannot be told apart; give --time-format day-first, month-first or a pattern such as "
        "%d/%m/%Y, or write the dates as 2024-01-31",
    )
    return Times(day_first.values, "date")


def _detect_numbers(table: Table, column: int, numbers: Times) -> Times:
    """The median decides, so that one stray cell is reported instead of changing how the others are read."""
    middle = abs(float(np.nanmedian(numbers.values)))
    digits = f"{middle:.0f}"
    if len(digits) in _PACKED and "1900" <= digits[:4] < "2100":
        packed = _parse(table, column, _PACKED[len(digits)])
        if table.size - packed.unread > 0.7 * (table.size - numbers.unread):
            return packed
    for unit, scale in reversed(EPOCH_UNITS.items()):
        if middle >= 1e8 * scale:
            return _on_calendar(numbers.values / scale, unit)
    return numbers


def _parse(table: Table, column: int, time_format: str) -> Times:
    import duckdb

    if table.types[column].startswith(("DATE", "TIMESTAMP")) and time_format != "number":
        return _on_calendar(_fetch(table, f"epoch(c{column})"), "date")
    if time_format == "number":
        values = _fetch(table, table.number(column))
        return Times(np.where(np.abs(values) < 1e30, values, np.nan), time_format)
    if time_format in EPOCH_UNITS:
        return _on_calendar(_fetch(table, table.number(column)) / EPOCH_UNITS[time_format], time_format)
    text = f"trim({table.text(column)})"
    if "%" in time_format:
        # strptime takes 2019061 for a packed date.
        widths = [width for width, packed in _PACKED.items() if packed == time_format]
        text = f"CASE WHEN length({text}) = {widths[0]} THEN {text} END" if widths else text
        try:
            values = _fetch(table, f"epoch(try_strptime({text}, $patterns))", [time_format])
        except duckdb.Error as error:
            raise InputError(f"--time-format {time_format!r} is no pattern: {str(error).splitlines()[0]}") from None
        return _on_calendar(values, time_format)
    # The cast to a zoned time is slow, and the plain cast ignores zones, so only a cell with an offset takes the first.
    iso = (
        f"CASE WHEN substr({text}, 5, 1) <> '-' THEN NULL "
        rf"WHEN regexp_matches({text}, '^[\d-]+([ T][\d:.]+(Z|\+00:?00)?)?$') "
        f"THEN epoch(try_cast({text} AS TIMESTAMP)) "
        f"ELSE epoch(try_cast({text} AS TIMESTAMPTZ)) END"
    )
    quarter = (
        rf"CASE WHEN regexp_full_match({text}, '\d{{4}}[ -]?Q[1-4]') "
        f"THEN epoch(make_date(left({text}, 4)::INTEGER, right({text}, 1)::INTEGER * 3 - 2, 1)) END"
    )
    slashed = rf"regexp_replace(replace({text}, ',', ''), '^(\w+)[.-](\w+)(?:[.-](\d+))?', '\1/\2/\3')"
    local = rf"epoch(try_strptime(rtrim({slashed}, '/'), $patterns))"
    patterns = _ORDERS.get(time_format, []) + _CLEAR
    return _on_calendar(_fetch(table, f"coalesce({iso}, {local}, {quarter})", patterns), time_format)


def _fetch(table: Table, expression: str, patterns: list[str] | None = None) -> np.ndarray:
    return table.fetch([f"coalesce({expression}, 'nan'::DOUBLE)"], {"patterns": patterns} if patterns else None)[0]


def _on_calendar(seconds: np.ndarray, time_format: str) -> Times:
    return Times(np.where((seconds >= _YEAR_1000) & (seconds < _YEAR_3000), seconds, np.nan), time_format)
