"""Weighted sums of rows along edges, which are the same on every run and on every device."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.library import Gradients, Operator, Tensors
from dyood.ops.pair_dot import pair_dot


def propagate_reference(x: Tensor, weight: Tensor, index: Tensors) -> Tensor:
    (target, source), target_ptr = index[:2]
    return sum_by_group(weight[:, None] * gather_rows(x, source), target, len(target_ptr) - 1)


def _weighted_sums(x: Tensor, index: Tensor, ptr: Tensor, weight: Tensor) -> Tensor:
    # embedding_bag is a CSR product without atomics, and on the CPU several times faster than torch.sparse.
    if not len(index):
        return x.new_zeros(len(ptr) - 1, x.shape[1])
    x, weight = x.detach().contiguous(), weight.detach().contiguous()
    return F.embedding_bag(index, x, ptr, mode="sum", per_sample_weights=weight, include_last_offset=True)


def _backward(args: Sequence[Any], _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (x, weight, (pairs, _, by_source, source_ptr, target_by_source)), (grad,) = args, grads
    grad_x = _weighted_sums(grad, target_by_source, source_ptr, gather_rows(weight, by_source)) if wanted[0] else None
    return grad_x, pair_dot(grad, x, pairs) if wanted[1] else None


# The index holds [2, E] (target, source) sorted by target, where each target's edges start, the order that sorts the
# edges by source, where each source's edges start in it, and their targets.
propagate = Operator(
    "propagate",
    "Tensor x, Tensor weight, Tensor[] index",
    reference=propagate_reference,
    forward=lambda x, weight, index: [_weighted_sums(x, index[0][1], index[1], weight)],
    fake=lambda x, weight, index: [x.new_empty(index[1].shape[0] - 1, x.shape[1])],
    backward=_backward,
    differentiable=2,
    serves_gpu=lambda *_: True,
)
