"""Which states attend to which: the index behind :func:`disentangled_attention`."""

from __future__ import annotations

import copy
import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dyood.checks import check_count, check_index, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.integers import (
    concatenated_ranges,
    count_up,
    divide,
    positions,
    rows_among,
    search,
    sort,
    sort_with_order,
    take,
)
from dyood.ops.schedule import Spans, cpu_schedule, gpu_schedule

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
        (source, target), time = edge_index.long(), edge_time.long()
        # A state is numbered node * num_snapshots + time.
        target_state = time.add(target, alpha=self.num_snapshots)
        _, self._edge_id = sort_with_order(source.add(target_state, alpha=self.num_nodes))
        self._target_state = take(target_state, self._edge_id)
        self._source_state = take(time.add(source, alpha=self.num_snapshots), self._edge_id)
        self._first_edge = search(self._target_state, count_up(self.num_nodes, time) * self.num_snapshots)

    def select(self, node: Tensor, time: Tensor) -> CompactNeighborhood:
        """The neighbourhoods of the states ``(node[i], time[i])``, on the device of ``node``."""
        check_shape("node", node, "Q")
        check_shape("time", time, len(node))
        check_index("node", node, self.num_nodes)
        check_index("time", time, self.num_snapshots)
        states = time.to(self._edge_id).add(node.to(self._edge_id), alpha=self.num_snapshots)
        spans = self._spans(*sort_with_order(states))
        key_row, extra = rows_among(states, spans.key_row)
        keys = divide(torch.cat([states, extra]), self.num_snapshots)
        compact = spans._replace(key_row=key_row, bias_row=count_up(len(key_row), key_row))
        return CompactNeighborhood(compact, spans.bias_row, *keys).to(node.device)

    def _spans(self, states: Tensor, rows: Tensor) -> Spans:
        """Spans of sorted states, over only the edges that they read. Keys are still numbered as states."""
        begin = take(self._first_edge, divide(states, self.num_snapshots)[0])
        if self.window is not None and self.window < self.num_snapshots:
            begin = begin.maximum(search(self._target_state, states - self.window, "right"))
        end = search(self._target_state, states, "right")
        if self.max_neighbors is not None:
            begin = begin.maximum(end - self.max_neighbors)
        busy, idle = positions(begin < end), positions(begin >= end)
        begin, end = take(begin, busy), take(end, busy)
        fresh = end - begin.maximum(F.pad(end, (1, 0))[:-1])
        edges, new_end = concatenated_ranges(end - fresh, fresh), fresh.cumsum(0)
        columns = take(self._source_state, edges), take(self._edge_id, edges)
        return Spans(take(rows, busy), take(rows, idle), new_end - (end - begin), new_end, *columns)


class Neighborhood:
    """A checked attention index on one device.

    Attributes:
        query_shape, key_shape: the leading sizes of q and of k.
        edge_id: for each row of a bias, its edge's position in ``edge_index``.
        spans, schedule, sizes: what the kernels read. The sizes are the pairs, the keys and each GPU wave's slots.
    """

    num_snapshots: int

    def __init__(self, spans: Spans, edge_id: Tensor, query_shape: tuple[int, ...], key_shape: tuple[int, ...]) -> None:
        self.spans, self.edge_id, self.query_shape, self.key_shape = spans, edge_id, query_shape, key_shape
        self._schedule()

    def _schedule(self) -> None:
        keys, slots = math.prod(self.key_shape), list[int]()
        if native.runs_gpu_kernels(self.edge_id):
            self.schedule, slots = gpu_schedule(self.spans, keys)
        else:
            self.schedule = cpu_schedule(self.spans)
        self.sizes = [int((self.spans.end - self.spans.begin).sum()), keys, *slots]

    @property
    def device(self) -> torch.device:
        return self.edge_id.device

    def to(self, device: torch.device | str | int) -> Self:
        """This neighbourhood on another device."""
        if torch.device(device) == self.device:
            return self
        moved = copy.copy(self)
        vars(moved).update(tree_map_only(Tensor, lambda tensor: tensor.to(device), vars(self)))
        if moved.edge_id.is_cuda != self.edge_id.is_cuda:
            moved._schedule()
        return moved

    def key_times(self) -> Tensor:
        """The snapshot of each row of k, flattened."""
        raise NotImplementedError

    def pairs(self) -> Tensor:
        """``[2, P]`` (key row, query row) of every attended pair. P can be far larger than the number of edges."""
        edge, query = self.spans.pairs(self.sizes[0])
        return torch.stack([take(self.spans.key_row, edge), query])

    def __repr__(self) -> str:
        return f"{type(self).__name__}(queries={self.query_shape}, keys={self.key_shape}, device={self.device})"


class CompactNeighborhood(Neighborhood):
    """The neighbourhoods of chosen states, from :meth:`EdgeHistory.select`.

    q has a row per chosen state. Row i of k and v is the state ``(key_node[i], key_time[i])``: first the chosen
    states, in their order, and then the others that they attend to. So a layer's queries are a prefix of its input.
    A bias has rows only for the edges that are read.
    """

    def __init__(self, spans: Spans, edge_id: Tensor, key_node: Tensor, key_time: Tensor) -> None:
        self.key_node, self.key_time = key_node, key_time
        self.num_snapshots = int(key_time.max()) + 1 if len(key_time) else 0
        super().__init__(spans, edge_id, (len(spans.query_row) + len(spans.idle_row),), (len(key_node),))

    def key_times(self) -> Tensor:
        return self.key_time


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
        states = count_up(count, edge_index)
        row_of_state = states.view(shape).T.flatten()
        spans = history._spans(states, row_of_state)
        spans = spans._replace(idle_row=sort(spans.idle_row), key_row=take(row_of_state, spans.key_row))
        super().__init__(spans, count_up(len(edge_time), edge_index), shape, shape)

    def key_times(self) -> Tensor:
        return torch.arange(self.num_snapshots, device=self.device)[:, None].expand(self.key_shape).flatten()
