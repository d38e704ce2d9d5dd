"""Disentangled attention over dynamic neighbourhoods."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dyood.checks import check_floating, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype, widened
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.library import Gradients, Operator, Tensors
from dyood.ops.neighborhood import Neighborhood
from dyood.ops.schedule import CPU_FIELDS, GPU_FIELDS, Spans

_LARGEST_GPU_HEAD = 128


def disentangled_attention(
    q: Tensor, k: Tensor, v: Tensor, hood: Neighborhood, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Sum each state's neighbours under softmax(+score) and under softmax(-score), in one pass.

    This is Eq. 7 and the sums of Eq. 19-20 of I-DIDA (Zhang et al., arXiv 2311.14255), with
    score = q.k / sqrt(head_size) + bias. A state without neighbours gets zeros.

    Args:
        q, k, v: ``[T, N, heads, head_size]`` for a :class:`DynamicNeighborhood`. For a :class:`CompactNeighborhood`,
            q is ``[queries, heads, head_size]``, and k and v are ``[keys, heads, head_size]``.
        hood: the neighbourhoods, on the same device.
        bias: ``[len(hood.edge_id), heads]`` finite numbers, added to the scores of each edge.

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
    shape = q.shape if isinstance(q, Tensor) else ()
    check_shape("q", q, *hood.query_shape, *(shape[-2:] if shape[:-2] == hood.query_shape else ("heads", "head_size")))
    heads, head_size = shape[-2], shape[-1]
    check_shape("k", k, *hood.key_shape, heads, head_size)
    check_shape("v", v, *hood.key_shape, heads, head_size)
    if heads == 0 or head_size == 0:
        raise InputError(f"q must have at least one head of at least one value, got shape {list(shape)}")
    on_gpu = native.runs_gpu_kernels(q)
    (q, k, v), dtype = to_kernel_dtype(on_gpu, q=q, k=k, v=v)
    if q.device != hood.device:
        check_same_device(q=q, hood=hood.edge_id)
    if bias is not None:
        check_shape("bias", bias, hood.edge_id.shape[0], heads)
        check_floating(bias=bias)
        check_same_device(q=q, bias=bias)
        bias = cast(bias, widened(dtype))
    if padding := -head_size % 4 if on_gpu else 0:
        q, k, v = (F.pad(tensor, (0, padding)) for tensor in (q, k, v))
    z_inv, z_var = _attention(q, k, v, bias, head_size, hood.spans, hood.schedule, hood.sizes)
    if padding:
        z_inv, z_var = z_inv[..., :head_size].contiguous(), z_var[..., :head_size].contiguous()
    return cast(z_inv, dtype), cast(z_var, dtype)


def disentangled_attention_reference(
    q: Tensor, k: Tensor, v: Tensor, hood: Neighborhood, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """:func:`disentangled_attention` in plain torch, with a row for every attended pair."""
    return _reference(q, k, v, bias, q.shape[-1], hood.spans, hood.schedule, hood.sizes)


def _reference(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, head_size: int, index: Tensors, _: Tensors, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    spans = Spans(*index)
    edge, query = spans.pairs(sizes[0])
    queries, keys, values = (cast(tensor.flatten(0, -3), widened(q.dtype)) for tensor in (q, k, v))
    keys, values = gather_rows(keys, spans.key_row[edge]), gather_rows(values, spans.key_row[edge])
    score = (gather_rows(queries, query) * keys).sum(-1) / head_size**0.5
    if bias is not None:
        score = score + gather_rows(bias, spans.bias_row[edge])

    def attend(score: Tensor) -> Tensor:
        blank = score.detach().new_zeros(queries.shape[:2])
        top = blank.scatter_reduce(0, query[:, None].expand_as(score), score.detach(), "amax", include_self=False)
        power = (score - top[query]).exp()
        weight = power / gather_rows(sum_by_group(power, query, len(queries)), query)
        return cast(sum_by_group(weight[..., None] * values, query, len(queries)).reshape(q.shape), q.dtype)

    return attend(score), attend(-score)


def _normaliser(q: Tensor, spans: Tensors) -> Tensor:
    return q.new_empty(spans[0].size(0), q.size(-2), 4, dtype=widened(q.dtype))


def _fields(args: Sequence[Any], outputs: Tensors) -> dict[str, Any]:
    (q, k, v, bias, head_size, *_), (z_inv, z_var, normaliser) = args, outputs
    heads, stored = q.size(-2), q.size(-1)
    sizes = {"heads": heads, "head_size": head_size, "keys": k.numel() // (heads * stored)}
    return {"q": q, "k": k, "v": v, "bias": bias, "z_inv": z_inv, "z_var": z_var, "normaliser": normaliser, **sizes}


def _launches(fields: dict[str, Any], schedule: Tensors, sizes: list[int], backward: bool) -> Iterator[dict[str, Any]]:
    """The fields of the CPU's one launch, or of each of a GPU's waves."""
    if len(sizes) == 1:
        fields.update(zip(CPU_FIELDS, schedule))  # noqa: B905
        yield fields
    normaliser, done = fields["normaliser"], 0
    for wave, slots in enumerate(sizes[1:]):
        fields.update(zip(GPU_FIELDS, schedule[wave * len(GPU_FIELDS) :]))  # noqa: B905
        row, fields["normaliser"] = fields["q"].shape[-2:], normaliser[done:] if done else normaliser
        fields["slots"] = normaliser.new_empty(slots, 1 if backward else 3, *row)
        if backward:
            fields["edge_grads"] = normaliser.new_empty(fields["edge"].size(0), 2, *row)
        yield fields
        done += fields["query"].size(0)
        fields.pop("slots"), fields.pop("edge_grads", None)  # the next wave reuses their memory


def _forward(*args: Any) -> Tensors:
    q, _, _, _, _, spans, schedule, sizes = args
    outputs = [native.allocate(q), native.allocate(q), _normaliser(q, spans)]
    for fields in _launches(_fields(args, outputs), schedule, sizes, False):
        native.launch("attention_forward", q, fields)
    return outputs


def _backward(args: Sequence[Any], outputs: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    q, k, v, bias, _, _, schedule, sizes = args
    fields = _fields(args, outputs)
    totals: list[Any] = [0, 0, 0]
    fields["grad_inv"], fields["grad_var"] = grads
    fields["grad_q"] = native.allocate(q)
    for _ in _launches(fields, schedule, sizes, True):
        parts = [native.allocate(k), native.allocate(v), bias.new_zeros(bias.shape) if wanted[3] else None]
        fields["grad_k"], fields["grad_v"], fields["grad_bias"] = parts
        native.launch("attention_backward", q, fields)
        if len(sizes) > 2:  # waves share keys and edges
            totals = [
                total if part is None else part.float().add_(total) for part, total in zip(parts, totals, strict=True)
            ]
    if len(sizes) > 2:
        parts = [part if part is None else cast(total, part.dtype) for part, total in zip(parts, totals, strict=True)]
    return fields["grad_q"], *parts


_attention = Operator(
    "attention",
    "Tensor q, Tensor k, Tensor v, Tensor? bias, SymInt head_size, Tensor[] spans, Tensor[] schedule, SymInt[] sizes",
    reference=_reference,
    forward=_forward,
    fake=lambda q, k, v, bias, head_size, spans, *_: [
        q.new_empty(q.shape),
        q.new_empty(q.shape),
        _normaliser(q, spans),
    ],
    backward=_backward,
    differentiable=4,
    results=2,
    keeps_results=True,
    serves_gpu=lambda q, *_: q.dtype != torch.float64 and q.shape[-1] <= _LARGEST_GPU_HEAD,
)
