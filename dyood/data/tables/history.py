"""The links that a prediction reads, and the reading of what is asked about them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.periods import whole_snapshots
from dyood.data.schema import Schema
from dyood.data.tables.numbering import Ids, Numbering
from dyood.data.tables.queries import Queries, read_queries, renumbered
from dyood.errors import InputError


@dataclass(frozen=True, eq=False)
class History:
    graph: DynamicGraph
    schema: Schema

    @cached_property
    def whole(self) -> int:
        """The number of snapshots that are over."""
        return whole_snapshots(self.graph, self.schema)

    def names(self, periods: Tensor) -> NDArray[Any]:
        count = int(periods.numpy().max(initial=0)) + 1
        names = self._names if count <= len(self._names) else np.array(self.schema.timeline.names(count), dtype=object)
        return names[periods.numpy()]

    @cached_property
    def _names(self) -> NDArray[Any]:
        return np.array(self.schema.timeline.names(self.graph.num_snapshots + 1), dtype=object)

    @cached_property
    def _numbering(self) -> Numbering:
        return Numbering.of(self.graph)

    def inherit(self, earlier: History) -> None:
        """Keep its map of the ids, if no node is new."""
        if "_numbering" in vars(earlier) and self.graph.node_ids is earlier.graph.node_ids:
            vars(self)["_numbering"] = earlier._numbering

    def read(self, table: Any, at: Any, *, pairs: bool) -> Queries:
        queries = self._known_ids(table, 1 + pairs) or read_queries(table, self.schema, self.graph, pairs=pairs)
        return self.dated(queries, at)

    def _known_ids(self, table: Any, ends: int) -> Queries | None:
        """Queries that are just lists of the graph's own ids need no table reader, which takes 10 ms to start."""
        if isinstance(table, dict) and ends == 2 and list(table) == [self.schema.source, self.schema.target]:
            given = table
        elif isinstance(table, list) and all(type(row) in (tuple, list) and len(row) == ends for row in table):
            given = {f"column{end}": [row[end] for row in table] for end in range(ends)}
        else:
            given = {"column0": table} if ends == 1 else {}
        lengths = {len(cells) if isinstance(cells, list) else 0 for cells in given.values()}
        if len(lengths) != 1 or 0 in lengths:
            return None
        numbering, nodes, columns = self._numbering, [], {}
        for end, (name, cells) in enumerate(given.items()):
            ids = Ids([str(cell) if type(cell) is int else cell for cell in cells], np.arange(len(cells)))
            ids = ids._replace(side=end * self.graph.bipartite)
            known = numbering.positions[ids.side]
            if not all(type(text) is str and text in known and text == text.strip() != "" for text in ids.texts):
                return None
            nodes.append(numbering.numbers(ids))
            columns[name] = np.array(ids.texts, dtype=object)
        return Queries(self.graph, torch.from_numpy(np.stack(nodes)), None, columns)

    def listed(self, nodes: Tensor, column: str) -> Queries:
        """Queries for some of the graph's own nodes."""
        ids = np.array(self.graph.node_ids, dtype=object)[nodes.numpy()]
        return Queries(graph=self.graph, nodes=nodes[None], time=None, columns={column: ids})

    def dated(self, queries: Queries, at: Any) -> Queries:
        if at is None:
            return queries
        if queries.time is not None:
            raise InputError("the queries have a time column, so --at would contradict it; give only one of them")
        return replace(queries, time=torch.full_like(queries.nodes[0], self.period_of(at)))

    def period_of(self, at: Any) -> int:
        """The snapshot of a time, which is read as a query's would be."""
        return self._periods(at if isinstance(at, str | int | float) else str(at))

    @cached_property
    def _periods(self) -> Callable[[Any], int]:
        return lru_cache(256, typed=True)(partial(_period_of, self.graph, self.schema, self.whole))

    def with_candidates(self, queries: Queries, table: Any, from_targets: bool) -> tuple[Queries, Tensor]:
        """The queries on a graph that also has the ids of a table, and those nodes, sorted."""
        graph, schema = queries.graph, self.schema
        read = read_queries(table, schema, graph, pairs=False)
        named = {name.lower() for name in read.columns}
        own, other = (schema.target, schema.source) if from_targets else (schema.source, schema.target)
        if read.time is not None or (own.lower() in named and (graph.bipartite or other.lower() in named)):
            raise InputError(f"--candidates takes one list of ids, without times, in a column such as {other!r}")
        texts = [read.graph.node_ids[node] for node in read.nodes.unique().tolist()]
        ids = Ids(texts, np.arange(len(texts)), int(graph.bipartite and not from_targets))
        numbering = Numbering.of(graph).extended([ids])
        new_sources = (numbering.num_sources or 0) - (graph.num_sources or 0)
        queries = replace(queries, graph=renumbered(graph, numbering), nodes=queries.nodes + new_sources * from_targets)
        return queries, torch.from_numpy(np.sort(numbering.numbers(ids)))


def _period_of(graph: DynamicGraph, schema: Schema, whole: int, at: Any) -> int:
    row = {"source": [graph.node_ids[0]], "target": [graph.node_ids[-1]], "time": [str(at)]}
    try:
        time = read_queries(row, replace(schema, source="source", target="target", time="time"), graph, pairs=True).time
    except InputError as error:
        first, *_, following = schema.timeline.names(whole + 1)
        raise InputError(f"--at must be a time from {first} on, such as {following}; got {at!r}") from error
    assert time is not None
    return int(time)
