"""A state is a node at a snapshot."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from dyood.ops.resident import resident

MAX_SNAPSHOTS = 10_000
TIME_BITS = MAX_SNAPSHOTS.bit_length()


class States(NamedTuple):
    """(node, snapshot) pairs, as two ``[n]`` tensors."""

    node: Tensor
    time: Tensor

    def keys(self, time_bits: int = TIME_BITS) -> Tensor:
        """One integer per state, in the order of (node, time). A key minus 1 is the state a snapshot earlier."""
        return self.time.add(self.node, alpha=1 << time_bits)

    def to(self, device: torch.device) -> States:
        """The same states on a device, to which they are uploaded only once."""
        return States(resident(self.node, device), resident(self.time, device))

    @classmethod
    def of(cls, keys: Tensor, time_bits: int = TIME_BITS) -> States:
        return cls(keys >> time_bits, keys & ((1 << time_bits) - 1))
