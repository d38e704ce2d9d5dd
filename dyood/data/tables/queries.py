"""Tables that arrive after training: newer links and nodes, and the rows to predict."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.data.schema import Schema
from dyood.data.tables.cells import Table, TableLike, open_table
from dyood.data.tables.columns import NODE_ID, SOURCE, TARGET, TIME, known_names, position_of
from dyood.data.tables.dates import read_later_times, start_of, time_column
from dyood.data.tables.edge_table import LINK_ROLES, find_link_columns, read_ends, usual_ends
from dyood.data.tables.label_rows import LabelRows
from dyood.data.tables.link_columns import LinkColumns
from dyood.data.tables.lists import spread_ends
from dyood.data.tables.node_table import (
    NEEDS_ID,
    NodeRows,
    expected_nodes,
    find_time_column,
    link_dates,
    require_undated,
)
from dyood.data.tables.numbering import Ids, Numbering
from dyood.data.tables.strays import STRAY, strays
from dyood.data.tables.textfile import Expected
from dyood.ops.states import MAX_SNAPSHOTS

_PAST_LIMIT = f"past the limit of {MAX_SNAPSHOTS:,} snapshots; write times as the run's own table did"


@dataclass(frozen=True, eq=False)
class Queries:
    """Rows to predict.

    Attributes:
        graph: the history, extended by the ids that it had not seen.
        nodes: ``[2, n]`` pairs or ``[1, n]`` single nodes of ``graph``.
        time: ``[n]`` snapshots, which may lie beyond the graph's last; None without a time column.
        columns: the rows' own cells, in their order.
        exact_time: ``[n]`` the times behind ``time``.
    """

    graph: DynamicGraph
    nodes: Tensor
    time: Tensor | None
    columns: dict[str, np.ndarray]
    exact_time: Tensor | None = None


def read_queries(table: TableLike, schema: Schema, graph: DynamicGraph, *, pairs: bool) -> Queries:
    """Read pairs or single nodes, each optionally with a time, from a file, frame, dict of lists or list of ids.

    In a bipartite graph single ids are sources, unless their column is named as the run's target column.

    Example:
        >>> graph = DynamicGraph(torch.tensor([[0], [1]]), torch.tensor([0]), node_ids=["a", "b"])
        >>> read_queries([("b", "new")], Schema.default(graph), graph, pairs=True).nodes.tolist()
        [[1], [2]]
    """
    known = Numbering.of(graph)
    roles = LINK_ROLES if pairs else [NODE_ID, SOURCE, TARGET]
    names = known_names(roles, schema.source, schema.target, schema.time, schema.node_id)
    with open_table(table, "the queries", Expected(names, 1 + pairs, known, schema.sep)) as rows:
        found, when = _pair_columns(rows, schema) if pairs else _node_column(rows, schema)
        ends: Sequence[Ids]
        if pairs:
            spread_ends(rows, found, schema.end_separators)
            ends = read_ends(rows, found[0], found[1], graph.bipartite)
        else:
            texts, (codes,) = rows.coded(found[0])
            ends = [Ids(texts, codes, int(graph.bipartite and found[0] == rows.columns.named(schema.target)))]
        for column, end in zip(found, ends, strict=True):
            rows.refuse(end.codes < 0, column, NEEDS_ID)
        time = exact_time = None
        if when is None:
            features = map(rows.columns.named, [*schema.feature_columns, *schema.link_codings])
            require_undated(rows, schema, schema.timeline, rows.others(*found, *features), "remove it")
        else:
            snapshots = schema.timeline.snapshots(times := read_later_times(rows, when, schema.timeline))
            rows.refuse(snapshots < 0, when, f"before the run's first snapshot, {schema.timeline.names(1)[0]}")
            rows.refuse(snapshots >= MAX_SNAPSHOTS, when, _PAST_LIMIT)
            time, exact_time = torch.from_numpy(snapshots), torch.from_numpy(times)
        columns = rows.cells()
    numbering = known.extended(ends)
    nodes = torch.from_numpy(np.stack([numbering.numbers(end) for end in ends]))
    return Queries(renumbered(graph, numbering), nodes, time, columns, exact_time)


def _own_columns(table: Table, schema: Schema) -> tuple[int | None, int | None, int | None]:
    """The columns that stand where the run's source, target and time stood."""
    if not table.columns.headerless:
        source, target = map(table.columns.named, (schema.source, schema.target))
        return source, target, find_time_column(table, schema, TIME, (source, target))
    positions = [position_of(name) for name in (schema.source, schema.target, *schema.time.split(","))]
    if all(position is not None and position < table.width for position in positions):
        return positions[0], positions[1], time_column(table, schema.time)
    return (0, 1, 2 if table.width == 3 else None) if table.width in (2, 3) else (None, None, None)


def _pair_columns(table: Table, schema: Schema) -> tuple[list[int], int | None]:
    source, target, when = _own_columns(table, schema)
    source, target = usual_ends(table, source, target, (when,))
    if source is None or target is None:
        raise table.columns.error(f"pairs need the columns {schema.source!r} and {schema.target!r}")
    return [source, target], when


def _node_column(table: Table, schema: Schema) -> tuple[list[int], int | None]:
    columns = table.columns
    if columns.headerless and table.width <= 2:
        return [0], 1 if table.width == 2 else None
    names = [schema.node_id, schema.source, schema.target]
    if schema.bipartite and schema.label is None:
        names.append(names.pop(0))
    found = next((index for index in map(columns.named, names) if index is not None), None)
    if found is None and (found := columns.usual((*NODE_ID, *SOURCE), "the id")) is None:
        raise columns.error(f"nodes need a header with the column {schema.node_id!r}")
    return [found], find_time_column(table, schema, TIME, [found])


def read_later_links(
    edges: TableLike, schema: Schema, graph: DynamicGraph, nodes: TableLike | None = None
) -> tuple[tuple[Ids, Ids], np.ndarray, np.ndarray | None, Schema]:
    """The ends, exact time and values of each link of a table that is laid out as the run's own, and the new schema.

    ``nodes`` dates the links where the run's were dated by their nodes.
    """
    known, names = Numbering.of(graph), known_names(LINK_ROLES, schema.source, schema.target, *schema.time.split(","))
    with open_table(edges, "the edge table", Expected(names, 3, known, schema.sep)) as table:
        if table.size == 0:
            raise table.columns.error("it has no rows")
        own = (None if index is None else table.columns.names[index] for index in _own_columns(table, schema))
        valued = map(table.columns.named, filter(None, [*schema.link_codings, schema.link_label]))
        source, target, when = find_link_columns(
            table, next(own), next(own), next(own), *valued, dated=not schema.dated_by_nodes
        )
        spread_ends(table, (source, target), schema.end_separators)
        ends = read_ends(table, source, target, graph.bipartite)
        if when is not None:
            times = read_later_times(table, when, schema.timeline)
        elif nodes is None:
            raise table.columns.error(f"the run's links are dated by their nodes; give --nodes, or add {schema.time!r}")
        else:
            with open_table(nodes, "the node table", expected_nodes(schema, known)) as dates:
                times = read_later_times(dates, time_column(dates, schema.time), schema.timeline, optional=True)
                times = link_dates(table, (source, target), ends, dates, times, schema)
        whole = (ends[0].codes >= 0) & (ends[1].codes >= 0)
        snapshots = schema.timeline.snapshots(np.where(whole, times, start_of(schema.timeline)))
        table.refuse(strays(snapshots, graph.edge_time.cpu().numpy()), source if when is None else when, STRAY)
        table.refuse(snapshots >= MAX_SNAPSHOTS, source if when is None else when, _PAST_LIMIT)
        if not whole.any():
            raise table.columns.error("no row has two nodes")
        values, schema = LinkColumns.read_later(table, schema).values(schema)
    if blank := np.count_nonzero(~whole):
        warnings.warn(f"{blank:,} rows of {table.title} lack a source or a target, and are left out", stacklevel=2)
    ends = ends[0]._replace(codes=ends[0].codes[whole]), ends[1]._replace(codes=ends[1].codes[whole])
    return ends, times[whole], None if values is None else values[whole], schema


def with_later_nodes(graph: DynamicGraph, schema: Schema, nodes: TableLike) -> DynamicGraph:
    """The graph with this table's features in place of its own, and with any labels added to its own."""
    known, names = Numbering.of(graph), schema.feature_columns
    with open_table(nodes, "the node table", expected_nodes(schema, known, *names, schema.label)) as table:
        if absent := [name for name in names if table.columns.named(name) is None or table.width == len(names)]:
            raise table.columns.error(f"the run needs a column of node ids, and the feature {absent[0]!r}")
        label = None if schema.label is None else table.columns.named(schema.label)
        rows = NodeRows.read(table, schema, known, schema.timeline, names, [label])
        if rows.time_column is None and graph.features is not None and graph.features.time.any():
            unread = table.others(rows.id_column, label, *map(table.columns.named, names))
            require_undated(table, schema, schema.timeline, unread, "remove it")
        snapshots, count = rows.snapshots(schema.timeline), graph.num_snapshots
        rows.refuse_strays(schema.timeline, snapshots >= count, np.append(graph.edge_time.cpu().numpy(), count - 1))
        numbering = known.extended(rows.id_columns)
        features = rows.features(numbering, schema.timeline, schema)
        graph = renumbered(graph, numbering)
        labels = graph.labels
        if label is not None and labels is not None:
            labels = LabelRows.read(rows, label, None, schema).added_to(graph, numbering, schema)
    if labels is not None or schema.label is not None:
        count = max(count, int(snapshots.max(initial=0)) + 1)
    return graph.replace(features=features, labels=labels, num_snapshots=count)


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
    return graph.with_events(
        graph.events._replace(edge_index=moved(graph.events.edge_index)),
        features=graph.features and replace(graph.features, node=moved(graph.features.node)),
        labels=labels,
        num_nodes=len(node_ids),
        num_sources=numbering.num_sources,
        node_ids=node_ids,
    )
