"""Writing a table of results."""

import csv
import gzip
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NamedTuple

import numpy as np

from dyood.atomic import write_atomically
from dyood.data.tables.sources import as_columns, connect, register_arrays
from dyood.data.tables.spelling import escaped
from dyood.errors import InputError

_ROWS_AT_ONCE = 50_000
_NUMBER = int | float | np.number | np.bool_
_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")


def check_writable(path: str | os.PathLike[str]) -> None:
    """Refuse a path that :func:`write_table` cannot write, so that a command can do so before it computes."""
    target = Path(path).expanduser().resolve()
    if os.path.exists(target) and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file; give a file name such as scores.csv")
    if not Path(path).name.lower().endswith(_SUFFIXES):
        raise InputError(f"cannot write {path}: the name must end in one of {', '.join(_SUFFIXES)}")
    folder = next(parent for parent in target.parents if os.path.exists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {path}: {folder} is not a folder that you may write to")


def write_table(columns: Mapping[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """Write columns atomically as ``.csv``, ``.tsv`` (either with ``.gz``) or ``.parquet``. None is an empty cell.

    Floats keep every digit. In CSV and TSV, text that a spreadsheet would run gets an apostrophe in front, which
    dyood's readers take off again. Parquet is exact.
    """
    check_writable(path)
    arrays, name = as_columns(columns, "the table"), Path(path).name.lower()
    try:
        with TemporaryDirectory(prefix="dyood-") as folder:
            draft = Path(folder) / "table"
            if name.endswith(".parquet"):
                _write_parquet(arrays, draft)
            else:
                _write_text(arrays, draft, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",", name.endswith(".gz"))
            write_atomically(Path(path).expanduser().resolve(), draft.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _write_parquet(arrays: dict[str, np.ndarray], path: Path) -> None:
    import duckdb

    quoted = (name.replace('"', '""') for name in arrays)
    names = ", ".join(f'c{index} AS "{name}"' for index, name in enumerate(quoted))
    with connect() as (connection, _):
        try:
            register_arrays(connection, list(map(_typed, arrays.values()))).project(names).to_parquet(str(path))
        except duckdb.IOException as error:
            raise OSError(str(error)) from None


def _typed(array: np.ndarray) -> np.ndarray:
    """Python numbers with None among them as a masked array, since DuckDB would store them as text."""
    if array.dtype != object or not all(cell is None or isinstance(cell, _NUMBER) for cell in array.tolist()):
        return array
    cells = array.tolist()
    values = np.array([False if cell is None else cell for cell in cells])
    exact = all(
        cell is None or cell == value or cell != cell for cell, value in zip(cells, values.tolist(), strict=True)
    )
    empty = np.array([cell is None for cell in cells], bool)
    return np.ma.array(values, mask=empty) if exact and not empty.all() else array


def _write_text(arrays: dict[str, np.ndarray], path: Path, separator: str, compress: bool) -> None:
    opener = gzip.open if compress else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.writer(_LineFeeds(file), delimiter=separator)
        writer.writerow(map(escaped, arrays))
        for start in range(0, len(next(iter(arrays.values()))), _ROWS_AT_ONCE):
            parts = (_cells(array[start : start + _ROWS_AT_ONCE]) for array in arrays.values())
            writer.writerows(zip(*parts, strict=True))


class _LineFeeds(NamedTuple):
    """Ends rows in a line feed. The writer must think that they end in CR LF, or it would not quote a CR in a cell."""

    file: IO[str]

    def write(self, row: str) -> None:
        self.file.write(row[:-2] + "\n")


def _cells(array: np.ndarray) -> list[object]:
    if array.dtype.kind in "OUT":
        return [escaped(cell) if isinstance(cell, str) else cell for cell in array.tolist()]
    return list(
        (array.astype(str) if array.dtype.kind == "M" else array).tolist()
    )  # Else nanoseconds turn to integers.
