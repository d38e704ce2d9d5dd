"""The mean of a part's AUCs by snapshot, in a few operations on any device."""

import torch
from torch import Tensor

from dyood.ops.integers import offsets, positions, search, sort, take
from dyood.tasks.task import Part


class MeanAuc:
    """A logit's bits are ordered as the logit is, so one sort ranks all snapshots at once. A NaN gives NaN."""

    def __init__(self, part: Part, device: torch.device) -> None:
        snapshot, linked = torch.repeat_interleave(torch.tensor(part.ptr).diff()), part.samples.target == 1
        positive, negative = positions(linked), positions(~linked)
        links, others = (snapshot[each].bincount(minlength=len(part.snapshots)) for each in (positive, negative))
        scored = links * others > 0
        weight = torch.where(scored, 1 / (2 * links * others * scored.sum()).double(), 0)
        self.defined, self._earlier = bool(scored.any()), float((2 * offsets(others)[:-1] * links * weight).sum())
        columns = snapshot << 32, positive, negative, weight[snapshot[positive]]
        self._base, self._positive, self._negative, self._weight = (column.to(device) for column in columns)

    def __call__(self, logits: Tensor) -> Tensor:
        bits = logits.float().abs().view(torch.int32)
        keys = torch.where(logits < 0, -bits, bits) + self._base
        positive, negative = sort(take(keys, self._positive)), sort(take(keys, self._negative))
        beaten = search(negative, positive) + search(negative, positive, "right")
        return (beaten.double() @ self._weight - self._earlier).masked_fill_(logits.isnan().any(), torch.nan)
