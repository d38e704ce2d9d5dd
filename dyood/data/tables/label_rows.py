"""The labels of a node table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dyood.data.dataset import Split
from dyood.data.graph import DynamicGraph
from dyood.data.labels import NodeLabels
from dyood.data.tables.cells import Coded
from dyood.data.tables.node_table import NodeRows
from dyood.data.tables.numbering import Numbering
from dyood.data.tables.values import read_categories
from dyood.data.timeline import Timeline
from dyood.errors import InputError, listing
from dyood.ops.states import MAX_SNAPSHOTS

MAX_CLASSES = 10_000


def training_first(codes: np.ndarray, snapshots: np.ndarray, split: Split, size: int = 0) -> tuple[np.ndarray, ...]:
    """Renumber codes so that those seen in training come first: later rows then cannot change them.

    Returns the new codes, and the old code of each new one.
    """
    unseen = np.bincount(codes[snapshots < split.train.stop], minlength=max(size, codes.max(initial=0) + 1)) == 0
    order = np.argsort(unseen, kind="stable")
    return np.argsort(order)[codes], order


@dataclass(frozen=True)
class LabelRows:
    """The class and environment in each row of a node table."""

    rows: NodeRows
    name: str
    classes: Coded
    environment: Coded | None

    @classmethod
    def read(cls, rows: NodeRows, column: int, group: int | None, missing: Sequence[str]) -> LabelRows:
        table = rows.table
        name, classes = table.columns.names[column], read_categories(table, column, missing)
        if not 2 <= len(classes.texts) <= MAX_CLASSES:
            raise table.columns.error(
                f"--label {name!r} must hold from 2 to {MAX_CLASSES:,} classes, but it has {len(classes.texts):,}"
            )
        groups = None if group is None else table.coded(group)
        if group is not None and groups is not None:
            lacking = (groups.codes[0] < 0) & (classes.codes[0] >= 0)
            table.refuse(lacking, group, "but every label needs an environment; fill it in")
        return cls(rows, name, classes, groups)

    @property
    def dates(self) -> np.ndarray:
        """The times of the labels that have one."""
        return self.rows.times[(self.classes.codes[0] >= 0) & ~np.isnan(self.rows.times)]

    def attach(
        self, graphs: list[DynamicGraph], numbering: Numbering, timeline: Timeline, split: Split, notes: list[str]
    ) -> list[DynamicGraph]:
        """The graphs with their labels. The first one's training snapshots set the order of the classes."""
        nodes, dated = self.rows.nodes(numbering), self.rows.snapshots(timeline)
        codes, undated = self.classes.codes[0], np.isnan(self.rows.times)
        groups = None if self.environment is None else self.environment.codes[0]
        values = np.stack([codes] if groups is None else [codes, groups], axis=1)
        labelled: list[DynamicGraph] = []
        for graph in graphs:
            snapshots = np.where(undated, graph.first_seen.numpy()[nodes], dated)
            usable = (codes >= 0) & (snapshots < MAX_SNAPSHOTS)
            rows = self.rows.latest(np.flatnonzero(usable), nodes, snapshots, values)
            if not labelled:
                _, order = training_first(codes[rows], snapshots[rows], split, len(self.classes.texts))
                classes = tuple(self.classes.texts[code] for code in order)
                notes += self._notes(usable, rows, classes, codes[rows][snapshots[rows] < split.train.stop])
            environment = None
            if groups is not None:
                environment = torch.from_numpy(training_first(groups[rows], snapshots[rows], split)[0])
            columns = (nodes[rows], snapshots[rows], np.argsort(order)[codes[rows]])
            node, time, target = map(torch.from_numpy, columns)
            labelled.append(graph.replace(labels=NodeLabels(node, time, target, classes, environment)))
        return labelled

    def _notes(self, usable: np.ndarray, kept: np.ndarray, classes: tuple[str, ...], trained: np.ndarray) -> list[str]:
        if len(trained) == 0:
            raise InputError(f"no label in {self.name!r} falls in the training snapshots; change --split")
        given = self.classes.codes[0] >= 0
        counts = {
            "rows have no label": (~given).sum(),
            "undated labels are dated at their node's first link": (usable & np.isnan(self.rows.times)).sum(),
            "undated labels are not used, since their nodes have no link to date them by": (given & ~usable).sum(),
            "labels give way to a repeat or a later one in the same snapshot": usable.sum() - len(kept),
        }
        notes = [f"{int(count):,} {what}" for what, count in counts.items() if count]
        if unseen := classes[len(np.unique(trained)) :]:
            notes.append(f"classes that never occur in training: {listing(unseen)}")
        return notes
