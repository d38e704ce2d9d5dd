"""A user's file or frame, held in DuckDB while its columns are turned into arrays."""

from __future__ import annotations

import csv
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dyood.data.tables.columns import Header
from dyood.data.tables.sources import TableLike as TableLike
from dyood.data.tables.sources import connect, load_file, load_frame
from dyood.data.tables.spelling import meant, unescaped
from dyood.data.tables.textfile import Expected, TextFile
from dyood.errors import InputError, listing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FLOATS = ("FLOAT", "DOUBLE")
NUMBERS = _FLOATS + tuple(sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"))


class Coded(NamedTuple):
    """Cells as positions in the sorted list of their distinct ``texts``; -1 for an empty cell."""

    texts: list[str]
    codes: list[np.ndarray]

    def respelled(self, texts: list[str]) -> Coded:
        """With new texts in place of the old. Equal ones merge, and '' empties its cells."""
        if texts == self.texts:
            return self
        positions = {text: code for code, text in enumerate(sorted(set(texts) - {""}))}
        moved = np.array([*(positions.get(text, -1) for text in texts), -1], np.int32)
        return Coded(list(positions), [moved[codes] for codes in self.codes])


@contextmanager
def open_table(source: TableLike, role: str, expected: Expected) -> Iterator[Table]:
    """Read a table. ``role`` names it in messages unless it is a file."""
    import duckdb

    is_path = isinstance(source, str | os.PathLike)
    title = os.fspath(source) if is_path else role
    with connect() as (connection, scratch):
        try:
            try:
                found = (
                    load_file(connection, title, scratch, expected) if is_path else load_frame(connection, source, role)
                )
            except UnicodeError:
                raise InputError(f"{title} is not UTF-8 text; save it as UTF-8 CSV or as Parquet") from None
            except (OSError, EOFError, zlib.error, duckdb.Error) as error:
                reason = getattr(error, "strerror", None) or str(error).splitlines()[0]
                raise InputError(f"cannot read {title}: {reason}") from None
            yield Table(connection, title, found, expected)
        except csv.Error as error:
            raise InputError(f"{title} is not a table ({error}); look for a quote that is never closed") from None


class Table:
    """The rows, in their order and without the blank ones, as the DuckDB table ``cells``."""

    def __init__(self, db: DuckDBPyConnection, title: str, found: TextFile | list[str], expected: Expected) -> None:
        self._execute, self.title, self._known = db.execute, title, expected.ids
        self.file = found if isinstance(found, TextFile) else None
        names = list(map(unescaped, found.names)) if isinstance(found, TextFile) else found
        if names == [str(position) for position in range(len(names))]:
            names = [""] * len(names)
        self.columns = Header(title, tuple(name.strip() or f"column{index}" for index, name in enumerate(names)))
        self.width = len(names)
        self.types = [str(kind) for kind in db.table("cells").types[: self.width]]
        self.sql = [f"c{index}" for index in range(self.width)]
        self.size: int = self.one("count(*)")[0]
        self.notes: list[str] = []
        self._parts: list[int] = []
        self._given_row: np.ndarray | None = None  # of each row, once lists have been spread
        if self.file and self.file.titles:
            self.notes.append(f"{title}: {self.file.titles} line(s) of text above the table skipped")

    def derive(self, name: str, sql: str, parts: Sequence[int] = ()) -> int:
        """Add a text column that is computed from the columns ``parts``. It is none of the table's own."""
        self.columns = Header(self.title, (*self.columns.names, name))
        self.types, self.sql, self._parts = [*self.types, "VARCHAR"], [*self.sql, f"({sql})"], [*self._parts, *parts]
        return len(self.sql) - 1

    def contains(self, column: int, text: str) -> bool:
        query = f"SELECT bool_or(contains({self.text(column)}, $text)) FROM cells"
        return self.types[column] not in NUMBERS and bool(self._execute(query, {"text": text}).fetchall()[0][0])

    def spread(self, column: int, sep: str) -> None:
        """Repeat each row for each item of a column's list. Messages still name the rows as they were given."""
        items = f"list_filter(string_split({self.text(column)}, $sep), lambda item: trim(item) <> '')"
        (counts,) = self.fetch([f"greatest(len({items}), 1)"], {"sep": sep})
        self._given_row = np.repeat(np.arange(self.size) if self._given_row is None else self._given_row, counts)
        each = f"unnest(CASE WHEN len({items}) = 0 THEN [''] ELSE {items} END) AS c{column}"
        self._execute(f"CREATE OR REPLACE TABLE cells AS SELECT * REPLACE ({each}) FROM cells", {"sep": sep})
        self.size, self.types[column] = len(self._given_row), "VARCHAR"

    def others(self, *taken: int | None) -> list[int]:
        """The table's own columns that are neither taken nor part of a derived one."""
        return [index for index in range(self.width) if index not in (*taken, *self._parts)]

    def note_unread(self, *read: int | None) -> None:
        if unread := [self.columns.names[index] for index in self.others(*read)]:
            self.notes.append(f"columns of {self.title} that were not read: {listing(unread)}")

    def one(self, expressions: str) -> tuple[Any, ...]:
        """Aggregates over all rows."""
        return self._execute(f"SELECT {expressions} FROM cells").fetchall()[0]

    def fetch(self, expressions: Sequence[str], parameters: Mapping[str, object] | None = None) -> list[np.ndarray]:
        """One array per expression, in the order of the rows."""
        selected = ", ".join(f"{expression} AS e{index}" for index, expression in enumerate(expressions))
        return list(
            map(np.asanyarray, self._execute(f"SELECT {selected} FROM cells", parameters).fetchnumpy().values())
        )

    def sample(self, column: int) -> list[str]:
        """The first cells that are not empty."""
        query = f"SELECT trim({self.text(column)}) AS text FROM cells WHERE text <> '' LIMIT 200"
        return [text for (text,) in self._execute(query).fetchall()]

    def holds_periods(self, column: int) -> bool:
        """Whether pandas saved this Parquet column as counts of periods since 1970."""
        query = """SELECT unnest(from_json(decode(value) -> 'columns', '[{"name": "text", "numpy_type": "text"}]'),
            recursive := true) FROM metadata WHERE key = 'pandas'"""
        saved = ("metadata",) in self._execute("SHOW TABLES").fetchall() and dict(self._execute(query).fetchall())
        return bool(saved and saved.get(self.columns.names[column], "").startswith("period"))

    def text(self, column: int) -> str:
        """SQL for a column as text, '' where empty. Whole floats lose their '.0': pandas makes ids float at will."""
        cell = self.sql[column]
        if self.types[column] not in _FLOATS:
            return f"coalesce({cell}::VARCHAR, '')"
        return (
            f"CASE WHEN {cell} IS NULL OR isnan({cell}) THEN '' WHEN {cell} = floor({cell}) AND abs({cell}) < 1e18 "
            f"THEN {cell}::BIGINT::VARCHAR ELSE {cell}::VARCHAR END"
        )

    def coded(self, *columns: int) -> Coded:
        """Number the texts of some columns together. Spaces around a text are not part of it."""
        spellings = " UNION ".join(f"SELECT DISTINCT {self.text(column)} AS spelling FROM cells" for column in columns)
        self._execute(
            f"""CREATE OR REPLACE TABLE codes AS
            SELECT spelling, text, (dense_rank() OVER (ORDER BY text) - 1)::INTEGER AS code
            FROM (SELECT spelling, trim(spelling, ' \t\xa0') AS text FROM ({spellings})) WHERE text <> ''"""
        )
        found = self._execute("SELECT any_value(text) AS text FROM codes GROUP BY code ORDER BY code").fetchnumpy()
        coded = Coded(found["text"].tolist(), [np.full(self.size, -1, np.int32) for _ in columns])
        for column, codes in zip(columns, coded.codes, strict=True):
            # A join may reorder rows, and scattering them back is cheaper than sorting.
            query = f"SELECT cells.rowid AS row, code FROM cells JOIN codes ON {self.text(column)} = spelling"
            found = self._execute(query).fetchnumpy()
            codes[found["row"]] = found["code"]
        texts = [unescaped(text, self._known) for text in coded.texts] if self.file else coded.texts
        return coded.respelled(meant(texts, self._known))

    def cells(self) -> dict[str, np.ndarray]:
        """Every column as it came. A type that NumPy cannot hold exactly becomes text."""
        exact = (*NUMBERS, "BOOLEAN", "DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP_MS", "TIMESTAMP_S")
        kinds = self.types[: self.width]
        arrays = self.fetch([f"c{index}{'' if kind in exact else '::VARCHAR'}" for index, kind in enumerate(kinds)])
        result: dict[str, np.ndarray] = {}
        for name, kind, array in zip(self.columns.names, kinds, arrays, strict=False):
            while name in result:
                name += "_"
            if self.file:
                array = np.array([unescaped(cell or "", self._known) for cell in array.tolist()], object)
            result[name] = array.astype("datetime64[D]") if kind == "DATE" else array
        return result

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first of the ``bad`` rows, if there is one."""
        if not bad.any():
            return
        row, count = int(bad.argmax()), int(bad.sum())
        value = self.one(f"any_value({self.text(column)}) FILTER (rowid = {row})")[0].strip()
        if self._given_row is not None:
            row, count = int(self._given_row[row]), len(np.unique(self._given_row[bad]))
        found = self.file and next(islice(self.file.rows(), row, None), None)
        raise InputError(
            f"{self.title}, {f'line {found[0]}' if found else f'row {row + 1}'}: column {self.columns.names[column]!r} "
            f"is {repr(value[:80]) if value else 'empty'}, {problem}{f' ({count:,} such rows)' if count > 1 else ''}"
        )
