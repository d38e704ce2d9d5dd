"""The attention layer's normalisation, two-layer perceptron and skip connection as one operator."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, gpu_chunk_count


class FeedForwardWeights(NamedTuple):
    """``w1`` is ``[width, hidden]`` and ``w2`` is ``[hidden, width]``; ``keep`` and ``scale`` are ``[width]``."""

    w1: Tensor
    b1: Tensor
    w2: Tensor
    b2: Tensor
    keep: Tensor
    scale: Tensor

    def packed(self) -> Tensor:
        return torch.cat([tensor.flatten() for tensor in self])


def packed_size(width: int, hidden: int) -> int:
    return (2 * width + 1) * hidden + 3 * width


def feed_forward(x: Tensor, residual: Tensor | None, packed: Tensor) -> Tensor:
    """``keep * u + gelu(layer_norm(u) @ w1 + b1) @ w2 + b2`` with ``u = x * scale + residual``, for ``[n, width]``."""
    check_shape("x", x, "n", "width")
    if residual is not None:
        check_shape("residual", residual, *x.shape)
    hidden = (packed.shape[0] - 3 * x.shape[1]) // (2 * x.shape[1] + 1)
    check_shape("weights", packed, packed_size(x.shape[1], max(hidden, 1)))
    given = {} if residual is None else {"residual": residual}
    (x, packed, *rest), dtype = to_kernel_dtype(x=x, weights=packed, **given)
    return cast(_feed_forward(x, rest[0] if rest else None, packed, hidden)[0], dtype)


def feed_forward_reference(x: Tensor, residual: Tensor | None, weights: FeedForwardWeights) -> Tensor:
    u = x * weights.scale if residual is None else torch.addcmul(residual, x, weights.scale)
    active = F.gelu(torch.addmm(weights.b1, F.layer_norm(u, u.shape[1:]), weights.w1), approximate="tanh")
    return weights.keep * u + torch.addmm(weights.b2, active, weights.w2)


def _reference(x: Tensor, residual: Tensor | None, parameters: Tensor, hidden: int) -> Tensor:
    width = x.shape[1]
    w1, b1, w2, *rest = parameters.split([width * hidden, hidden, hidden * width, width, width, width])
    return feed_forward_reference(
        x, residual, FeedForwardWeights(w1.view(width, hidden), b1, w2.view(hidden, width), *rest)
    )


def _fields(x: Tensor, residual: Tensor | None, parameters: Tensor, hidden: int, most_blocks: int) -> dict[str, Any]:
    rows, width = x.shape
    on_gpu = native.runs_gpu_kernels(x)
    chunks = gpu_chunk_count(rows * width, 2048, most_blocks) if on_gpu else chunk_count(rows, 512, 64)
    return dict(x=x, residual=residual, parameters=parameters, rows=rows, width=width, hidden=hidden, chunks=chunks)


def _forward(x: Tensor, residual: Tensor | None, parameters: Tensor, hidden: int) -> Tensors:
    out = native.allocate(x)
    native.launch("feed_forward_forward", x, _fields(x, residual, parameters, hidden, 528), out=out)
    return [out]


def _backward(args: Sequence[Any], _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    x, residual, parameters, hidden = args
    fields = _fields(x, residual, parameters, hidden, 264)
    results = {
        "grad_x": native.allocate(x),
        "grad_residual": None if residual is None else native.allocate(x),
        "grad_parameters": native.allocate(parameters),
    }
    partial = x.new_empty(fields["chunks"], parameters.numel())
    native.launch("feed_forward_backward", x, fields, **results, grad_out=grads[0], partial=partial)
    return list(results.values())


_feed_forward = Operator(
    "feed_forward",
    "Tensor x, Tensor? residual, Tensor parameters, SymInt hidden",
    reference=_reference,
    forward=_forward,
    fake=lambda x, *_: [x.new_empty(x.shape)],
    backward=_backward,
    differentiable=3,
    serves_gpu=lambda x, _, __, hidden: (
        x.dtype == torch.float32 and x.shape[1] in (16, 32) and hidden == 2 * x.shape[1]
    ),
)
