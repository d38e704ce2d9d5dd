"""An affine map of many narrow rows, on which torch's BLAS reaches under half of some CPUs' peak."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dyood.ops import native
from dyood.ops.dtypes import autocasting
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count

_LEAST_ROWS, _MOST_WEIGHTS = 1024, 128 * 128


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.linear`` for ``[n, inputs]``, which it calls wherever the kernel has nothing to gain."""
    return _linear(x, weight, bias)[0] if kernel_pays(x, weight) else F.linear(x, weight, bias)


def kernel_pays(x: Tensor, weight: Tensor) -> bool:
    narrow = x.shape[0] >= _LEAST_ROWS and 0 < weight.numel() <= _MOST_WEIGHTS and x.shape[1:] == weight.shape[1:]
    return narrow and x.is_cpu and weight.is_cpu and x.dtype is weight.dtype is torch.float32 and not autocasting(x)


class NarrowLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def _fields(x: Tensor, weight: Tensor, bias: Tensor | None) -> dict[str, Any]:
    sizes = dict(rows=x.shape[0], inputs=x.shape[1], outputs=weight.shape[0], chunks=chunk_count(x.shape[0], 512, 64))
    return dict(x=x, weight=weight, bias=bias, **sizes)


def _forward(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensors:
    out = native.allocate(x, (x.shape[0], weight.shape[0]))
    native.launch("linear_forward", x, _fields(x, weight, bias), out=out)
    return [out]


def _backward(args: Sequence[Any], _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    x, fields = args[0], _fields(*args)
    grad_x = native.allocate(x) if wanted[0] else None
    weight, bias = (x.new_empty(fields["chunks"], *shape) for shape in (args[1].shape, args[1].shape[:1]))
    native.launch("linear_backward", x, fields, grad_out=grads[0], grad_x=grad_x, grad_weight=weight, grad_bias=bias)
    return grad_x, weight.sum(0), bias.sum(0) if wanted[2] else None


_linear = Operator(
    "linear",
    "Tensor x, Tensor weight, Tensor? bias",
    reference=F.linear,
    forward=_forward,
    fake=lambda x, weight, _: [x.new_empty(x.shape[0], weight.shape[0])],
    backward=_backward,
    differentiable=3,
)
