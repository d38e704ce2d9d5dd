"""Reading a column of times as plain numbers, or as seconds since 1970 in UTC."""

import re
from datetime import date
from typing import NamedTuple

import numpy as np

from dyood.data.tables.cells import Table
from dyood.data.tables.columns import Column, plain
from dyood.data.tables.values import Marks, number
from dyood.data.timeline import EPOCH_UNITS, Timeline
from dyood.errors import InputError

_ORDERS = ("day-first", "month-first")
_PACKED = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_FORMATS = ("number", "date", *EPOCH_UNITS, *_ORDERS)
_YEAR_1000, _YEAR_3000 = -30_610_224_000, 32_503_680_000
_ZONE = r"(?:Z|UTC|GMT)?(?:([-+]\d\d):?(\d\d)?)?"
_CLOCK = rf"[ T,]+([01]?\d|2[0-3]):([0-5]\d)(?::([0-6]\d(?:\.\d+)?))? ?([AaPp][Mm])? ?{_ZONE}$"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = rf"(?i:\b({'|'.join(_MONTHS)})[a-z]*\b)"
_DIGITS = r"\d{1,4}([-/. ])\d\d?\1\d{2,4}(?![.\d])|(19|20)\d\d([-/ ]?[QW]|[-/])\d\d?\b"
DATE = re.compile(rf"{_DIGITS}|.{{0,9}}{_MONTH_NAME}\W[\d\W]*\d\d")
_STAMP = re.compile(r"((19|20)\d\d([01]\d(\d\d){0,4})?|([6-9]|[12]\d)\d{8}(\d{3}){0,3})(\.\d+)?")


class Times(NamedTuple):
    """``values`` is NaN where a cell cannot be read in ``format``."""

    values: np.ndarray
    format: str

    @property
    def unread(self) -> int:
        return int(np.isnan(self.values).sum())


def time_column(table: Table, given: Column) -> int:
    """The column for ``--time``, which may join several, as in year,month,day."""
    if "," not in str(given) or table.columns.named(str(given)) is not None:
        return table.columns.find(given, "--time")
    parts = [table.columns.find(name, "--time") for name in str(given).split(",")]
    names = [table.columns.names[part] for part in parts]
    marks = [{"quarter": "Q", "week": "W"}.get(plain(name), "") for name in names]
    texts = (rf"regexp_replace({table.text(p)}, '^(\d+)(\.0)?$', '{m}\1')" for p, m in zip(parts, marks, strict=True))
    return table.derive(",".join(names), " || ' ' || ".join(f"nullif({text}, '')" for text in texts), parts)


def read_times(table: Table, column: int, time_format: str | None = None, *, optional: bool = False) -> Times:
    """The times of a first table, in the given format or in the one that they show."""
    if time_format is not None and time_format not in _FORMATS and "%" not in time_format:
        raise InputError(
            f"--time-format must be a pattern such as %d/%m/%Y or one of {', '.join(_FORMATS)}; got {time_format!r}"
        )
    times = _detect(table, column) if time_format is None else _parse(table, column, time_format)
    return _checked(table, column, times, optional)


def read_later_times(table: Table, column: int, like: Times | Timeline, *, optional: bool = False) -> np.ndarray:
    """The times of a further table, on the scale of the first. With ``optional``, an empty cell gives NaN."""
    times = _parse(table, column, like.format)
    # Other spellings of dates are welcome, but the first table settles the order of day and month.
    doubtful = like.format in EPOCH_UNITS or times.unread == table.size or (times.unread and like.format == "date")
    if doubtful and like.format != "number":
        other = _detect(table, column)
        other = _parse(table, column, "%Y") if other.format == "number" else other
        if other.unread < table.size:
            times = min(times, other, key=lambda t: (t.unread, t.unread < table.size and _distance(t, start_of(like))))
    return _checked(table, column, times, optional).values


def holds_times(table: Table, column: int) -> bool:
    """Whether most of a column's first cells look like dates, timestamps or years."""
    texts = table.sample(column)
    return sum(bool(DATE.match(text) or _STAMP.fullmatch(text)) for text in texts) > 0.7 * len(texts)


def start_of(like: Times | Timeline) -> float:
    if isinstance(like, Times):
        return float(np.nanmin(like.values))
    return (
        float(np.datetime64(int(like.origin), "M").astype("M8[s]").view(int)) if like.unit == "month" else like.origin
    )


def _distance(times: Times, start: float) -> float:
    return abs(float(np.nanmedian(times.values)) - start)


def _checked(table: Table, column: int, times: Times, optional: bool) -> Times:
    if (unread := np.isnan(times.values)).any():
        text = f"trim({table.text(column)})"
        filled, zoned = table.fetch([f"{text} <> ''", rf"regexp_matches({text}, ':\d\d.* [A-Z]{{3,5}}$')"])
        zone = "whose zone could be one of several; write an offset such as +01:00, or spell it out in --time-format"
        table.refuse(unread & zoned, column, zone)
        problem = f"which is not a time in the format {times.format!r}; correct it, or check --time and --time-format"
        table.refuse(unread & filled if optional else unread, column, problem)
    return times


def _detect(table: Table, column: int) -> Times:
    if table.holds_periods(column):
        raise table.columns.error(
            f"{table.columns.names[column]!r} holds pandas periods, which Parquet stores as counts; save them with "
            ".dt.to_timestamp(), or give --time-format number"
        )
    numbers = _parse(table, column, "number")
    filled = table.size if numbers.unread == 0 else table.one(f"count_if({table.text(column)} <> '')")[0]
    if 2 * (table.size - numbers.unread) > filled:
        return _detect_numbers(table, column, numbers)
    ask = "or write the dates as 2024-01-31"
    short = rf"regexp_matches({table.text(column)}, '^\s*\d\d?[-/. ](\d\d?|\pL+)[-/. ]\d\d?(\D|$)')"
    problem = f"whose year has two digits; give a --time-format such as %y-%m-%d, %d.%m.%y or month-first, {ask}"
    table.refuse(table.fetch([short])[0], column, problem)
    dates = _parse(table, column, "date")
    if table.size - dates.unread == filled:
        return dates
    day_first, month_first = (_parse(table, column, order) for order in _ORDERS)
    if day_first.unread != month_first.unread:
        return min(day_first, month_first, key=lambda times: times.unread)
    problem = f"where day and month cannot be told apart; give --time-format day-first or month-first, {ask}"
    table.refuse(np.abs(day_first.values - month_first.values) > 0, column, problem)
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
            seconds = numbers.values / scale
            problem = f"which is early in 1970 if it counts {unit} as most rows do; use one unit, or give --time-format"
            table.refuse((seconds >= 0) & (seconds < 1e7), column, problem)
            return _on_calendar(seconds, unit)
    return numbers


def _parse(table: Table, column: int, time_format: str) -> Times:
    import duckdb

    if table.types[column].startswith(("DATE", "TIMESTAMP")) and time_format != "number":
        return _on_calendar(_fetch(table, f"epoch({table.sql[column]})"), "date")
    if time_format == "number" or time_format in EPOCH_UNITS:
        values = _fetch(table, number(table, column))
        if np.isnan(values).any() and Marks.of(table, column) == Marks(commas=True):
            values = _fetch(table, number(table, column, decimal_comma=True))
        if time_format == "number":
            return Times(np.where(np.abs(values) < 1e30, values, np.nan), time_format)
        return _on_calendar(values / EPOCH_UNITS[time_format], time_format)
    text = f"trim({table.text(column)})"
    if "%" not in time_format:
        return _on_calendar(_dates(table, text, time_format), time_format)
    if widths := [width for width, packed in {4: "%Y", **_PACKED}.items() if packed == time_format]:
        text = rf"regexp_extract({text}, '^(\d{{{widths[0]}}})(\.0)?$', 1)"  # strptime would take 2019061 for a date.
    if "%Z" in time_format:
        text = f"CASE WHEN regexp_matches({text}, 'UTC|GMT|[a-z]/[A-Z]') THEN {text} END"
    time = f"try_strptime({text}, $pattern)"
    time += f" - to_years(100 * (year({time}) >= 2050)::INTEGER)" if "%y" in time_format else ""
    try:
        return _on_calendar(_fetch(table, f"epoch({time})", pattern=time_format), time_format)
    except duckdb.Error as error:
        raise InputError(f"--time-format {time_format!r} is no pattern: {str(error).splitlines()[0]}") from None


def _dates(table: Table, text: str, order: str) -> np.ndarray:
    """DuckDB casts plain ISO times. Any other is a clock, and a day that is read once however many rows have it."""
    seconds = _fetch(
        table,
        rf"""CASE WHEN regexp_matches({text}, '^\d{{4}}-[\d-]+([ T][\d:.]+(Z|\+00:?00)?)?$')
        THEN epoch(try_cast({text} AS TIMESTAMP)) WHEN regexp_matches({text}, '^\d{{4}}-.* \pL+/\w+$')
        THEN epoch(try_cast({text} AS TIMESTAMPTZ)) END""",
    )
    if not np.isnan(seconds).any():
        return seconds
    days, (codes,) = table.coded(table.derive("", f"regexp_replace({text}, '{_CLOCK}', '')"))
    hour, minute, second, zone, zone_minute = (f"coalesce(try_cast(p.{part} AS DOUBLE), 0)" for part in "hmszy")
    clock = f"""list_transform([regexp_extract({text}, '{_CLOCK}', ['h', 'm', 's', 'half', 'z', 'y'])], lambda p:
        3600 * (CASE upper(p.half) WHEN '' THEN {hour} WHEN 'AM' THEN {hour} % 12 ELSE {hour} % 12 + 12 END - {zone})
        + 60 * ({minute} - if(p.z LIKE '-%', -1, 1) * {zone_minute}) + {second})[1]"""
    starts = np.array([*(_day(day, order) for day in days), None], "M8[D]")[codes]
    return np.where(
        np.isnan(seconds), (starts - np.datetime64(0, "s")) / np.timedelta64(1, "s") + _fetch(table, clock), seconds
    )


def _day(text: str, order: str) -> date | None:
    """A day, or the first of a week, month or quarter. Three numbers need an ``order`` unless the year leads."""
    fields = re.split(r"[-/., ]+", re.sub(r"^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? ", "", text))
    try:
        if found := re.fullmatch(r"(\d{4})[-/ ]?([QW])(\d\d?)", text):
            year, count = int(found[1]), int(found[3])
            return date(year, 3 * count - 2, 1) if found[2] == "Q" else date.fromisocalendar(year, count, 1)
        if found := re.search(_MONTH_NAME, text):
            fields.remove(found[0])
            fields.insert(1, str(_MONTHS.index(found[1].lower()) + 1))
            order = "day-first"
        if len(fields) == 2:
            month, year = map(int, sorted(fields, key=len))
            return date(year, month, 1)
        first, second, third = map(int, fields)
        if len(fields[0]) == 4:
            return date(first, second, third)
        year = third if len(fields[2]) != 2 else 1950 + (third - 1950) % 100
        return date(year, *((second, first), (first, second))[_ORDERS.index(order)])
    except (ValueError, OverflowError):
        return None


def _fetch(table: Table, expression: str, **parameters: str) -> np.ndarray:
    return table.fetch([f"coalesce({expression}, 'nan'::DOUBLE)"], parameters)[0]


def _on_calendar(seconds: np.ndarray, time_format: str) -> Times:
    return Times(np.where((seconds >= _YEAR_1000) & (seconds < _YEAR_3000), seconds, np.nan), time_format)
