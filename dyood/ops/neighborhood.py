"""Which states attend to which: the index behind :func:`disentangled_attention`."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np
import torch
from torch import Tensor

from dyood.checks import check_count, check_index, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.schedule import Spans, cpu_schedule, gpu_schedule
from dyood.sorting import Integers, concatenated_ranges, rows_among, sort_with_order

_MAX_ROWS = 2**31 - 1
_MAX_EDGES = 2**29  # padding can make four of each, and positions are 32-bit


class EdgeHistory:
    """Each node's incoming edges in order of time, from which neighbourhoods are selected. Its size is linear.

    State (u, t) attends to (v, s) for every edge v -> u of a snapshot s <= t. A repeated edge counts each time.

    Args:
        edge_index: ``[2, E]`` (source, target), in any order.
        edge_time: ``[E]`` snapshot of each edge.
        window: if given, only the snapshots t - window < s <= t.
        max_neighbors: if given, only that many of a state's latest edges.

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
        source, target = _array(edge_index)
        packed = np.sort((target * self.num_snapshots + _array(edge_time)) * self.num_nodes + source)
        # A state is numbered node * num_snapshots + time.
        self._target_state, source = np.divmod(packed, max(1, self.num_nodes))
        self._source_state = source * self.num_snapshots + self._target_state % self.num_snapshots
        self._first_edge = np.append(0, np.cumsum(np.bincount(target, minlength=self.num_nodes)))

    def select(self, node: Tensor, time: Tensor) -> CompactNeighborhood:
        """The neighbourhoods of the states ``(node[i], time[i])``, on the device of ``node``."""
        check_shape("node", node, "Q")
        check_shape("time", time, len(node))
        check_index("node", node, self.num_nodes)
        check_index("time", time, self.num_snapshots)
        states = _array(node) * self.num_snapshots + _array(time)
        spans = self._spans(*sort_with_order(states))
        key_row, extra = rows_among(states, spans.key_row)
        states = np.concatenate([states, extra])
        spans = spans._replace(key_row=key_row, keys=len(states))
        key_node, key_time = map(torch.from_numpy, np.divmod(states, max(1, self.num_snapshots)))
        return CompactNeighborhood(spans, key_node, key_time, node.device)

    def _spans(self, states: Integers, rows: Integers) -> Spans:
        """Spans of sorted states, over only the edges that they read. Keys are still numbered as states."""
        begin = self._first_edge[states // max(1, self.num_snapshots)]
        if self.window is not None and self.window < self.num_snapshots:
            begin = np.maximum(begin, np.searchsorted(self._target_state, states - self.window, side="right"))
        end = np.searchsorted(self._target_state, states, side="right")
        if self.max_neighbors is not None:
            begin = np.maximum(begin, end - self.max_neighbors)
        busy = begin < end
        begin, end = begin[busy], end[busy]
        fresh = end - np.maximum(begin, np.append(0, end[:-1]))
        edges = concatenated_ranges(end - fresh, fresh)
        new_end = np.cumsum(fresh)
        return Spans(rows[busy], rows[~busy], new_end - (end - begin), new_end, self._source_state[edges], 0)


class Neighborhood:
    """A checked attention index on one device. ``query_shape`` and ``key_shape`` are the leading sizes of q and k."""

    num_snapshots: int

    def __init__(
        self, spans: Spans, query_shape: tuple[int, ...], key_shape: tuple[int, ...], device: torch.device
    ) -> None:
        self._spans, self.query_shape, self.key_shape = spans, query_shape, key_shape
        self._place(device)

    def _place(self, device: torch.device) -> None:
        schedule = gpu_schedule if native.runs_gpu_kernels(device) else cpu_schedule
        index, self.layout = schedule(self._spans)
        self.index = torch.from_numpy(index).to(device)
        self._pairs: Tensor | None = None

    @property
    def device(self) -> torch.device:
        return self.index.device

    def to(self, device: torch.device | str | int) -> Self:
        """This neighbourhood on another device."""
        if torch.device(device) == self.device:
            return self
        moved = copy.copy(self)
        moved._place(torch.device(device))
        return moved

    def key_times(self) -> Tensor:
        """The snapshot of each row of k, flattened."""
        raise NotImplementedError

    def pairs(self) -> Tensor:
        """``[2, P]`` (key row, query row) of every attended pair. P can be far larger than the number of edges."""
        if self._pairs is None:
            spans = self._spans
            length = spans.end - spans.begin
            key, query = spans.key_row[concatenated_ranges(spans.begin, length)], np.repeat(spans.query_row, length)
            self._pairs = torch.from_numpy(np.stack([key, query])).to(self.device)
        return self._pairs

    def __repr__(self) -> str:
        return f"{type(self).__name__}(queries={self.query_shape}, keys={self.key_shape}, device={self.device})"


class CompactNeighborhood(Neighborhood):
    """The neighbourhoods of chosen states, from :meth:`EdgeHistory.select`.

    q has a row per chosen state. Row i of k and v is the state ``(key_node[i], key_time[i])``: first the chosen
    states, in their order, and then the others that they attend to. So a layer's queries are a prefix of its input.
    """

    def __init__(self, spans: Spans, key_node: Tensor, key_time: Tensor, device: torch.device) -> None:
        self.key_node, self.key_time = key_node, key_time
        self.num_snapshots = int(key_time.max()) + 1 if len(key_time) else 0
        super().__init__(spans, (len(spans.query_row) + len(spans.idle_row),), (spans.keys,), device)

    def _place(self, device: torch.device) -> None:
        super()._place(device)
        self.key_node, self.key_time = self.key_node.to(device), self.key_time.to(device)

    def key_times(self) -> Tensor:
        return self.key_time


class DynamicNeighborhood(Neighborhood):
    """The neighbourhoods of all states, for q, k and v of shape ``[T, N, heads, head_size]``.

    The arguments are those of :class:`EdgeHistory`. The index is on the device of ``edge_index``.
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
        row_of_state = np.arange(count).reshape(shape).T.ravel()
        spans = history._spans(np.arange(count), row_of_state)
        spans = spans._replace(idle_row=np.sort(spans.idle_row), key_row=row_of_state[spans.key_row], keys=count)
        super().__init__(spans, shape, shape, edge_index.device)

    def key_times(self) -> Tensor:
        return torch.arange(self.num_snapshots, device=self.device)[:, None].expand(self.key_shape).flatten()


def _array(index: Tensor) -> Integers:
    return index.to("cpu", torch.int64).numpy()
