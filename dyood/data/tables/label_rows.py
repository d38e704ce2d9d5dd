"""Columns of labels, and those of a node table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from dyood.data.dataset import Split
from dyood.data.graph import DynamicGraph
from dyood.data.labels import MOST_CLASSES_READ, NodeLabels
from dyood.data.schema import Schema
from dyood.data.tables.cells import Coded, Table
from dyood.data.tables.node_table import NodeRows
from dyood.data.tables.numbering import Numbering
from dyood.data.tables.values import Marks, checked_numbers, read_categories, read_numbers
from dyood.data.timeline import Timeline
from dyood.errors import InputError, listing
from dyood.ops.states import MAX_SNAPSHOTS, States

MAX_CLASSES = 10_000
_MANY_CLASSES = 20


def training_first(codes: np.ndarray, snapshots: np.ndarray, split: Split, size: int = 0) -> tuple[np.ndarray, ...]:
    """Renumber codes so that those seen in training come first: later rows then cannot change them.

    Returns the new codes, and the old code of each new one.
    """
    unseen = np.bincount(codes[snapshots < split.train.stop], minlength=max(size, codes.max(initial=0) + 1)) == 0
    order = np.argsort(unseen, kind="stable")
    return np.argsort(order)[codes], order


def read_label(table: Table, column: int, schema: Schema, decimal_comma: bool) -> np.ndarray | Coded:
    """Classes, or with ``--regress`` numbers, which are NaN where there is none."""
    if not schema.regress:
        return read_categories(table, column, schema.missing)
    numbers = read_numbers(table, column, marks := Marks.of(table, column), decimal_comma, schema.missing)
    remedy = "but with --regress a label is a number; correct the cell, or give --missing"
    return checked_numbers(table, column, numbers, marks, decimal_comma, remedy)


def check_classes(table: Table, column: int, labels: Coded) -> None:
    name, count = table.columns.names[column], len(labels.texts)
    if not 2 <= count <= MAX_CLASSES:
        hint = "; give --regress if it is a number" * (count > 2)
        raise table.columns.error(
            f"--label {name!r} must hold from 2 to {MAX_CLASSES:,} classes, but it has {count:,}{hint}"
        )
    if count > _MANY_CLASSES and not np.isinf(read_numbers(table, column, Marks.of(table, column), False, ())).any():
        table.notes.append(f"each of the {count:,} numbers in {name!r} is a class; give --regress to predict a number")


def class_codes(labels: Coded, known: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's position among the classes, or -1, and those classes: the ``known`` ones and then any others."""
    own, unclaimed = set(known), set(known) - set(labels.texts)
    names = [text if text in own else _spelled_as(text, unclaimed) for text in labels.texts]
    positions = {name: code for code, name in enumerate(dict.fromkeys([*known, *names]))}
    return np.array([*map(positions.__getitem__, names), -1])[labels.codes[0]], tuple(positions)


def _spelled_as(text: str, known: set[str]) -> str:
    """A table of whole ratings says 4 where one with halves said 4.0, and a frame says true where a file said True."""
    twins: tuple[str, ...] = (f"{text}.0", text.removesuffix(".0"))
    twins += (text.lower(), text.title(), text.upper()) if text.lower() in ("true", "false") else ()
    return next((twin for twin in twins if twin in known), text)


@dataclass(frozen=True)
class LabelRows:
    """The label and environment in each row of a node table."""

    rows: NodeRows
    column: int
    labels: np.ndarray | Coded
    environment: Coded | None

    @classmethod
    def read(cls, rows: NodeRows, column: int, group: int | None, schema: Schema) -> LabelRows:
        groups = None if group is None else rows.table.coded(group)
        own = cls(rows, column, read_label(rows.table, column, schema, rows.decimal_comma), groups)
        if group is not None and groups is not None:
            rows.table.refuse(
                (groups.codes[0] < 0) & own.given, group, "but every label needs an environment; fill it in"
            )
        return own

    @property
    def name(self) -> str:
        return self.rows.table.columns.names[self.column]

    @property
    def given(self) -> np.ndarray:
        return self.labels.codes[0] >= 0 if isinstance(self.labels, Coded) else ~np.isnan(self.labels)

    @property
    def dates(self) -> np.ndarray:
        """The times of the labels that have one."""
        return self.rows.times[self.given & ~np.isnan(self.rows.times)]

    @property
    def _undated(self) -> np.ndarray:
        return np.asarray(self.given & np.isnan(self.rows.times))

    def _placed(self, graph: DynamicGraph, numbering: Numbering, timeline: Timeline) -> tuple[np.ndarray, ...]:
        """The rows that count, their nodes and snapshots, and whether each row could be dated."""
        nodes = self.rows.nodes(numbering)
        snapshots = np.where(np.isnan(self.rows.times), graph.first_seen.numpy()[nodes], self.rows.snapshots(timeline))
        columns = [each.codes[0] if isinstance(each, Coded) else each for each in (self.labels, self.environment)]
        values, usable = (
            np.stack([each for each in columns if each is not None], 1),
            self.given & (snapshots < MAX_SNAPSHOTS),
        )
        rows = self.rows.latest(np.flatnonzero(usable), nodes, snapshots, values)
        return rows, nodes[rows], snapshots[rows], usable

    def _targets(self, known: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
        return class_codes(self.labels, known) if isinstance(self.labels, Coded) else (self.labels, ())

    def attach(
        self, graphs: list[DynamicGraph], numbering: Numbering, schema: Schema, split: Split, notes: list[str]
    ) -> list[DynamicGraph]:
        """The graphs with their labels. The first one's training snapshots set the order of the classes."""
        # An undated label may have been derived afterwards.
        delay = 0 if schema.label_delay is None and not self._undated.any() else schema.label_delay
        labelled: list[DynamicGraph] = []
        for graph in graphs:
            rows, node, time, usable = self._placed(graph, numbering, schema.timeline)
            if not labelled:
                if len(trained := rows[time < split.train.stop]) == 0:
                    raise InputError(f"no label in {self.name!r} falls in the training snapshots; change --split")
                seen = []
                if isinstance(self.labels, Coded):
                    seen = [self.labels.texts[code] for code in np.unique(self.labels.codes[0][trained])]
                target, classes = self._targets(seen)
                notes += self._notes(usable, rows, classes, len(seen), delay)
            environment = None
            if self.environment is not None:
                environment = torch.from_numpy(training_first(self.environment.codes[0][rows], time, split)[0])
            columns = map(torch.from_numpy, (node, time, target[rows]))
            labels = NodeLabels(next(columns), next(columns), next(columns), classes, environment, delay)
            labelled.append(graph.replace(labels=labels))
        return labelled

    def added_to(self, graph: DynamicGraph, numbering: Numbering, schema: Schema) -> NodeLabels:
        """The graph's labels with this later table's, which replace those of the same node and snapshot."""
        stored = graph.labels
        assert stored is not None
        if stored.delay is not None and schema.label_delay is None:
            problem = f"a label without a date, but the run reads earlier labels; date it in the column {schema.time!r}"
            self.rows.table.refuse(self._undated, self.column, problem)
        rows, *state, _ = self._placed(graph, numbering, schema.timeline)
        (target, classes), (node, time) = self._targets(stored.classes), map(torch.from_numpy, state)
        keys, old_keys = States(node, time).keys(), States(stored.node, stored.time).keys()
        # A node's undated label moves with its first link, and must not stay behind as an earlier one.
        kept = ~torch.isin(old_keys, keys) & ~torch.isin(stored.node, node[self._undated[rows]])
        order = torch.cat([old_keys[kept], keys]).argsort()

        def joined(old: Tensor, new: Tensor) -> Tensor:
            return torch.cat([old[kept], new.to(old.dtype)])[order]

        environment = stored.environment
        if environment is not None:  # the run knows its groups by number alone, so new labels form one more
            groups = dict(zip(old_keys.tolist(), environment.tolist(), strict=True))
            more = max(groups.values(), default=0) + 1
            environment = joined(environment, torch.tensor([groups.get(key, more) for key in keys.tolist()]))
        node, time = joined(stored.node, node), joined(stored.time, time)
        targets = joined(stored.target, torch.from_numpy(target[rows]))
        return replace(stored, node=node, time=time, target=targets, classes=classes, environment=environment)

    def _notes(
        self, usable: np.ndarray, kept: np.ndarray, classes: tuple[str, ...], seen: int, delay: int | None
    ) -> list[str]:
        given = self.given
        counts = {
            "rows have no label": (~given).sum(),
            "undated labels are dated at their node's first link": (usable & np.isnan(self.rows.times)).sum(),
            "undated labels are not used, since their nodes have no link to date them by": (given & ~usable).sum(),
            "labels give way to a repeat or a later one in the same snapshot": usable.sum() - len(kept),
        }
        notes = [f"{int(count):,} {what}" for what, count in counts.items() if count]
        if unseen := classes[seen:]:
            notes.append(f"classes that never occur in training: {listing(unseen)}")
        if delay is None:
            return [*notes, "earlier labels are no inputs, as undated ones may be hindsight; --label-delay allows them"]
        use = "no inputs, being of so many classes" if seen > MOST_CLASSES_READ else "inputs"
        return [*notes, f"the labels of earlier snapshots are {use}{f', {delay} snapshot(s) late' if delay else ''}"]
