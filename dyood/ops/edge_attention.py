"""Disentangled attention over a list of edges. It needs no schedule, so it suits a graph that is used once."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_index
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.dtypes import cast, widened
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.integers import count_up, search, sort_with_order, take
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, gpu_chunk_count
from dyood.ops.softmax import softmax_by_group

_MAX_ROWS = 2**31 - 1024
_KEPT = ("weight", "attr", "target_ptr", "target_edge", "source", "own_target")  # see csrc/edge_attention/args.h


def edge_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    edge_index: Tensor,
    attr: Tensor | None = None,
    matrix: Tensor | None = None,
    prior: Tensor | None = None,
    keep: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each target's sums under softmax(prior + score) and softmax(prior - score). The caller has checked the shapes.

    Args:
        q, k, v: ``[targets or sources, heads, size]``.
        attr, matrix: ``[E, D]`` and ``[heads * size, D]``. ``attr @ matrix.T`` joins each edge's key and value.
        prior: ``[E]``. An edge with -inf is left out.
        keep: ``[E, 2, heads]`` factors of the weights, for dropout. It gets no gradient.
    """
    dtype = widened(q.dtype)
    tensors = [None if each is None else cast(each, dtype) for each in (q, k, v, attr, matrix, prior, keep)]
    z_inv, z_var = _edge_attention(*tensors, cast(edge_index, torch.int64))
    return cast(z_inv, q.dtype), cast(z_var, q.dtype)


def edge_weights(q: Tensor, keys: Tensor, target: Tensor, prior: Tensor | None) -> Tensor:
    """The ``[E, 2, heads]`` weights in plain torch, from a key per edge."""
    score = (cast(gather_rows(q, target), widened(q.dtype)) * keys).sum(-1) / q.shape[-1] ** 0.5
    logits = torch.stack([score, -score], 1)
    return softmax_by_group(logits if prior is None else logits + prior[:, None, None], target, q.shape[0])


def per_edge(rows: Tensor, source: Tensor, attr: Tensor | None, matrix: Tensor | None) -> Tensor:
    """Each edge's key or value."""
    rows = gather_rows(rows, source)
    return rows if attr is None or matrix is None else rows + (attr @ matrix.T).unflatten(1, rows.shape[1:])


def _reference(*args: Any) -> Tensors:
    q, k, v, attr, matrix, prior, keep, (source, target) = args
    weights, values = (
        edge_weights(q, per_edge(k, source, attr, matrix), target, prior),
        per_edge(v, source, attr, matrix),
    )
    weights = weights if keep is None else weights * keep
    return tuple(sum_by_group(weight[..., None] * values, target, q.shape[0]) for weight in weights.unbind(1))


def _check_ends(edge_index: Tensor, sources: int, targets: int) -> None:
    if (most := max(sources, targets, edge_index.shape[1])) > _MAX_ROWS:
        raise InputError(f"the graph has {most:,} nodes or edges, over the limit of {_MAX_ROWS:,}")
    if native.capturing(edge_index):
        inside = (edge_index >= 0).all() & (edge_index[0] < sources).all() & (edge_index[1] < targets).all()
        torch._assert_async(inside, "edge_index must index rows of x")
    elif sources == targets:
        check_index("edge_index", edge_index, targets)
    else:
        check_index("edge_index[0]", edge_index[0], sources)
        check_index("edge_index[1]", edge_index[1], targets)


def _group(end: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """Where each row's edges start, and the stable order that sorts the edges by this end."""
    if native.runs_gpu_kernels(end):
        ordered, order = sort_with_order(end)
        return search(ordered, count_up(rows + 1, end)).int(), order.int()
    ptr, order = end.new_empty(rows + 1), end.new_empty(end.shape)
    native.launch("group_edges", end, {"end": end, "rows": rows, "ptr": ptr, "order": order})
    return ptr, order


def _fields(args: Sequence[Any], kept: Tensors, backward: bool) -> dict[str, Any]:
    q, k, v, _, matrix, prior, keep, _ = args
    fields = dict(zip(_KEPT, kept, strict=True), q=q, k=k, v=v, matrix=matrix, prior=prior, keep=keep)
    (targets, heads, size), (edges, attributes), on_gpu = q.shape, fields["attr"].shape, native.runs_gpu_kernels(q)
    fields.update(edges=edges, targets=targets, sources=k.shape[0], heads=heads, size=size, attributes=attributes)
    fields["chunks"] = gpu_chunk_count(targets, 32, 264) if on_gpu else chunk_count(edges + targets, 512, 64)
    fields["coefficient"] = native.allocate(q, (edges, 3, heads)) if on_gpu or backward else None
    for name in ("probes", "means"):
        fields[name] = q.new_empty(targets, 3, heads, attributes) if on_gpu else None
    return fields


def _forward(*args: Any) -> Tensors:
    (q, k, _, attr), edge_index = args[:4], args[-1]
    _check_ends(edge_index, k.shape[0], q.shape[0])
    (source, target), count = edge_index.int().unbind(), edge_index.shape[1]
    ptr, order = _group(target, q.shape[0])
    attr = q.new_empty(count, 0) if attr is None else take(attr, order)
    kept = [native.allocate(q, (count, 2, q.shape[1])), attr, ptr, order, take(source, order), take(target, order)]
    z_inv, z_var = native.allocate(q), native.allocate(q)
    native.launch("edge_attention_forward", q, _fields(args, kept, False), z_inv=z_inv, z_var=z_var)
    return [z_inv, z_var, *kept]


def _fake(*args: Any) -> Tensors:
    q, attr, count = args[0], args[3], args[-1].shape[1]
    shapes = q.shape, q.shape, (count, 2, q.shape[1]), (count, 0) if attr is None else attr.shape
    index = [q.new_empty(length, dtype=torch.int32) for length in (q.shape[0] + 1, count, count, count)]
    return [*(q.new_empty(shape) for shape in shapes), *index]


def _backward(args: Sequence[Any], kept: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (q, k, v, attr, matrix), (source, target), fields = args[:5], kept[-2:], _fields(args, kept, True)
    fields["source_ptr"], fields["source_edge"] = _group(source, k.shape[0])
    fields["target"] = take(target, fields["source_edge"])
    fields["grad_inv"], fields["grad_var"] = grads
    fields["partial"] = (
        q.new_empty(fields["chunks"], *matrix.shape) if wanted[4] and native.runs_gpu_kernels(q) else None
    )
    results = {
        "grad_q": native.allocate(q),
        "grad_k": native.allocate(k),
        "grad_v": native.allocate(v),
        "grad_attr": native.allocate(attr) if wanted[3] else None,
        "grad_matrix": native.allocate(matrix) if wanted[4] else None,
    }
    by_head = q.new_empty(source.shape[0], q.shape[1]) if wanted[5] else None
    native.launch("edge_attention_backward", q, fields, **results, grad_prior=by_head)
    return *results.values(), None if by_head is None else by_head.sum(1)


_edge_attention = Operator(
    "edge_attention",
    "Tensor q, Tensor k, Tensor v, Tensor? attr, Tensor? matrix, Tensor? prior, Tensor? keep, Tensor edge_index",
    reference=_reference,
    forward=_forward,
    fake=_fake,
    backward=_backward,
    differentiable=6,
    results=2,
    serves_gpu=lambda q, *_: q.dtype == torch.float32,
)
