"""Tables that arrive after training: newer links and nodes, and the rows to predict."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dyood.data.columns import NODE_ID, SOURCE, TARGET, TIME, known_names, position_of
from dyood.data.edge_table import expected_links, find_link_columns, read_ends
from dyood.data.graph import MAX_SNAPSHOTS, DynamicGraph, NodeLabels
from dyood.data.layout import Expected
from dyood.data.node_table import NodeRows, expected_nodes, find_id_column
from dyood.data.numbering import Ids, Numbering
from dyood.data.schema import Schema
from dyood.data.table import Table, TableLike, open_table
from dyood.data.times import read_later_times


@dataclass(frozen=True, eq=False)
class Queries:
    """Rows to predict.

    Attributes:
        graph: the history, extended by the ids that it had not seen.
        nodes: ``[2, n]`` pairs or ``[1, n]`` single nodes of ``graph``.
        time: ``[n]`` snapshots, which may lie beyond the graph's last; None without a time column.
        columns: the rows' own cells, in their order.
    """

    graph: DynamicGraph
    nodes: Tensor
    time: Tensor | None
    columns: dict[str, np.ndarray]


def read_queries(table: TableLike, schema: Schema, graph: DynamicGraph, *, pairs: bool) -> Queries:
    """Read pairs or single nodes, each optionally with a time, from a file, frame, dict of lists or list of ids.

    In a bipartite graph single ids are sources, unless their column is named as the run's target column.

    Example:
        >>> graph = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([0]), node_ids=["a", "b"])
        >>> read_queries([("b", "new")], Schema.default(graph), graph, pairs=True).nodes.tolist()
        [[1], [2]]
    """
    known = Numbering.of(graph)
    roles = [SOURCE, TARGET, TIME] if pairs else [NODE_ID, SOURCE, TARGET]
    names = known_names(roles, schema.source, schema.target, schema.time, schema.node_id)
    with open_table(table, "the queries", Expected(names, 1 + pairs, known)) as rows:
        found, when = _pair_columns(rows, schema) if pairs else _node_column(rows, schema)
        ends: Sequence[Ids]
        if pairs:
            ends = read_ends(rows, found[0], found[1], graph.bipartite)
        else:
            texts, (codes,) = rows.ids(found[0])
            ends = [Ids(texts, codes, int(graph.bipartite and found[0] == rows.columns.named(schema.target)))]
        time = None
        if when is not None:
            snapshots = _snapshots(rows, when, schema)
            rows.refuse(snapshots < 0, when, f"before the run's first snapshot, {schema.timeline.names(1)[0]}")
            time = torch.from_numpy(snapshots)
        columns = rows.cells()
    numbering = known.extended(ends)
    nodes = torch.from_numpy(np.stack([numbering.numbers(end) for end in ends]))
    return Queries(renumbered(graph, numbering), nodes, time, columns)


def _own_columns(table: Table, schema: Schema) -> list[int | None]:
    """The columns that stand where the run's source, target and time stood."""
    names = (schema.source, schema.target, schema.time)
    if not table.columns.headerless:
        return [table.columns.named(name) for name in names]
    positions = [position_of(name) for name in names]
    fits = all(position is not None and position < len(table.columns.names) for position in positions)
    return positions if fits else [None] * 3


def _pair_columns(table: Table, schema: Schema) -> tuple[list[int], int | None]:
    columns, width = table.columns, len(table.columns.names)
    source, target, when = _own_columns(table, schema)
    if columns.headerless and source is None and width in (2, 3):
        return [0, 1], 2 if width == 3 else None
    source = columns.usual(SOURCE, "the source", [target, when]) if source is None else source
    target = columns.usual(TARGET, "the target", [source, when]) if target is None else target
    if source is None or target is None:
        raise columns.error(f"pairs need the columns {schema.source!r} and {schema.target!r}")
    return [source, target], columns.usual(TIME, "the time", [source, target]) if when is None else when


def _node_column(table: Table, schema: Schema) -> tuple[list[int], int | None]:
    columns, width = table.columns, len(table.columns.names)
    if columns.headerless and width <= 2:
        return [0], 1 if width == 2 else None
    names = [schema.node_id, schema.source, schema.target]
    if schema.bipartite and schema.label is None:
        names.append(names.pop(0))
    found = next((index for index in map(columns.named, names) if index is not None), None)
    if found is None and (found := columns.usual((*NODE_ID, *SOURCE), "the id")) is None:
        raise columns.error(f"nodes need a header with the column {schema.node_id!r}")
    when = columns.named(schema.time)
    return [found], columns.usual(TIME, "the time", [found]) if when is None else when


def _snapshots(table: Table, column: int, schema: Schema) -> np.ndarray:
    if table.size == 0:
        return np.zeros(0, np.int64)
    snapshots = schema.timeline.snapshots(read_later_times(table, column, schema.timeline))
    table.refuse(
        snapshots >= MAX_SNAPSHOTS,
        column,
        f"past the limit of {MAX_SNAPSHOTS:,} snapshots; write times as the run's own table did",
    )
    return snapshots


def read_later_links(edges: TableLike, schema: Schema, graph: DynamicGraph) -> tuple[tuple[Ids, Ids], np.ndarray]:
    """The two ends and the exact time of each row of a table that is laid out as the run's own."""
    with open_table(edges, "the edge table", expected_links(schema.source, schema.target, schema.time)) as table:
        if table.size == 0:
            raise table.columns.error("it has no rows")
        source, target, when = find_link_columns(table, *_own_columns(table, schema))
        _snapshots(table, when, schema)
        return read_ends(table, source, target, graph.bipartite), read_later_times(table, when, schema.timeline)


def with_later_nodes(graph: DynamicGraph, schema: Schema, nodes: TableLike) -> DynamicGraph:
    known = Numbering.of(graph)
    with open_table(nodes, "the node table", expected_nodes(schema, known, schema.time, *schema.features)) as table:
        first = find_id_column(table)
        for name in schema.features:
            if table.columns.named(name) in (None, first):
                raise table.columns.error(f"the run needs the node ids first, and then the feature {name!r}")
        rows = NodeRows.read(table, schema, known, schema.timeline, schema.features)
        numbering = known.extended(rows.id_columns)
        features = rows.features(numbering, schema.timeline)
        count = graph.num_snapshots
        if graph.labels is not None or schema.label is not None:
            count = max(count, int(rows.snapshots(schema.timeline).max(initial=0)) + 1)
    features = features and replace(features, names=schema.features)
    return renumbered(graph, numbering).replace(features=features, num_snapshots=count)


def renumbered(graph: DynamicGraph, numbering: Numbering) -> DynamicGraph:
    """The graph with the new ids of ``numbering``. New sources push a bipartite graph's targets up."""
    node_ids = numbering.node_ids
    if len(node_ids) == graph.num_nodes:
        return graph
    old = graph.num_sources or 0
    gap = (numbering.num_sources or 0) - old

    def moved(node: Tensor) -> Tensor:
        return node + gap * (node >= old)

    labels: NodeLabels | None = graph.labels and replace(graph.labels, node=moved(graph.labels.node))
    return graph.replace(
        edge_index=moved(graph.edge_index),
        environment=graph.environment,
        features=graph.features and replace(graph.features, node=moved(graph.features.node)),
        labels=labels,
        num_nodes=len(node_ids),
        num_sources=numbering.num_sources,
        node_ids=node_ids,
    )
