"""A graph whose links, features and labels are dated by snapshot."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

from torch import Tensor

from dyood.checks import check_shape
from dyood.data.activity import ActivityFeatures
from dyood.data.features import NodeFeatures
from dyood.data.labels import NodeLabels
from dyood.data.links import Events, Links
from dyood.data.pairs import PairHistory
from dyood.errors import InputError
from dyood.ops.states import States

_SIZES = ("num_nodes", "num_snapshots")
_FEW_LINKS, _FEW_LINKS_AMONG = 1024, 32  # more are quicker to sort afresh than to splice in
_MOST_ANCESTORS = 64


class DynamicGraph(Links):
    """Links between nodes ``0..num_nodes-1`` in snapshots ``0..num_snapshots-1``. It lives on the CPU.

    Links are stored once per snapshot, sorted by (time, source, target). Self-links are left out, and an undirected
    link has its smaller node first, so the order and repeats of the input have no effect on a snapshot. Links that
    have an exact time or values are also kept as they were given, in ``events``.

    Args:
        edge_index: ``[2, E]`` (source, target).
        edge_time: ``[E]`` snapshot of each link.
        exact_time: ``[E]`` time of each link in the table's own unit, or in seconds since 1970; NaN if unknown.
        values: ``[E, V]`` numbers that describe each link, such as an amount.
        features: ``[N, F]``, ``[T, N, F]`` or :class:`NodeFeatures`. Without them, a node is described by its past
            activity.
        labels: classes of nodes, for the node task.
        directed: whether u -> v differs from v -> u.
        num_sources: makes the graph bipartite: nodes below this number link only to the nodes from it on.
        environment: ``[E]`` group of each link, for objectives that compare groups. A repeat keeps the smallest.
        node_ids: the user's name for each node; the node's number by default.

    Example:
        >>> import torch
        >>> graph = DynamicGraph(torch.tensor([[0, 1, 2], [1, 0, 1]]), torch.tensor([0, 0, 1]))
        >>> graph.links(0).tolist(), graph.active_nodes(1).tolist()
        ([[0], [1]], [1, 2])
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_time: Tensor,
        *,
        num_nodes: int | None = None,
        num_snapshots: int | None = None,
        exact_time: Tensor | None = None,
        values: Tensor | None = None,
        features: Tensor | NodeFeatures | None = None,
        labels: NodeLabels | None = None,
        directed: bool = False,
        num_sources: int | None = None,
        environment: Tensor | None = None,
        node_ids: Sequence[str] | None = None,
    ) -> None:
        check_shape("edge_index", edge_index, 2, "E")
        check_shape("edge_time", edge_time, edge_index.shape[1])
        dense = features.shape if isinstance(features, Tensor) else ()
        if num_nodes is None:
            num_nodes = len(node_ids) if node_ids is not None else dense[-2] if len(dense) > 1 else _span(edge_index)
        if num_snapshots is None:
            num_snapshots = dense[0] if len(dense) == 3 else max(1, _span(edge_time))
        events = Events(edge_index, edge_time, exact_time, values, environment)
        super().__init__(events, num_nodes, num_snapshots, directed, num_sources)
        if node_ids is not None and len(node_ids) != num_nodes:
            raise InputError(f"node_ids must name {num_nodes} nodes, got {len(node_ids)}")
        if labels is not None:
            labels.check(num_nodes, num_snapshots)
        self.labels, self._node_ids = labels, node_ids
        self._shared = [(object(), num_snapshots)]  # a token of this graph and then of its ancestors
        self.features = (
            NodeFeatures.from_tensor(features, num_nodes, num_snapshots) if isinstance(features, Tensor) else features
        )

    @cached_property
    def node_ids(self) -> Sequence[str]:
        return self._node_ids if self._node_ids is not None else [str(node) for node in range(self.num_nodes)]

    @cached_property
    def activity(self) -> ActivityFeatures:
        """Features computed from each node's past links."""
        return ActivityFeatures(self, self.pairs.repeats())

    @cached_property
    def pairs(self) -> PairHistory:
        """Facts of pairs of nodes, from their past links."""
        return PairHistory(self)

    def inputs(self, states: States) -> Tensor:
        """``[n, F]`` inputs of the states: the given features, NaN where missing, or else past activity."""
        return (self.activity if self.features is None else self.features).at(*states)

    def replace(self, **changes: Any) -> DynamicGraph:
        """A copy with some of the constructor's arguments changed. Changing the links drops their events."""
        kept = ("num_nodes", "num_snapshots", "features", "labels", "directed", "num_sources")
        arguments: dict[str, Any] = {name: getattr(self, name) for name in kept} | {"node_ids": self._node_ids}
        changed = changes.keys() & self.events._fields  # new columns follow the stored links
        arguments |= (Events(self.edge_index, self.edge_time) if changed else self.events)._asdict()
        return DynamicGraph(**(arguments | changes))

    def with_events(self, events: Events, **changes: Any) -> DynamicGraph:
        """A copy with other links. If they start with this graph's, it extends the indexes that this one has built."""
        same = all(
            changes.get(name, getattr(self, name)) == getattr(self, name) for name in ("directed", "num_sources")
        )
        larger = all((changes.get(name, getattr(self, name)) or 0) >= getattr(self, name) for name in _SIZES)
        count = len(self.events.edge_time)
        few = 0 <= len(events.edge_time) - count <= max(_FEW_LINKS, count // _FEW_LINKS_AMONG)
        if not (same and larger and few and events.starts_with(self.events)):
            return self.replace(**events._asdict(), **changes)
        added = events.where(slice(count, None))
        graph = self.replace(**added._asdict(), **changes)
        since = int(added.edge_time.min()) if len(added.edge_time) else self.num_snapshots
        fresh = graph._put_after(self, events)
        if "pairs" in vars(self):
            graph.pairs = self.pairs.extended(graph, fresh)
        if "activity" in vars(self):
            graph.activity = self.activity.extended(graph, fresh, graph.pairs.repeats())
        if _same_rows(graph.features, self.features) and _same_rows(graph.labels, self.labels):
            graph._shared += [(token, min(since, shared)) for token, shared in self._shared[:_MOST_ANCESTORS]]
        return graph

    def with_features(self, features: NodeFeatures) -> DynamicGraph:
        """A copy that shares this graph's links and their indexes."""
        graph = copy.copy(self)
        graph.features, graph._shared = features, [(object(), self.num_snapshots)]
        return graph

    def shared_snapshots(self, earlier: DynamicGraph) -> int:
        """How many snapshots are known to be just as in a graph that this one was made from by :meth:`with_events`."""
        return next((shared for token, shared in self._shared if token is earlier._shared[0][0]), 0)

    def __repr__(self) -> str:
        kind = "bipartite" if self.bipartite else "directed" if self.directed else "undirected"
        return f"DynamicGraph({self.num_nodes} nodes, {self.num_links} {kind} links, {self.num_snapshots} snapshots)"


def _same_rows(one: Any, other: Any) -> bool:
    """Whether two graphs' features, or their labels, are plainly the same."""
    if one is None or other is None:
        return one is other
    own = (each.name for each in fields(one) if each.name != "node")
    return all(getattr(one, name) is getattr(other, name) for name in own) and one.node.equal(other.node)


def _span(index: Tensor) -> int:
    return int(index.max()) + 1 if index.numel() else 0
