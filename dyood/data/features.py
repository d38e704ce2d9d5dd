"""Node features that may change over time."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dyood.errors import InputError
from dyood.ops.latest_rows import UNFADED, latest_rows
from dyood.ops.states import MAX_SNAPSHOTS, TIME_BITS, States


@dataclass(frozen=True, eq=False)
class NodeFeatures:
    """Rows of features, each valid for its node from its snapshot until that node's next row.

    Attributes:
        values: ``[rows, width]`` float32, with NaN for a missing value.
        node, time: ``[rows]``, sorted by node and then by time, without repeats.
        names: one name per column.
    """

    values: Tensor
    node: Tensor
    time: Tensor
    names: tuple[str, ...]

    @classmethod
    def from_tensor(cls, x: Tensor, num_nodes: int, num_snapshots: int) -> NodeFeatures:
        """Wrap ``[N, F]`` constant features or ``[T, N, F]`` changing ones."""
        if x.shape[:-1] not in ((num_nodes,), (num_snapshots, num_nodes)) or x.shape[-1] == 0:
            raise InputError(
                f"features must have shape [{num_nodes}, F] or [{num_snapshots}, {num_nodes}, F], got {list(x.shape)}"
            )
        values = x.detach().to("cpu", torch.float32)
        if values.isinf().any():
            raise InputError("features must be finite in float32, or NaN where missing")
        steps, width = (num_snapshots if x.dim() == 3 else 1), x.shape[-1]
        return cls(
            values.reshape(steps, num_nodes, width).transpose(0, 1).reshape(-1, width),
            torch.arange(num_nodes).repeat_interleave(steps),
            torch.arange(steps).repeat(num_nodes),
            tuple(f"x{column}" for column in range(width)),
        )

    @cached_property
    def _keys(self) -> Tensor:
        return States(self.node, self.time).keys()

    def at(self, node: Tensor, time: Tensor) -> Tensor:
        """``[n, width]`` features of the states (node, time), on their device; NaN before a node's first row."""
        origin = node.long() << TIME_BITS
        x, gap = latest_rows(self._keys, self.values, UNFADED, origin, time.long(), MAX_SNAPSHOTS - 1)
        missing = gap[:, None] < 0
        return x if x.is_cpu and not missing.any() else x.masked_fill_(missing, torch.nan)
