"""Inner products of pairs of rows: the link decoder."""

import torch
from torch import Tensor

from dyood.checks import check_index, check_integer, check_same_device, check_shape
from dyood.ops import native
from dyood.ops.indexing import gather_rows
from dyood.ops.library import cast, define, differentiate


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
    check_same_device(left=left, right=right, pairs=pairs)
    return (_forward if native.fuses_dense(left, right) else pair_dot_reference)(left, right, cast(pairs, torch.int64))


def pair_dot_reference(left: Tensor, right: Tensor, pairs: Tensor) -> Tensor:
    return (gather_rows(left, pairs[0]) * gather_rows(right, pairs[1])).sum(1)


def _fields(left: Tensor, right: Tensor, pairs: Tensor) -> list[Tensor | int]:
    sides = native.dense(left), native.dense(right), left.shape[0], right.shape[0]
    return [*sides, native.dense(pairs), pairs.shape[1], left.shape[1]]


def _forward_kernel(left: Tensor, right: Tensor, pairs: Tensor) -> Tensor:
    check_index("pairs[0]", pairs[0], left.shape[0])
    check_index("pairs[1]", pairs[1], right.shape[0])
    dots = left.new_empty(pairs.shape[1])
    native.launch("pair_dot_forward", left, *_fields(left, right, pairs), dots, None, None)
    return dots


def _backward_kernel(left: Tensor, right: Tensor, pairs: Tensor, grad_dots: Tensor) -> tuple[Tensor, Tensor]:
    grads = native.allocate(left, left.shape), native.allocate(right, right.shape)
    native.launch("pair_dot_backward", left, *_fields(left, right, pairs), native.dense(grad_dots), *grads)
    return grads


_forward = define(
    "pair_dot(Tensor left, Tensor right, Tensor pairs) -> Tensor",
    _forward_kernel,
    lambda left, right, pairs: left.new_empty(pairs.shape[1]),
)
_backward = define(
    "pair_dot_backward(Tensor left, Tensor right, Tensor pairs, Tensor grad_dots) -> (Tensor, Tensor)",
    _backward_kernel,
    lambda left, right, *_: (left.new_empty(left.shape), right.new_empty(right.shape)),
)
differentiate(
    _forward,
    lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    lambda ctx, grad_dots: (*_backward(*ctx.saved_tensors, grad_dots), None),
)
