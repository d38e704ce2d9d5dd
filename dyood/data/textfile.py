"""Delimited text files, read strictly: every row arrives, or an error gives its line."""

from __future__ import annotations

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

from dyood.data.layout import SAMPLE_LINES, Expected, Row, find_layout, split_rows
from dyood.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_BLOCK = 1 << 22
_MAX_LINE = 2_000_000
# A row of our own at the end of the copy. DuckDB drops all that follows an unclosed quote, and this with it.
_LAST_ROW = "\x04"
_QUOTED_OR_GAP = re.compile(r'("[^"\n]*")|^[ \t]+|[ \t]+$|( )[ \t]+', re.MULTILINE)


class TextFile:
    """Copies a file's rows to ``copy`` as plain UTF-8 with one kind of line end, which DuckDB reads unambiguously."""

    def __init__(self, title: str, stream: io.BufferedReader, copy: Path, expected: Expected) -> None:
        self.title, self._copy, self._quoted = title, copy, False
        try:
            with _decoded(stream) as text:
                head = list(islice(iter(lambda: text.readline(_MAX_LINE), ""), SAMPLE_LINES))
                layout = find_layout(head, expected)
                if layout is None:
                    raise InputError(f"{title} is empty")
                self.layout = layout
                rest = iter(lambda: text.read(_BLOCK) + text.readline(_MAX_LINE), "")
                self._write(chain(["".join(head[layout.skip :])], rest))
        except UnicodeError:
            raise InputError(f"{title} is not UTF-8 text; save it as UTF-8 CSV or as Parquet") from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{title} is a damaged gzip file: {error}") from None
        except csv.Error as error:
            raise InputError(f"{title} is not a table ({error}); look for a quote that is never closed") from None

    def _write(self, blocks: Iterator[str]) -> None:
        with self._copy.open("w", encoding="utf-8", newline="") as copy:
            for block in blocks:
                if "\0" in block:
                    raise UnicodeError
                if self.layout.separator == " ":
                    block = _single_spaced(block)
                self._quoted |= '"' in block
                copy.write(block)
            copy.write(f"\n{_LAST_ROW}\n")

    def load(self, connection: DuckDBPyConnection) -> None:
        """Create the table ``cells`` with the text columns c0, c1, ..."""
        import duckdb

        names = self.layout.names
        columns = [f"c{index}" for index in range(len(names) + 1)]
        # An empty cell is read as '', so NULL marks the cells that a short row lacks.
        misfit = f"c{self._least_width - 1} IS NULL OR trim(coalesce({columns[-1]}, '')) <> ''"
        try:
            connection.execute(
                f"""CREATE TABLE cells AS SELECT {", ".join(columns[: len(names)])}, {misfit} AS misfit
                FROM read_csv($path, columns = $columns, delim = $separator, parallel = $parallel, quote = '"',
                    escape = '"', new_line = '\\n', header = false, auto_detect = false, null_padding = true,
                    nullstr = $never, allow_quoted_nulls = false, hive_partitioning = false, compression = 'none')
                WHERE CASE WHEN c0 > '!' THEN true ELSE trim(concat({", ".join(columns)}), $blank) <> '' END""",
                {
                    "path": str(self._copy),
                    "columns": dict.fromkeys(columns, "VARCHAR"),
                    "separator": self.layout.separator,
                    "parallel": not self._quoted,  # Padding and quoted line ends do not mix in parallel.
                    "never": "\r",
                    "blank": " \t\xa0",
                },
            )
        except duckdb.InvalidInputException as error:
            raise self._broken_row(str(error)) from None
        last = "DELETE FROM cells WHERE c0 = $last AND rowid = (SELECT max(rowid) FROM cells)"
        complete = connection.execute(last, {"last": _LAST_ROW}).fetchall()[0][0]
        if not complete or connection.execute("SELECT 1 FROM cells WHERE misfit LIMIT 1").fetchall():
            raise self._broken_row("")

    @property
    def _least_width(self) -> int:
        """Separators at the end of the header need not be repeated in the rows."""
        names = self.layout.names
        return max((index + 1 for index, name in enumerate(names) if name), default=len(names))

    def _rows(self) -> Iterator[Row]:
        line = 0
        with self._copy.open(encoding="utf-8") as copy:
            try:
                for line, cells in split_rows(copy, self.layout.separator):
                    yield Row(line + self.layout.skip, cells)
            except csv.Error:
                raise InputError(
                    f"{self.title}, after line {line + self.layout.skip}: a cell is longer than "
                    f"{csv.field_size_limit():,} characters; look for a quote that is never closed"
                ) from None

    def line(self, row: int) -> int | None:
        """The line on which a row starts. Only messages need it, so the file is read again."""
        return next((found.line for found in islice(self._rows(), row, None)), None)

    def _broken_row(self, reason: str) -> InputError:
        width = len(self.layout.names)
        for line, cells in self._rows():
            if cells == [_LAST_ROW]:
                break
            if cells[-1].endswith(_LAST_ROW):
                return InputError(f"{self.title}, line {line}: a quote is never closed; close or remove it")
            if len(cells) < self._least_width or any(cells[width:]):
                return InputError(
                    f"{self.title}, line {line}: expected {width} cells separated by {self.layout.separator!r}, found "
                    f"{len(cells)}; complete or remove the row, and put cells that hold the separator in double quotes"
                )
        found = re.search(r"on Line: (\d+)", reason)
        where = f", near line {int(found[1]) + self.layout.skip}" if found else ""
        return InputError(
            f"{self.title}{where}: a row is malformed; look for a stray quote, extra separators "
            f"or a line of over {_MAX_LINE:,} bytes"
        )


def _decoded(stream: io.BufferedReader) -> IO[str]:
    binary = gzip.GzipFile(fileobj=stream) if stream.peek(2).startswith(b"\x1f\x8b") else stream
    marked_utf16 = binary.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
    return io.TextIOWrapper(binary, encoding="utf-16" if marked_utf16 else "utf-8-sig")


def _single_spaced(block: str) -> str:
    block = block.replace("\t", " ")
    if block.startswith(" ") or any(gap in block for gap in ("  ", "\n ", " \n")):
        return _QUOTED_OR_GAP.sub(r"\1\2", block)
    return block
