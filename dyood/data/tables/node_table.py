"""The columns and rows of a table of nodes."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from dyood.data.features import NodeFeatures
from dyood.data.schema import Schema
from dyood.data.tables.cells import Table
from dyood.data.tables.columns import MOMENT, NODE_ID, SOURCE, TARGET, TIME, Column, known_names, plain, position_of
from dyood.data.tables.dates import Times, holds_times, read_later_times, start_of, time_column
from dyood.data.tables.numbering import Ids, Numbering
from dyood.data.tables.strays import STRAY, strays
from dyood.data.tables.textfile import Expected
from dyood.data.tables.values import Cells, encoded, fit_codings, read_columns
from dyood.data.timeline import Timeline
from dyood.errors import InputError, listing
from dyood.ops.states import MAX_SNAPSHOTS

MAX_CATEGORIES = 100
NEEDS_ID = "but a node id is needed; fill it in or remove the row"
_TIME_WORD = re.compile(rf"\b({'|'.join(known_names([TIME]))})\b|\b(at|on|as ?of)$")


def expected_nodes(schema: Schema, known: Numbering, *given: Column | None) -> Expected:
    names = known_names([NODE_ID], schema.node_id, schema.source, schema.target, schema.time, *given)
    return Expected(names, 1, known, schema.sep)


def find_id_column(table: Table, schema: Schema, known: Numbering, taken: Collection[int | None] = ()) -> int:
    """The column that is named as an id and holds linked ids, or else the first."""
    columns, free = table.columns, table.others(*taken)
    if columns.headerless or not free:
        return 0
    own, usual = known_names([NODE_ID[:1]], schema.node_id), known_names([NODE_ID, SOURCE, TARGET])
    usual |= own | {plain(schema.source), plain(schema.target)}
    named = [index for index in free if (name := plain(columns.names[index])) in usual or name.endswith("id")]
    if named == free[:1]:
        return named[0]

    def linked(column: int) -> int:
        return sum(map(known.__contains__, table.coded(column).texts))

    first = table.sample(free[0])
    numbered = free[0] not in named and any(first == [str(row + at) for row in range(len(first))] for at in (0, 1))
    counts = {index: linked(index) for index in (*named, free[0])}
    best = max(counts, key=lambda i: (counts[i] > 0, i in columns.among(own), i in named and numbered, counts[i]))
    for other in free[1:] if numbered and best == free[0] else ():
        cells = table.sample(other)
        if len(set(cells)) == len(first) > 1 and 2 * sum(map(known.__contains__, cells)) > len(cells):
            names = f"{columns.names[best]!r}, which counts the rows, or {columns.names[other]!r}"
            raise columns.error(f"the ids could be in {names}; call their column 'id'")
    return best


def find_time_column(
    table: Table, schema: Schema, usual: Sequence[Collection[str]], taken: Collection[int | None]
) -> int | None:
    """The column that is named as the run's time, or else has one of the ``usual`` names."""
    columns = table.columns
    if columns.headerless:
        return None
    named = columns.named(schema.time) is not None or None not in map(columns.named, schema.time.split(","))
    if named and (found := time_column(table, schema.time)) not in taken:
        return found
    return columns.usual(usual, "the time column", taken)


def require_undated(table: Table, schema: Schema, like: Times | Timeline, columns: Sequence[int], remedy: str) -> None:
    """Ask about a column that could date the rows. Ignoring it would let them see what came after their time."""
    for column in columns:
        name, timelike = table.columns.names[column], holds_times(table, column)
        if timelike or _TIME_WORD.search(re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", name).lower()):
            try:
                doubtful = bool((read_later_times(table, column, like, optional=True) >= start_of(like)).any())
            except InputError:
                doubtful = timelike
            if doubtful:
                raise table.columns.error(f"{name!r} may date the rows; if so call it {schema.time!r}, else {remedy}")


def read_ids(table: Table, column: int, schema: Schema, known: Numbering) -> list[tuple[Ids, np.ndarray | slice]]:
    """A column's ids for each side of the graph, with the rows that they fill."""
    texts, (codes,) = table.coded(column)
    table.refuse(codes < 0, column, NEEDS_ID)
    if table.size and texts[codes[-1]].lower() in ("total", "grand total", "sum") and texts[codes[-1]] not in known:
        table.refuse(codes == codes[-1], column, "which looks like a row of sums; remove it")
    if not schema.bipartite:
        return [(Ids(texts, codes), slice(None))]
    sides = _sides(table, column, table.columns.named("side"), Ids(texts, codes), schema, known)
    return [(_subset(texts, codes[sides == value], value), sides == value) for value in (0, 1)]


@dataclass(frozen=True)
class NodeRows:
    """A node table's ids, times (NaN where undated) and features, while the table is still open for messages."""

    table: Table
    id_column: int
    time_column: int | None
    ids: list[tuple[Ids, np.ndarray | slice]]
    times: np.ndarray
    values: Mapping[str, np.ndarray | Cells]
    decimal_comma: bool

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
        """``known`` holds the linked ids, and ``others`` are the columns that are no features by default.

        ``like`` is a run's timeline for a later table, whose features are of the kinds that ``schema`` has.
        """
        columns, later = table.columns, isinstance(like, Timeline)
        given = {str(name): columns.find(name, "--features") for name in features or ()}
        id_column = find_id_column(table, schema, known, (*others, *given.values()))
        # pandas and R write their row numbers first.
        others = (id_column, *others, *(i for i in columns.among(["column0", "unnamed0"]) if i < id_column))
        usual = TIME if position_of(schema.time) is not None else [MOMENT]
        time = find_time_column(table, schema, [set(tier) - set(map(plain, given)) for tier in usual], others)
        taken = (time, columns.named("side") if schema.bipartite else None, *others)
        chosen = list(dict.fromkeys(given.values()))
        if features is None:
            chosen = [i for i in table.others(*taken) if position_of(columns.names[i]) != i or table.sample(i)]
            if time is None and not columns.headerless:
                require_undated(table, schema, like, chosen, "list the features with --features")
        names = list(given) if later else [columns.names[index] for index in chosen]
        if len(set(names)) < len(names):
            raise columns.error("two feature columns have one name; rename one")
        ids = read_ids(table, id_column, schema, known)
        times = np.full(table.size, np.nan) if time is None else read_later_times(table, time, like, optional=True)
        fitted = (schema.codings, schema.decimal_comma) if later else None
        values, comma = read_columns(
            table, dict(zip(names, chosen, strict=True)), schema, "--features", bool(given), fitted
        )
        table.note_unread(*taken, *chosen)
        return cls(table, id_column, time, ids, times, values, comma)

    def fitted(self, schema: Schema, trained: np.ndarray) -> Schema:
        """The schema with this table's features, and their codings from the rows ``trained``."""
        codings = fit_codings(self.values, trained, MAX_CATEGORIES, self.table.notes)
        names = tuple(name for column, coding in codings.items() for name in coding.names(column))
        codings = {name: coding for name, coding in codings.items() if isinstance(self.values[name], Cells)}
        schema = replace(schema, node_id=self.table.columns.names[self.id_column], decimal_comma=self.decimal_comma)
        return replace(schema, features=names, codings=codings)

    def refuse_strays(self, timeline: Timeline, rows: np.ndarray, history: np.ndarray | None = None) -> None:
        """Refuse those of ``rows`` whose times are stray."""
        dated, far = ~np.isnan(self.times), np.zeros(len(self.times), bool)
        far[dated] = strays(timeline.snapshots(self.times[dated]), history)
        self.table.refuse(far & rows, self.time_column or 0, STRAY)

    @property
    def id_columns(self) -> list[Ids]:
        return [column for column, _ in self.ids]

    def require_known(self, known: Numbering) -> None:
        """Refuse a table that describes none of the linked nodes, as when its first column is not the id."""
        if all(known.positions[column.side].keys().isdisjoint(column.texts) for column in self.id_columns):
            columns = self.table.columns
            raise columns.error(
                f"no id in its column {columns.names[self.id_column]!r} occurs in the links, whose ids are "
                f"{listing(known.node_ids, 3)}; call the column of node ids 'id'"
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

    def features(self, numbering: Numbering, timeline: Timeline, schema: Schema) -> NodeFeatures | None:
        if not schema.features:
            return None
        values = np.hstack(encoded(self.values, schema.codings))
        nodes, snapshots = self.nodes(numbering), self.snapshots(timeline)
        rows = self.latest(np.arange(len(nodes)), nodes, snapshots, values)
        arrays = (torch.from_numpy(np.ascontiguousarray(array[rows])) for array in (values, nodes, snapshots))
        return NodeFeatures(next(arrays), next(arrays), next(arrays), schema.features)


def link_dates(
    links: Table, at: Sequence[int], ends: Sequence[Ids], nodes: Table, times: np.ndarray, schema: Schema
) -> np.ndarray:
    """The time of each link's later node, where a node's time is that of its first row."""
    known = Numbering.sorted(ends, schema.bipartite)
    ids = read_ids(nodes, find_id_column(nodes, schema, known), schema, known)
    numbering = known.extended([column for column, _ in ids])
    born = np.full(len(numbering.node_ids), np.nan)
    for column, rows in ids:
        np.fmin.at(born, numbering.numbers(column), times[rows])
    dates = [born[numbering.numbers(end)] for end in ends]
    for at_end, end, own in zip(at, ends, dates, strict=True):
        links.refuse(
            np.isnan(own) & (end.codes >= 0), at_end, f"which has no time in {nodes.title} to date the link by"
        )
    return np.fmax(*dates)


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
