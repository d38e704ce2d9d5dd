"""Which states attend to which: the index behind :func:`disentangled_attention`."""

from __future__ import annotations

import copy
import math
from typing import Self

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from dyood.ops import native
from dyood.ops.integers import (
    take,
)
from dyood.ops.schedule import Spans, cpu_schedule, gpu_schedule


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
