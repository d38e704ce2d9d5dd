"""The node pairs that an augmentation may flip."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.errors import InputError
from dyood.nn.randomness import draw_uniform
from dyood.nn.spectral.components import two_colouring
from dyood.nn.spectral.edge_lists import distinct_edges, edges_by_graph, read_weights

# A graph with no more non-edges than this (about 180 nodes) has all its pairs as candidates.
SMALL_GRAPH_NON_EDGES = 16_384


@dataclass(frozen=True, eq=False)
class CandidatePairs:
    """A graph's edges, which a flip removes, and some of its non-edges, which a flip adds.

    Attributes:
        nodes: ``[n]`` sorted ids of the nodes that have an edge.
        pairs: ``[2, C]`` positions in ``nodes``. Each undirected pair stands once, smaller position first.
        is_edge: ``[C]`` whether the graph has that pair.
        loops: ids of the nodes with a self-loop. Loops are never flipped.
        weight, loop_weight: in a weighted graph, ``[C]`` what each pair weighs as an edge, and the same for the loops.
    """

    nodes: Tensor
    pairs: Tensor
    is_edge: Tensor
    loops: Tensor
    weight: Tensor | None = None
    loop_weight: Tensor | None = None

    def __len__(self) -> int:
        return len(self.is_edge)

    @property
    def edges(self) -> Tensor:
        """``[2, E]`` the pairs that are edges."""
        return self.pairs[:, self.is_edge]

    def weights(self, probability: Tensor) -> Tensor:
        """``[..., C]`` expected adjacency of the pairs, ``A + (1 - 2A) * probability``, times their weights."""
        adjacency = self.is_edge.to(probability.dtype)
        present = torch.addcmul(adjacency, 1 - 2 * adjacency, probability)
        return present if self.weight is None else present * self.weight.to(present.dtype)

    def edge_index(self, flips: Tensor) -> Tensor:
        """The graph after the ``[C]`` boolean ``flips``, with the caller's ids and each edge in both directions."""
        check_shape("flips", flips, len(self))
        edges = self.nodes[self.pairs[:, flips != self.is_edge]]
        return torch.cat([edges, edges.flip(0), self.loops.expand(2, -1)], dim=1)

    def edge_weight(self, flips: Tensor) -> Tensor | None:
        """The weights that go with :meth:`edge_index`, if the graph has any."""
        if self.weight is None or self.loop_weight is None:
            return None
        return torch.cat([self.weight[flips != self.is_edge].repeat(2), self.loop_weight])

    def to(self, device: torch.device | str) -> CandidatePairs:
        return CandidatePairs(**{name: each.to(device) for name, each in vars(self).items() if each is not None})

    @staticmethod
    def join(graphs: Sequence[CandidatePairs]) -> CandidatePairs:
        """The candidates of graphs that share no node, end to end."""
        nodes = torch.cat([graph.nodes for graph in graphs]).sort().values
        pairs = torch.searchsorted(nodes, torch.cat([graph.nodes[graph.pairs] for graph in graphs], dim=1))
        lists = {
            name: [getattr(graph, name) for graph in graphs] for name in ("is_edge", "loops", "weight", "loop_weight")
        }
        return CandidatePairs(
            nodes, pairs, **{name: torch.cat(each) for name, each in lists.items() if each[0] is not None}
        )


def candidate_pairs(
    edge_index: Tensor,
    non_edge_ratio: float = 2.0,
    *,
    keep_bipartite: bool = True,
    side: Tensor | None = None,
    batch: Tensor | None = None,
    edge_weight: Tensor | None = None,
    generator: torch.Generator | None = None,
) -> CandidatePairs:
    """Every edge, followed by a sample of the non-edges between nodes that have an edge.

    The result depends only on the set of undirected edges and on the order of the node ids.

    Args:
        edge_index: ``[2, E]``, in any order, with one or both directions of each edge.
        non_edge_ratio: non-edges to sample per edge. Unless it is 0, a small graph gets all of them.
        keep_bipartite: if the graph is bipartite, offer only pairs across its sides. The smallest nodes of all
            components are put on one side, which is right when one kind of node is numbered before the other.
        side: ``[N]`` booleans that state the sides, for graphs that are numbered otherwise.
        batch: ``[N]`` the graph of each node, as in PyG. Each graph then gets its own candidates, one after another.
        edge_weight: ``[E]`` positive weights. An edge that is listed several times, in either direction, weighs their
            mean. An added edge weighs the mean of its graph's edges.
        generator: source of the sample; torch's global one by default.

    Example:
        >>> candidates = candidate_pairs(torch.tensor([[10, 30, 30], [30, 20, 40]]), keep_bipartite=False)
        >>> candidates.nodes.tolist(), len(candidates), int(candidates.is_edge.sum())
        ([10, 20, 30, 40], 6, 3)
    """
    check_shape("edge_index", edge_index, 2, "E")
    if side is not None:
        check_shape("side", side, "N")
    check_index("edge_index", edge_index, 2**63 if side is None else len(side))
    if not 0 <= non_edge_ratio < math.inf:
        raise InputError(f"non_edge_ratio must be finite and at least 0, got {non_edge_ratio}")

    if batch is not None:
        options = dict[str, Any](keep_bipartite=keep_bipartite, side=side, generator=generator)
        graphs = edges_by_graph(edge_index, edge_weight, batch)
        return CandidatePairs.join([candidate_pairs(e, non_edge_ratio, edge_weight=w, **options) for e, w in graphs])

    links, given = edge_index.cpu().long(), read_weights(edge_index, edge_weight)
    is_loop = links[0] == links[1]
    nodes, links_by_position = links[:, ~is_loop].unique(return_inverse=True)
    if side is not None:
        side = side.cpu().bool()[nodes]
        if (side[links_by_position[0]] == side[links_by_position[1]]).any():
            raise InputError("edge_index has an edge within one side; correct side, or leave it out")
    elif keep_bipartite:
        side = two_colouring(links_by_position, len(nodes))

    numbering = _PairNumbering(len(nodes), side)
    edges, weight = distinct_edges(numbering.number(links_by_position), None if given is None else given[~is_loop])
    loops, loop_weight = distinct_edges(links[0, is_loop], None if given is None else given[is_loop])
    num_free, wanted = numbering.total - len(edges), math.ceil(non_edge_ratio * len(edges))
    if wanted and num_free <= max(wanted, SMALL_GRAPH_NON_EDGES):
        wanted = num_free
    free = _stratified_sample(num_free, wanted, generator)
    non_edges = free + torch.searchsorted(edges - torch.arange(len(edges)), free, right=True)

    pairs = numbering.pairs(torch.cat([edges, non_edges]))
    is_edge = torch.arange(pairs.shape[1]) < len(edges)
    if weight is not None:
        weight = torch.cat([weight, weight.mean().expand(len(non_edges))])
    return CandidatePairs(nodes, pairs, is_edge, loops, weight, loop_weight).to(edge_index.device)


class _PairNumbering:
    """Numbers the allowed pairs from 0, row by row, so that non-edges can be drawn without rejection."""

    def __init__(self, num_nodes: int, side: Tensor | None) -> None:
        if side is None:
            self.node_of_row = torch.arange(num_nodes)
            first_partner = self.node_of_row + 1
        else:
            row_side, self.node_of_row = side.sort(stable=True)
            first_partner = torch.where(row_side, num_nodes, num_nodes - side.sum())
        self.row_end = (num_nodes - first_partner).cumsum(0)
        self.total = int(self.row_end[-1]) if num_nodes else 0

    def number(self, pairs: Tensor) -> Tensor:
        row, column = _smaller_first(self.node_of_row.argsort()[pairs])
        return self.row_end[row] - len(self.row_end) + column

    def pairs(self, numbers: Tensor) -> Tensor:
        row = torch.searchsorted(self.row_end, numbers, right=True)
        column = numbers - self.row_end[row] + len(self.row_end)
        return _smaller_first(self.node_of_row[torch.stack([row, column])])


def _smaller_first(pairs: Tensor) -> Tensor:
    return torch.stack([torch.minimum(*pairs), torch.maximum(*pairs)])


def _stratified_sample(size: int, count: int, generator: torch.Generator | None) -> Tensor:
    """``count`` distinct numbers below ``size``: one from each of ``count`` equal ranges."""
    bounds = (torch.arange(count + 1, dtype=torch.float64) * (size / max(count, 1))).round_().long()
    within = draw_uniform(count, generator=generator, device=bounds.device, dtype=torch.float64)
    return bounds[:-1] + (within * bounds.diff()).long()
