"""Columns of values: numbers, however their decimals are marked, and categories."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dyood.data.tables.cells import NUMBERS, Coded, Table

MAX_CATEGORIES = 100
_ABSENT = ("", "na", "n/a", "#n/a", "<na>", "nan", "null")
_NO_NUMBER = (*_ABSENT, "none", "-", "?")  # The last three may well name a category.
_DECIMAL_COMMA = r"[-+]?(\d+,(\d\d?|\d{4,})|(0|\d{4,}|\d+(\.\d{3})+),\d+)([eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?"
_AMOUNT = re.compile(r"\W*\d[\d.,' \xa0\u202f]*(e[-+]?\d+)?\W*", re.IGNORECASE)


class Marks(NamedTuple):
    """Whether a column has commas that can only mark decimals, any points, and points that cannot mark thousands."""

    commas: bool = False
    points: bool = False
    decimal_points: bool = False

    @classmethod
    def of(cls, table: Table, column: int) -> Marks:
        if table.types[column] in NUMBERS or table.types[column].startswith("DECIMAL"):
            return cls(False, True, True)
        text = table.text(column)
        commas = f"CASE WHEN contains({text}, ',') THEN regexp_full_match(trim({text}), '{_DECIMAL_COMMA}') END"
        points = f"CASE WHEN contains({text}, '.') THEN NOT regexp_full_match(trim({text}), '{_GROUPED}') END"
        return cls(*map(bool, table.one(f"bool_or({commas}), bool_or(contains({text}, '.')), bool_or({points})")))


def number(table: Table, column: int, decimal_comma: bool = False) -> str:
    """SQL for a column as float64: NULL where it is no number."""
    if table.types[column] in NUMBERS:
        return f"{table.sql[column]}::DOUBLE"
    text = table.text(column)
    text = f"replace(replace({text}, '.', ''), ',', '.')" if decimal_comma else text
    return f"try_cast({text} AS DOUBLE)"


def read_numbers(table: Table, column: int, marks: Marks, decimal_comma: bool, missing: Sequence[str]) -> np.ndarray:
    """NaN where a cell is missing, and infinite where it is no number."""
    word = f"lower(trim({table.text(column)}))"
    value = number(table, column, (decimal_comma or marks.commas) and not marks.decimal_points)
    value = f"""coalesce({value}, CASE WHEN {word} IN {_NO_NUMBER} THEN 'nan'::DOUBLE
        WHEN {word} IN ('true', 'yes') THEN 1 WHEN {word} IN ('false', 'no') THEN 0 ELSE 'inf'::DOUBLE END)"""
    if not missing:
        return table.fetch([value])[0]
    value = f"CASE WHEN list_contains($missing, {word}) THEN 'nan'::DOUBLE ELSE {value} END"
    return table.fetch([value], {"missing": [text.lower() + end for text in missing for end in ("", ".0")]})[0]


def read_categories(table: Table, column: int, missing: Sequence[str]) -> Coded:
    """A column's texts, without those that stand for a missing value."""
    coded, absent = table.coded(column), {*_ABSENT, *map(str.lower, missing)}
    return coded.respelled(["" if text.lower() in absent else text for text in coded.texts])


def read_feature(
    table: Table, column: int, marks: Marks, decimal_comma: bool, missing: Sequence[str], may_be_text: bool
) -> np.ndarray | Coded:
    """A column as float32, or as categories where most of its distinct texts are not even like numbers."""
    numbers = read_numbers(table, column, marks, decimal_comma, missing)
    bad = np.abs(numbers) > np.finfo(np.float32).max
    if may_be_text and bad.any():
        coded = read_categories(table, column, missing)
        if 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in coded.texts) < len(coded.texts):
            unique = len(coded.texts) > max(20, np.count_nonzero(coded.codes[0] >= 0) / 2)
            table.refuse(bad & unique, column, "and its texts hardly repeat, as categories would; give --features")
            return coded
    table.refuse(bad, column, "but the feature is a number; correct the cell, or give --missing or --features")
    if marks.points and not (marks.decimal_points or decimal_comma) and table.file and table.file.sep == ";":
        (grouped,) = table.fetch([f"contains({table.text(column)}, '.')"])
        if marks.commas or (~grouped & ~np.isnan(numbers)).any():
            table.refuse(grouped, column, "where the point may mark thousands; remove it, or write four decimals")
    return numbers.astype(np.float32)


def commonest(column: Coded, rows: np.ndarray) -> tuple[str, ...]:
    """The categories that ``rows`` hold most often, in the order of their texts; none if all rows agree."""
    counts = np.bincount(column.codes[0][rows] + 1, minlength=len(column.texts) + 1)[1:]
    kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_CATEGORIES])
    return tuple(column.texts[code] for code in kept if counts[code]) if np.count_nonzero(counts) > 1 else ()


def one_hot(column: Coded, categories: Sequence[str]) -> np.ndarray:
    """``[rows, categories]``. Any other text counts as missing, since training never saw a row of zeros."""
    positions = {text: position for position, text in enumerate(categories)}
    rows = np.vstack([np.eye(len(categories)), np.full(len(categories), np.nan)]).astype(np.float32)
    return rows[np.array([*(positions.get(text, -1) for text in column.texts), -1])[column.codes[0]]]
