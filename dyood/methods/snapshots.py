"""Message passing within snapshots, over only the states that are needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.data.graph import MAX_SNAPSHOTS, DynamicGraph, States
from dyood.methods.protocols import Plan
from dyood.ops.propagate import propagate
from dyood.sorting import Integers, concatenated_ranges, rows_among, sort_with_order


class Hop(NamedTuple):
    """The edges into some states, sorted by target. The targets are the first rows of the sources' table."""

    pairs: Tensor  # [2, E] (target, source)
    weight: Tensor  # [E] entries of D^-1/2 A D^-1/2
    target_ptr: Tensor
    by_source: Tensor  # [E] the order that sorts the edges by source
    source_ptr: Tensor
    target_by_source: Tensor

    @classmethod
    def of(cls, counts: Integers, source: Integers, weight: np.ndarray, sources: int, device: torch.device) -> Hop:
        """Target i reads the next ``counts[i]`` entries of ``source``, which are rows of ``sources`` states."""
        target = np.repeat(np.arange(len(counts)), counts)
        _, order = sort_with_order(source)
        target_ptr, source_ptr = (np.append(0, n.cumsum()) for n in (counts, np.bincount(source, minlength=sources)))
        arrays = np.stack([target, source]), weight.astype(np.float32), target_ptr, order, source_ptr, target[order]
        return cls(*(torch.from_numpy(array).to(device) for array in arrays))

    @property
    def targets(self) -> int:
        return len(self.target_ptr) - 1

    def propagate(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """``[targets, d]`` sums of the rows of ``[sources, d]`` under ``[E]`` weights, by default the normalised ones.

        It is differentiable in both, and deterministic on every device.
        """
        index = self.pairs, self.target_ptr, self.by_source, self.source_ptr, self.target_by_source
        return propagate(x, (self.weight if weight is None else weight).to(x.dtype), index)[0]


class GraphConvolution(nn.Linear):
    """``D^-1/2 A D^-1/2 x W + b`` on a :class:`Hop` (Kipf and Welling, ICLR 2017), with Glorot's initial weights."""

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, x: Tensor, hop: Hop, weight: Tensor | None = None) -> Tensor:  # type: ignore[override]
        if self.in_features <= self.out_features:  # propagate the narrower side
            return super().forward(hop.propagate(x, weight))
        return hop.propagate(F.linear(x, self.weight), weight) + self.bias


def plan_hops(
    graph: DynamicGraph, states: States, layers: int, device: torch.device, *, loops: bool = True, union: bool = False
) -> Plan:
    """Plan ``layers`` rounds in which state (u, t) reads (v, t) for each neighbour v of u in snapshot t.

    ``work`` is a list of :class:`Hop`, first layer first. The last one's targets are ``states``, in their order.
    Degrees are those of the whole snapshot, and a directed link is followed both ways.

    Args:
        loops: whether a state is its own neighbour too, and its first.
        union: take the links of all snapshots up to t.

    Example:
        >>> graph = DynamicGraph(torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1]))
        >>> plan = plan_hops(graph, States(torch.tensor([1]), torch.tensor([1])), 1, torch.device("cpu"))
        >>> plan.inputs.node.tolist(), plan.work[0].propagate(torch.tensor([[2.0], [4.0]])).item()
        ([1, 2], 3.0)
    """
    adjacency = _adjacency(graph, union)
    keys, hops = state_keys(states), []
    begin, degree = adjacency.spans(keys)
    for _ in range(layers):
        counts, own = degree + loops, np.arange(len(keys))
        times = np.repeat(keys % MAX_SNAPSHOTS, degree)
        source, extra = rows_among(keys, adjacency.neighbour[concatenated_ranges(begin, degree)] + times)
        if loops:
            source = np.insert(source, degree.cumsum() - degree, own)
        more_begin, more_degree = adjacency.spans(extra)
        keys, begin, degree = np.append(keys, extra), np.append(begin, more_begin), np.append(degree, more_degree)
        weight = (np.repeat(counts, counts) * (degree + loops)[source]) ** -0.5
        hops.append(Hop.of(counts, source, weight, len(keys), device))
    return Plan(states_of(keys), hops[::-1])


def degrees(graph: DynamicGraph, states: States) -> Integers:
    """Each state's number of neighbours in its snapshot."""
    return _adjacency(graph, union=False).spans(state_keys(states))[1]


def state_keys(states: States) -> Integers:
    """One integer per state, in the order of (node, time). It does not depend on the size of the graph."""
    return states.node.numpy() * MAX_SNAPSHOTS + states.time.numpy()


def states_of(keys: Integers) -> States:
    return States(*map(torch.from_numpy, np.divmod(keys, MAX_SNAPSHOTS)))


def active_keys(graph: DynamicGraph, snapshots: Iterable[int]) -> list[Integers]:
    """For each snapshot, the sorted keys of the states that have a link in it."""
    return [graph.active_nodes(time).numpy() * MAX_SNAPSHOTS + time for time in snapshots]


class _Adjacency:
    """Each node's neighbours in order of time. In a union, a neighbour is listed at its first link only."""

    def __init__(self, graph: DynamicGraph, union: bool) -> None:
        edge_index, edge_time = graph.messages()
        (source, target), time = edge_index.numpy(), edge_time.numpy()
        nodes, snapshots = max(1, graph.num_nodes), graph.num_snapshots
        if union:
            pair, time = np.divmod(np.sort((target * nodes + source) * snapshots + time), snapshots)
            first = np.diff(pair, prepend=-1) > 0
            (target, source), time = np.divmod(pair[first], nodes), time[first]
        state, source = np.divmod(np.sort((target * snapshots + time) * nodes + source), nodes)
        self.state = state // snapshots * MAX_SNAPSHOTS + state % snapshots
        self.neighbour, self.union = source * MAX_SNAPSHOTS, union

    def spans(self, keys: Integers) -> tuple[Integers, Integers]:
        """Where each state's neighbours begin, and their number."""
        begin = np.searchsorted(self.state, keys - keys % MAX_SNAPSHOTS if self.union else keys)
        return begin, np.searchsorted(self.state, keys, side="right") - begin


_adjacencies: WeakKeyDictionary[DynamicGraph, dict[bool, _Adjacency]] = WeakKeyDictionary()


def _adjacency(graph: DynamicGraph, union: bool) -> _Adjacency:
    known = _adjacencies.setdefault(graph, {})
    if union not in known:
        known[union] = _Adjacency(graph, union)
    return known[union]
