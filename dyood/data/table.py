"""A user's file or frame, held in DuckDB while its columns are turned into arrays."""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dyood.data.columns import Columns, unnamed
from dyood.data.layout import Expected
from dyood.data.textfile import TextFile
from dyood.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TableLike = Any
"""A path, a pandas, Polars or Arrow table, a dict of columns, or a list of rows."""

_FLOATS = ("FLOAT", "DOUBLE")
_INTEGERS = tuple(sign + size for sign in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"))
_MISSING = "('', 'na', 'n/a', '#n/a', '<na>', 'nan', 'null', 'none', '-', '?')"


class Coded(NamedTuple):
    """Cells as positions in the sorted list of their distinct ``texts``; -1 for an empty cell."""

    texts: list[str]
    codes: list[np.ndarray]


@contextmanager
def connect() -> Iterator[tuple[DuckDBPyConnection, Path]]:
    """A private database, in UTC and without downloads, and a scratch folder."""
    import duckdb

    with TemporaryDirectory(prefix="dyood-") as scratch:
        config: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": scratch,
            "pandas_analyze_sample": 0,  # Python objects are read as text, whatever a sample of them suggests.
        }
        with duckdb.connect(config=config) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
            yield connection, Path(scratch)


@contextmanager
def open_table(source: TableLike, role: str, expected: Expected) -> Iterator[Table]:
    """Read a table. ``role`` names it in messages unless it is a file."""
    with connect() as (connection, scratch):
        yield Table(connection, scratch, source, role, expected)


class Table:
    """The rows, in their order and without the blank ones, as the DuckDB table ``cells`` with columns c0, c1, ..."""

    def __init__(
        self, connection: DuckDBPyConnection, scratch: Path, source: TableLike, role: str, expected: Expected
    ) -> None:
        import duckdb

        self._connection = connection
        self._file: TextFile | None = None
        self.notes: list[str] = []
        is_path = isinstance(source, str | os.PathLike)
        self.title: str = os.fspath(source) if is_path else role
        try:
            names = self._load_file(scratch, expected) if is_path else self._load_frame(source)
        except OSError as error:
            raise InputError(f"cannot read {self.title}: {error.strerror or error}") from None
        except duckdb.Error as error:
            raise InputError(f"cannot read {self.title}: {str(error).splitlines()[0]}") from None
        if names == [str(position) for position in range(len(names))]:
            names = [""] * len(names)
        self.columns = Columns(self.title, tuple(name.strip() or unnamed(index) for index, name in enumerate(names)))
        self.types = [str(kind) for kind in connection.table("cells").types]
        self.size: int = self.one("count(*)")[0]

    def _load_file(self, scratch: Path, expected: Expected) -> list[str]:
        path = Path(self.title).expanduser().absolute()
        with path.open("rb") as stream:
            magic = stream.peek(4)[:4]
            if magic == b"PAR1":
                rows = self._connection.read_parquet(glob.escape(str(path)), hive_partitioning=False)
                return self._store(rows, rows.columns)
            if magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
                raise InputError(f"{self.title} is a spreadsheet or a zip archive; save the table as CSV or Parquet")
            self._file = TextFile(self.title, stream, scratch / "rows", expected)
        self._file.load(self._connection)
        if titles := self._file.layout.titles:
            self.notes.append(f"{self.title}: {titles} line(s) of text above the table skipped")
        return self._file.layout.names

    def _load_frame(self, frame: TableLike) -> list[str]:
        if hasattr(frame, "iloc") and hasattr(frame, "columns"):
            frame = frame.reset_index(allow_duplicates=True) if _has_own_index(frame) else frame
            names = list(frame.columns)
            frame = frame.set_axis([f"c{index}" for index in range(len(names))], axis=1)
            foreign = [name for name, kind in frame.dtypes.items() if str(kind).startswith(("period", "interval"))]
            return self._store(self._connection.from_df(frame.astype(dict.fromkeys(foreign, "string"))), names)
        if hasattr(frame, "__arrow_c_stream__"):
            rows = self._connection.from_arrow(frame.__arrow_c_stream__())
            return self._store(rows, rows.columns)
        columns = as_columns(frame, self.title)
        return self._store(register_arrays(self._connection, list(columns.values())), list(columns))

    def _store(self, rows: Any, names: Sequence[object]) -> list[str]:
        cells = [f"#{index + 1}" for index in range(len(names))]
        renamed = rows.project(", ".join(f"{cell} AS c{index}" for index, cell in enumerate(cells)))
        renamed.to_table("cells")
        return [str(name) for name in names]

    def one(self, expressions: str, parameters: Mapping[str, object] | None = None) -> tuple[Any, ...]:
        """Aggregates over all rows."""
        return self._connection.execute(f"SELECT {expressions} FROM cells", parameters).fetchall()[0]

    def fetch(self, expressions: Sequence[str], parameters: Mapping[str, object] | None = None) -> list[np.ndarray]:
        """One array per expression, in the order of the rows."""
        selected = ", ".join(f"{expression} AS e{index}" for index, expression in enumerate(expressions))
        arrays = self._connection.execute(f"SELECT {selected} FROM cells", parameters).fetchnumpy()
        return [np.asanyarray(array) for array in arrays.values()]

    def text(self, column: int) -> str:
        """SQL for a column as text, '' where empty. Whole floats lose their '.0': pandas makes ids float at will."""
        cell = f"c{column}"
        if self.types[column] in _FLOATS:
            whole = f"{cell} = floor({cell}) AND abs({cell}) < 1e18"
            return (
                f"CASE WHEN {cell} IS NULL OR isnan({cell}) THEN '' "
                f"WHEN {whole} THEN {cell}::BIGINT::VARCHAR ELSE {cell}::VARCHAR END"
            )
        return f"coalesce({cell}::VARCHAR, '')"

    def is_numeric(self, column: int) -> bool:
        return self.types[column] in _FLOATS + _INTEGERS or self.types[column].startswith("DECIMAL")

    def number(self, column: int) -> str:
        """SQL for a column as float64: NULL where it is no number."""
        if self.is_numeric(column):
            return f"c{column}::DOUBLE"
        text = self.text(column)
        if self._has_decimal_commas(column):
            text = f"replace({text}, ',', '.')"
        return f"try_cast({text} AS DOUBLE)"

    def _has_decimal_commas(self, column: int) -> bool:
        """Whether some cell has a comma that cannot be a thousands mark, and no cell has a point."""
        text = self.text(column)
        decimal = rf"regexp_full_match(trim({text}), '[-+]?(\d+,(\d\d?|\d{{4,}})|(0|\d{{4,}}),\d+)([eE][-+]?\d+)?')"
        found = self.one(
            f"bool_or(CASE WHEN contains({text}, ',') THEN {decimal} END) AND NOT bool_or(contains({text}, '.'))"
        )
        return bool(found[0])

    def feature(self, column: int) -> np.ndarray:
        """A column as float64: NaN where a cell is missing, and infinite where it is no number."""
        word = f"lower(trim({self.text(column)}))"
        other = (
            f"CASE WHEN {word} IN {_MISSING} THEN 'nan'::DOUBLE WHEN {word} IN ('true', 'yes') THEN 1 "
            f"WHEN {word} IN ('false', 'no') THEN 0 ELSE 'inf'::DOUBLE END"
        )
        return self.fetch([f"coalesce({self.number(column)}, {other})"])[0]

    def coded(self, *columns: int) -> Coded:
        """Number the texts of some columns together. Spaces around a text are not part of it."""
        execute = self._connection.execute
        spellings = " UNION ".join(f"SELECT DISTINCT {self.text(column)} AS spelling FROM cells" for column in columns)
        execute(
            f"""CREATE OR REPLACE TABLE codes AS
            SELECT spelling, text, (dense_rank() OVER (ORDER BY text) - 1)::INTEGER AS code
            FROM (SELECT spelling, trim(spelling, $blank) AS text FROM ({spellings})) WHERE text <> ''""",
            {"blank": " \t\xa0"},
        )
        texts = execute("SELECT any_value(text) AS text FROM codes GROUP BY code ORDER BY code").fetchnumpy()["text"]
        codes = []
        for column in columns:
            # A join may reorder rows, and scattering them back is cheaper than sorting.
            query = f"SELECT cells.rowid AS row, code FROM cells JOIN codes ON {self.text(column)} = spelling"
            found = execute(query).fetchnumpy()
            codes.append(np.full(self.size, -1, np.int32))
            codes[-1][found["row"]] = found["code"]
        return Coded(texts.tolist(), codes)

    def ids(self, *columns: int) -> Coded:
        """As :meth:`coded`, for columns that need an id in every row."""
        coded = self.coded(*columns)
        for column, codes in zip(columns, coded.codes, strict=True):
            self.refuse(codes < 0, column, "but a node id is needed; fill it in or remove the row")
        return coded

    def cells(self) -> dict[str, np.ndarray]:
        """Every column as it came. A type that NumPy cannot hold exactly becomes text."""
        exact = (*_FLOATS, *_INTEGERS, "BOOLEAN", "DATE", "TIMESTAMP", "TIMESTAMP_NS", "TIMESTAMP_MS", "TIMESTAMP_S")
        kinds = self.types[: len(self.columns.names)]
        arrays = self.fetch([f"c{index}{'' if kind in exact else '::VARCHAR'}" for index, kind in enumerate(kinds)])
        result: dict[str, np.ndarray] = {}
        for name, kind, array in zip(self.columns.names, kinds, arrays, strict=True):
            while name in result:
                name += "_"
            result[name] = array.astype("datetime64[D]") if kind == "DATE" else array
        return result

    def place(self, row: int) -> str:
        line = None if self._file is None else self._file.line(row)
        return f"row {row + 1}" if line is None else f"line {line}"

    def refuse(self, bad: np.ndarray, column: int, problem: str) -> None:
        """Raise for the first of the ``bad`` rows, if there is one."""
        if not bad.any():
            return
        row, count = int(bad.argmax()), int(bad.sum())
        value = self.one(f"any_value({self.text(column)}) FILTER (rowid = {row})")[0].strip()
        raise InputError(
            f"{self.title}, {self.place(row)}: column {self.columns.names[column]!r} is "
            f"{repr(value[:80]) if value else 'empty'}, {problem}{f' ({count:,} such rows)' if count > 1 else ''}"
        )


def register_arrays(connection: DuckDBPyConnection, arrays: Sequence[np.ndarray]) -> Any:
    """A DuckDB relation over arrays, with columns c0, c1, ... and NULL for masked cells."""
    plain, selected = {}, []
    for index, array in enumerate(arrays):
        values, cell = np.ascontiguousarray(array), f"c{index}"
        if values.dtype.kind in "UT":
            values = values.astype(object)  # DuckDB would build an enum of fixed-width text.
        elif values.dtype == "datetime64[D]":
            values, cell = values.astype("datetime64[us]"), f"{cell}::DATE"
        plain[f"c{index}"] = values
        if np.ma.is_masked(array):
            plain[f"m{index}"], cell = np.ma.getmaskarray(array), f"CASE WHEN NOT m{index} THEN {cell} END"
        selected.append(f"{cell} AS c{index}")
    connection.register("arrays", plain)
    return connection.sql(f"SELECT {', '.join(selected)} FROM arrays")


def _has_own_index(frame: Any) -> bool:
    """Whether a pandas index holds data, rather than row numbers or a copy of a column."""
    names = frame.index.names
    return all(name is not None and name not in frame.columns for name in names)


def as_columns(source: TableLike, title: str) -> dict[str, np.ndarray]:
    """A dict of columns or a list of rows, as flat arrays of one length."""
    if isinstance(source, Mapping):
        columns = {str(name): _as_array(values) for name, values in source.items()}
    elif isinstance(source, Sequence) or hasattr(source, "__array__"):
        rows = _as_array(source)
        rows = rows[:, None] if rows.ndim == 1 else rows
        if rows.ndim != 2 or (rows.size and isinstance(rows[0, 0], tuple | list | dict)):
            raise InputError(f"{title} must be a list of ids, or of tuples of one length")
        columns = {str(index): rows[:, index] for index in range(rows.shape[1])}
    else:
        raise InputError(
            f"{title} must be a path, a pandas or Polars frame, a dict of columns or a list of rows, "
            f"got {type(source).__name__}"
        )
    shapes = {array.shape for array in columns.values()}
    if len(shapes) != 1 or len(next(iter(shapes))) != 1:
        raise InputError(f"{title} needs flat columns of one length, got the shapes {sorted(shapes)}")
    return columns


def _as_array(values: Any) -> np.ndarray:
    """Lists keep their objects, since NumPy would round a large integer id that stands beside a float."""
    return np.asanyarray(values) if hasattr(values, "__array__") else np.array(values, dtype=object)
