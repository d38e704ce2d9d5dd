"""Writing a table of results."""

from __future__ import annotations

import csv
import gzip
import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from dyood.atomic import write_atomically
from dyood.data.table import as_columns, connect, register_arrays
from dyood.errors import InputError

_ROWS_AT_ONCE = 50_000


def write_table(columns: Mapping[str, np.ndarray], path: str | os.PathLike[str]) -> None:
    """Write columns atomically: Parquet for ``.parquet``, tab-separated for ``.tsv``, and otherwise CSV.

    A last ``.gz`` compresses the text. Floats keep every digit, and text is written as it is.
    """
    arrays = as_columns(columns, "the table")
    suffixes, target = [suffix.lower() for suffix in Path(path).suffixes], Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file; give a file name such as scores.csv")
    try:
        with TemporaryDirectory(prefix="dyood-") as folder:
            draft = Path(folder) / "table"
            if suffixes[-1:] == [".parquet"]:
                _write_parquet(arrays, draft)
            else:
                _write_text(arrays, draft, "\t" if ".tsv" in suffixes[-2:] else ",", suffixes[-1:] == [".gz"])
            write_atomically(target, draft.read_bytes())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _write_parquet(arrays: dict[str, np.ndarray], path: Path) -> None:
    import duckdb

    quoted = (name.replace('"', '""') for name in arrays)
    names = ", ".join(f'c{index} AS "{name}"' for index, name in enumerate(quoted))
    with connect() as (connection, _):
        try:
            register_arrays(connection, list(arrays.values())).project(names).to_parquet(str(path))
        except duckdb.IOException as error:
            raise OSError(str(error)) from None


def _write_text(arrays: dict[str, np.ndarray], path: Path, separator: str, compress: bool) -> None:
    opener = gzip.open if compress else open
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator="\n")
        writer.writerow(arrays)
        for start in range(0, len(next(iter(arrays.values()))), _ROWS_AT_ONCE):
            parts = (array[start : start + _ROWS_AT_ONCE] for array in arrays.values())
            # tolist() turns nanosecond times into integers.
            cells = ((part.astype(str) if part.dtype.kind == "M" else part).tolist() for part in parts)
            writer.writerows(zip(*cells, strict=True))
