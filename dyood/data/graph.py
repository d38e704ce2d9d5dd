"""A graph whose links, features and labels are dated by snapshot."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.data.activity import ActivityFeatures
from dyood.data.features import NodeFeatures
from dyood.errors import InputError

MAX_SNAPSHOTS = 10_000


class States(NamedTuple):
    """(node, snapshot) pairs, as two ``[n]`` tensors."""

    node: Tensor
    time: Tensor


@dataclass(frozen=True, eq=False)
class NodeLabels:
    """Class ``target[i]`` of ``node[i]`` at snapshot ``time[i]``. Unlabelled nodes have no entry.

    ``classes`` names the class indices, and ``environment`` optionally groups the labels for an objective.
    """

    node: Tensor
    time: Tensor
    target: Tensor
    classes: tuple[str, ...]
    environment: Tensor | None = None


class DynamicGraph:
    """Links between nodes ``0..num_nodes-1`` in snapshots ``0..num_snapshots-1``. It lives on the CPU.

    Links are stored once per snapshot, sorted by (time, source, target). Self-links are left out, and an undirected
    link has its smaller node first, so the order and repeats of the input have no effect.

    Args:
        edge_index: ``[2, E]`` (source, target).
        edge_time: ``[E]`` snapshot of each link.
        features: ``[N, F]``, ``[T, N, F]`` or :class:`NodeFeatures`. Without them, a node is described by its past
            activity.
        labels: classes of nodes, for the node task.
        directed: whether u -> v differs from v -> u.
        num_sources: makes the graph bipartite: nodes below this number link only to the nodes from it on.
        environment: ``[E]`` group of each link, for objectives that compare groups. A repeat keeps the smallest.
        node_ids: the user's name for each node; the node's number by default.

    Example:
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
        if num_snapshots > MAX_SNAPSHOTS:
            raise InputError(
                f"{num_snapshots:,} snapshots is over the limit of {MAX_SNAPSHOTS:,}; "
                "edge_time must be a snapshot index, not a timestamp"
            )
        if num_snapshots * num_nodes**2 >= 2**63:
            raise InputError(f"{num_nodes:,} nodes in {num_snapshots:,} snapshots is over the limit of T * N^2 < 2^63")
        check_index("edge_index", edge_index, num_nodes)
        check_index("edge_time", edge_time, num_snapshots)
        if environment is not None:
            check_shape("environment", environment, edge_index.shape[1])
        if node_ids is not None and len(node_ids) != num_nodes:
            raise InputError(f"node_ids must name {num_nodes} nodes, got {len(node_ids)}")
        if labels is not None:
            _check_labels(labels, num_nodes, num_snapshots)

        self.num_nodes, self.num_snapshots = num_nodes, num_snapshots
        self.directed, self.num_sources = directed and num_sources is None, num_sources
        self.labels, self._node_ids = labels, node_ids
        self.features = (
            NodeFeatures.from_tensor(features, num_nodes, num_snapshots) if isinstance(features, Tensor) else features
        )
        self._store_links(edge_index.cpu().long(), edge_time.cpu().long(), environment)

    def _store_links(self, edge_index: Tensor, edge_time: Tensor, environment: Tensor | None) -> None:
        source, target = edge_index
        proper = source != target
        keys = self.link_keys(source, target, edge_time)[proper]
        self.keys = sorted_unique(keys)
        self.environment = None
        if environment is not None:
            self.environment = torch.zeros_like(self.keys).scatter_reduce_(
                0, torch.searchsorted(self.keys, keys), environment.cpu().long()[proper], "amin", include_self=False
            )
        size = max(1, self.num_nodes)
        self.edge_index = torch.stack([self.keys // size % size, self.keys % size])
        self.edge_time = self.keys // size**2
        self.ptr: list[int] = torch.searchsorted(self.edge_time, torch.arange(self.num_snapshots + 1)).tolist()
        if self.num_sources is not None:
            source, target = self.edge_index
            if ((source >= self.num_sources) | (target < self.num_sources)).any():
                raise InputError(f"edge_index has a link within one side of the split at node {self.num_sources}")

    def link_keys(self, source: Tensor, target: Tensor, time: Tensor | int) -> Tensor:
        """One integer per link, in the order of ``self.keys``."""
        if not self.directed:
            source, target = torch.minimum(source, target), torch.maximum(source, target)
        return (time * self.num_nodes + source) * self.num_nodes + target

    def has_links(self, source: Tensor, target: Tensor, time: Tensor | int) -> Tensor:
        """Whether each pair is linked in its snapshot."""
        return contains(self.keys, self.link_keys(source, target, time))

    @property
    def num_links(self) -> int:
        return len(self.keys)

    @property
    def bipartite(self) -> bool:
        return self.num_sources is not None

    @cached_property
    def node_ids(self) -> Sequence[str]:
        return self._node_ids if self._node_ids is not None else [str(node) for node in range(self.num_nodes)]

    def links(self, time: int) -> Tensor:
        """``[2, E_t]`` links of one snapshot."""
        return self.edge_index[:, self.ptr[time] : self.ptr[time + 1]]

    def active_nodes(self, time: int) -> Tensor:
        """Sorted nodes that have a link in one snapshot."""
        return sorted_unique(self.links(time).flatten())

    @cached_property
    def first_seen(self) -> Tensor:
        """``[N]`` snapshot of each node's first link, and ``MAX_SNAPSHOTS`` for a node that has none."""
        never = torch.full((self.num_nodes,), MAX_SNAPSHOTS)
        return never.scatter_reduce_(0, self.edge_index.flatten(), self.edge_time.repeat(2), "amin")

    def messages(self) -> tuple[Tensor, Tensor]:
        """``(edge_index, edge_time)`` with every linked pair once in each direction, as encoders read the graph."""
        graph = self.replace(directed=False) if self.directed else self
        return torch.cat([graph.edge_index, graph.edge_index.flip(0)], dim=1), graph.edge_time.repeat(2)

    @cached_property
    def activity(self) -> ActivityFeatures:
        """Features computed from each node's past links."""
        return ActivityFeatures(self)

    def inputs(self, states: States) -> Tensor:
        """``[n, F]`` inputs of the states: the given features, NaN where missing, or else past activity."""
        return (self.activity if self.features is None else self.features).at(*states)

    def replace(self, **changes: Any) -> DynamicGraph:
        """A copy with some of the constructor's arguments changed."""
        kept = ("edge_index", "edge_time", "num_nodes", "num_snapshots", "features", "labels", "directed")
        arguments = {name: getattr(self, name) for name in (*kept, "num_sources")}
        arguments["environment"] = None if "edge_index" in changes else self.environment
        arguments["node_ids"] = self._node_ids
        return DynamicGraph(**(arguments | changes))

    def __repr__(self) -> str:
        kind = "bipartite" if self.bipartite else "directed" if self.directed else "undirected"
        return f"DynamicGraph({self.num_nodes} nodes, {self.num_links} {kind} links, {self.num_snapshots} snapshots)"


def sorted_unique(keys: Tensor) -> Tensor:
    # NumPy's vectorised sort is several times faster than torch's on the CPU.
    return torch.from_numpy(np.sort(keys.numpy())).unique_consecutive()


def contains(sorted_keys: Tensor, keys: Tensor) -> Tensor:
    """Whether each of ``keys`` is among ``sorted_keys``."""
    if len(sorted_keys) == 0:
        return torch.zeros_like(keys, dtype=torch.bool)
    return sorted_keys[torch.searchsorted(sorted_keys, keys).clamp_max_(len(sorted_keys) - 1)] == keys


def _span(index: Tensor) -> int:
    return int(index.max()) + 1 if index.numel() else 0


def _check_labels(labels: NodeLabels, num_nodes: int, num_snapshots: int) -> None:
    for name, size in (("node", num_nodes), ("time", num_snapshots), ("target", len(labels.classes))):
        check_shape(f"labels.{name}", getattr(labels, name), len(labels.node))
        check_index(f"labels.{name}", getattr(labels, name), size)
