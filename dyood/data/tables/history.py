"""The links that a prediction reads, and the reading of what is asked about them."""

from dataclasses import dataclass, replace
from functools import cached_property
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
        count = int(periods.max()) + 1 if len(periods) else 0
        return np.array(self.schema.timeline.names(count), dtype=object)[periods.numpy()]

    def read(self, table: Any, at: Any, *, pairs: bool) -> Queries:
        return self.dated(read_queries(table, self.schema, self.graph, pairs=pairs), at)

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
        ids, schema = self.graph.node_ids, replace(self.schema, source="source", target="target", time="time")
        row = {"source": [ids[0]], "target": [ids[-1]], "time": [str(at)]}
        try:
            time = read_queries(row, schema, self.graph, pairs=True).time
        except InputError as error:
            first, *_, following = self.schema.timeline.names(self.whole + 1)
            raise InputError(f"--at must be a time from {first} on, such as {following}; got {at!r}") from error
        assert time is not None
        return int(time)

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
