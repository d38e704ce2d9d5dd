"""The one index of a graph's history, and the neighbourhoods that are selected from it."""

from __future__ import annotations

import copy

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_count, check_index, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops.integers import (
    concatenated_ranges,
    count_up,
    positions,
    rows_among,
    search,
    sort,
    sort_with_order,
    take,
)
from dyood.ops.neighborhood import CompactNeighborhood, Neighborhood
from dyood.ops.resident import resident
from dyood.ops.schedule import Spans
from dyood.ops.states import TIME_BITS, States

_MAX_ROWS = 2**31 - 1
_MAX_EDGES = 2**29  # padding can make four of each, and positions are 32-bit


class EdgeHistory:
    """Each node's incoming edges in order of time, from which neighbourhoods are selected. Its size is linear.

    State (u, t) attends to (v, s) for every edge v -> u of a snapshot s <= t. A repeated edge counts each time.
    It is built on the device of ``edge_index``, and so are its neighbourhoods.

    Args:
        edge_index: ``[2, E]`` (source, target), in any order.
        edge_time: ``[E]`` snapshot of each edge.
        window: if given, only the snapshots t - window < s <= t.
        max_neighbors: if given, only that many of a state's latest edges.

    Attributes:
        target, source: ``[E]`` keys of the two states of each edge, sorted by target and then by source.
        edge_id: ``[E]`` each edge's position in ``edge_index``.
        ptr: ``[num_nodes + 1]`` where each node's edges start.

    Example:
        >>> history = EdgeHistory(torch.tensor([[1, 2], [0, 0]]), torch.tensor([0, 2]), num_nodes=3, num_snapshots=3)
        >>> hood = history.select(node=torch.tensor([0]), time=torch.tensor([1]))
        >>> hood.key_node.tolist(), hood.key_time.tolist()
        ([0, 1], [1, 0])
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_time: Tensor,
        num_nodes: int,
        num_snapshots: int,
        window: int | None = None,
        max_neighbors: int | None = None,
    ) -> None:
        check_shape("edge_index", edge_index, 2, "E")
        check_shape("edge_time", edge_time, edge_index.shape[1])
        check_same_device(edge_index=edge_index, edge_time=edge_time)
        check_count(0, num_nodes=num_nodes, num_snapshots=num_snapshots)
        check_count(1, window=window, max_neighbors=max_neighbors)
        if int(num_nodes) ** 2 * int(num_snapshots) >= 2**63:
            raise InputError(f"num_snapshots * num_nodes^2 must be under 2^63, got {num_snapshots} * {num_nodes}^2")
        if len(edge_time) >= _MAX_EDGES:
            raise InputError(f"edge_index has {len(edge_time):,} edges, over the limit of {_MAX_EDGES:,}")
        check_index("edge_index", edge_index, num_nodes)
        check_index("edge_time", edge_time, num_snapshots)
        self.num_nodes, self.num_snapshots = int(num_nodes), int(num_snapshots)
        self.window, self.max_neighbors = window, max_neighbors
        self._bits = max(TIME_BITS, self.num_snapshots.bit_length())
        (source, target), time = edge_index.long(), edge_time.long()
        _, self.edge_id = sort_with_order((target * self.num_snapshots + time) * self.num_nodes + source)
        self.target, self.source = (take(States(end, time).keys(self._bits), self.edge_id) for end in (target, source))
        self.ptr = search(self.target, count_up(self.num_nodes + 1, time) << self._bits)

    def limited(self, window: int | None, max_neighbors: int | None) -> EdgeHistory:
        """The same index, read under other limits."""
        check_count(1, window=window, max_neighbors=max_neighbors)
        limited = copy.copy(self)
        limited.window, limited.max_neighbors = window, max_neighbors
        return limited

    def to(self, device: torch.device | str) -> EdgeHistory:
        """The same index on a device, to which it is uploaded only once."""
        moved, arrays = copy.copy(self), (self.target, self.source, self.edge_id, self.ptr)
        moved.target, moved.source, moved.edge_id, moved.ptr = (resident(each, torch.device(device)) for each in arrays)
        return moved

    def subset(self, edges: Tensor) -> EdgeHistory:
        """The index of the edges at some ascending positions of this one."""
        part = copy.copy(self)
        part.target, part.source, part.edge_id = (
            take(each, edges) for each in (self.target, self.source, self.edge_id)
        )
        part.ptr = search(edges, self.ptr)
        return part

    def bounds(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Where the edges that each state reads begin and end."""
        begin, end = take(self.ptr, keys >> self._bits), search(self.target, keys, "right")
        if self.window is not None and self.window < self.num_snapshots:
            begin = begin.maximum(search(self.target, keys - self.window, "right"))
        return begin if self.max_neighbors is None else begin.maximum(end - self.max_neighbors), end

    def select(self, node: Tensor, time: Tensor) -> CompactNeighborhood:
        """The neighbourhoods of the states ``(node[i], time[i])``, on the device of ``node``."""
        check_shape("node", node, "Q")
        check_shape("time", time, len(node))
        check_index("node", node, self.num_nodes)
        check_index("time", time, self.num_snapshots)
        states = States(node.to(self.ptr), time.to(self.ptr)).keys(self._bits)
        spans = self._spans(*sort_with_order(states))
        key_row, extra = rows_among(states, spans.key_row)
        keys = States.of(torch.cat([states, extra]), self._bits)
        compact = spans._replace(key_row=key_row, bias_row=count_up(len(key_row), key_row))
        return CompactNeighborhood(compact, spans.bias_row, *keys).to(node.device)

    def _spans(self, states: Tensor, rows: Tensor) -> Spans:
        """Spans of sorted states, over only the edges that they read. Keys are still numbered as states."""
        begin, end = self.bounds(states)
        busy, idle = positions(begin < end), positions(begin >= end)
        begin, end = take(begin, busy), take(end, busy)
        fresh = end - begin.maximum(F.pad(end, (1, 0))[:-1])
        edges, new_end = concatenated_ranges(end - fresh, fresh), fresh.cumsum(0)
        columns = take(self.source, edges), take(self.edge_id, edges)
        return Spans(take(rows, busy), take(rows, idle), new_end - (end - begin), new_end, *columns)


class DynamicNeighborhood(Neighborhood):
    """The neighbourhoods of all states, for q, k and v of shape ``[T, N, heads, head_size]``.

    The arguments are those of :class:`EdgeHistory`. A bias has a row for each edge of ``edge_index``, in its order.
    """

    def __init__(
        self,
        edge_index: Tensor,
        edge_time: Tensor,
        num_nodes: int,
        num_snapshots: int,
        window: int | None = None,
        max_neighbors: int | None = None,
    ) -> None:
        check_count(0, num_nodes=num_nodes, num_snapshots=num_snapshots)
        self.num_nodes, self.num_snapshots = int(num_nodes), int(num_snapshots)
        count = self.num_nodes * self.num_snapshots
        if count > _MAX_ROWS:
            raise InputError(
                f"num_snapshots * num_nodes is {count:,}, over the limit of {_MAX_ROWS:,}; "
                "EdgeHistory.select indexes only the states that are needed"
            )
        history = EdgeHistory(edge_index, edge_time, num_nodes, num_snapshots, window, max_neighbors)
        shape = (self.num_snapshots, self.num_nodes)
        nodes, times = (count_up(size, edge_index) for size in shape[::-1])
        keys = States(nodes[:, None], times).keys(history._bits).flatten()
        spans = history._spans(keys, (nodes[:, None] + times * self.num_nodes).flatten())
        node, time = States.of(spans.key_row, history._bits)
        spans = spans._replace(idle_row=sort(spans.idle_row), key_row=node.add_(time, alpha=self.num_nodes))
        super().__init__(spans, count_up(len(edge_time), edge_index), shape, shape)

    def key_times(self) -> Tensor:
        return torch.arange(self.num_snapshots, device=self.device)[:, None].expand(self.key_shape).flatten()
