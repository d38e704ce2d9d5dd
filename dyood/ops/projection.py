"""The attention layer's queries, keys and values as one operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.indexing import look_up
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, gpu_chunk_count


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
    tensors, dtype = to_kernel_dtype(h=h, weight=weight, bias=bias)
    return tuple(cast(part, dtype) for part in _projection(*tensors, cast(time, torch.int64), queries))


def project_states_reference(h: Tensor, time: Tensor, weight: Tensor, bias: Tensor, queries: int) -> tuple[Tensor, ...]:
    parts = zip((queries, len(h), len(h)), weight, bias, strict=True)
    return tuple(torch.addmm(look_up(table, time[:rows]), h[:rows], matrix) for rows, matrix, table in parts)


def _fields(h: Tensor, weight: Tensor, bias: Tensor, time: Tensor, queries: int) -> dict[str, Any]:
    (rows, width), times = h.shape, bias.shape[1]
    on_gpu = native.runs_gpu_kernels(h)
    chunks = gpu_chunk_count(rows * width, 2048, 528) if on_gpu else chunk_count(rows, max(512, 4 * times), 64)
    sizes = dict(rows=rows, queries=queries, width=width, times=times, chunks=chunks)
    return dict(h=h, weight=weight, bias=bias, time=time, **sizes)


def _forward(h: Tensor, weight: Tensor, bias: Tensor, time: Tensor, queries: int) -> Tensors:
    if h.is_cpu:  # the GPU kernel checks for itself
        check_index("time", time, bias.shape[1])
    q, k, v = native.allocate(h, (queries, h.shape[1])), native.allocate(h), native.allocate(h)
    native.launch("projection_forward", h, _fields(h, weight, bias, time, queries), q=q, k=k, v=v)
    return [q, k, v]


def _backward(args: Sequence[Any], _: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    h, fields = args[0], _fields(*args)
    grad_h, (weight, bias) = native.allocate(h), (h.new_empty(fields["chunks"], *each.shape) for each in args[1:3])
    fields["grad_q"], fields["grad_k"], fields["grad_v"] = grads
    native.launch("projection_backward", h, fields, grad_h=grad_h, grad_weight=weight, grad_bias=bias)
    return grad_h, weight.sum(0), bias.sum(0)


_projection = Operator(
    "projection",
    "Tensor h, Tensor weight, Tensor bias, Tensor time, SymInt queries",
    reference=lambda h, weight, bias, time, queries: project_states_reference(h, time, weight, bias, queries),
    forward=_forward,
    fake=lambda h, weight, bias, time, queries: [h.new_empty(n, h.shape[1]) for n in (queries, h.shape[0], h.shape[0])],
    backward=_backward,
    differentiable=3,
    results=3,
    serves_gpu=lambda h, _, bias, *__: h.dtype == torch.float32 and h.shape[1] in (16, 32) and bias.numel() <= 3 * 1024,
)
