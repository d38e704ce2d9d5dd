"""Where a text table starts, what separates its cells, and whether it has a header.

DuckDB's own sniffer is not used, because it skips leading rows that it cannot fit and takes '#' ids for comments.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from dyood.data.columns import plain

SAMPLE_LINES = 200
_SEPARATORS = "\t;|, "
_NUMBER_OR_DATE = re.compile(r"[-+]?[.,]?\d[\d.,:/ TZQWeE+-]*([AP]M|UTC)?|.*\b(19|20)\d\d\b.*\d:\d\d.*")
_SPELLED_DATE = re.compile(r"(\d\d?[ -])?[A-Za-z]{3,9}[ -](\d\d?,? )?\d{4}")
_COMMENT = re.compile(r"[#%]+(\s|$)")


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Expected:
    """What the reader knows of a table before it is opened.

    Attributes:
        names: plain names that its header may hold.
        columns: the fewest columns that it can have. That many of ``names`` make a row a header.
        ids: known nodes. A row that starts with one is not a header.
    """

    names: frozenset[str]
    columns: int
    ids: Container[str] = ()

    def is_header(self, cells: list[str]) -> bool:
        return sum(plain(cell) in self.names for cell in cells) >= self.columns


class Layout(NamedTuple):
    """``names`` is empty where a column has none. The rows start after ``skip`` lines, ``titles`` of them text."""

    separator: str
    names: list[str]
    skip: int
    titles: int


def split_rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that are not blank, each with the line on which it starts."""
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    for cells in reader:
        if any(map(str.strip, cells)):
            yield Row(line, [cell.strip() for cell in cells])
        line = reader.line_num + 1


def find_layout(lines: list[str], expected: Expected) -> Layout | None:
    """The layout that the first lines of a file show, or None if they are blank."""
    readings = {separator: list(split_rows(lines, separator)) for separator in _SEPARATORS}
    separator = max(readings, key=lambda separator: _fit(readings[separator], separator, expected))
    rows = readings[separator]
    if not rows:
        return None
    start = _named_header(rows, expected)
    has_header = start is not None
    if start is None:
        start, has_header = _first_row(rows, expected)
    line, cells = rows[start]
    if not has_header:
        return Layout(separator, [""] * _usual_width(rows)[0], line - 1, start)
    height = 1 + sum(cell.count("\n") for cell in cells)
    return Layout(separator, cells, line - 1 + height, start)


def _is_value(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell[:60]) or _SPELLED_DATE.fullmatch(cell))


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells (of equals, the latest), and how many rows have it."""
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0] if rows else (0, 0)


def _fit(rows: list[Row], separator: str, expected: Expected) -> tuple[int, ...]:
    """Ranks separators. Spaces come last, since ids and dates hold them too."""
    width, count = _usual_width(rows)
    header = _named_header(rows, expected)
    if header is not None:
        cells = rows[header].cells
        lone = len(cells) == 1  # Then any separator fits, and a comma is what a writer would have quoted.
        return True, -header, separator != " ", separator == "," if lone else len(cells) == width, count
    wide = width >= max(2, expected.columns)
    whole_lines_are_ids = separator == " " and any(" ".join(row.cells) in expected.ids for row in rows if row.cells[1:])
    return False, wide and not whole_lines_are_ids, wide and count == len(rows), separator != " ", count


def _named_header(rows: list[Row], expected: Expected) -> int | None:
    """The first row that holds the expected names, unless data comes before it."""
    width, _ = _usual_width(rows)
    for index, (_, cells) in enumerate(islice(rows, 30)):
        comment = cells[0] in ("#", "%") and len(cells) != width
        fits = len(cells) == width or (index == 0 and len(cells) == 1) or expected.is_header(cells[:width])
        sentence = len(cells) != width and sum(plain(cell) in expected.names for cell in cells) < len(cells) / 2
        if expected.is_header(cells) and fits and not comment and not sentence:
            return index
        if len(cells) == width and _filled(cells) >= min(width, 3) and _is_data(cells, expected):
            return None
    return None


def _is_data(cells: list[str], expected: Expected) -> bool:
    return not _COMMENT.match(cells[0]) and (cells[0] in expected.ids or any(map(_is_value, cells)))


def _first_row(rows: list[Row], expected: Expected) -> tuple[int, bool]:
    """Where a table without the expected names starts, and whether that row is a header."""
    width, _ = _usual_width(rows)
    full = (
        index
        for index, (_, cells) in enumerate(rows)
        if len(cells) == width and _filled(cells) >= min(width, 2) and not _COMMENT.match(cells[0])
    )
    start = next(full, 0)
    first, body = rows[start].cells, [row.cells for row in rows[start + 1 :] if len(row.cells) == width]
    if first == [str(position) for position in range(width)] and width > 2 and body:
        # pandas writes 0,1,2 above unnamed columns. It is a link only where such small numbers are at home.
        has_header = any(
            not any(cell.isdecimal() and len(cell) < 4 for cell in cells) for cells in zip(*body, strict=False)
        )
    else:
        recurs = not {cell for cells in body if cells != first for cell in cells}.isdisjoint(filter(None, first))
        has_header = not (_is_data(first, expected) or recurs)
    # Anything above the first row that may be a broken row is read as one, and so reported.
    for index, (_, cells) in enumerate(rows[:start]):
        words = " ".join(cells).split()
        if not (has_header or _COMMENT.match(cells[0]) or (len(words) > 1 and not any(map(_is_value, cells)))):
            return index, False
    return start, has_header
