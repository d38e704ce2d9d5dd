"""The attention layer's normalisation, two-layer perceptron and skip connection as one operator."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_shape
from dyood.ops import native
from dyood.ops.library import chunk_count, define, differentiate


class FeedForwardWeights(NamedTuple):
    """``w1`` is ``[width, hidden]`` and ``w2`` is ``[hidden, width]``; ``keep`` and ``scale`` are ``[width]``."""

    w1: Tensor
    b1: Tensor
    w2: Tensor
    b2: Tensor
    keep: Tensor
    scale: Tensor


def feed_forward(x: Tensor, residual: Tensor | None, weights: FeedForwardWeights) -> Tensor:
    """``keep * u + gelu(layer_norm(u) @ w1 + b1) @ w2 + b2`` with ``u = x * scale + residual``, for ``[n, width]``."""
    width, hidden = weights.w1.shape
    check_shape("x", x, "n", width)
    if residual is not None:
        check_shape("residual", residual, *x.shape)
    if not native.fuses_dense(x, x if residual is None else residual, *weights):
        return feed_forward_reference(x, residual, weights)
    parameters = torch.cat([tensor.flatten() for tensor in weights])
    check_shape("weights", parameters, (2 * width + 1) * hidden + 3 * width)
    return _forward(x, residual, parameters, hidden)


def feed_forward_reference(x: Tensor, residual: Tensor | None, weights: FeedForwardWeights) -> Tensor:
    u = x * weights.scale if residual is None else torch.addcmul(residual, x, weights.scale)
    active = F.gelu(torch.addmm(weights.b1, F.layer_norm(u, u.shape[1:]), weights.w1), approximate="tanh")
    return weights.keep * u + torch.addmm(weights.b2, active, weights.w2)


def _fields(x: Tensor, residual: Tensor | None, parameters: Tensor, hidden: int) -> list[Any]:
    tensors = (None if tensor is None else native.dense(tensor) for tensor in (x, residual, parameters))
    return [*tensors, *x.shape, hidden, chunk_count(x.shape[0], 512, 64)]


def _forward_kernel(x: Tensor, residual: Tensor | None, parameters: Tensor, hidden: int) -> Tensor:
    out = native.allocate(x, x.shape)
    native.launch("feed_forward_forward", x, *_fields(x, residual, parameters, hidden), out, *[None] * 4)
    return out


def _grad_shapes(x: Tensor, residual: Tensor | None) -> list[Any]:
    return [x.shape, (0,) if residual is None else x.shape]


def _backward_kernel(
    x: Tensor, residual: Tensor | None, parameters: Tensor, grad_out: Tensor, hidden: int
) -> tuple[Tensor, ...]:
    fields = _fields(x, residual, parameters, hidden)
    grads = [native.allocate(x, shape) for shape in _grad_shapes(x, residual)]
    partial = x.new_empty(fields[-1], *parameters.shape)
    native.launch("feed_forward_backward", x, *fields, None, native.dense(grad_out), *grads, partial)
    return *grads, partial.sum(0)


_forward = define(
    "feed_forward(Tensor x, Tensor? residual, Tensor parameters, SymInt hidden) -> Tensor",
    _forward_kernel,
    lambda x, *_: x.new_empty(x.shape),
)
_backward = define(
    "feed_forward_backward(Tensor x, Tensor? residual, Tensor parameters, Tensor grad_out, SymInt hidden)"
    " -> (Tensor, Tensor, Tensor)",
    _backward_kernel,
    lambda x, residual, parameters, *_: tuple(map(x.new_empty, [*_grad_shapes(x, residual), parameters.shape])),
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.hidden = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad_out: Tensor) -> tuple[Tensor | None, ...]:
    grad_x, grad_residual, grad_parameters = _backward(*ctx.saved_tensors, grad_out, ctx.hidden)
    return grad_x, grad_residual if ctx.needs_input_grad[1] else None, grad_parameters, None


differentiate(_forward, _save, _gradients)
