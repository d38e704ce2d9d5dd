"""From a table of links, and optionally one of nodes, to a data set."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import torch

from dyood.data.dataset import Dataset, Split
from dyood.data.graph import DynamicGraph
from dyood.data.links import Events
from dyood.data.schema import Schema
from dyood.data.tables.cells import Coded, Table, TableLike, open_table
from dyood.data.tables.columns import LABEL, TIME, Column, known_names, plain
from dyood.data.tables.dates import Times, read_times, time_column
from dyood.data.tables.edge_table import LINK_ROLES, find_link_columns, look_like_two_kinds, read_ends
from dyood.data.tables.events import load_events
from dyood.data.tables.label_rows import LabelRows, check_classes, training_first
from dyood.data.tables.link_columns import LinkColumns
from dyood.data.tables.lists import end_separators, spread_ends
from dyood.data.tables.node_table import NodeRows, expected_nodes, link_dates
from dyood.data.tables.numbering import Ids, Numbering
from dyood.data.tables.strays import STRAY, has_gap, strays
from dyood.data.tables.textfile import Expected
from dyood.data.timeline import Timeline
from dyood.errors import InputError, listing
from dyood.ops.states import MAX_SNAPSHOTS
from dyood.registry import TASKS


@dataclass(frozen=True)
class _Links:
    """The rows of an edge table. ``held`` marks the held-out ones, and ``proper`` those between two nodes."""

    schema: Schema
    ends: tuple[Ids, Ids]
    times: Times
    held: np.ndarray
    proper: np.ndarray
    environment: Coded | None
    columns: LinkColumns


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
    bipartite: bool | None = None,
    directed: bool = False,
    task: str = "link",
    label: Column | None = None,
    features: Sequence[Column] | str | None = None,
    environment: Column | None = None,
    missing: Sequence[str] | str = (),
    sep: str | None = None,
    link_features: Sequence[Column] | str | None = None,
    regress: bool = False,
    label_delay: int | None = None,
    list_sep: str | None = None,
) -> Dataset:
    """Read timestamped links, and optionally the nodes' features and labels. ``docs/tables.md`` has the rules.

    Args:
        edges, nodes: delimited text, Parquet, Excel or JSON Lines files, pandas or Polars frames, or dicts of columns.
        src, dst, time: columns of ``edges``, by name or position; found by their usual names by default. The time
            may join columns, as in "year,month,day", or be a column of ``nodes`` that dates the links.
        every: the step between snapshots: hour, day, week, month, quarter, year or a number; chosen by default.
        time_format: a ``strptime`` pattern, "day-first", "month-first", "number", "seconds" or "milliseconds".
        holdout: "COLUMN=VALUE": these rows of ``edges`` form the shifted graph, which training never sees.
        split: three counts of snapshots or three fractions; 70/10/20 by default.
        bipartite: sources and targets are different nodes, even where their ids are equal. It must be given
            where the columns are named as two kinds of node.
        label: the column of ``nodes`` that the node task predicts, or of ``edges`` for the edge task.
        features: columns of ``nodes``; by default all but the id, time, label and environment.
        environment: a column that groups the links or, in the node task, the labels.
        missing: further texts that stand for no value in the features and labels.
        sep: what separates the cells of a text file; found by default.
        link_features: columns of ``edges`` whose values on earlier links are inputs.
        regress: the label is a number.
        label_delay: how many snapshots late a label becomes known. Undated labels are inputs only if it is given.
        list_sep: what separates a list within a cell, or "none"; ";" and "|" are found by default.

    Example:
        >>> links = {"from": ["007", "7", "NA", "7"], "to": ["7", "NA", "007", "x"], "year": [2019, 2020, 2022, 2022]}
        >>> data = load_tables(links)
        >>> data.graph.node_ids, data.snapshot_names
        (['007', '7', 'NA', 'x'], ['2019', '2020', '2021', '2022'])
    """
    if str(every).strip().lower() == "event":
        return load_events(load_tables, locals().copy())
    task = _chosen_task(task, regress, label_delay)
    labelled, of_links = TASKS[task].reads_labels, TASKS[task].labels_links
    link_label, label = (label, None) if of_links else (None, label)
    if nodes is None and (labelled or label is not None or features):
        raise InputError(
            "--task node, --label and --features need a node table; give it with --nodes"
            + ", or give `--task edge` to predict a column of the links" * (label is not None and not labelled)
        )
    features, link_features = _listed(features), _listed(link_features) or ()
    if list_sep is not None and not list_sep:
        raise InputError("--list-sep must be some text, or none")
    if sep is not None and (not sep or set(sep) & set('"\r\n')):
        raise InputError(f"--sep must be some text without a quote or a line end, got {sep!r}")
    absent = tuple(str(text).strip() for text in (missing if isinstance(missing, list | tuple) else [missing]))
    schema = Schema(sep="\t" if sep in ("tab", "\\t") else sep, missing=absent, bipartite=bool(bipartite))
    schema = replace(schema, regress=TASKS[task].numeric, label_delay=label_delay, list_sep=list_sep)
    names = known_names(LINK_ROLES, src, dst, link_label, *link_features, *str(time or "").split(","))
    expected = Expected(names, 3, sep=schema.sep)
    with open_table(edges, "the edge table", expected) as table:
        group = table.columns.find(environment, "--environment") if environment is not None and not labelled else None
        valued = LinkColumns.find(table, link_features, link_label, of_links)
        links = _read_links(table, nodes, schema, (src, dst, time), time_format, every, holdout, group, valued)
        schema, notes = replace(links.schema, directed=directed and not bipartite), table.notes
        if bipartite is None and look_like_two_kinds(schema.source, schema.target):
            raise InputError(
                f"{table.title}: {schema.source!r} and {schema.target!r} look like two kinds of node; give "
                "--bipartite if they are, or --no-bipartite if an id means one node in both columns"
            )
    numbering = Numbering.sorted(links.ends, schema.bipartite)
    timeline, seen = schema.timeline, links.times.values[links.proper & ~links.held]
    latest = float(links.times.values[links.proper].max())

    with ExitStack() as stack:
        rows = labels = None
        if nodes is not None:
            expected = expected_nodes(schema, numbering, label, *(features or ()))
            table = stack.enter_context(open_table(nodes, "the node table", expected))
            rows, labels = _read_nodes(table, links, numbering, labelled, label, features, environment)
            numbering = Numbering.sorted([*links.ends, *rows.id_columns], schema.bipartite)
            # An early date only says that features were known from the start, but a label's moves the origin.
            rows.refuse_strays(timeline, (rows.times > latest) | ((rows.times < seen.min()) & (labels is not None)))
        if labels is not None:
            schema, seen = replace(schema, label=labels.name), np.concatenate([seen, labels.dates])
            timeline = Timeline.fit(seen, links.times.format, every)
        span = timeline.count(seen)
        parts = Split.of(split, span, task)
        del seen
        early = links.proper & ~links.held
        early[early] = timeline.snapshots(links.times.values[early]) < parts.train.stop
        values, schema = links.columns.values(links.columns.fitted(replace(schema, timeline=timeline), early, notes))
        node_features = None
        if rows is not None:
            schema = rows.fitted(
                schema, _in_training(rows, links, early, numbering, timeline, parts, labels is not None)
            )
            node_features, notes = rows.features(numbering, timeline, schema), notes + rows.table.notes
        empty = DynamicGraph(
            torch.zeros(2, 0, dtype=torch.long),
            torch.zeros(0, dtype=torch.long),
            num_snapshots=max(span, timeline.count(np.array([latest]))),
            features=node_features,
            directed=directed,
            num_sources=numbering.num_sources,
            node_ids=numbering.node_ids,
        )
        graphs, group_names = _link(empty, links, values, numbering, timeline, parts, notes)
        if labels is not None:
            graphs = labels.attach(graphs, numbering, schema, parts, notes)
    shifted, schema = graphs[1] if len(graphs) == 2 else None, replace(schema, latest=latest)
    return Dataset(graphs[0], parts, task, shifted, schema, notes=tuple(notes), environment_names=group_names)


def _chosen_task(name: str, regress: bool, label_delay: int | None) -> str:
    task = TASKS[name]
    if not (task.reads_labels or task.labels_links) and (regress or label_delay is not None):
        raise InputError("--regress and --label-delay apply to labels; give `--task edge` or `--task node`")
    if label_delay is not None and not (hasattr(label_delay, "__index__") and 0 <= label_delay < MAX_SNAPSHOTS):
        raise InputError(f"--label-delay must count snapshots, from 0 to {MAX_SNAPSHOTS - 1:,}; got {label_delay!r}")
    if regress and not (task.numeric or task.regression):
        raise InputError(f"the {name} task has no form for --regress")
    return task.regression or name if regress else name


def _listed(columns: Sequence[Column] | str | None) -> Sequence[Column] | None:
    return [name for name in columns.split(",") if name.strip()] if isinstance(columns, str) else columns


def _read_links(
    table: Table,
    nodes: TableLike | None,
    schema: Schema,
    given: tuple[Column | None, Column | None, Column | None],
    time_format: str | None,
    every: str | float | None,
    holdout: str | None,
    group: int | None,
    valued: tuple[list[int], int | None],
) -> _Links:
    if table.size == 0:
        raise table.columns.error("it has no rows")
    (src, dst, time), (held, category) = given, _held_out(table, holdout)
    features, label = valued
    taken = (category, group, label, *features)
    of_nodes = nodes is not None and str(time).isidentifier() and table.columns.named(str(time)) is None
    source, target, when = find_link_columns(table, src, dst, None if of_nodes else time, *taken, dated=nodes is None)
    when = time_column(table, time) if when is not None and time is not None and of_nodes else when
    if when is None and time is None and table.others(source, target, *taken):
        raise table.columns.error("name the links' time with --time: a column of this table, or of the node table")
    names = table.columns.names
    schema = replace(schema, source=names[source], target=names[target], dated_by_nodes=when is None)
    if clash := {source, target, when} & {label, *features} - {None}:
        raise table.columns.error(
            f"{names[clash.pop() or 0]!r} is a link's end or time, so it cannot be a value or a label"
        )
    separators, size = end_separators(table, (source, target), schema.list_sep), table.size
    spread_ends(table, (source, target), separators)
    held = held if table.size == size else _held_out(table, holdout)[0]
    schema = replace(schema, end_separators=separators, link_label=None if label is None else names[label])
    times = None if when is None else read_times(table, when, time_format)
    ends = read_ends(table, source, target, schema.bipartite)
    if when is None or times is None:
        with open_table(nodes, "the node table", expected_nodes(schema, Numbering([]), time)) as dates:
            column = dates.columns.usual(TIME, "--time") if time is None else time_column(dates, time)
            if column is None:
                raise table.columns.error(f"neither it nor {dates.title} has a time; name the column with --time")
            times, name = read_times(dates, column, time_format, optional=True), dates.columns.names[column]
            times = times._replace(values=link_dates(table, (source, target), ends, dates, times.values, schema))
    else:
        name = names[when]
        cyclic = plain(name) in ("quarter", "month", "week", "day") and 0 <= times.values.max() <= 366
        if cyclic and time_format is None and any(len(table.coded(i).texts) > 1 for i in table.columns.among(["year"])):
            raise table.columns.error(f"{name!r} alone folds the years into one; join columns: --time year,month,day")
    proper = (ends[0].codes >= 0) & (ends[1].codes >= 0) & (schema.bipartite | (ends[0].codes != ends[1].codes))
    if not (proper & ~held).any():
        raise InputError(
            f"{table.title}: no link is left to train on, since every row is held out or lacks two different nodes; "
            "check --holdout, and give --bipartite if the two columns name different kinds of node"
        )
    # Held-out rows have no say in the timeline or the split, or training would depend on them.
    timeline, far = Timeline.fit(times.values[proper & ~held], times.format, every), np.zeros(table.size, bool)
    if has_gap(times.values[proper], timeline):
        far[proper] = strays(timeline.snapshots(times.values[proper]).clip(min=0))
        table.refuse(far, source if when is None else when, f"dated {STRAY}" if when is None else STRAY)
    dating = f"{'their later node, in ' if when is None else ''}{name!r} (format: {times.format})"
    table.notes.insert(0, f"links run from {schema.source!r} to {schema.target!r}, dated by {dating}")
    table.note_unread(source, target, when, *taken)
    if holdout is not None:
        table.notes.append(f"the {int(held.sum()):,} rows with {holdout} are held out")
    groups = None if group is None else table.coded(group)
    if group is not None and groups is not None:
        table.refuse((groups.codes[0] < 0) & ~held, group, "but every link needs an environment; fill it in")
    columns = LinkColumns.read(table, features, label, schema)
    return _Links(replace(schema, time=name, timeline=timeline), ends, times, held, proper, groups, columns)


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
    labelled: bool,
    label: Column | None,
    features: Sequence[Column] | None,
    environment: Column | None,
) -> tuple[NodeRows, LabelRows | None]:
    columns = table.columns
    target = None if label is None else columns.find(label, "--label")
    if labelled and target is None and (target := columns.usual(LABEL, "--label")) is None:
        raise columns.error("the node task needs a column to predict; name it with --label")
    group = None if environment is None or not labelled else columns.find(environment, "--environment")
    rows = NodeRows.read(table, links.schema, known, links.times, features, (target, group))
    if target is not None and (target == rows.id_column or columns.names[target] in rows.values):
        raise columns.error(f"the label {columns.names[target]!r} cannot also be the id or a feature")
    rows.require_known(known)
    if labelled and target is not None:
        labels = LabelRows.read(rows, target, group, links.schema)
        if isinstance(labels.labels, Coded):
            check_classes(table, target, labels.labels)
        return rows, labels
    if target is not None:
        table.notes.append(f"{columns.names[target]!r} is not used; --task node predicts it")
    return rows, None


def _in_training(
    rows: NodeRows,
    links: _Links,
    early: np.ndarray,
    numbering: Numbering,
    timeline: Timeline,
    split: Split,
    labelled: bool,
) -> np.ndarray:
    """The rows of the node table that describe a node which training sees, at a time when it sees it."""
    linked = np.zeros(len(numbering.node_ids), bool)
    for end in links.ends:
        linked[numbering.numbers(end._replace(codes=end.codes[early]))] = True
    present = linked[rows.nodes(numbering)] | (labelled & ~np.isnan(rows.times))
    return present & (rows.snapshots(timeline) < split.train.stop)


def _link(
    empty: DynamicGraph,
    links: _Links,
    values: np.ndarray | None,
    numbering: Numbering,
    timeline: Timeline,
    split: Split,
    notes: list[str],
) -> tuple[list[DynamicGraph], tuple[str, ...]]:
    """``empty`` with the links for training and again with any held-out ones, and the environments' names."""
    graphs = []
    group_names: tuple[str, ...] = ()
    for held in (False, True) if links.held.any() else (False,):
        rows = links.proper & (links.held == held)
        ends = np.stack([numbering.numbers(end._replace(codes=end.codes[rows])) for end in links.ends])
        snapshots = timeline.snapshots(times := links.times.values[rows])
        if early := int((snapshots < 0).sum()):
            notes.append(f"{early:,} held-out rows are older than the first snapshot, and count as part of it")
        groups = None
        if links.environment is not None and not held:
            codes, order = training_first(links.environment.codes[0][rows], snapshots, split)
            groups, group_names = torch.from_numpy(codes), tuple(links.environment.texts[code] for code in order)
        columns = map(torch.from_numpy, (ends, snapshots.clip(min=0, out=snapshots), times))
        own = None if values is None else torch.from_numpy(values[rows])
        graphs.append(empty.with_events(Events(*columns)._replace(values=own, environment=groups)))
    total, proper = len(links.proper), int(links.proper.sum())
    repeats = proper - sum(graph.num_links for graph in graphs)
    blank = np.count_nonzero((links.ends[0].codes < 0) | (links.ends[1].codes < 0))
    left_out = f"{total - proper - blank:,} self-links{f' and {blank:,} rows without two nodes' if blank else ''}"
    notes.append(f"{total:,} rows read: {left_out} left out, {repeats:,} repeats merged")
    return graphs, group_names
