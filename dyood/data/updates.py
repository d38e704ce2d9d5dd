"""Bringing a run's history up to date."""

from __future__ import annotations

import warnings

import numpy as np
import torch

from dyood.data.graph import DynamicGraph
from dyood.data.numbering import Numbering
from dyood.data.queries import read_later_links, renumbered, with_later_nodes
from dyood.data.schema import Schema
from dyood.data.table import TableLike


def update_graph(
    graph: DynamicGraph, schema: Schema, *, edges: TableLike | None = None, nodes: TableLike | None = None
) -> DynamicGraph:
    """Replace a run's links, its node table or both. Times keep the run's origin and step; ids may be new."""
    if edges is not None:
        graph = _with_links(graph, schema, edges)
    return graph if nodes is None else with_later_nodes(graph, schema, nodes)


def _with_links(graph: DynamicGraph, schema: Schema, edges: TableLike) -> DynamicGraph:
    known = Numbering.of(graph)
    ends, times = read_later_links(edges, schema, graph)
    snapshots = schema.timeline.snapshots(times)
    if early := int((snapshots < 0).sum()):
        warnings.warn(f"{early:,} links are older than the run's first snapshot, and count as part of it", stacklevel=3)
    numbering, snapshots = known.extended(ends), snapshots.clip(min=0)
    edge_index = np.stack([numbering.numbers(end) for end in ends])
    count = int(snapshots[edge_index[0] != edge_index[1]].max(initial=0)) + 1
    # Labels are dated too, and their snapshots may hold no links.
    count = count if graph.labels is None else max(count, graph.num_snapshots)
    return renumbered(graph, numbering).replace(
        edge_index=torch.from_numpy(edge_index), edge_time=torch.from_numpy(snapshots), num_snapshots=count
    )
