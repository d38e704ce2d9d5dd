"""Disentangled attention over dynamic neighbourhoods."""

from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.library import cast, define, differentiate, to_kernel_dtype
from dyood.ops.neighborhood import Neighborhood


def disentangled_attention(q: Tensor, k: Tensor, v: Tensor, hood: Neighborhood) -> tuple[Tensor, Tensor]:
    """Sum each state's neighbours under softmax(+score) and under softmax(-score), in one pass.

    This is Eq. 7 and the sums of Eq. 19-20 of I-DIDA (Zhang et al., arXiv 2311.14255), with
    score = q.k / sqrt(head_size). A state without neighbours gets zeros.

    Args:
        q, k, v: ``[T, N, heads, head_size]`` for a :class:`DynamicNeighborhood`. For a :class:`CompactNeighborhood`,
            q is ``[queries, heads, head_size]``, and k and v are ``[keys, heads, head_size]``.
        hood: the neighbourhoods, on the same device.

    Returns:
        The invariant and the variant sums, each shaped like q.

    Example:
        >>> from dyood.ops import DynamicNeighborhood
        >>> hood = DynamicNeighborhood(torch.tensor([[1, 2], [0, 0]]), torch.tensor([0, 1]), 3, 2)
        >>> q, k, v = torch.randn(3, 2, 3, 4, 8)
        >>> z_inv, z_var = disentangled_attention(q, k, v, hood)
        >>> torch.allclose(z_inv[0, 0], v[0, 1])  # at time 0, node 0 has one neighbour
        True
    """
    if not isinstance(hood, Neighborhood):
        raise TypeError(f"hood must be a DynamicNeighborhood or a CompactNeighborhood, got {type(hood).__name__}")
    check_shape("q", q, *hood.query_shape, "heads", "head_size")
    check_shape("k", k, *hood.key_shape, *q.shape[-2:])
    check_shape("v", v, *k.shape)
    if 0 in q.shape[-2:]:
        raise InputError(f"q must have at least one head of at least one value, got shape {list(q.shape)}")
    (q, k, v), dtype = to_kernel_dtype(q=q, k=k, v=v)
    check_same_device(q=q, hood=hood.index)
    if native.has_kernels(q.device):
        z_inv, z_var, _ = _forward(q, k, v, hood.index, hood.layout)
    else:
        z_inv, z_var = disentangled_attention_reference(q, k, v, hood)
    return cast(z_inv, dtype), cast(z_var, dtype)


def disentangled_attention_reference(q: Tensor, k: Tensor, v: Tensor, hood: Neighborhood) -> tuple[Tensor, Tensor]:
    """:func:`disentangled_attention` in plain torch, with a row for every attended pair."""
    key, query = hood.pairs()
    queries, keys, values = (tensor.flatten(0, -3) for tensor in (q, k, v))
    score = (queries[query] * keys[key]).sum(-1) / q.shape[-1] ** 0.5

    def attend(score: Tensor) -> Tensor:
        per_query = score.new_zeros(queries.shape[:2])
        top = per_query.scatter_reduce(0, query[:, None].expand_as(score), score.detach(), "amax", include_self=False)
        power = (score - top[query]).exp()
        weight = power / per_query.index_add(0, query, power)[query]
        return torch.zeros_like(queries).index_add(0, query, weight[..., None] * values[key]).reshape(q.shape)

    return attend(score), attend(-score)


def _index_fields(k: Tensor, index: Tensor, layout: list[int], means: Tensor | None) -> list[Any]:
    queries, idle, *counts = layout[:4]
    query_row, idle_row, edge_span, key_row, *schedule = (index.data_ptr() + 4 * offset for offset in layout[4:])
    common = [query_row, queries, idle_row, idle, edge_span, key_row, k.shape[:-2].numel()]
    if native.runs_gpu_kernels(k.device):
        query_order, key_order, key_ptr, query_span = schedule
        return [*common, query_order, counts[0], key_order, counts[1], key_ptr, query_span, means]
    (tiles,) = schedule
    return [*common, tiles, counts[0]]


def _output_shapes(q: Tensor, layout: list[int]) -> list[tuple[int, ...]]:
    return [q.shape, q.shape, (layout[0], q.shape[-2], 4)]


def _forward_kernel(q: Tensor, k: Tensor, v: Tensor, index: Tensor, layout: list[int]) -> tuple[Tensor, ...]:
    outputs = tuple(native.allocate(q, shape) for shape in _output_shapes(q, layout))
    tensors = [*map(native.dense, (q, k, v)), *outputs, *[None] * 5]
    native.launch("attention_forward", q, *q.shape[-2:], *tensors, *_index_fields(k, index, layout, None))
    return outputs


def _backward_kernel(inputs: list[Tensor], index: Tensor, layout: list[int]) -> tuple[Tensor, ...]:
    """``inputs`` holds q, k and v, the three outputs, and the gradients of the first two."""
    q, k, v = inputs[:3]
    grads = tuple(native.allocate(q, tensor.shape) for tensor in (q, k, v))
    means = q.new_empty(layout[0], q.shape[-2], 2) if native.runs_gpu_kernels(q.device) else None
    tensors = [*map(native.dense, inputs), *grads]
    native.launch("attention_backward", q, *q.shape[-2:], *tensors, *_index_fields(k, index, layout, means))
    return grads


_forward = define(
    "attention(Tensor q, Tensor k, Tensor v, Tensor index, SymInt[] layout) -> (Tensor, Tensor, Tensor)",
    _forward_kernel,
    lambda q, k, v, index, layout: tuple(q.new_empty(shape) for shape in _output_shapes(q, layout)),
)
_backward = define(
    "attention_backward(Tensor[] inputs, Tensor index, SymInt[] layout) -> (Tensor, Tensor, Tensor)",
    _backward_kernel,
    lambda inputs, *_: tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:3]),
)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    q, k, v, index, ctx.layout = inputs
    ctx.save_for_backward(q, k, v, *output, index)
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, grad_inv: Tensor | None, grad_var: Tensor | None, _: None) -> tuple[Any, ...]:
    *saved, index = ctx.saved_tensors
    grads = (torch.zeros_like(saved[0]) if grad is None else grad for grad in (grad_inv, grad_var))
    return *_backward([*saved, *grads], index, ctx.layout), None, None


differentiate(_forward, _save, _gradients)
