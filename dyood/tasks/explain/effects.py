"""How far one query's answer moves when the model is run again without a link or a feature."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dyood.data.features import NodeFeatures
from dyood.data.graph import DynamicGraph
from dyood.data.tables.queries import Queries
from dyood.ops.integers import positions, search, sorted_unique
from dyood.tasks.predictor import Predictor, When

_TRIED = 32  # links of each of a query's nodes
_HOPS, _LINKS_PER_HOP = 3, 1024  # of the surroundings in which they are tried
_ROUNDING = 1e-6  # of the answer; a smaller effect is none

Effects = list[tuple[int, float]]


@dataclass(frozen=True, eq=False)
class Case:
    """One query, and the ``column`` of its answers that is explained. An effect is the value less that without a cause.

    ``link_of_event`` has the position among the graph's links of each of its events.
    """

    predictor: Predictor
    query: Queries
    when: When
    column: str
    value: float
    link_of_event: Tensor

    def link_effects(self, top: int) -> Effects:
        """The largest effects of the earlier links of the query's nodes, by position among the graph's links.

        Indexing a whole graph for each would be slow. So they are all tried on the query's surroundings, and only the
        strongest there are measured on the whole history.
        """
        graph, nodes = self.query.graph, self.query.nodes[:, 0]
        earlier = positions(self._among_links(self.link_of_event[self.predictor.earlier_events(self.query, self.when)]))
        links = graph.edge_index[:, earlier]
        tried = _own_links(links, nodes, max(_TRIED, top))
        if len(tried) > top:
            whole, *without = self._among_copies(earlier[tried], earlier[_surroundings(links, nodes, tried)])
            tried = tried[np.argsort(-np.abs(whole - np.array(without)), kind="stable")[:top]]
        graphs = (graph.with_events(graph.events.where(self.link_of_event != link)) for link in earlier[tried])
        return self._largest(earlier[tried].tolist(), [self._answers(each)[0] for each in graphs], top)

    def _among_links(self, links: Tensor) -> Tensor:
        return torch.zeros(self.query.graph.num_links, dtype=torch.bool).index_fill_(0, links, True)

    def feature_effects(self, top: int) -> Effects:
        """The largest effects of its nodes' features against their being missing, by ``end * width + feature``."""
        graph = self.query.graph
        if graph.features is None:
            return []
        cells = [
            (node, column) for node in self.query.nodes[:, 0].tolist() for column in range(len(graph.features.names))
        ]
        without = [self._answers(graph.with_features(_Lacking.of(graph.features, *cell)))[0] for cell in cells]
        return self._largest(list(range(len(cells))), without, top)

    def _largest(self, causes: list[int], without: list[float], top: int) -> Effects:
        effects = [(cause, self.value - float(value)) for cause, value in zip(causes, without, strict=True)]
        effects = [each for each in effects if abs(each[1]) > _ROUNDING * abs(self.value)]
        return sorted(effects, key=lambda each: -abs(each[1]))[:top]

    def _answers(self, graph: DynamicGraph, nodes: Tensor | None = None) -> NDArray[Any]:
        """The query's answer on another graph, or its answer for each column of other nodes."""
        rows = torch.zeros(1 if nodes is None else nodes.shape[1], dtype=torch.int64)
        query = replace(some_queries(self.query, rows), graph=graph)
        query = query if nodes is None else replace(query, nodes=nodes)
        return self.predictor.answers(query, When(*(each[rows] for each in self.when)))[self.column]

    def _among_copies(self, tried: Tensor, links: Tensor) -> NDArray[Any]:
        """The answer on some links, and then without each that is tried, from one graph with a copy for each answer."""
        graph, count = self.query.graph, len(tried) + 1
        chosen = positions(self._among_links(links)[self.link_of_event])
        nodes = sorted_unique(torch.cat([graph.edge_index[:, links].flatten(), self.query.nodes[:, 0]]))

        def copied(rows: Any) -> Any:
            """Rows of features or labels. A node's copies are adjacent, which keeps the nodes' order and sides."""
            kept = positions(torch.isin(rows.node, nodes))
            node, order = (
                (search(nodes, rows.node[kept])[:, None] * count + torch.arange(count)).flatten().sort(stable=True)
            )
            own = {name: each for name, each in vars(rows).items() if isinstance(each, Tensor) and name[0] != "_"}
            return replace(rows, **{name: each[kept[order // count]] for name, each in own.items()} | {"node": node})

        left_out = torch.cat([tried.new_tensor([-1]), tried])
        event, copy = (self.link_of_event[chosen, None] != left_out).nonzero().T
        events = graph.events.where(chosen)
        events = events._replace(edge_index=search(nodes, events.edge_index)).where(event)
        copies = graph.replace(
            **events._replace(edge_index=events.edge_index * count + copy)._asdict(),
            num_nodes=len(nodes) * count,
            num_sources=graph.num_sources and int((nodes < graph.num_sources).sum()) * count,
            features=graph.features and copied(graph.features),
            labels=graph.labels and copied(graph.labels),
            node_ids=None,
        )
        return self._answers(copies, search(nodes, self.query.nodes) * count + torch.arange(count))


def some_queries(queries: Queries, rows: Tensor) -> Queries:
    """Without their own columns."""
    own: dict[str, Any] = {name: each[..., rows] for name, each in vars(queries).items() if isinstance(each, Tensor)}
    return replace(queries, columns={}, **own)


def _own_links(links: Tensor, nodes: Tensor, most: int) -> Tensor:
    """At most so many of each node's: those between the nodes, then those to shared partners, then the latest."""
    own = [positions((links == node).any(0)).flip(0) for node in nodes]
    partners = [links[:, each].sum(0) - node for each, node in zip(own, nodes, strict=True)]
    chosen = []
    for each, partner, others in zip(own, partners, partners[::-1], strict=True):
        closeness = 2 * torch.isin(partner, nodes) + torch.isin(partner, others)
        chosen.append(each[closeness.argsort(descending=True, stable=True)[:most]])
    return sorted_unique(torch.cat(chosen))


def _surroundings(links: Tensor, nodes: Tensor, tried: Tensor) -> Tensor:
    """The tried links, and the latest of those at each distance from the nodes."""
    reached = torch.zeros(int(max(links.max(), nodes.max())) + 1, dtype=torch.bool).index_fill_(0, nodes, True)
    chosen = torch.zeros(links.shape[1], dtype=torch.bool).index_fill_(0, tried, True)
    for _ in range(_HOPS):
        chosen[positions(reached[links].any(0) & ~chosen)[-_LINKS_PER_HOP:]] = True
        reached[links[:, chosen]] = True
    return positions(chosen)


@dataclass(frozen=True, eq=False)
class _Lacking(NodeFeatures):
    """Features of which one node lacks one at all times. It copies none of the values."""

    whole: NodeFeatures
    cell: tuple[int, int]

    @classmethod
    def of(cls, whole: NodeFeatures, node: int, column: int) -> _Lacking:
        return cls(whole.values, whole.node, whole.time, whole.names, whole, (node, column))

    def at(self, node: Tensor, time: Tensor) -> Tensor:
        x = self.whole.at(node, time)
        x[node == self.cell[0], self.cell[1]] = torch.nan
        return x
