"""Columns of values: numbers, however their decimals are marked, categories, lists and free text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dyood.data.coding import CATEGORY, LIST, NUMBER, TEXT, Coding
from dyood.data.schema import Schema
from dyood.data.tables.cells import NUMBERS, Coded, Table
from dyood.data.tables.lists import feature_separator
from dyood.errors import listing

_WORDS_OF_PROSE = 3  # fewer are more likely names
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


class Cells(NamedTuple):
    """A column that is no number, with a coding that says its kind."""

    coded: Coded
    coding: Coding


def read_columns(
    table: Table,
    columns: Mapping[str, int],
    schema: Schema,
    option: str,
    listed: bool = False,
    like: tuple[Mapping[str, Coding], bool] | None = None,
) -> tuple[dict[str, np.ndarray | Cells], bool]:
    """Each column as float32 or as texts, and whether the table has decimal commas.

    ``option`` chooses these columns, and did if they are ``listed``. A later table is read ``like`` a run's.
    """
    marks = {name: Marks.of(table, column) for name, column in columns.items()}
    comma = any(mark.commas for mark in marks.values()) if like is None else like[1]
    values: dict[str, np.ndarray | Cells] = {}
    for name, column in columns.items():
        if like is not None and (coding := like[0].get(name, Coding())).kind != NUMBER:
            values[name] = Cells(read_categories(table, column, schema.missing), coding)
            continue
        numbers = read_numbers(table, column, marks[name], comma, schema.missing)
        cells = _as_texts(table, column, _beyond_float32(numbers), schema, option, listed) if like is None else None
        remedy = f"but the feature is a number; correct the cell{f', or give --missing or {option}' if option else ''}"
        values[name] = cells or checked_numbers(table, column, numbers, marks[name], comma, remedy)
    return values, comma


def _beyond_float32(numbers: np.ndarray) -> np.ndarray:
    return np.asarray(np.abs(numbers) > np.finfo(np.float32).max)


def _as_texts(table: Table, column: int, bad: np.ndarray, schema: Schema, option: str, listed: bool) -> Cells | None:
    """Lists, or else categories or free text, where most of the distinct texts are not even like numbers."""
    if not bad.any():
        return None
    coded = read_categories(table, column, schema.missing)
    if sep := feature_separator(coded.texts, schema.list_sep):
        return Cells(coded, Coding(LIST, sep=sep))
    if 2 * sum(bool(_AMOUNT.fullmatch(text)) for text in coded.texts) >= len(coded.texts):
        return None
    if len(coded.texts) <= max(20, np.count_nonzero(coded.codes[0] >= 0) / 2):
        return Cells(coded, Coding(CATEGORY))
    words = np.mean([len(text.split()) for text in coded.texts])
    if words < (1.5 if listed else _WORDS_OF_PROSE):
        table.refuse(
            bad, column, f"and its texts hardly repeat, as categories would; choose other columns with {option}"
        )
    return Cells(coded, Coding(TEXT))


def checked_numbers(
    table: Table, column: int, numbers: np.ndarray, marks: Marks, decimal_comma: bool, remedy: str
) -> np.ndarray:
    """A result of :func:`read_numbers` as float32, unless a cell is no number or could be two."""
    table.refuse(_beyond_float32(numbers), column, remedy)
    if marks.points and not (marks.decimal_points or decimal_comma) and table.file and table.file.sep == ";":
        (grouped,) = table.fetch([f"contains({table.text(column)}, '.')"])
        if marks.commas or (~grouped & ~np.isnan(numbers)).any():
            table.refuse(grouped, column, "where the point may mark thousands; remove it, or write four decimals")
    return numbers.astype(np.float32)


def fit_codings(
    values: Mapping[str, np.ndarray | Cells], trained: np.ndarray, most: int, notes: list[str]
) -> dict[str, Coding]:
    """Each column's coding, from the rows ``trained`` alone."""
    codings = dict.fromkeys(values, Coding())
    for name, own in values.items():
        if isinstance(own, Cells):
            texts, (codes,) = own.coded
            counts = np.bincount(codes[trained] + 1, minlength=len(texts) + 1)[1:]
            codings[name] = coding = own.coding.fitted(texts, counts, most)
            uses = {
                CATEGORY: f"a category, and any other text is missing: {listing(coding.items)}",
                LIST: f"a list, of which these items count: {listing(coding.items)}",
                TEXT: f"free text, read as {len(coding.names(name))} topics of {len(coding.words.split()):,} words",
            }
            use = uses[coding.kind] if coding.names(name) else "not used, as it does not vary in training"
            notes.append(f"{name!r} is {use}")
    return codings


def encoded(values: Mapping[str, np.ndarray | Cells], codings: Mapping[str, Coding]) -> list[np.ndarray]:
    """A ``[rows, columns]`` block for each column."""
    return [
        codings[name].encode([*own.coded.texts, ""])[own.coded.codes[0]] if isinstance(own, Cells) else own[:, None]
        for name, own in values.items()
    ]
