"""Two affine maps of many narrow rows with a ReLU between them, without an array for the hidden layer."""

from collections.abc import Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from dyood.ops import native
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count
from dyood.ops.linear import kernel_pays


def perceptron(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor | None) -> Tensor:
    """:func:`perceptron_reference`, which it calls wherever the kernel has nothing to gain."""
    fits = w1.shape[:1] == b1.shape == w2.shape[1:] and (b2 is None or b2.shape == w2.shape[:1])
    if fits and kernel_pays(x, w1):
        return _perceptron(x, w1, b1, w2, b2)[0]
    return perceptron_reference(x, w1, b1, w2, b2)


def perceptron_reference(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor | None) -> Tensor:
    return F.linear(F.linear(x, w1, b1).relu(), w2, b2)


def _fields(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor | None) -> dict[str, Any]:
    sizes = dict(rows=x.shape[0], inputs=x.shape[1], hidden=w2.shape[1], outputs=w2.shape[0])
    return dict(x=x, w1=w1, b1=b1, w2=w2, b2=b2, chunks=chunk_count(x.shape[0], 1024, 64), **sizes)


def _forward(*args: Any) -> Tensors:
    out = native.allocate(args[0], (args[0].shape[0], args[3].shape[0]))
    native.launch("perceptron_forward", out, _fields(*args), out=out)
    return [out]


def _backward(args: Sequence[Any], _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (x, w1, b1, w2), fields = args[:4], _fields(*args)
    sizes, grad_x = [w1.numel(), b1.numel(), w2.numel(), w2.shape[0]], native.allocate(x) if wanted[0] else None
    partial, total = x.new_empty(fields["chunks"], sum(sizes)), x.new_empty(sum(sizes))
    native.launch(
        "perceptron_backward", x, fields, grad_out=grads[0], grad_x=grad_x, partial=partial, grad_parameters=total
    )
    of_w1, of_b1, of_w2, of_b2 = (
        each.clone() for each in total.split(sizes)
    )  # an operator's results may share no memory
    return grad_x, of_w1.view_as(w1), of_b1, of_w2.view_as(w2), of_b2 if wanted[4] else None


_perceptron = Operator(
    "perceptron",
    "Tensor x, Tensor w1, Tensor b1, Tensor w2, Tensor? b2",
    reference=perceptron_reference,
    forward=_forward,
    fake=lambda x, w1, b1, w2, b2: [x.new_empty(x.shape[0], w2.shape[0])],
    backward=_backward,
    differentiable=5,
)
