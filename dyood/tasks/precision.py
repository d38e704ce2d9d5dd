"""Average precision within groups, in a few operations on any device."""

import torch
from torch import Tensor

from dyood.ops.integers import offsets, positions, search, sort, take


class MeanPrecision:
    """The mean AP of the groups that have both kinds of item. One sort ranks them all, as in ``MeanAuc``."""

    def __init__(self, group: Tensor, positive: Tensor, device: torch.device) -> None:
        rows, sizes = positions(positive), group.bincount(minlength=1)
        own = group[rows].sort().values
        hits = own.bincount(minlength=len(sizes))
        scored = (hits > 0) & (hits < sizes)
        self.defined, self._bits = bool(scored.any()), len(sizes).bit_length()
        weight = torch.where(scored, 1 / (hits * scored.sum()).double(), 0)
        columns = group << (63 - self._bits), rows, offsets(hits)[own + 1], offsets(sizes)[own + 1], weight[own]
        self._base, self._rows, self._hits_end, self._end, self._weight = (column.to(device) for column in columns)

    def __call__(self, scores: Tensor) -> Tensor:
        """The lowest bits of the float64 scores make way for the group."""
        bits = scores.double().abs().view(torch.int64) >> (self._bits + 1)
        keys = torch.where(scores < 0, -bits, bits) + self._base
        positive = sort(take(keys, self._rows))
        hits, items = self._hits_end - search(positive, positive), self._end - search(sort(keys), positive)
        return torch.where(scores.isnan().any(), torch.nan, (hits.double() / items) @ self._weight)
