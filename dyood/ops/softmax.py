"""The softmax behind the attention operators' references."""

import torch
from torch import Tensor

from dyood.ops.indexing import gather_rows, sum_by_group


def softmax_by_group(logits: Tensor, group: Tensor, count: int) -> Tensor:
    """The softmax over the rows that have each ``group``. A logit of -inf gives 0, also in a group of its own."""
    lowest = logits.detach().new_full((count, *logits.shape[1:]), torch.finfo(logits.dtype).min)
    spread = group[(..., *[None] * (logits.dim() - 1))].expand_as(logits)
    power = (logits - gather_rows(lowest.scatter_reduce(0, spread, logits.detach(), "amax"), group)).exp()
    total = sum_by_group(power, group, count)
    return power / gather_rows(total.masked_fill(total == 0, 1), group)
