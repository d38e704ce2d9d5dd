"""Bringing a run's history up to date."""

import os
import warnings
from dataclasses import replace

import numpy as np
import torch

from dyood.data.graph import DynamicGraph
from dyood.data.links import Events
from dyood.data.periods import whole_snapshots
from dyood.data.schema import Schema
from dyood.data.tables.cells import TableLike
from dyood.data.tables.numbering import Numbering
from dyood.data.tables.queries import read_later_links, renumbered, with_later_nodes
from dyood.errors import InputError


def update_history(
    graph: DynamicGraph,
    schema: Schema,
    *,
    edges: TableLike | None = None,
    append: TableLike | None = None,
    nodes: TableLike | None = None,
    replace_history: bool = False,
) -> tuple[DynamicGraph, Schema]:
    """A run's graph and schema after its links are replaced or added to, and its node table is replaced.

    ``append`` is a table or a list of paths. ``edges`` must look like a whole history, unless ``replace_history``.
    Times keep the run's origin and step; ids may be new.
    """
    if replace_history and edges is None:
        raise InputError("--replace-history applies to the table of --edges, but none was given")
    stored = graph
    if edges is not None:
        graph, schema = _with_links(graph, schema, edges, nodes, keep=False)
    if append is not None:
        several = isinstance(append, list | tuple) and all(isinstance(each, str | os.PathLike) for each in append)
        count = graph.num_snapshots
        for table in append if several else [append]:
            graph, schema = _with_links(graph, schema, table, nodes, keep=True)
        _check_unbroken(graph, schema, count)
    if edges is not None and not replace_history:
        _check_whole(graph, stored, schema)
    return (graph if nodes is None else with_later_nodes(graph, schema, nodes)), schema


def _with_links(
    graph: DynamicGraph, schema: Schema, table: TableLike, nodes: TableLike | None, keep: bool
) -> tuple[DynamicGraph, Schema]:
    ends, times, values, schema = read_later_links(table, schema, graph, nodes)
    snapshots = schema.timeline.snapshots(times)
    if early := int((snapshots < 0).sum()):
        warnings.warn(f"{early:,} links are older than the run's first snapshot, and count as part of it", stacklevel=3)
    numbering = Numbering.of(graph).extended(ends)
    graph = renumbered(graph, numbering)
    pairs = np.stack([numbering.numbers(end) for end in ends])
    proper = pairs[0] != pairs[1]
    events = Events(*map(torch.from_numpy, (pairs, snapshots.clip(min=0), times)))
    events = events._replace(values=None if values is None else torch.from_numpy(values))
    count, latest = int(snapshots[proper].max(initial=0)) + 1, float(times[proper].max(initial=-np.inf))
    if keep:
        events = graph.events.joined(_unseen(events, graph.events))
        latest = latest if schema.latest is None else max(latest, schema.latest)
    # Labels are dated too, and their snapshots may hold no links.
    if keep or graph.labels is not None:
        count = max(count, graph.num_snapshots)
    graph = graph.with_events(events, num_snapshots=count)
    return graph, replace(schema, latest=latest if proper.any() or schema.latest is not None else None)


def _unseen(new: Events, stored: Events) -> Events:
    """Exports often overlap. So each stored link cancels one new link with its ends, exact time and values."""
    if stored.exact_time is None or new.exact_time is None or not len(new.exact_time):
        return new
    stored = stored.where(stored.exact_time >= new.exact_time.min())
    stored = stored.where(torch.isin(stored.edge_index[0], new.edge_index[0]))
    if not (known := len(stored.edge_time)):
        return new
    ends, _, time, values, _ = stored.joined(new)
    columns = np.column_stack([each.numpy() for each in (ends.T, time, values) if each is not None])
    rows = np.ascontiguousarray(np.nan_to_num(columns, nan=np.inf))
    kind = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_inverse=True)[1]
    order = np.argsort(kind[known:], kind="stable")
    ranked = kind[known:][order]
    copy = np.arange(len(order)) - np.searchsorted(ranked, ranked)
    unseen = copy >= np.bincount(kind[:known], minlength=len(kind))[ranked]
    return new.where(torch.from_numpy(np.sort(order[unseen])))


def _check_unbroken(graph: DynamicGraph, schema: Schema, stored: int) -> None:
    """Refuse a gap after the ``stored`` snapshots, where those have none: a file was most likely left out."""
    empty = np.flatnonzero(np.diff(graph.ptr)[: whole_snapshots(graph, schema)] == 0)
    if len(empty) and empty[0] >= stored:
        names = schema.timeline.names(graph.num_snapshots)
        raise InputError(
            f"--append leaves {names[empty[0]]} without links. The run's history ends in {names[stored - 1]} and keeps "
            "nothing that was appended, so give every newer file, each with --append. If that period really had no "
            "links, give the whole history with --edges"
        )


def _check_whole(graph: DynamicGraph, stored: DynamicGraph, schema: Schema) -> None:
    """A whole history may end earlier than the stored one. It may not start later, or lack most of its links."""
    if not stored.num_links:
        return
    first, last = graph.edge_time[[0, -1]].tolist() if graph.num_links else (0, stored.num_snapshots)
    # The table may stop partway through its last period, so that one is not compared.
    end = min(max(last, 1), stored.num_snapshots)
    names, start = schema.timeline.names(max(first + 1, stored.num_snapshots)), int(stored.edge_time[0])
    if first > start:
        fault = f"it starts in {names[first]}, but the run's history starts in {names[start]}"
    elif 2 * graph.ptr[min(end, graph.num_snapshots)] < stored.ptr[end]:
        given = graph.ptr[min(end, graph.num_snapshots)]
        fault = f"it has {given:,} links up to {names[end - 1]}, where the run's history has {stored.ptr[end]:,}"
    else:
        return
    raise InputError(
        f"--edges replaces the whole history, and this table cannot be one: {fault}. Add newer links with --append, "
        "or confirm that the stored ones are to be ignored with --replace-history"
    )
