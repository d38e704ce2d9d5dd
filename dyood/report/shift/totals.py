"""Sums over a graph's states, from which the shift report derives every measure.

A state is a node in a snapshot in which it has a link or a label. All snapshots are handled at once, as one
block-diagonal graph on the states, so the cost does not depend on how many there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from dyood.data.graph import DynamicGraph
from dyood.ops.integers import sorted_unique

DEGREE_BINS = 32
NUM_MOMENTS = 32

_MAX_PROBES = 64
_PROBE_BUDGET = 1 << 24
_FEATURE_BUDGET = 1 << 22
_LEAST_SAMPLE = 32

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Totals:
    """Sums over states, with one row a snapshot. Rows add up, so any period has totals of the same form.

    Attributes:
        nodes, new_nodes: ``[T]`` states, and those that are their node's first.
        ends, repeated_ends: ``[T]`` link ends, and those whose pair was linked before.
        degrees: ``[T, 32]`` states by the bit length of their degree.
        moments: ``[T, 32]`` traces of the Chebyshev polynomials of ``D^-1/2 A D^-1/2``, without isolated nodes.
        features: ``[T, 3, F]`` count, sum and sum of squares of each feature's known values.
        linked_features: ``[T, 6, F]`` sums of 1, a, b, a^2, b^2 and ab over the links, whose ends have values a and b.
    """

    nodes: Floats
    new_nodes: Floats
    ends: Floats
    repeated_ends: Floats
    degrees: Floats
    moments: Floats
    features: Floats
    linked_features: Floats

    def __getitem__(self, snapshots: range) -> Totals:
        return Totals(*(getattr(self, field.name)[snapshots.start : snapshots.stop] for field in fields(self)))

    def __add__(self, other: Totals) -> Totals:
        return Totals(*(getattr(self, field.name) + getattr(other, field.name) for field in fields(self)))

    def pooled(self) -> Totals:
        """All rows added up into one."""
        return Totals(*(getattr(self, field.name).sum(axis=0, keepdims=True) for field in fields(self)))


def snapshot_totals(graph: DynamicGraph, *, feature_lag: int) -> Totals:
    """Totals of each snapshot. A link's features are read ``feature_lag`` snapshots before it."""
    states = _StateGraph(graph)
    return states.totals(states.time, graph.num_snapshots, _linked_feature_sums(graph, feature_lag))


def class_totals(graph: DynamicGraph, classes: Sequence[int]) -> tuple[list[Totals], Totals]:
    """Totals of the states with each of these labels, and with any label. Moments are their share of the graph's."""
    assert graph.labels is not None
    states, length = _StateGraph(graph), graph.num_snapshots
    rank = np.full(len(graph.labels.classes), len(classes))
    rank[list(classes)] = np.arange(len(classes))
    group = np.full(len(states.keys), len(classes) + 1)
    group[states.index(graph.labels.node, graph.labels.time)] = rank[graph.labels.target.numpy()]
    num_cells = (len(classes) + 2) * length
    totals = states.totals(group * length + states.time, num_cells, np.zeros((num_cells, 6, 0)))
    *chosen, others, _unlabelled = (totals[range(start, start + length)] for start in range(0, num_cells, length))
    return chosen, sum(chosen, start=others)


class _StateGraph:
    def __init__(self, graph: DynamicGraph) -> None:
        self.graph = graph
        keys = (graph.edge_time * graph.num_nodes + graph.edge_index).flatten()
        if graph.labels is not None:
            keys = torch.cat([keys, graph.labels.time.long() * graph.num_nodes + graph.labels.node])
        self.keys = sorted_unique(keys).numpy()
        self.time, self.node = np.divmod(self.keys, max(1, graph.num_nodes))
        self.ends = self.index(graph.edge_index, graph.edge_time)
        self.degree = np.bincount(self.ends.ravel(), minlength=len(self.keys))

    def index(self, node: torch.Tensor, time: torch.Tensor) -> Indices:
        return np.searchsorted(self.keys, (time.long() * self.graph.num_nodes + node).numpy())

    def totals(self, cell: Indices, num_cells: int, linked_features: Floats) -> Totals:
        """Totals with one row a cell, given each state's ``cell``."""
        first_time = np.full(self.graph.num_nodes, self.graph.num_snapshots)
        np.minimum.at(first_time, self.node, self.time)
        degree_cell = cell * DEGREE_BINS + np.frexp(self.degree)[1]

        def count(cells: Indices, size: int = num_cells) -> Floats:
            return np.bincount(cells.ravel(), minlength=size).astype(np.float64)

        return Totals(
            nodes=count(cell),
            new_nodes=count(cell[self.time == first_time[self.node]]),
            ends=count(cell[self.ends]),
            repeated_ends=count(cell[self.ends[:, self.graph.pairs.repeats().numpy()]]),
            degrees=count(degree_cell, num_cells * DEGREE_BINS).reshape(num_cells, DEGREE_BINS),
            moments=self._moments(cell, num_cells),
            features=self._feature_sums(cell, num_cells),
            linked_features=linked_features,
        )

    def _moments(self, cell: Indices, num_cells: int) -> Floats:
        """Hutchinson's trace estimate, with each state in one probe: exact for a snapshot of no more nodes than probes.

        Larger graphs get fewer probes, as their many nodes average the noise out.
        """
        size = len(self.keys)
        scale = (np.maximum(self.degree, 1) ** -0.5).astype(np.float32)
        # Links are sorted by source, so the matrix needs no sorting. Its transpose supplies the other direction.
        pointers = np.concatenate([[0], np.cumsum(np.bincount(self.ends[0], minlength=size))])
        half = csr_array((scale[self.ends].prod(axis=0), self.ends[1], pointers), shape=(size, size))
        num_probes = int(np.clip(_PROBE_BUDGET // (1 + size + self.ends.size), 1, _MAX_PROBES))
        probes, state = np.zeros((size, num_probes), np.float32), np.arange(size)
        probes[state, state % num_probes] = np.random.default_rng(0).choice([-1, 1], size) * (self.degree > 0)

        def inner(left: NDArray[np.float32], right: NDArray[np.float32]) -> Floats:
            return np.bincount(cell, np.einsum("ij,ij->i", left, right), num_cells).astype(np.float64)

        previous, current = probes, half @ probes + half.T @ probes
        moments = [inner(probes, probes), inner(probes, current)]
        while len(moments) < NUM_MOMENTS:
            previous, current = current, 2 * (half @ current + half.T @ current) - previous
            # T_2k = 2 T_k T_k - T_0 and T_2k+1 = 2 T_k T_k+1 - T_1, so one product gives two moments.
            moments += [2 * inner(previous, previous) - moments[0], 2 * inner(previous, current) - moments[1]]
        return np.stack(moments, axis=1)

    def _feature_sums(self, cell: Indices, num_cells: int) -> Floats:
        features = self.graph.features
        if features is None:
            return np.zeros((num_cells, 3, 0))
        rows, add_up = _sample(cell, num_cells, len(features.names))
        x = features.at(torch.from_numpy(self.node[rows]), torch.from_numpy(self.time[rows])).double().numpy()
        known, x = np.isfinite(x), np.nan_to_num(x)
        return np.stack([add_up @ term for term in (known.astype(np.float64), x, x * x)], axis=1)


def _linked_feature_sums(graph: DynamicGraph, lag: int) -> Floats:
    if graph.features is None:
        return np.zeros((graph.num_snapshots, 6, 0))
    rows, add_up = _sample(graph.edge_time.numpy(), graph.num_snapshots, len(graph.features.names))
    ends, time = graph.edge_index[:, rows], graph.edge_time[rows] - lag
    a, b = (graph.features.at(end, time.clamp_min(0)).double().numpy() for end in ends)
    known = np.isfinite(a + b) & (time.numpy() >= 0)[:, None]
    a, b = np.where(known, a, 0), np.where(known, b, 0)
    return np.stack([add_up @ term for term in (known.astype(np.float64), a, b, a * a, b * b, a * b)], axis=1)


def _sample(cell: Indices, num_cells: int, width: int) -> tuple[Indices, csr_array]:
    """Rows to read, all if the budget allows, and the matrix that scales their values to each cell's sum."""
    sizes = np.bincount(cell, minlength=num_cells)
    chance = np.minimum(1, np.maximum(_FEATURE_BUDGET / (1 + width * len(cell)), _LEAST_SAMPLE / np.maximum(sizes, 1)))
    rows = np.flatnonzero(np.random.default_rng(0).random(len(cell)) < chance[cell])
    cells = cell[rows]
    return rows, csr_array((1 / chance[cells], (cells, np.arange(len(rows)))), shape=(num_cells, len(rows)))
