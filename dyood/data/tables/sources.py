"""Loading a file or a frame into the DuckDB table ``cells``, whose columns are c0, c1, ..."""

from __future__ import annotations

import csv
import glob
import gzip
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from dyood.data.tables.textfile import Expected, TextFile
from dyood.errors import InputError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

TableLike = Any
"""A path, a pandas, Polars or Arrow table, a dict of columns, or a list of rows."""


@contextmanager
def connect() -> Iterator[tuple[DuckDBPyConnection, Path]]:
    """A private database, in UTC and without downloads, and a scratch folder."""
    import duckdb

    with TemporaryDirectory(prefix="dyood-") as scratch:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        # Without a sample, Python objects are read as text, whatever a few of them suggest.
        with duckdb.connect(config=config | {"temp_directory": scratch, "pandas_analyze_sample": 0}) as connection:
            connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'; SET enable_progress_bar = false")
            yield connection, Path(scratch)


def load_file(connection: DuckDBPyConnection, title: str, scratch: Path, expected: Expected) -> TextFile | list[str]:
    """Returns the column names, or the text file that has them."""
    path = Path(title).expanduser().absolute()
    pattern, suffix = glob.escape(str(path)), Path(path.name.lower().removesuffix(".gz")).suffix
    with path.open("rb") as stream:
        magic = stream.peek(4)[:4]
        if magic == b"PAR1":
            connection.execute("CREATE TABLE metadata AS FROM parquet_kv_metadata(?)", [pattern])
            return _store(connection.read_parquet(pattern, hive_partitioning=False))
        if suffix in (".jsonl", ".ndjson", ".json"):
            # Values stay text, since DuckDB would guess at dates. Python writes NaN for null.
            names = connection.read_json(pattern, sample_size=2**62, hive_partitioning=False).columns
            rows = connection.read_json(pattern, columns=dict.fromkeys(names, "VARCHAR"), hive_partitioning=False)
            return _store(rows.project("nullif(COLUMNS(*), 'NaN')"))
        if magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
            file = TextFile(title, _sheet(title, stream), scratch / "rows", expected._replace(sep=","))
        else:
            binary = gzip.GzipFile(fileobj=stream) if magic[:2] == b"\x1f\x8b" else stream
            file = TextFile(title, io.TextIOWrapper(binary, encoding="utf-8-sig"), scratch / "rows", expected)
    file.load(connection)
    return file


def _sheet(title: str, stream: io.BufferedReader) -> io.StringIO:
    """A workbook's one sheet as CSV, so that its titles and header are found as a text file's are."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
    except CalamineError:
        raise InputError(f"{title} is a zip archive or a damaged workbook; unpack it, or save it as CSV") from None
    if len(sheets := [sheet for sheet in sheets if sheet.height]) != 1:
        raise InputError(f"{title} has {len(sheets)} sheets with cells; save the one to read as a file of its own")
    text = io.StringIO(newline=None)
    for row in sheets[0].to_python(skip_empty_area=False):
        csv.writer(text).writerow(int(cell) if isinstance(cell, float) and cell % 1 == 0 else cell for cell in row)
    text.seek(0)
    return text


def load_frame(connection: DuckDBPyConnection, frame: TableLike, title: str) -> list[str]:
    """Returns the column names."""
    if hasattr(frame, "iloc") and hasattr(frame, "columns"):
        if all(name is not None and name not in frame.columns for name in frame.index.names):
            frame = frame.reset_index(allow_duplicates=True)  # The index holds data, rather than row numbers.
        names = list(map(str, frame.columns))
        frame = frame.set_axis([f"c{index}" for index in range(len(names))], axis=1)
        foreign = [name for name, kind in frame.dtypes.items() if str(kind).startswith(("period", "interval"))]
        _store(connection.from_df(frame.astype(dict.fromkeys(foreign, "string"))))
        return names
    if hasattr(frame, "__arrow_c_stream__"):
        return _store(connection.from_arrow(frame.__arrow_c_stream__()))
    columns = as_columns(frame, title)
    _store(register_arrays(connection, list(columns.values())))
    return list(columns)


def _store(rows: Any) -> list[str]:
    names = list(rows.columns)
    rows.project(", ".join(f"#{index + 1} AS c{index}" for index in range(len(names)))).to_table("cells")
    return names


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
