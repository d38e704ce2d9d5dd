"""Disentangled attention over dynamic neighbourhoods."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
from dyood.ops.softmax import softmax_by_group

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
    if bias is None and _is_plain(q, k, v, hood):
        return _attention(q, k, v, None, q.shape[-1], hood.spans, hood.schedule, hood.sizes)  # type: ignore[return-value]
    if not isinstance(hood, Neighborhood):
        raise TypeError(f"hood must be a DynamicNeighborhood or a CompactNeighborhood, got {type(hood).__name__}")
    check_shape("q", q, *hood.query_shape, "heads", "head_size")
    heads, head_size = q.shape[-2:]
    check_shape("k", k, *hood.key_shape, heads, head_size)
    check_shape("v", v, *k.shape)
    if heads == 0 or head_size == 0:
        raise InputError(f"q must have at least one head of at least one value, got shape {list(q.shape)}")
    on_gpu = native.runs_gpu_kernels(q)
    (q, k, v), dtype = to_kernel_dtype(on_gpu, q=q, k=k, v=v)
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


def _is_plain(q: Tensor, k: Tensor, v: Tensor, hood: Neighborhood) -> bool:
    """Whether the arguments are right and need no conversion. This takes a quarter of the checks' time."""
    try:
        *rows, heads, size = q.shape
        fit = tuple(rows) == hood.query_shape and k.shape == v.shape == (*hood.key_shape, heads, size)
        alike = (
            q.dtype is k.dtype is v.dtype is torch.float32 and q.device == k.device == v.device == hood.edge_id.device
        )
    except (AttributeError, ValueError):
        return False
    return fit and alike and heads * size > 0 and size % 4 == 0


def disentangled_attention_reference(
    q: Tensor, k: Tensor, v: Tensor, hood: Neighborhood, bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """:func:`disentangled_attention` in plain torch, with a row for every attended pair."""
    return _reference(q, k, v, bias, q.shape[-1], hood.spans, hood.schedule, hood.sizes)


class AttentionWeights(NamedTuple):
    """The weights of P attended pairs. Those of one query and head add up to 1.

    Attributes:
        pairs: ``[2, P]`` (key row, query row). In the ``[T, N]`` form, state (u, t) is row ``t * N + u``.
        edge_id: ``[P]`` the position in ``edge_index`` of each pair's edge.
        invariant, variant: ``[P, heads]``.
    """

    pairs: Tensor
    edge_id: Tensor
    invariant: Tensor
    variant: Tensor


def attention_weights(q: Tensor, k: Tensor, hood: Neighborhood, bias: Tensor | None = None) -> AttentionWeights:
    """The weights that :func:`disentangled_attention` uses and never stores, in plain torch."""
    edge, query, weights = _weights(q, k, bias, q.shape[-1], hood.spans, hood.sizes[0])
    pairs = torch.stack([hood.spans.key_row[edge], query])
    return AttentionWeights(pairs, hood.edge_id[hood.spans.bias_row[edge]], *weights)


def _weights(
    q: Tensor, k: Tensor, bias: Tensor | None, head_size: int, spans: Spans, pairs: int
) -> tuple[Tensor, Tensor, Tensors]:
    """Each pair's edge and query row, and its weights under both softmaxes."""
    edge, query = spans.pairs(pairs)
    queries, keys = (cast(tensor.flatten(0, -3), widened(q.dtype)) for tensor in (q, k))
    score = (gather_rows(queries, query) * gather_rows(keys, spans.key_row[edge])).sum(-1) / head_size**0.5
    if bias is not None:
        score = score + gather_rows(bias, spans.bias_row[edge])
    return edge, query, [softmax_by_group(signed, query, queries.shape[0]) for signed in (score, -score)]


def _reference(
    q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, head_size: int, index: Tensors, _: Tensors, sizes: list[int]
) -> tuple[Tensor, Tensor]:
    spans = Spans(*index)
    edge, query, weights = _weights(q, k, bias, head_size, spans, sizes[0])
    values, rows = gather_rows(cast(v.flatten(0, -3), widened(q.dtype)), spans.key_row[edge]), q.shape[:-2].numel()
    z_inv, z_var = (sum_by_group(weight[..., None] * values, query, rows).reshape(q.shape) for weight in weights)
    return cast(z_inv, q.dtype), cast(z_var, q.dtype)


def _normaliser(q: Tensor, spans: Tensors) -> Tensor:
    return q.new_empty(spans[0].numel(), q.shape[-2], 4, dtype=widened(q.dtype))


def _fields(args: Sequence[Any], outputs: Tensors) -> dict[str, Any]:
    (q, k, v, bias, head_size, _, _, sizes), (z_inv, z_var, normaliser) = args, outputs
    return {
        "q": q,
        "k": k,
        "v": v,
        "bias": bias,
        "z_inv": z_inv,
        "z_var": z_var,
        "normaliser": normaliser,
        "heads": q.shape[-2],
        "head_size": head_size,
        "keys": sizes[1],
    }


def _waves(fields: dict[str, Any], schedule: Tensors, slots: list[int], backward: bool) -> Iterator[dict[str, Any]]:
    """The fields of each of a GPU's launches."""
    normaliser, row, done = fields["normaliser"], fields["q"].shape[-2:], 0
    for wave, count in enumerate(slots):
        fields.update(zip(GPU_FIELDS, schedule[wave * len(GPU_FIELDS) :], strict=False))
        fields["normaliser"] = normaliser[done:] if done else normaliser
        fields["slots"] = normaliser.new_empty(count, 1 if backward else 3, *row)
        if backward:
            fields["edge_grads"] = normaliser.new_empty(fields["edge"].shape[0], 2, *row)
        yield fields
        done += fields["query"].shape[0]
        fields.pop("slots"), fields.pop("edge_grads", None)  # the next wave reuses their memory


def _forward(*args: Any) -> Tensors:
    q, _, _, _, _, spans, schedule, sizes = args
    outputs = [native.allocate(q), native.allocate(q), _normaliser(q, spans)]
    fields = _fields(args, outputs)
    if len(sizes) == 2:
        fields.update(zip(CPU_FIELDS, schedule))  # noqa: B905
        native.launch("attention_forward", q, fields)
    else:
        for wave in _waves(fields, schedule, sizes[2:], False):
            native.launch("attention_forward", q, wave)
    return outputs


def _backward(args: Sequence[Any], outputs: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    q, _, _, _, _, _, schedule, sizes = args
    fields = _fields(args, outputs)
    fields["grad_inv"], fields["grad_var"] = grads
    grad_q = fields["grad_q"] = native.allocate(q)
    if len(sizes) == 2:
        fields.update(zip(CPU_FIELDS, schedule))  # noqa: B905
        return grad_q, *_launch_backward(fields, wanted[3])
    waves = (_launch_backward(wave, wanted[3]) for wave in _waves(fields, schedule, sizes[2:], True))
    totals = next(waves)
    for parts in waves:  # waves share keys and edges
        totals = [part if part is None else total.float().add_(part) for total, part in zip(totals, parts, strict=True)]
    return grad_q, cast(totals[0], q.dtype), cast(totals[1], q.dtype), totals[2]


def _launch_backward(fields: dict[str, Any], for_bias: bool) -> list[Any]:
    k, bias = fields["k"], fields["bias"]
    grads = [native.allocate(k), native.allocate(k), bias.new_zeros(bias.shape) if for_bias else None]
    fields["grad_k"], fields["grad_v"], fields["grad_bias"] = grads
    native.launch("attention_backward", k, fields)
    return grads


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
