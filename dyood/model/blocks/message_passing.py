"""Message passing within snapshots, over only the states that are needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from dyood.data.faded import once_per_graph
from dyood.data.graph import DynamicGraph
from dyood.model.protocols import Plan
from dyood.ops import EdgeHistory
from dyood.ops.integers import concatenated_ranges, count_up, offsets, rows_among, sort_with_order, take
from dyood.ops.linear import linear
from dyood.ops.propagate import propagate
from dyood.ops.states import States


class Hop(NamedTuple):
    """The edges into some states, sorted by target. The targets are the first rows of the sources' table."""

    pairs: Tensor  # [2, E] (target, source)
    weight: Tensor  # [E] entries of D^-1/2 A D^-1/2
    target_ptr: Tensor
    by_source: Tensor  # [E] the order that sorts the edges by source
    source_ptr: Tensor
    target_by_source: Tensor

    @classmethod
    def of(cls, counts: Tensor, source: Tensor, weight: Tensor, sources: int) -> Hop:
        """Target i reads the next ``counts[i]`` entries of ``source``, which are rows of ``sources`` states."""
        target, (_, order) = torch.repeat_interleave(counts), sort_with_order(source)
        by_source = order, offsets(source.bincount(minlength=sources)), take(target, order)
        return cls(torch.stack([target, source]), weight.float(), offsets(counts), *by_source)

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
            return linear(hop.propagate(x, weight), self.weight, self.bias)
        return hop.propagate(linear(x, self.weight, None), weight) + self.bias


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
    history = (once_per_graph(_first_links, graph) if union else graph.history.limited(1, None)).to(device)
    keys, hops = states.to(device).keys(), []
    begin, end = history.bounds(keys)
    for _ in range(layers):
        # With loops, each span starts one edge early, and that edge gives way to the state itself.
        counts = end - begin + loops
        edge = concatenated_ranges(begin - int(loops), counts).clamp_min_(0)
        neighbour = States.of(take(history.source, edge) if len(history.source) else edge).node
        wanted = States(neighbour, States.of(keys).time.repeat_interleave(counts)).keys()
        source, extra = rows_among(keys, wanted.scatter_(0, offsets(counts)[:-1], keys) if loops else wanted)
        if loops:  # its own row, even where a state is asked for twice
            source.scatter_(0, offsets(counts)[:-1], count_up(len(keys), keys))
        keys, begin, end = map(torch.cat, zip((keys, begin, end), (extra, *history.bounds(extra)), strict=True))
        weight = (counts.repeat_interleave(counts) * take(end - begin + loops, source)).double().rsqrt()
        hops.append(Hop.of(counts, source, weight, len(keys)))
    return Plan(States.of(keys), hops[::-1])


def _first_links(graph: DynamicGraph) -> EdgeHistory:
    return graph.history.subset(graph.pairs.first_links())


def degrees(graph: DynamicGraph, states: States) -> Tensor:
    """Each state's number of neighbours in its snapshot."""
    begin, end = graph.history.limited(1, None).bounds(states.keys())
    return end - begin


def active_keys(graph: DynamicGraph, snapshots: Iterable[int]) -> list[Tensor]:
    """For each snapshot, the sorted keys of the states that have a link in it."""
    return [States(graph.active_nodes(time), torch.tensor(time)).keys() for time in snapshots]
