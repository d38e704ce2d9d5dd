"""The attention layer's queries, keys and values as one operator."""

from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.indexing import look_up
from dyood.ops.library import cast, chunk_count, define, differentiate


def project_states(h: Tensor, time: Tensor, weight: Tensor, bias: Tensor, queries: int) -> tuple[Tensor, ...]:
    """``h @ weight[i] + bias[i, time]`` for i = 0, 1, 2. The first result covers only the first ``queries`` rows.

    ``h`` is ``[n, width]``, ``time`` is ``[n]``, ``weight`` is ``[3, width, width]`` and ``bias`` is ``[3, T, width]``.
    """
    width = weight.shape[-1]
    check_shape("weight", weight, 3, width, width)
    check_shape("bias", bias, 3, "T", width)
    check_shape("h", h, "n", width)
    check_shape("time", time, h.shape[0])
    if not 0 <= queries <= h.shape[0]:
        raise InputError(f"queries must lie in [0, {h.shape[0]}], got {queries}")
    if native.fuses_dense(h, weight, bias):
        return _forward(h, cast(time, torch.int64), weight, bias, queries)
    return project_states_reference(h, time, weight, bias, queries)


def project_states_reference(h: Tensor, time: Tensor, weight: Tensor, bias: Tensor, queries: int) -> tuple[Tensor, ...]:
    parts = zip((queries, len(h), len(h)), weight, bias, strict=True)
    return tuple(torch.addmm(look_up(table, time[:rows]), h[:rows], matrix) for rows, matrix, table in parts)


def _fields(h: Tensor, time: Tensor, weight: Tensor, bias: Tensor, queries: int) -> list[Any]:
    (rows, width), times = h.shape, bias.shape[1]
    chunks = chunk_count(rows, max(512, 4 * times), 64)
    return [*map(native.dense, (h, weight, bias, time)), rows, queries, width, times, chunks]


def _output_shapes(h: Tensor, queries: int) -> list[tuple[int, ...]]:
    return [(queries, h.shape[1]), h.shape, h.shape]


def _forward_kernel(h: Tensor, time: Tensor, weight: Tensor, bias: Tensor, queries: int) -> tuple[Tensor, ...]:
    check_index("time", time, bias.shape[1])
    parts = tuple(native.allocate(h, shape) for shape in _output_shapes(h, queries))
    native.launch("projection_forward", h, *_fields(h, time, weight, bias, queries), *parts, None, None, None)
    return parts


def _backward_kernel(h: Tensor, time: Tensor, weight: Tensor, bias: Tensor, grads: list[Tensor]) -> tuple[Tensor, ...]:
    fields = _fields(h, time, weight, bias, grads[0].shape[0])
    grad_h, partials = native.allocate(h, h.shape), [h.new_empty(fields[-1], *each.shape) for each in (weight, bias)]
    native.launch("projection_backward", h, *fields, *map(native.dense, grads), grad_h, *partials)
    return grad_h, *(partial.sum(0) for partial in partials)


_forward = define(
    "projection(Tensor h, Tensor time, Tensor weight, Tensor bias, SymInt queries) -> (Tensor, Tensor, Tensor)",
    _forward_kernel,
    lambda h, time, weight, bias, queries: tuple(map(h.new_empty, _output_shapes(h, queries))),
)
_backward = define(
    "projection_backward(Tensor h, Tensor time, Tensor weight, Tensor bias, Tensor[] grads)"
    " -> (Tensor, Tensor, Tensor)",
    _backward_kernel,
    lambda h, time, weight, bias, grads: tuple(h.new_empty(tensor.shape) for tensor in (h, weight, bias)),
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    ctx.save_for_backward(*inputs[:4])


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    grad_h, grad_weight, grad_bias = _backward(*ctx.saved_tensors, grads)
    return grad_h, None, grad_weight, grad_bias, None


differentiate(_forward, _save, _gradients)
