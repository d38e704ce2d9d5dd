"""Inner products of pairs of rows: the link decoder."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index, check_integer, check_same_device, check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.indexing import gather_rows
from dyood.ops.library import Gradients, Operator, Tensors, in_float32


def pair_dot(left: Tensor, right: Tensor, pairs: Tensor) -> Tensor:
    """``left[pairs[0]] . right[pairs[1]]`` for ``[2, n]`` pairs (Eq. 22 of I-DIDA).

    Example:
        >>> z = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        >>> pair_dot(z, z, torch.tensor([[0, 1], [1, 1]]))
        tensor([11., 25.])
    """
    check_shape("left", left, "rows", "width")
    check_shape("right", right, "rows", left.shape[1])
    check_shape("pairs", pairs, 2, "n")
    check_integer("pairs", pairs)
    check_same_device(left=left, pairs=pairs)
    sides, dtype = to_kernel_dtype(left=left, right=right)
    return cast(_pair_dot(*sides, cast(pairs, torch.int64))[0], dtype)


def pair_dot_reference(left: Tensor, right: Tensor, pairs: Tensor) -> Tensor:
    return (gather_rows(left, pairs[0]) * gather_rows(right, pairs[1])).sum(1)


def _fields(left: Tensor, right: Tensor, pairs: Tensor) -> dict[str, Any]:
    sizes = dict(left_rows=left.shape[0], right_rows=right.shape[0], pairs=pairs.shape[1], width=left.shape[1])
    return dict(left=left, right=right, pair=pairs, **sizes)


def _forward(left: Tensor, right: Tensor, pairs: Tensor) -> Tensors:
    if left.is_cpu:  # the GPU kernel checks for itself
        check_index("pairs[0]", pairs[0], left.shape[0])
        check_index("pairs[1]", pairs[1], right.shape[0])
    dots = left.new_empty(pairs.shape[1])
    native.launch("pair_dot_forward", left, _fields(left, right, pairs), dots=dots)
    return [dots]


def _backward(args: Tensors, _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    left, right = native.allocate(args[0]), native.allocate(args[1])
    fields = _fields(*args) | dict(sorted_ends=None, order=None)
    if native.runs_gpu_kernels(left):
        ends = torch.cat([args[2][0], args[2][1] + left.shape[0]])
        fields["sorted_ends"], fields["order"] = ends.sort(stable=True)
    native.launch("pair_dot_backward", left, fields, grad_dots=grads[0], grad_left=left, grad_right=right)
    return left, right


_pair_dot = Operator(
    "pair_dot",
    "Tensor left, Tensor right, Tensor pairs",
    reference=pair_dot_reference,
    forward=_forward,
    fake=lambda left, right, pairs: [left.new_empty(pairs.shape[1])],
    backward=_backward,
    differentiable=2,
    serves_gpu=in_float32,
)
