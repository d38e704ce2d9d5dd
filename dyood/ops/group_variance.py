"""The variance of the means of a few groups of values."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.indexing import membership
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, in_float32

MOST_GROUPS = 16  # each one takes a pass over the values


def group_variance(values: Tensor, group: Tensor, groups: int) -> Tensor:
    """The sample variance of the means of the groups that are not empty. A value of any other group is left out."""
    check_shape("values", values, "n")
    check_shape("group", group, values.shape[0])
    (values,), dtype = to_kernel_dtype(values=values)
    return cast(_group_variance(values, cast(group, torch.int64), groups)[0], dtype)


def variance_among(means: Tensor, sizes: Tensor, correction: int = 1) -> Tensor:
    """The variance of the means of the groups that are not empty."""
    present = sizes > 0
    count = present.sum()
    deviation = (means - means.sum() / count.clamp_min(1)) * present
    return deviation.square().sum() / (count - correction).clamp_min(1)


def group_variance_reference(values: Tensor, group: Tensor, groups: int) -> Tensor:
    member = membership(group, groups).double()
    sizes = member.sum(1)
    return variance_among(member @ values.double() / sizes.clamp_min(1), sizes).to(values.dtype)


def _outputs(values: Tensor, group: Tensor, groups: int) -> Tensors:
    return [values.new_empty(()), values.new_empty(groups)]


def _forward(values: Tensor, group: Tensor, groups: int) -> Tensors:
    (variance, slope), chunks = _outputs(values, group, groups), chunk_count(values.shape[0], 1024, 512)
    partial, totals = (values.new_empty(rows, groups, 2, dtype=torch.float64) for rows in (chunks, 1))
    fields = dict(values=values, group=group, items=values.shape[0], groups=groups, chunks=chunks)
    native.launch(
        "group_variance_forward", values, fields, partial=partial, totals=totals, variance=variance, slope=slope
    )
    return [variance, slope]


def _backward(args: Sequence[Any], kept: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (values, group, groups), grad = args, native.allocate(args[0])
    fields = dict(group=group, items=values.shape[0], groups=groups, slope=kept[0])
    native.launch("group_variance_backward", values, fields, grad_variance=grads[0], grad_values=grad)
    return [grad]


_group_variance = Operator(
    "group_variance",
    "Tensor values, Tensor group, SymInt groups",
    reference=group_variance_reference,
    forward=_forward,
    fake=_outputs,
    backward=_backward,
    differentiable=1,
    serves_gpu=in_float32,
)
