"""Delimited text, read strictly: every row arrives, or an error gives its line.

DuckDB's own sniffer is not used, because it skips leading rows that it cannot fit and takes '#' ids for comments.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from dyood.data.tables.columns import plain
from dyood.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Rows = list[tuple[int, list[str]]]
"""The line on which each row starts, and its cells."""

_SAMPLE_LINES, _BLOCK, _MAX_LINE = 200, 1 << 22, 2_000_000
_SEPARATORS = ("\t", "::", ";", "|", ",", " ")
_VALUE = re.compile(r"[-+]?[.,]?\d[\d.,:/ TZQWeE+-]*([AP]M|[A-Z]{3})?|(\d\d?[ -])?[A-Za-z]{3,9}[ -](\d\d?,? )?\d{4}.*")
_COMMENT = re.compile(r"[#%]+(\s|$)")
_QUOTED_OR_GAP = re.compile(r'("[^"\n]*")|^ +| +$|( ) +', re.MULTILINE)
# A row of our own at the end of the copy. DuckDB drops all that follows an unclosed quote, and this with it.
_LAST_ROW = "\x04"


class Expected(NamedTuple):
    """What the reader knows of a table before it is opened.

    Attributes:
        names: plain names that its header may hold.
        columns: the fewest columns that it can have. That many of ``names`` make a row a header.
        ids: known nodes. A row that starts with one is not a header.
        sep: the user's separator, which holds for every file that has it.
    """

    names: frozenset[str]
    columns: int
    ids: Container[str] = ()
    sep: str | None = None


class TextFile:
    """Copies the rows to ``copy`` with one kind of line end and of gap, which DuckDB reads unambiguously."""

    def __init__(self, title: str, text: IO[str], copy: Path, expected: Expected) -> None:
        self.title, self._copy, self._quote, self._quoted = title, copy, '"', False
        head = list(islice(iter(lambda: text.readline(_MAX_LINE), ""), _SAMPLE_LINES))
        choices = [expected.sep] if expected.sep and expected.sep in "".join(head) else _SEPARATORS
        readings = {sep: list(_split((_evened(line, sep) for line in head), sep)) for sep in choices}
        self.sep = max(readings, key=lambda sep: _fit(readings[sep], sep, expected))
        if not (rows := readings[self.sep]):
            raise InputError(f"{title} is empty")
        named = _named_header(rows, expected)
        self.titles, has_header = _first_row(rows, expected) if named is None else (named, True)
        line, cells = rows[self.titles]
        self._skip = line + "".join(cells).count("\n") if has_header else line - 1
        self.names = self._all_names(cells, rows[self.titles + 1 :], head, expected) if has_header else []
        self.names = self.names or [""] * _usual_width(rows)
        # Separators at the end of the header need not be repeated in the rows.
        self._least = max((index + 1 for index, name in enumerate(self.names) if name), default=len(self.names))
        rest = iter(lambda: text.read(_BLOCK) + text.readline(_MAX_LINE), "")
        with copy.open("w", encoding="utf-8", newline="") as file:
            for block in chain(["".join(head[self._skip :]) + next(rest, "")], rest):
                if "\0" in block:
                    raise UnicodeError
                file.write(block := _evened(block, self.sep))
                if '"' in block:
                    self._check_quotes(block)
            file.write(f"\n{_LAST_ROW}\n")

    def _all_names(self, header: list[str], body: Rows, head: list[str], expected: Expected) -> list[str]:
        """R leaves its row names out of the header, and JODIE's links end in any number of features."""
        extra = _usual_width(body) - len(header)
        if extra < 1 or not all(any(cells[len(header) :]) for _, cells in body[:20]):
            return header
        firsts = [cells[0] for _, cells in body]
        if extra == 1 and len(set(firsts)) == len(firsts):
            counted = self.sep in "\t " and firsts == [str(row + 1) for row in range(len(firsts))]
            return ["", *header] if counted or head[body[0][0] - 1].startswith('"') else header
        return header + [""] * extra if expected.columns > 1 else header

    def _check_quotes(self, block: str) -> None:
        """Look for a quote that is mere text, and would swallow a line that is a row like its own."""
        self._quoted, sep = True, _delimiter(self.sep)
        for found in re.finditer(rf'"(?<![^\n{re.escape(sep)}]")(?:[^"\n]|"")*+\n(?=(.*))', block):
            own = block[block.rfind("\n", 0, found.start()) + 1 : found.end() - 1]
            first, second = ([bool(_VALUE.fullmatch(cell)) for cell in line.split(sep)] for line in (own, found[1]))
            if len(first) == len(second) == len(self.names) and first == second and any(first):
                if sep != "\t":
                    raise InputError(
                        f"{self.title}: the quote in the row {own[:80]!r} is not closed on its line, and would "
                        "swallow the rows below; close or remove it"
                    )
                self._quote = ""  # Many programs write tab-separated text without any quoting.

    def load(self, connection: DuckDBPyConnection) -> None:
        """Create the table ``cells`` with the text columns c0, c1, ..."""
        import duckdb

        columns = [f"c{index}" for index in range(len(self.names) + 1)]
        # An empty cell is read as '', so NULL marks the cells that a short row lacks.
        misfit = f"c{self._least - 1} IS NULL OR trim(coalesce({columns[-1]}, '')) <> ''"
        try:
            connection.execute(
                f"""CREATE TABLE cells AS SELECT {", ".join(columns[:-1])}, {misfit} AS misfit
                FROM read_csv($path, columns = $columns, delim = $sep, parallel = $parallel, quote = $quote,
                    escape = $quote, new_line = '\\n', header = false, auto_detect = false, null_padding = true,
                    nullstr = '\r', allow_quoted_nulls = false, hive_partitioning = false, compression = 'none')
                WHERE CASE WHEN c0 > '!' THEN true ELSE trim(concat({", ".join(columns)}), ' \t\xa0') <> '' END""",
                {"path": str(self._copy), "columns": dict.fromkeys(columns, "VARCHAR"), "quote": self._quote}
                # Padding and quoted line ends do not mix in parallel.
                | {"sep": _delimiter(self.sep), "parallel": not self._quoted},
            )
        except duckdb.InvalidInputException as error:
            raise self._broken_row(str(error)) from None
        last = f"DELETE FROM cells WHERE c0 = '{_LAST_ROW}' AND rowid = (SELECT max(rowid) FROM cells)"
        complete = connection.execute(last).fetchall()[0][0]
        if not complete or connection.execute("SELECT 1 FROM cells WHERE misfit LIMIT 1").fetchall():
            raise self._broken_row("")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The rows with their lines. Only messages need those, so the copy is read again."""
        with self._copy.open(encoding="utf-8") as copy:
            yield from _split(copy, self.sep, self._quote, self._skip)

    def _broken_row(self, reason: str) -> InputError:
        width = len(self.names)
        for line, cells in self.rows():
            if cells == [_LAST_ROW]:
                break
            if cells[-1].endswith(_LAST_ROW):
                return InputError(f"{self.title}, line {line}: a quote is never closed; close or remove it")
            if len(cells) < self._least or any(cells[width:]):
                return InputError(
                    f"{self.title}, line {line}: expected {width} cells separated by {self.sep!r}, found {len(cells)}; "
                    "complete or remove the row, put cells that hold the separator in double quotes, or give --sep"
                )
        where = f", near line {int(found[1]) + self._skip}" if (found := re.search(r"on Line: (\d+)", reason)) else ""
        return InputError(f"{self.title}{where}: a row has a stray quote, extra separators or over {_MAX_LINE:,} bytes")


def _delimiter(sep: str) -> str:
    """The one character that stands for a separator in the copy."""
    return sep if len(sep) == 1 else "\x1f"


def _evened(text: str, sep: str) -> str:
    if sep != " ":
        return text.replace(sep, _delimiter(sep))
    text = text.replace("\t", " ")
    uneven = text.startswith(" ") or text.endswith(" ") or any(gap in text for gap in ("  ", "\n ", " \n"))
    return _QUOTED_OR_GAP.sub(r"\1\2", text) if uneven else text


def _split(lines: Iterable[str], sep: str, quote: str = '"', skip: int = 0) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=_delimiter(sep), skipinitialspace=True, quotechar=quote or None)
    line = 1
    for cells in reader:
        if any(map(str.strip, cells)):
            yield line + skip, [cell.strip() for cell in cells]
        line = reader.line_num + 1


def _usual_width(rows: Rows) -> int:
    """The commonest number of cells; of equals, the latest."""
    return Counter(len(cells) for _, cells in reversed(rows)).most_common(1)[0][0] if rows else 0


def _fit(rows: Rows, sep: str, expected: Expected) -> tuple[int, ...]:
    """Ranks separators. Spaces come last, since ids and dates hold them too."""
    width, header = _usual_width(rows), _named_header(rows, expected)
    count = sum(len(cells) == width for _, cells in rows)
    if header is not None:
        named = len(rows[header][1])  # Under a lone name any separator fits, and a writer would have quoted a comma.
        return True, -header, sep != " ", sep == "," if named == 1 else named == width, count
    wide = width >= max(2, expected.columns)
    whole_lines_are_ids = sep == " " and any(" ".join(cells) in expected.ids for _, cells in rows if cells[1:])
    return False, wide and not whole_lines_are_ids, width > 1 and count == len(rows), sep != " ", count


def _is_data(cells: list[str], expected: Expected) -> bool:
    return not _COMMENT.match(cells[0]) and (cells[0] in expected.ids or any(_VALUE.fullmatch(c[:60]) for c in cells))


def _named_header(rows: Rows, expected: Expected) -> int | None:
    """The first row that holds the expected names, unless data comes before it."""
    width = _usual_width(rows)
    for index, (_, cells) in enumerate(rows[:30]):
        known = sum(plain(cell) in expected.names for cell in cells[:width])
        sentence = len(cells) != width and (known < len(cells) / 2 or cells[0] in ("#", "%"))
        if known >= expected.columns and not sentence:
            return index
        if len(cells) == width and sum(map(bool, cells)) >= min(width, 3) and _is_data(cells, expected):
            return None
    return None


def _first_row(rows: Rows, expected: Expected) -> tuple[int, bool]:
    """Where a table without the expected names starts, and whether that row is a header."""
    width = _usual_width(rows)
    for index, (_, cells) in enumerate(rows):
        filled, body = list(filter(None, cells)), [other for _, other in rows[index + 1 :] if other != cells]
        title = len(filled) < min(width, 2) and len(filled[0].split()) > 1 and not _VALUE.fullmatch(filled[0])
        if title or _COMMENT.match(cells[0]):
            continue
        if cells == [str(position) for position in range(width)] and width > 2 and body:
            # pandas writes 0,1,2 above unnamed columns. It is a link only where such small numbers are at home.
            small = (any(cell.isdecimal() and len(cell) < 4 for cell in column) for column in zip(*body, strict=False))
            return index, not all(small)
        header = not _is_data(cells, expected) and set(chain(*body)).isdisjoint(filled)
        if not (header and (len(cells) > width or len(filled) < min(width - 1, 2))):
            return index, header
    return 0, False
