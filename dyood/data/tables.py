"""From a table of links, and optionally one of nodes, to a data set."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch

from dyood.data.columns import LABEL, SOURCE, TARGET, Column, listing, plain
from dyood.data.dataset import Dataset, Split, TaskName, check_task
from dyood.data.edge_table import expected_links, find_link_columns, read_ends
from dyood.data.graph import DynamicGraph
from dyood.data.labels import LabelRows, training_first
from dyood.data.node_table import NodeRows, expected_nodes
from dyood.data.numbering import Ids, Numbering
from dyood.data.schema import Schema
from dyood.data.table import Coded, Table, TableLike, open_table
from dyood.data.timeline import Timeline
from dyood.data.times import Times, read_times
from dyood.errors import InputError


@dataclass(frozen=True)
class _Links:
    """The rows of an edge table. ``held`` marks the held-out ones, and ``proper`` those between two nodes."""

    schema: Schema
    ends: tuple[Ids, Ids]
    times: Times
    held: np.ndarray
    proper: np.ndarray
    environment: Coded | None
    notes: list[str]


def load_tables(
    edges: TableLike,
    nodes: TableLike | None = None,
    *,
    src: Column | None = None,
    dst: Column | None = None,
    time: Column | None = None,
    every: str | float | None = None,
    time_format: str | None = None,
    holdout: str | None = None,
    split: Sequence[float] | str | None = None,
    bipartite: bool = False,
    directed: bool = False,
    task: TaskName = "link",
    label: Column | None = None,
    features: Sequence[Column] | str | None = None,
    environment: Column | None = None,
) -> Dataset:
    """Read timestamped links, and optionally the nodes' features and labels. ``docs/tables.md`` has the rules.

    Args:
        edges, nodes: CSV, TSV, space-separated, gzip or Parquet files, pandas or Polars frames, or dicts of columns.
        src, dst, time: columns of ``edges``, by name or position; found by their usual names by default.
        every: the step between snapshots: hour, day, week, month, quarter, year or a number; chosen by default.
        time_format: a ``strptime`` pattern, "day-first", "month-first", "number", "seconds" or "milliseconds".
        holdout: "COLUMN=VALUE": these rows of ``edges`` form the shifted graph, which training never sees.
        split: three counts of snapshots or three fractions; 70/10/20 by default.
        bipartite: sources and targets are different nodes, even where their ids are equal.
        label: the column of ``nodes`` that the node task predicts.
        features: columns of ``nodes``; by default all but the id, time, label and environment.
        environment: a column that groups the links or, in the node task, the labels.

    Example:
        >>> links = {"from": ["007", "7", "NA", "7"], "to": ["7", "NA", "007", "x"], "year": [2019, 2020, 2022, 2022]}
        >>> data = load_tables(links)
        >>> data.graph.node_ids, data.snapshot_names
        (['007', '7', 'NA', 'x'], ['2019', '2020', '2021', '2022'])
    """
    check_task(task)
    if nodes is None and (task == "node" or label is not None or features):
        raise InputError("--task node, --label and --features need a node table; give it with --nodes")
    if isinstance(features, str):
        features = [name for name in features.split(",") if name.strip()]
    link_environment, label_environment = (environment, None) if task == "link" else (None, environment)
    with open_table(edges, "the edge table", expected_links(src, dst, time)) as table:
        links = _read_links(table, src, dst, time, time_format, holdout, link_environment, bipartite)
    schema, notes = replace(links.schema, directed=directed and not bipartite), links.notes
    numbering = Numbering.sorted(links.ends, bipartite)
    seen = links.times.values[links.proper & ~links.held]

    with ExitStack() as stack:
        node_rows = labels = None
        if nodes is not None:
            expected = expected_nodes(schema, numbering, schema.time, label, *(features or ()))
            table = stack.enter_context(open_table(nodes, "the node table", expected))
            node_rows, labels = _read_nodes(table, links, numbering, task, label, features, label_environment)
            numbering = Numbering.sorted([*links.ends, *node_rows.id_columns], bipartite)
            schema = replace(schema, node_id=table.columns.names[node_rows.id_column], features=node_rows.names)
            notes += table.notes
        if labels is not None:
            schema, seen = replace(schema, label=labels.name), np.concatenate([seen, labels.dates])

        # Held-out rows have no say in the timeline or the split, or training would depend on them.
        timeline = Timeline.fit(seen, links.times.format, every)
        span = timeline.count(seen)
        num_snapshots = max(span, timeline.count(links.times.values[links.proper]))
        parts = Split.of(split, span, task)
        del seen
        empty = DynamicGraph(
            torch.zeros(2, 0, dtype=torch.long),
            torch.zeros(0, dtype=torch.long),
            num_snapshots=num_snapshots,
            features=None if node_rows is None else node_rows.features(numbering, timeline),
            directed=directed,
            num_sources=numbering.num_sources,
            node_ids=numbering.node_ids,
        )
        graphs, group_names = _link(empty, links, numbering, timeline, parts, notes)
        if labels is not None:
            graphs = labels.attach(graphs, numbering, timeline, parts, notes)
    shifted = graphs[1] if len(graphs) == 2 else None
    return Dataset(
        graphs[0],
        parts,
        task,
        shifted,
        replace(schema, timeline=timeline, latest=float(links.times.values[links.proper].max())),
        notes=tuple(notes),
        environment_names=group_names,
    )


def _read_links(
    table: Table,
    src: Column | None,
    dst: Column | None,
    time: Column | None,
    time_format: str | None,
    holdout: str | None,
    environment: Column | None,
    bipartite: bool,
) -> _Links:
    if table.size == 0:
        raise table.columns.error("it has no rows")
    held, category = _held_out(table, holdout)
    group = None if environment is None else table.columns.find(environment, "--environment")
    found = find_link_columns(table, src, dst, time, (category, group))
    source, target, when = (table.columns.names[index] for index in found)
    times = read_times(table, found[2], time_format)
    ends = read_ends(table, found[0], found[1], bipartite)
    proper = np.ones(table.size, bool) if bipartite else ends[0].codes != ends[1].codes
    if not (proper & ~held).any():
        raise InputError(
            f"{table.title}: no link is left to train on, since every row is held out or links a node to itself; "
            "check --holdout, and give --bipartite if the two columns name different kinds of node"
        )
    notes = [f"links run from {source!r} to {target!r}, dated by {when!r} (format: {times.format})", *table.notes]
    if not bipartite and plain(source) in SOURCE[-1] and plain(target) in TARGET[-1] - {"v"}:
        notes.append(f"equal ids in {source!r} and {target!r} are one node; give --bipartite if they are two kinds")
    if holdout is not None:
        notes.append(f"the {int(held.sum()):,} rows with {holdout} are held out")
    groups = None if group is None else table.coded(group)
    if group is not None and groups is not None:
        table.refuse((groups.codes[0] < 0) & ~held, group, "but every link needs an environment; fill it in")
    return _Links(Schema(source, target, when, bipartite=bipartite), ends, times, held, proper, groups, notes)


def _held_out(table: Table, holdout: str | None) -> tuple[np.ndarray, int | None]:
    if holdout is None:
        return np.zeros(table.size, bool), None
    name, equals, value = (part.strip() for part in holdout.partition("="))
    if not (name and equals and value):
        raise InputError(f"--holdout must be COLUMN=VALUE, as in field=Theory; got {holdout!r}")
    column = table.columns.find(name, "--holdout")
    texts, (codes,) = table.coded(column)
    if value not in texts:
        raise InputError(f"{table.title}: no row has {name}={value} for --holdout. The values are: {listing(texts)}")
    return codes == texts.index(value), column


def _read_nodes(
    table: Table,
    links: _Links,
    known: Numbering,
    task: TaskName,
    label: Column | None,
    features: Sequence[Column] | None,
    environment: Column | None,
) -> tuple[NodeRows, LabelRows | None]:
    columns = table.columns
    target = None if label is None else columns.find(label, "--label")
    if task == "node" and target is None and (target := columns.usual(LABEL, "--label")) is None:
        raise columns.error("the node task needs a column of classes; name it with --label")
    group = None if environment is None else columns.find(environment, "--environment")
    rows = NodeRows.read(table, links.schema, known, links.times, features, (target, group))
    if target is not None and (target == rows.id_column or columns.names[target] in rows.names):
        raise columns.error(f"the label {columns.names[target]!r} cannot also be the id or a feature")
    rows.require_known(known)
    if task == "node" and target is not None:
        return rows, LabelRows.read(rows, target, group)
    if target is not None:
        table.notes.append(f"{columns.names[target]!r} is not used; --task node predicts it")
    return rows, None


def _link(
    empty: DynamicGraph, links: _Links, numbering: Numbering, timeline: Timeline, split: Split, notes: list[str]
) -> tuple[list[DynamicGraph], tuple[str, ...]]:
    """``empty`` with the links for training and again with any held-out ones, and the environments' names."""
    graphs = []
    group_names: tuple[str, ...] = ()
    for held in (False, True) if links.held.any() else (False,):
        rows = links.proper & (links.held == held)
        ends = np.stack([numbering.numbers(end._replace(codes=end.codes[rows])) for end in links.ends])
        snapshots = timeline.snapshots(links.times.values[rows])
        if early := int((snapshots < 0).sum()):
            notes.append(f"{early:,} held-out rows are older than the first snapshot, and count as part of it")
        groups = None
        if links.environment is not None and not held:
            codes, order = training_first(links.environment.codes[0][rows], snapshots, split)
            groups, group_names = torch.from_numpy(codes), tuple(links.environment.texts[code] for code in order)
        edge_time = torch.from_numpy(snapshots.clip(min=0, out=snapshots))
        graphs.append(empty.replace(edge_index=torch.from_numpy(ends), edge_time=edge_time, environment=groups))
    total, proper = len(links.proper), int(links.proper.sum())
    repeats = proper - sum(graph.num_links for graph in graphs)
    notes.append(f"{total:,} rows read: {total - proper:,} self-links left out, {repeats:,} repeats merged")
    return graphs, group_names
