"""Quadratic forms of the normalised Laplacians of several weightings of one set of pairs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from dyood.checks import check_count, check_index, check_integer, check_same_device, check_shape
from dyood.errors import InputError
from dyood.ops import native
from dyood.ops.dtypes import cast, to_kernel_dtype
from dyood.ops.indexing import gather_rows, sum_by_group
from dyood.ops.integers import count_up, search, sort_with_order
from dyood.ops.library import Gradients, Operator, Tensors, chunk_count, define, gpu_chunk_count

_MAX_PAIRS = 2**30 - 1024  # both ends of each have a 32-bit position


class PairIndex:
    """Node pairs ``[2, C]`` that are checked and indexed once, so that later calls read nothing from the device."""

    def __init__(self, pairs: Tensor, num_nodes: int) -> None:
        check_shape("pairs", pairs, 2, "C")
        check_count(0, num_nodes=num_nodes)
        check_integer("pairs", pairs)
        self.num_nodes, self.arrays = num_nodes, _prepare(pairs, num_nodes)

    def to(self, device: torch.device | str | int) -> PairIndex:
        return PairIndex(torch.stack(self.arrays[:2]).to(device), self.num_nodes)


def laplacian_quadratic_form(pairs: Tensor | PairIndex, weight: Tensor, basis: Tensor) -> Tensor:
    """``u' (I - D^-1/2 A D^-1/2) u`` for each view's weights and each column u of the basis.

    These are the Rayleigh quotients of Proposition 1 of DSPA ("Mitigating Dynamic Graph Distribution Shifts via
    Spectral Augmentation", IJCAI 2026). D comes from the weights, its gradient included, and 0^-1/2 is 0.

    Args:
        pairs: ``[2, C]``, each undirected pair once, or a :class:`PairIndex` of them. A GPU is fastest when they
            are sorted.
        weight: ``[K, C]`` non-negative weights of the K views.
        basis: ``[n, r]``. It gets no gradient.

    Returns:
        ``[K, r]``.

    Example:
        >>> basis = torch.tensor([[1.0, 1.0], [1.0, -1.0]])
        >>> laplacian_quadratic_form(torch.tensor([[0], [1]]), torch.ones(1, 1), basis)
        tensor([[0., 4.]])
    """
    check_shape("basis", basis, pairs.num_nodes if isinstance(pairs, PairIndex) else "n", "r")
    arrays = (pairs if isinstance(pairs, PairIndex) else PairIndex(pairs, basis.shape[0])).arrays
    check_shape("weight", weight, "K", arrays[0].shape[0])
    (weight, basis), dtype = to_kernel_dtype(weight=weight, basis=basis.detach())
    check_same_device(weight=weight, pairs=arrays[0])
    return cast(_laplacian(weight, basis, arrays)[0], dtype)


def laplacian_quadratic_form_reference(pairs: Tensor, weight: Tensor, basis: Tensor) -> Tensor:
    """:func:`laplacian_quadratic_form` in plain torch, with a pairs-by-rank array."""
    u, v = pairs.long()
    degree = sum_by_group(weight.T, u, len(basis)) + sum_by_group(weight.T, v, len(basis))
    root = torch.where(degree > 0, degree, 1).rsqrt() * (degree > 0)
    return basis.square().sum(0) - 2 * (weight * (gather_rows(root, u) * gather_rows(root, v)).T) @ (
        basis[u] * basis[v]
    )


def _index_pairs(pairs: Tensor, num_nodes: int) -> Tensors:
    """Copies of the sources and the targets. A GPU sums at nodes without atomics, so it also gets each node's pairs."""
    if max(pairs.shape[1], num_nodes) > _MAX_PAIRS:
        raise InputError(f"pairs has {pairs.shape[1]:,} pairs of {num_nodes:,} nodes, over the limit of {_MAX_PAIRS:,}")
    if native.capturing(pairs):
        # The same check, made on the device each time the graph is replayed.
        torch._assert_async(((pairs >= 0) & (pairs < num_nodes)).all(), "pairs must index rows of basis")
    else:
        check_index("pairs", pairs, num_nodes)
    arrays = [*pairs]
    if native.runs_gpu_kernels(pairs):
        nodes, place = sort_with_order(pairs.flatten().long())
        arrays += [search(nodes, count_up(num_nodes + 1, nodes)), place % max(1, pairs.shape[1])]
    return [array.to(torch.int32, copy=True, memory_format=torch.contiguous_format) for array in arrays]


def _fake_index(pairs: Tensor, num_nodes: int) -> Tensors:
    sizes = [pairs.shape[1]] * 2 + [num_nodes + 1, pairs.numel()] * native.runs_gpu_kernels(pairs)
    return [pairs.new_empty(size, dtype=torch.int32) for size in sizes]


def _fields(weight: Tensor, basis: Tensor, arrays: Tensors, roots: Tensor) -> dict[str, Any]:
    (views, pairs), (nodes, rank) = weight.shape, basis.shape
    fields: dict[str, Any] = dict(zip(("source", "target", "incidence_ptr", "incidence"), arrays, strict=False))
    fields |= dict(weight=weight, basis=basis, roots=roots, pairs=pairs, nodes=nodes, views=views, rank=rank)
    if native.runs_gpu_kernels(weight):
        fields |= dict(chunks=gpu_chunk_count(max(pairs, nodes), 128, 528), terms=roots.new_empty(len(roots), pairs, 4))
    return fields


def _outputs(weight: Tensor, basis: Tensor, _: Tensors) -> Tensors:
    """The values, and each node's degree^-1/2 in each view."""
    views, (nodes, rank) = weight.shape[0], basis.shape
    roots = ((views + 3) // 4, nodes, 4) if native.runs_gpu_kernels(weight) else (nodes, views)
    return [weight.new_empty(views, rank), weight.new_empty(roots)]


def _forward(weight: Tensor, basis: Tensor, arrays: Tensors) -> Tensors:
    values, roots = _outputs(weight, basis, arrays)
    fields = _fields(weight, basis, arrays, roots)
    chunks = fields.setdefault("chunks", chunk_count(max(weight.shape[1], basis.shape[0]), 1024, 128))
    partial = weight.new_empty(chunks, *values.shape, dtype=None if native.runs_gpu_kernels(weight) else torch.float64)
    native.launch("laplacian_forward", weight, fields, partial=partial, values=values)
    return [values, roots]


def _backward(args: Sequence[Any], kept: Tensors, grads: Tensors, wanted: Sequence[bool]) -> Gradients:
    (weight, basis, arrays), (roots,) = args, kept
    results = {"grad_degree": native.allocate(roots), "grad_weight": native.allocate(weight)}
    native.launch("laplacian_backward", weight, _fields(weight, basis, arrays, roots), grad_values=grads[0], **results)
    return [results["grad_weight"]]


_prepare = define("index_pairs", "(Tensor pairs, SymInt num_nodes) -> Tensor[]", _index_pairs, _fake_index)
_laplacian = Operator(
    "laplacian",
    "Tensor weight, Tensor basis, Tensor[] index",
    reference=lambda weight, basis, arrays: laplacian_quadratic_form_reference(torch.stack(arrays[:2]), weight, basis),
    forward=_forward,
    fake=_outputs,
    backward=_backward,
    differentiable=1,
    serves_gpu=lambda weight, *_: weight.dtype == torch.float32,
)
