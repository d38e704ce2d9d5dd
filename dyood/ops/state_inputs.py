"""What ``robust``'s attention reads of a state, in one pass over its features."""

import torch
from torch import Tensor

from dyood.checks import check_shape
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.library import Operator, Tensors, in_float32

_LOTS, _WORD = 1 << 16, (1 << 32) - 1


def state_inputs(x: Tensor, context: Tensor, dropout: float) -> Tensor:
    """``[n, F + C + 2]``: ``x`` after dropout, the context, ``log(0.05 + mean(x^2))``, and whether that mean is 0.

    The dropout hashes each entry's position with one draw, since a draw for each takes longer than a narrow layer.

    Example:
        >>> state_inputs(torch.ones(1000, 9), torch.ones(1000, 0), 0.75)[:, :9].unique().tolist()
        [0.0, 4.0]
    """
    check_shape("x", x, "n", "F")
    check_shape("context", context, x.shape[0], "C")
    (x, context), dtype = to_kernel_dtype(x=x, context=cast(context, x.dtype))
    args = x, context, torch.randint(_WORD, (1,), device=x.device) if dropout else None, int(dropout * _LOTS)
    return cast(state_inputs_reference(*args) if x.requires_grad else _state_inputs(*args)[0], dtype)


def state_inputs_reference(x: Tensor, context: Tensor, seed: Tensor | None, hidden_below: int) -> Tensor:
    square = x.square().mean(1, keepdim=True)
    if seed is not None:
        lot = (seed + torch.arange(x.numel(), device=x.device).view(x.shape)) & _WORD
        for shift, factor in ((16, 0x21F0AAAD), (15, 0x735A2D97)):
            lot = (lot ^ lot >> shift) * factor & _WORD
        x = x * (lot >> 16 >= hidden_below) * (_LOTS / (_LOTS - hidden_below))
    return torch.cat([x, context, (square + 0.05).log(), square == 0], dim=1)


def _forward(x: Tensor, context: Tensor, seed: Tensor | None, hidden_below: int) -> Tensors:
    (rows, features), more = x.shape, context.shape[1]
    out, sizes = native.allocate(x, (rows, features + more + 2)), dict(rows=rows, features=features, more=more)
    native.launch("state_inputs", x, sizes, x=x, context=context, seed=seed, hidden_below=hidden_below, out=out)
    return [out]


_state_inputs = Operator(
    "state_inputs",
    "Tensor x, Tensor context, Tensor? seed, SymInt hidden_below",
    reference=state_inputs_reference,
    forward=_forward,
    fake=lambda x, context, *_: [x.new_empty(x.shape[0], x.shape[1] + context.shape[1] + 2)],
    serves_gpu=in_float32,
)
