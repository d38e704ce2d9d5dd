"""The columns and rows of a table of nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
import torch

from dyood.data.columns import NODE_ID, TIME, Column, known_names, listing, plain, position_of
from dyood.data.features import NodeFeatures
from dyood.data.graph import MAX_SNAPSHOTS
from dyood.data.layout import Expected
from dyood.data.numbering import Ids, Numbering
from dyood.data.schema import Schema
from dyood.data.table import Table
from dyood.data.timeline import Timeline
from dyood.data.times import Times, read_later_times


def expected_nodes(schema: Schema, known: Numbering, *given: Column | None) -> Expected:
    return Expected(known_names([NODE_ID], schema.node_id, schema.source, schema.target, *given), 1, known)


def find_id_column(table: Table) -> int:
    """The first column, unless it holds the row numbers that pandas and R write before the ids."""
    names = table.columns.names
    numbered = table.columns.is_unnamed(0) or plain(names[0]) == "unnamed0"
    return int(numbered and len(names) > 1 and plain(names[1]) in known_names([NODE_ID]))


def find_time_column(table: Table, schema: Schema, taken: Sequence[int | None]) -> int | None:
    """The column named as the links' time; a usual name will do where the links had no header."""
    if table.columns.headerless:
        return None
    found = table.columns.named(schema.time)
    if found is None and position_of(schema.time) is not None:
        return table.columns.usual(TIME, "the time column", taken)
    return None if found in taken else found


def ids_by_side(table: Table, column: int, schema: Schema, known: Numbering) -> list[tuple[Ids, np.ndarray | slice]]:
    """A column's ids for each side of the graph, with the rows that they fill."""
    texts, (codes,) = table.ids(column)
    if not schema.bipartite:
        return [(Ids(texts, codes), slice(None))]
    sides = _sides(table, column, table.columns.named("side"), Ids(texts, codes), schema, known)
    return [(_subset(texts, codes[sides == value], value), sides == value) for value in (0, 1)]


@dataclass(frozen=True)
class NodeRows:
    """A node table's ids, times (NaN where undated) and features, while the table is still open for messages."""

    table: Table
    id_column: int
    ids: list[tuple[Ids, np.ndarray | slice]]
    times: np.ndarray
    names: tuple[str, ...]
    values: np.ndarray

    @classmethod
    def read(
        cls,
        table: Table,
        schema: Schema,
        known: Numbering,
        like: Times | Timeline,
        features: Sequence[Column] | None,
        others: Sequence[int | None] = (),
    ) -> NodeRows:
        """``known`` holds the linked ids, and ``others`` are the columns that are no features by default."""
        columns, id_column = table.columns, find_id_column(table)
        time = find_time_column(table, schema, [id_column, *others])
        side = columns.named("side") if schema.bipartite else None
        if features is None:
            taken = (id_column, time, side, *others)
            chosen = [
                index
                for index in range(id_column, len(columns.names))
                if index not in taken and not (columns.is_unnamed(index) and not table.coded(index).texts)
            ]
        else:
            chosen = list(dict.fromkeys(columns.find(name, "--features") for name in features))
        ids = ids_by_side(table, id_column, schema, known)
        times = np.full(table.size, np.nan) if time is None else read_later_times(table, time, like, optional=True)
        names = tuple(columns.names[index] for index in chosen)
        if len(set(names)) < len(names):
            raise columns.error("two feature columns have one name; rename one")
        return cls(table, id_column, ids, times, names, _feature_values(table, chosen))

    @property
    def id_columns(self) -> list[Ids]:
        return [column for column, _ in self.ids]

    def require_known(self, known: Numbering) -> None:
        """Refuse a table that describes none of the linked nodes, as when its first column is not the id."""
        if all(known.positions[column.side].keys().isdisjoint(column.texts) for column in self.id_columns):
            columns = self.table.columns
            raise columns.error(
                f"no id in its column {columns.names[self.id_column]!r} occurs in the links, whose ids are "
                f"{listing(known.node_ids, 3)}; the first column must hold the node ids"
            )

    def nodes(self, numbering: Numbering) -> np.ndarray:
        nodes = np.empty(self.table.size, np.int64)
        for column, rows in self.ids:
            nodes[rows] = numbering.numbers(column)
        return nodes

    def snapshots(self, timeline: Timeline) -> np.ndarray:
        """Each row's snapshot; 0 for one that is undated or older than the first."""
        dated = ~np.isnan(self.times)
        snapshots = np.zeros(len(dated), np.int64)
        snapshots[dated] = timeline.snapshots(self.times[dated]).clip(min=0)
        limit = f"and its time lies past the limit of {MAX_SNAPSHOTS:,} snapshots; correct the time"
        self.table.refuse(snapshots >= MAX_SNAPSHOTS, self.id_column, limit)
        return snapshots

    def latest(self, rows: np.ndarray, nodes: np.ndarray, snapshots: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The last of ``rows`` for each node and snapshot, sorted so. Rows of one time must agree in ``values``."""
        times = np.nan_to_num(self.times, nan=-np.inf)
        rows = rows[np.lexsort((times[rows], snapshots[rows], nodes[rows]))]
        earlier, later = rows[:-1], rows[1:]
        same_state = (nodes[earlier] == nodes[later]) & (snapshots[earlier] == snapshots[later])
        tied = same_state & (times[earlier] == times[later])
        first, second = values[earlier[tied]], values[later[tied]]
        clash = np.zeros(len(nodes), bool)
        clash[later[tied]] = ((first != second) & ~(np.isnan(first) & np.isnan(second))).any(axis=1)
        self.table.refuse(
            clash,
            self.id_column,
            "which an earlier row gives other values for the same time; keep one row, or date the rows in a column "
            "named as the links' time column",
        )
        return np.concatenate([earlier[~same_state], rows[-1:]])

    def features(self, numbering: Numbering, timeline: Timeline) -> NodeFeatures | None:
        if not self.names:
            return None
        nodes, snapshots = self.nodes(numbering), self.snapshots(timeline)
        rows = self.latest(np.arange(len(nodes)), nodes, snapshots, self.values)
        values, node, time = (torch.from_numpy(array[rows]) for array in (self.values, nodes, snapshots))
        return NodeFeatures(values, node, time, self.names)


def _feature_values(table: Table, chosen: list[int]) -> np.ndarray:
    values = np.empty((len(chosen), table.size), np.float32)
    for row, column in zip(values, chosen, strict=True):
        numbers = table.feature(column)
        table.refuse(
            np.abs(numbers) > np.finfo(np.float32).max,
            column,
            "but a feature must be a finite number or empty; encode the column as numbers, or list the columns to "
            "use with --features",
        )
        row[:] = numbers
    return np.ascontiguousarray(values.T)


def _subset(texts: list[str], codes: np.ndarray, side: int) -> Ids:
    used = np.bincount(codes, minlength=len(texts)) > 0
    return Ids(list(compress(texts, used)), (np.cumsum(used) - 1)[codes], side)


def _sides(table: Table, id_column: int, column: int | None, ids: Ids, schema: Schema, known: Numbering) -> np.ndarray:
    """0 for each row that describes a source of a bipartite graph, and 1 for a target."""
    words = {"source": 0, "target": 1, plain(schema.source): 0, plain(schema.target): 1}
    if column is not None:
        texts, (codes,) = table.coded(column)
        sides = np.array([*(words.get(plain(text), -1) for text in texts), -1])[codes]
        table.refuse(sides < 0, column, f"but a side is one of {listing(list(words))}")
        return sides
    name = plain(table.columns.names[id_column])
    if name in words and not table.columns.headerless:
        return np.full(table.size, words[name])
    source, target = (np.fromiter(map(side.__contains__, ids.texts), bool, len(ids.texts)) for side in known.positions)
    if source.any() != target.any():
        return np.full(table.size, int(target.any()))
    table.refuse(
        (source == target)[ids.codes],
        id_column,
        f"which could be a source or a target; name the id column {schema.source!r} or {schema.target!r}, or add a "
        "column 'side' that says source or target",
    )
    return target[ids.codes].astype(int)
